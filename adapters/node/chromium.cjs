// A Chromium that Playwright or Puppeteer starts gets flags to use the proxy and trust its CA.
// Playwright for other languages starts its browsers from Node too.
"use strict";

const { harmless, wrap } = require("./patch.cjs");
const proxy = require("./proxy.cjs");

const TRUST = "--ignore-certificate-errors-spki-list=";
const OWN_WAY = /^-*(proxy-server|proxy-pac-url|proxy-auto-detect|no-proxy-server)/;

function adapt() {
  // This channel tells of each child before it is started, and loads nothing.
  require("node:diagnostics_channel").subscribe("child_process", (/** @type {any} */ message) =>
    harmless("Chromium", () => wrap(message.process, "spawn", spawn)),
  );
}

/** @type {Parameters<typeof wrap>[2]} */
function spawn(start, child, [options]) {
  delete child.spawn;
  const changed = harmless("Chromium", () => {
    /** @type {string[]} */
    const [program, ...flags] = (options.args ?? []).map(String);
    const has = (/** @type {string} */ start) => flags.some((flag) => flag.startsWith(start));
    if (!(has("--remote-debugging-") && has("--user-data-dir"))) return undefined;
    // A wrapper, such as xvfb-run, has words of its own before the browser's.
    const at = flags.findIndex((flag) => flag.startsWith("--remote-debugging-"));
    const others = flags.slice(at).filter((flag) => !flag.startsWith(TRUST));
    const added = [...trustFlags(flags), ...proxyFlags(flags)];
    return { ...options, args: [program, ...flags.slice(0, at), ...added, ...others] };
  });
  return start(changed ?? options);
}

/**
 * The last flag of a name wins, so it lists the program's own keys too.
 * @param {string[]} flags
 */
function trustFlags(flags) {
  const own = flags.findLast((flag) => flag.startsWith(TRUST))?.slice(TRUST.length);
  const hashes = [own, process.env.CRAWLGATE_CA_SPKI].filter(Boolean);
  return hashes.length ? [TRUST + hashes.join()] : [];
}

/**
 * Chromium reads the variables only on Linux, and there not under GNOME or KDE.
 * @param {string[]} flags
 */
function proxyFlags(flags) {
  if (flags.some((flag) => OWN_WAY.test(flag))) return [];
  const hasOwnList = flags.some((flag) => flag.includes("proxy-bypass-list"));
  const list = `--proxy-bypass-list=${proxy.noProxy().map(bypassRule).join(";")}`;
  return [`--proxy-server=${proxy.url.origin}`, ...(hasOwnList ? [] : [list])];
}

/**
 * In `no_proxy` a name covers its subdomains. Chromium wants a pattern for them.
 * @param {string} entry
 */
function bypassRule(entry) {
  if (/:.*:/.test(entry)) return /[[/]/.test(entry) ? entry : `[${entry}]`;
  const name = entry.replace(/^[*.]+/, "");
  return /[a-z]/.test(name) ? `${name};*.${name}` : entry;
}

module.exports = { adapt, proxyFlags, trustFlags };
