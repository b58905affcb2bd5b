// What the adapters know of crawlgate: where it is, which hosts it reads, and its headers.
"use strict";

const { AsyncLocalStorage } = require("node:async_hooks");

const HEADER = "Crawlgate-Timeout";
const REASON = "crawlgate-reason";
/** Stands for no time-out. The proxy's own `response_timeout` applies first. */
const FOREVER_MS = 86_400_000;
const MAX_JOB_CHARACTERS = 200;

const ASK_TIMEOUT_MS = 5_000;
const ASK_EVERY_MS = 60_000;
const ASK_AFTER_FAILURE_MS = 5_000;
const MAX_ANSWER = 4 << 20;

const given = process.env.https_proxy || process.env.HTTPS_PROXY || "";
const url = new URL(given.includes("://") ? given : `http://${given}`);
const scheme = url.protocol === "https:" ? "https" : "http";
const address = { host: canonical(url.hostname), port: Number(portOf(url)) };

/**
 * The name of the job that the running code belongs to.
 * @type {AsyncLocalStorage<string>}
 */
const job = new AsyncLocalStorage();

/** A request that crawlgate may hold. */
class Hold {
  #since = performance.now();

  /**
   * @param {number} ms How long the site may be silent, or 0 for no limit.
   * @param {string | undefined} jobName
   */
  constructor(ms, jobName) {
    this.ms = Math.min(Math.ceil(ms || FOREVER_MS), FOREVER_MS);
    /** @type {Record<string, string>} */
    this.headers = { [HEADER]: String(this.ms / 1000) };
    if (jobName) {
      // By way of bytes, which mends a character that was cut in half.
      const name = Buffer.from(jobName.slice(0, MAX_JOB_CHARACTERS)).toString();
      this.headers["Crawlgate-Job"] = encodeURIComponent(name);
    }
  }

  /**
   * Whether an answer with this Crawlgate-Reason stands for the program's own time-out. One that
   * came sooner is due to a limit of the proxy's, and reaches the program as it is.
   * @param {unknown} reason
   */
  timedOut(reason) {
    return reason === "upstream-timeout" && performance.now() - this.#since >= this.ms;
  }
}

/**
 * Whether this is crawlgate's address.
 * @param {{hostname?: string | null, host?: string | null, port?: unknown} | undefined} other
 */
function isAt(other) {
  const host = canonical(other?.hostname ?? other?.host ?? "");
  return (
    host === address.host &&
    Number(other?.port || portOf({ protocol: url.protocol, port: "" })) === address.port
  );
}

/**
 * Whether the variables send this site's requests to crawlgate.
 * @param {URL} site
 */
function isFor(site) {
  const host = canonical(site.hostname);
  const covers = (/** @type {string} */ entry) => {
    const name = entry.replace(new RegExp(`(?<!:):${portOf(site)}$`), "").replace(/^[*.]+/, "");
    return entry === "*" || `.${host}`.endsWith(`.${canonical(name)}`);
  };
  return url.protocol === `${scheme}:` && !noProxy().some(covers);
}

/** @param {{protocol: string, port: string}} site */
function portOf(site) {
  return site.port || (site.protocol === "https:" ? "443" : "80");
}

function noProxy() {
  const both = [process.env.no_proxy, process.env.NO_PROXY].join().toLowerCase();
  return [...new Set(both.split(/[\s,]+/).filter(Boolean))];
}

/** @returns {Record<string, string>} */
function credentials() {
  if (!url.username) return {};
  const pair = require("node:querystring").unescape(`${url.username}:${url.password}`);
  return { "Proxy-Authorization": `Basic ${Buffer.from(pair).toString("base64")}` };
}

/**
 * The proxy's list of tunnelled hosts, if it has one.
 * @type {Map<string, string> | undefined}
 */
let patterns;
let goodUntil = 0;
/** @type {Promise<void> | undefined} */
let asking;

/** Nothing if `reads` is up to date, and otherwise a promise of that, which never fails. */
function pending() {
  if (performance.now() < goodUntil) return undefined;
  asking ??= ask()
    .then((answer) => {
      patterns = answer;
      return ASK_EVERY_MS;
    })
    .catch(() => ASK_AFTER_FAILURE_MS)
    .then((ms) => {
      goodUntil = performance.now() + ms;
      asking = undefined;
    });
  return asking;
}

/**
 * Whether crawlgate reads the requests that it gets for this host, and knows the header.
 * @param {string} host
 */
function reads(host) {
  if (!patterns) return false;
  const labels = canonical(host).split(".");
  const wildcards = labels.slice(1).map((_, index) => ["*", ...labels.slice(index + 1)].join("."));
  const kinds = [labels.join("."), ...wildcards].map((pattern) => patterns?.get(pattern));
  return (kinds.find(Boolean) ?? "read") === "read";
}

/** Nothing from a proxy that has no such list: an older crawlgate, or another program. */
async function ask() {
  const fields = Object.entries({ Host: url.host, ...credentials() });
  const head = fields.map(([name, value]) => `${name}: ${value}\r\n`).join("");
  const socket =
    scheme === "https"
      ? require("node:tls").connect(address)
      : require("node:net").connect(address);
  socket.setEncoding("latin1");
  // Counted from the next turn of the loop, since the program may be busy until then.
  setImmediate(() => socket.setTimeout(ASK_TIMEOUT_MS, () => socket.destroy()));
  socket.write(`GET /tunnels HTTP/1.0\r\n${head}\r\n`);
  let answer = "";
  for await (const text of socket) {
    answer += text;
    if (answer.length > MAX_ANSWER) break;
  }
  if (["", " 503"].includes(answer.slice(8, 12))) throw new Error("the proxy is busy");
  const [first, ...lines] = (answer.split("\r\n\r\n")[1] ?? "").trimEnd().split("\n");
  if (first !== "crawlgate tunnels" || lines.pop() !== "end") return undefined;
  return new Map(
    lines.map((line) => line.split(" ")).map(([kind, name]) => [canonical(name), kind]),
  );
}

/** @param {string} host */
function canonical(host) {
  return host.replace(/^\[|[\].]$/g, "").toLowerCase();
}

module.exports = {
  HEADER,
  Hold,
  REASON,
  address,
  canonical,
  credentials,
  isAt,
  isFor,
  job,
  noProxy,
  pending,
  portOf,
  reads,
  scheme,
  url,
};
