// Uses the dashboard as a person would. Arguments: a scenario's name, and what it needs as JSON.
// tests/suite/admin/dashboard.rs makes the traffic for each.
import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import http from "node:http";
import { chromium } from "playwright-core";

const given = JSON.parse(process.argv[3]);
const admin = `http://127.0.0.1:${given.adminPort}`;

const browser = await chromium.launch({
  executablePath: execSync("command -v chromium").toString().trim(),
  args: ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});
// A zone far from UTC, which must not show.
const page = await browser.newPage({ timezoneId: "Asia/Kolkata" });
page.setDefaultTimeout(60_000);
const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
page.on("request", (request) => /^(file:|http:\/\/127\.0\.0\.1:)/.test(request.url()) || faults.push(request.url()));

const open = (path) => page.goto(admin + path);
const link = (name, within = page) => within.getByRole("link", { name, exact: true });
const tile = (name) => page.locator(".tiles div", { has: page.getByText(name, { exact: true }) }).locator("dd");
const rowWith = (text, table = "") => page.locator(`${table} tbody tr`, { hasText: text });
const figure = (row, label) => row.locator(`[data-label="${label}"]`).innerText();
const mainText = () => page.locator("main").innerText();
const waitForText = (locator, text) => locator.filter({ hasText: text }).waitFor();

/** The last part of each listed decision's URL, from the top. */
async function listed() {
  const requests = await page.locator(".decisions td.request").allInnerTexts();
  return requests.map((request) => request.split("\n")[0].split("/").at(-1));
}

async function follow(locator) {
  await Promise.all([page.waitForEvent("load"), locator.click()]);
}

/** Opens the decisions and fills in the form, by its labels. */
async function filter(fields) {
  await open("/decisions");
  for (const [label, value] of Object.entries(fields)) await page.getByRole("textbox", { name: label }).fill(value);
  await follow(page.getByRole("button", { name: "Filter" }));
  return listed();
}

const fetchThroughProxy = (path) =>
  new Promise((done) => {
    http.get({ host: "127.0.0.1", port: given.proxyPort, path: given.site + path, agent: false }, (response) =>
      response.resume().on("end", done),
    );
  });

async function assertFitsAPhone(name) {
  assert.equal(await page.evaluate("document.documentElement.scrollWidth"), 360, name);
  const hidden = await page.$$eval("td", (cells) =>
    cells.filter((cell) => !cell.checkVisibility() && cell.textContent !== "-").map((cell) => cell.outerHTML),
  );
  assert.deepEqual(hidden, [], name);
}

const scenarios = {
  async live() {
    // The empty page says what to do, and turns into the overview although its command is selected.
    await open("/");
    assert.match(await page.locator("pre").first().innerText(), RegExp(`-x http://127.0.0.1:${given.proxyPort}`));
    await page.locator("pre").first().selectText();
    await fetchThroughProxy("/private/first");
    await page.locator(".chart rect.refused").waitFor();

    // The selection and the focus stay where they are, even on a row that moves down.
    const rule = link("robots-disallow (line 2: Disallow: /private/)");
    await page.locator("#latest td.time a").focus();
    for (let step = 0; step < 3; step++) await page.keyboard.press("Tab");
    await page.evaluate("getSelection().selectAllChildren(document.querySelector('#latest td.request'))");
    const inUse = () => page.evaluate("[String(getSelection()), document.activeElement.outerHTML]");
    const before = await inUse();
    assert.ok(await rule.evaluate((node) => node.matches(":focus-visible")), before[1]);
    await fetchThroughProxy("/second");
    await waitForText(tile("Requests"), "2");
    assert.deepEqual(await listed(), ["second", "first"]);
    assert.deepEqual(await inUse(), before);
    assert.equal(await page.locator("#pause").innerText(), "Live");
  },

  async typing() {
    await open("/decisions");
    await page.getByLabel("Decision").selectOption("refused");
    await follow(page.getByRole("button", { name: "Filter" }));
    await page.getByLabel("Reason").selectOption("queue-full");
    await page.getByLabel("Job").fill("half-typed");
    await fetchThroughProxy("/open");
    await fetchThroughProxy("/private/x");
    await rowWith("/private/x").waitFor();
    assert.deepEqual(await listed(), ["x"]);
    assert.equal(await page.getByLabel("Job").inputValue(), "half-typed");
    assert.equal(await page.getByLabel("Reason").inputValue(), "queue-full");
    assert.ok(await page.getByLabel("Job").evaluate((node) => node === document.activeElement));
  },

  async stall() {
    const label = page.locator("#pause");
    await fetchThroughProxy("/first");
    await open("/");
    process.kill(given.proxyId, "SIGSTOP");
    try {
      await waitForText(label, /^Stalled · as of \d\d:\d\d:\d\d$/);
      await page.waitForTimeout(2000);
    } finally {
      process.kill(given.proxyId, "SIGCONT");
    }
    await waitForText(label, "Live");
    // Resting in proportion to that one answer would take 40 s at least.
    await fetchThroughProxy("/second");
    await tile("Requests").filter({ hasText: "2" }).waitFor({ timeout: 30_000 });

    await label.click();
    assert.match(await label.innerText(), /^Paused · as of/);
    process.kill(given.proxyId, "SIGKILL");
    await label.click();
    await waitForText(label, "Offline");
    assert.equal(await tile("Requests").innerText(), "2");
    faults.splice(0, Infinity, ...faults.filter((fault) => !fault.includes("ERR_CONNECTION")));
  },

  async slowPage() {
    await open("/decisions");
    assert.deepEqual(await listed(), ["after", "meanwhile", "slow", "before"]);
    const shown = await rowWith("/slow").locator(".time").innerText();
    assert.ok(Date.parse(`${shown.replace(" ", "T")}Z`) <= Date.parse(given.siteHadIt), shown);
    assert.deepEqual(await filter({ Until: given.siteHadIt }), ["slow", "before"]);
    assert.deepEqual(await filter({ Since: given.siteHadIt }), ["after", "meanwhile"]);
  },

  async gaps() {
    await open("/decisions");
    const hasty = rowWith("/hasty");
    assert.match(await figure(hasty, "gap"), /^\d+\.\d{3}s\s+short of 300s$/);
    assert.match(await hasty.locator(".sender").innerText(), /as HastyBot\s+job: nightly/);
    assert.match(await figure(rowWith("/calm"), "gap"), /^\d+\.\d{3}s$/);
    assert.match(await figure(hasty, "waited"), /[\d.]+s if enforced$/);
    assert.equal(await rowWith("/calm").locator("[data-label=gap] .short").count(), 0);
    await page.getByLabel("Gaps").selectOption("short");
    await follow(page.getByRole("button", { name: "Filter" }));
    assert.deepEqual(await listed(), ["hasty"]);
    await open("/hosts/a.test");
    await follow(link("1 gap shorter than it asked"));
    assert.deepEqual(await listed(), ["hasty"]);
  },

  async losses() {
    await open("/");
    await follow(link("10 URLs never fetched"));
    assert.deepEqual((await listed()).sort(), [..."0123456789"].map((digit) => `gone-${digit}`));
    assert.match(await mainText(), /upstream-protocol\.\s+Check the URL's scheme and port/);
    assert.doesNotMatch(await mainText(), /time-out/);
    for (const [text, urls, cure] of [
      ["2 URLs never fetched", ["broken-1", "broken-0"], /server error\.\s+Try again later/],
      ["1 URL never fetched", ["left"], /before the site answered\.\s+Raise the job's time-out/],
    ]) {
      await open("/");
      await follow(link(text));
      assert.deepEqual(await listed(), urls);
      assert.match(await mainText(), cure);
    }
    await open("/");
    await follow(link("13", tile("Lost")));
    assert.equal((await listed()).length, 13);
  },

  async restart() {
    await open("/");
    assert.match(await figure(rowWith("www.a.test", ".hosts"), "pause"), /^[\d.]+m$/);
    assert.match(await rowWith("b.test", ".hosts").innerText(), /stopped/);
    await follow(link("www.a.test", page.locator(".hosts")));
    assert.match(await mainText(), /Paused for another [\d.]+m/);
    await open("/clients/127.0.0.1");
    assert.match(await mainText(), /At b\.test, 127\.0\.0\.1 is stopped after/);
  },

  async crawlDelay() {
    for (const [host, asked] of Object.entries({ "raised.test": "10s", "lifted.test": "-" })) {
      await open("/hosts");
      assert.equal(await rowWith(host).locator("td").nth(5).innerText(), asked);
      await follow(link(host));
      assert.equal(await tile("Gap asked").innerText(), asked);
      assert.match(await mainText(), /At the time of the smallest gap, the gap asked was 2s/);
    }
  },

  async versions() {
    const shown = async (path) => {
      await open("/decisions");
      await follow(rowWith(path).locator(".time a"));
      const about = await page.getByText("/robots.txt, first fetched").innerText();
      const [, origin, fetched] = about.match(/^(\S+)\/robots\.txt, first fetched (\S+ \S+)/);
      return { origin, fetched, rule: await page.locator("#L2 td").first().innerText() };
    };
    const [first, second, third, other] = [
      await shown("/first"),
      await shown("/second"),
      await shown("/third"),
      await shown("/other"),
    ];
    assert.deepEqual(
      [first, second, third, other].map(({ origin, rule }) => [origin, rule]),
      [
        [given.site, "Disallow: /a/"],
        [given.site, "Disallow: /b/"],
        [given.site, "Disallow: /a/"],
        [given.otherOrigin, "Disallow: /a/"],
      ],
    );
    assert.ok(first.fetched < third.fetched, "the same text at another time is another version");

    // A refusal leads to its line, in the version that it was made by.
    await open("/decisions");
    await follow(page.getByText("line 2: Disallow: /b/"));
    assert.match(await page.locator(".robots tr.refused:target").innerText(), /\/b\/.*decided this/s);
    await follow(link("a.test"));
    await follow(page.locator(".versions a").last());
    assert.equal(await page.locator(".versions li").last().getAttribute("aria-current"), "true");
    assert.ok((await mainText()).includes(`${given.site}/robots.txt, first fetched ${first.fetched}`));
  },

  async hostPage() {
    await open("/hosts/a.test");
    await page.getByText("None has been fetched").waitFor();
    for (const path of ["/private/1", "/open", "/private/2"]) await fetchThroughProxy(path);
    await waitForText(page.locator(".robots tr.refused"), /Disallow: \/private\/.*decided 2/);
    for (const [path, count] of [
      ["/hosts/a.test", link("refused 2")],
      ["/hosts/a.test", link("2", tile("Refused"))],
      ["/hosts", link("2", rowWith("a.test").locator("[data-label=refused]"))],
    ]) {
      await open(path);
      await follow(count);
      assert.deepEqual(await listed(), ["2", "1"]);
      assert.match(await page.locator("#period").innerText(), /^Since .*:00:00 UTC$/);
    }
  },

  async times() {
    const sent = Date.parse(given.sent);
    const typed = (time) => new Date(time).toISOString().slice(0, 16).replace("T", " ");
    const day = given.sent.slice(0, 10);
    const [minute, hour] = [60_000, 3_600_000];
    assert.deepEqual(await filter({ Since: typed(sent) }), ["page"]);
    assert.equal(await page.locator("#period").innerText(), `Since ${typed(sent)}:00 UTC`);
    assert.deepEqual(await filter({ Since: typed(sent + minute) }), []);
    assert.deepEqual(await filter({ Since: `${typed(sent + 2 * hour)} +02:00` }), ["page"]);
    assert.equal(await page.locator("#period").innerText(), `Since ${typed(sent)}:00 UTC`);
    assert.deepEqual(await filter({ Since: day, Until: day }), ["page"]);
    assert.equal(await page.locator("#period").innerText(), `From ${day} 00:00:00 to ${day} 23:59:59 UTC`);
    assert.deepEqual(await filter({ Until: day }), ["page"]);
    const shown = await page.locator("td.time").innerText();
    assert.deepEqual(await filter({ Since: shown, Until: shown }), ["page"]);
    for (const [fields, cure] of [
      [{ Since: "teatime" }, /since: write a duration/],
      [{ Since: "1h", Until: "2h" }, /earlier time in Since/],
    ]) {
      await filter(fields);
      assert.match(await page.getByRole("alert").innerText(), cure);
      assert.equal(await page.getByLabel("Since (UTC)").inputValue(), fields.Since);
    }
  },

  async phone() {
    await page.setViewportSize({ width: 360, height: 740 });
    const pages = ["/", "/hosts", "/hosts/a.test", "/clients", "/clients/127.0.0.1", "/losses", "/decisions/1"];
    for (const path of [...pages, "/hosts/a.test/report", "/decisions"]) {
      await open(path);
      await assertFitsAPhone(path);
    }
    const colour = (path) => rowWith(path).locator(".badge").evaluate((node) => getComputedStyle(node).color);
    assert.equal(await figure(rowWith("/busy"), "status"), "429");
    assert.notEqual(await colour("/busy"), await colour("/fine"));
    await follow(link("whole URL"));
    assert.ok((await mainText()).includes(given.longUrl));
    await assertFitsAPhone("a long URL");

    const background = () => page.evaluate("getComputedStyle(document.body).backgroundColor");
    const light = await background();
    await page.emulateMedia({ colorScheme: "dark" });
    assert.notEqual(await background(), light);
  },

  async search() {
    const found = () => page.locator(".hosts td.name").allInnerTexts();
    for (const [typed, hosts] of [
      ["https://www.Shop.test:8443/cart?id=1", ["shop.test"]],
      ["bücher", ["xn--bcher-kva.test bücher.test"]],
      ["http://bücher.test/", ["xn--bcher-kva.test bücher.test"]],
      ["nowhere", []],
    ]) {
      await open("/hosts");
      await page.getByLabel("Name or URL").fill(typed);
      await follow(page.getByRole("button", { name: "Search" }));
      assert.deepEqual(await found(), hosts, typed);
    }
    assert.deepEqual(await filter({ Host: "bücher.test/some/page" }), ["novel"]);

    await open("/decisions");
    assert.deepEqual(await page.getByLabel("Client").locator("option").allInnerTexts(), ["any", "books", "Price watch"]);
    await page.getByLabel("Client").selectOption("Price watch");
    await follow(page.getByRole("button", { name: "Filter" }));
    assert.deepEqual(await listed(), ["cart"]);
  },

  async client() {
    const openClient = async () => {
      await open("/");
      await follow(link("Clients"));
      await follow(link(given.client));
    };
    const figures = (row) => Promise.all(["requests", "refused", "lost"].map((label) => figure(row, label)));
    await openClient();
    assert.equal(await page.title(), `${given.client} · crawlgate`);
    assert.deepEqual(await page.locator(".tiles dd").allInnerTexts(), ["5", "1", "2"]);
    assert.deepEqual(await figures(rowWith("nightly", "#jobs")), ["3", "1", "1"]);
    assert.deepEqual(await figures(page.locator("#runs tbody tr")), ["2", "0", "1"]);
    assert.match(await page.locator("#losses").innerText(), /2 URLs never fetched: .*server error/);
    assert.doesNotMatch(await mainText(), /theirs/);
    for (const [count, urls] of [
      ["#jobs [data-label=lost] a", ["broken"]],
      ["#runs [data-label=lost] a", ["run-broken"]],
      ["#runs [data-label=requests] a", ["run-broken", "run-fine"]],
    ]) {
      await openClient();
      await follow(page.locator(count));
      assert.deepEqual(await listed(), urls);
    }
  },

  async ownersPage() {
    await open("/hosts/a.test");
    await follow(link("Page for its owner"));
    const assertWhole = async () => {
      assert.equal(await page.title(), "Our requests to a.test");
      assert.equal(await tile("Requests sent").innerText(), "1");
      assert.equal(await page.locator("img, script").count(), 0);
      assert.match(await page.locator("#sent").innerText(), /\/open\s+Bot\/1 <img src=x/);
      assert.equal(await page.evaluate("getComputedStyle(document.querySelector('.tiles')).display"), "grid");
      await page.locator("#not-sent").getByText("version 1, line 2").click();
      assert.match(await page.locator(".robots tr.refused:target").innerText(), /private.*decided 1/s);
    };
    await assertWhole();
    await page.context().setOffline(true);
    await page.goto(`file://${given.file}`);
    await assertWhole();
  },
};

try {
  await scenarios[process.argv[2]]();
  assert.deepEqual(faults, []);
  console.log("all steps passed");
} finally {
  await browser.close();
}
