// browse.mjs DRIVER URL...: prints each page's title, with the driver's default time-outs.
import { execFileSync } from "node:child_process";

const [driver, ...urls] = process.argv.slice(2);
const which = (name) =>
  execFileSync("sh", ["-c", `command -v ${name}`], { encoding: "utf8" }).trim();
const options = { executablePath: which("chromium"), args: process.env.OFFLINE_FLAGS.split("|") };

async function withLauncher(launcher) {
  const browser = await launcher.launch(options);
  const page = await browser.newPage();
  for (const url of urls) {
    await page.goto(url);
    console.log(await page.title());
  }
  await browser.close();
}

async function withSelenium({ Driver, Options, ServiceBuilder }) {
  const chosen = new Options().setChromeBinaryPath(options.executablePath);
  chosen.addArguments("--headless", ...options.args);
  const chrome = Driver.createSession(chosen, new ServiceBuilder(which("chromedriver")).build());
  for (const url of urls) {
    await chrome.get(url);
    console.log(await chrome.getTitle());
  }
  await chrome.quit();
}

const DRIVERS = {
  playwright: async () => withLauncher((await import("playwright-core")).chromium),
  puppeteer: async () => withLauncher((await import("puppeteer-core")).default),
  "puppeteer-old": async () => withLauncher((await import("puppeteer-core-old")).default),
  selenium: async () => withSelenium((await import("selenium-webdriver/chrome.js")).default),
};
await DRIVERS[driver]();
