// What every adapter needs to change a library without harm.
"use strict";

/** @type {Set<string>} */
const reported = new Set();

/**
 * Runs an adapter's own work. A fault ends only that, and is said once.
 * @template T
 * @param {string} library
 * @param {() => T} work
 * @returns {T | undefined}
 */
function harmless(library, work) {
  try {
    return work();
  } catch (fault) {
    if (!reported.has(library)) {
      reported.add(library);
      const cause = String(fault).split("\n")[0];
      process.stderr.write(
        `crawlgate: left ${library} as it is, since its adapter failed: ${cause}\n`,
      );
    }
    return undefined;
  }
}

/**
 * Sends each call of a method to `around`. The method keeps its name and its other properties.
 * @param {any} owner
 * @param {string} name
 * @param {(real: (...args: any[]) => any, self: any, args: any[]) => any} around
 */
function wrap(owner, name, around) {
  owner[name] = new Proxy(owner[name], {
    apply: (real, self, args) => around((...given) => Reflect.apply(real, self, given), self, args),
  });
}

/**
 * The field that an object keeps under a symbol with this description.
 * @param {any} object
 * @param {string} description
 * @returns {any}
 */
function hidden(object, description) {
  const key = Object.getOwnPropertySymbols(object ?? {}).find(
    (key) => key.description === description,
  );
  return key && object[key];
}

/**
 * The major version of the package that a file is part of.
 * @param {string} file
 * @param {string} root The way from the file to the package's folder.
 */
function majorVersion(file, root) {
  const manifest = require("node:path").join(file, root, "package.json");
  const { existsSync, readFileSync } = require("node:fs");
  return existsSync(manifest) ? parseInt(JSON.parse(readFileSync(manifest, "utf8")).version) : NaN;
}

module.exports = { harmless, hidden, majorVersion, wrap };
