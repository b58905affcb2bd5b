// Starts crawlgate's adapters. Every Node that inherits NODE_OPTIONS runs this file, so it keeps
// to syntax that old ones can read.
"use strict";

const OLDEST_NODE = 20;
const INSTALLED = Symbol.for("crawlgate.adapters");

/** The end of a library's file name, and the adapter that gets what that file exports. */
const ADAPTERS = [
  // axios loads it whether it is required or imported.
  ["/follow-redirects/index.js", "axios"],
  ["/@crawlee/core/http_clients/got-scraping-http-client.js", "crawlee"],
  ["/n8n-core/dist/execution-engine/workflow-execute.js", "n8n"],
  ["/selenium-webdriver/chromium.js", "selenium"],
];

function install() {
  const { harmless, wrap } = require("./patch.cjs");
  // Now, because a proxy that the program chooses later is not crawlgate.
  require("./proxy.cjs");
  harmless("fetch", () => require("./fetch.cjs").adapt());
  harmless("Chromium", () => require("./chromium.cjs").adapt());
  wrap(require("module").prototype, "load", (load, loaded, args) => {
    const result = load(...args);
    const file = String(args[0]).replace(/\\/g, "/");
    for (const [end, name] of ADAPTERS) {
      if (file.endsWith(end)) harmless(name, () => require(`./${name}.cjs`).adapt(loaded));
    }
    return result;
  });
}

const { node, deno, bun } = process.versions;
const hasProxy = process.env.https_proxy || process.env.HTTPS_PROXY;
if (hasProxy && parseInt(node) >= OLDEST_NODE && !deno && !bun && !(INSTALLED in process)) {
  Object.defineProperty(process, INSTALLED, { value: true });
  try {
    install();
  } catch (fault) {
    process.stderr.write(`crawlgate: the Node adapters are off: ${String(fault).split("\n")[0]}\n`);
  }
}
