// Selenium for Node. Its driver starts the browser, so the flags go in the session's capabilities.
"use strict";

const { proxyFlags, trustFlags } = require("./chromium.cjs");
const { harmless, majorVersion, wrap } = require("./patch.cjs");

const KNOWN_MAJOR = 4;

/** @param {NodeJS.Module} chromium */
function adapt({ exports, filename }) {
  if (majorVersion(filename, "..") !== KNOWN_MAJOR) return;
  wrap(exports.Driver, "createSession", (createSession, _, [capabilities, ...rest]) => {
    const changed = harmless("selenium", () => withFlags(capabilities, rest[2], filename));
    return createSession(changed ?? capabilities, ...rest);
  });
}

/**
 * A copy, since the program may use its options again.
 * @param {any} capabilities
 * @param {string} key Where the browser's own options are.
 * @param {string} filename
 */
function withFlags(capabilities, key, filename) {
  const { Capabilities } = require("node:module").createRequire(filename)("./lib/capabilities");
  const copy = new Capabilities(capabilities);
  const options = copy.get(key) ?? {};
  const flags = options.args ?? [];
  const added = [...trustFlags(flags), ...(copy.get("proxy") ? [] : proxyFlags(flags))];
  return copy.set(key, { ...options, args: [...flags, ...added] });
}

module.exports = { adapt };
