// Crawlee's HTTP crawlers, which heed no proxy variable. A request with no proxy gets crawlgate.
"use strict";

const { harmless, majorVersion, wrap } = require("./patch.cjs");
const proxy = require("./proxy.cjs");

const KNOWN_MAJOR = 3;

/** @param {NodeJS.Module} client */
function adapt({ exports, filename }) {
  if (majorVersion(filename, "../..") !== KNOWN_MAJOR) return;
  for (const name of ["sendRequest", "stream"]) {
    wrap(exports.GotScrapingHttpClient.prototype, name, (send, _, [request, ...rest]) => {
      const isOurs = harmless(
        "crawlee",
        () => !request.proxyUrl && proxy.isFor(new URL(request.url)),
      );
      return send(isOurs ? { ...request, proxyUrl: proxy.url.href } : request, ...rest);
    });
  }
}

module.exports = { adapt };
