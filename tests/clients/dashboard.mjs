// Uses the dashboard as a person would. Arguments: the admin port, the proxy's port, a site's origin.
import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import http from "node:http";
import { chromium } from "playwright-core";

const [adminPort, proxyPort, site] = process.argv.slice(2);
const admin = `http://127.0.0.1:${adminPort}`;

const fetchThroughProxy = (path) =>
  new Promise((done) => {
    http.get({ host: "127.0.0.1", port: proxyPort, path: site + path, agent: false }, (response) =>
      response.resume().on("end", done),
    );
  });

const browser = await chromium.launch({
  executablePath: execSync("command -v chromium").toString().trim(),
  args: ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});
try {
  const page = await browser.newPage();
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  page.on("request", (request) => request.url().startsWith(admin) || faults.push(request.url()));

  // The empty page says what to do, and turns into the overview by itself.
  await page.goto(admin);
  assert.match(await page.locator("pre").first().innerText(), RegExp(`-x http://127.0.0.1:${proxyPort}`));
  await fetchThroughProxy("/private/x");
  await page.locator(".chart rect.refused").waitFor();

  // A filter holds while the list refreshes, and what is being typed stays.
  await page.getByRole("link", { name: "Decisions", exact: true }).click();
  await page.locator("select[name=decision]").selectOption("refused");
  await page.getByRole("button", { name: "Filter" }).click();
  await page.waitForURL(/decision=refused/);
  await page.getByLabel("Client").fill("half-typed");
  await fetchThroughProxy("/open");
  await fetchThroughProxy("/cart");
  await page.getByText("line 3: Disallow: /cart").waitFor();
  assert.equal(await page.locator("tbody tr").count(), 2);
  assert.equal(await page.getByLabel("Client").inputValue(), "half-typed");

  // A decision leads to its line, in the version that it was made by.
  await page.getByText("line 2: Disallow: /private/").click();
  assert.match(await page.locator(".robots tr.refused:target").innerText(), /private.*decided 1/s);
  assert.equal(await page.locator(".robots tr").count(), 2);
  await page.locator(".versions a").first().click();
  await page.locator(".robots").getByText("<img src=x").waitFor();
  assert.equal(await page.title(), "a.test · crawlgate");

  // Nothing sticks out on a phone, and the dark scheme is another one.
  await page.setViewportSize({ width: 360, height: 740 });
  for (const path of ["/", "/hosts", "/hosts/a.test", "/decisions"]) {
    await page.goto(admin + path);
    assert.equal(await page.evaluate("document.documentElement.scrollWidth"), 360, path);
  }
  const background = () => page.evaluate("getComputedStyle(document.body).backgroundColor");
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);

  assert.deepEqual(faults, []);
  console.log("all steps passed");
} finally {
  await browser.close();
}
