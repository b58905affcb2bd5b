// axios, and so n8n. It arms its time-out by calling `setTimeout` on the request. That call is put
// off until the response's head has come, or until a hop that crawlgate does not read.
"use strict";

const { harmless, hidden, majorVersion, wrap } = require("./patch.cjs");
const proxy = require("./proxy.cjs");

const KNOWN_MAJOR = 1;
const AXIOS_FILE = /[\\/](dist[\\/]node[\\/]axios\.cjs|lib[\\/]adapters[\\/]http\.js)$/;

/** @type {WeakMap<object, Call>} By `beforeRedirects`, an option of axios's that all hops share. */
const calls = new WeakMap();
/** @type {Map<string, boolean>} Whether each copy of axios has a version that is known. */
const copies = new Map();
/** @type {WeakSet<object>} */
const wrapped = new WeakSet();

/** @param {NodeJS.Module} followRedirects */
function adapt({ exports }) {
  // axios goes straight to Node's own modules when `maxRedirects` is 0.
  for (const transport of [
    exports.http,
    exports.https,
    require("node:http"),
    require("node:https"),
  ]) {
    if (wrapped.has(transport)) continue;
    wrap(transport, "request", request);
    wrapped.add(transport);
  }
}

/** @type {Parameters<typeof wrap>[2]} */
function request(send, _, args) {
  const [options, onResponse] = args;
  if (!options?.beforeRedirects || typeof onResponse !== "function") return send(...args);
  const begun = calls.get(options.beforeRedirects);
  const call = begun ?? harmless("axios", () => (isCalledByKnownAxios() ? new Call() : undefined));
  if (!call) return send(...args);
  calls.set(options.beforeRedirects, call);
  const sent = send(options, begun ? onResponse : call.before(onResponse));
  harmless("axios", () => {
    if (sent instanceof require("node:http").ClientRequest) call.addHop(sent, options);
    if (!begun) call.takeTimeout(sent);
  });
  return sent;
}

/** One call of axios, with all the hops of its redirects. */
class Call {
  #job = proxy.job.getStore();
  /** @type {any} The request that axios has. */
  #request;
  /** @type {{ms: number, arm: () => void, fire: () => void} | undefined} While it is put off. */
  #timeout;
  /** Whether the time-out is axios's own affair again. */
  #isArmed = false;
  /** @type {InstanceType<typeof proxy.Hold> | undefined} Of the latest hop, if crawlgate read it. */
  #hold;

  /** @param {any} request */
  takeTimeout(request) {
    this.#request = request;
    if (this.#isArmed) return;
    wrap(request, "setTimeout", (setTimeout, _, [ms, fire]) => {
      if (this.#isArmed || !(ms > 0 && fire)) return setTimeout(ms, fire);
      this.#timeout = { ms, fire, arm: () => setTimeout(ms, fire) };
      return request;
    });
  }

  /**
   * @param {any} hop
   * @param {any} options
   */
  addHop(hop, options) {
    this.#hold = undefined;
    const host = this.#isArmed ? undefined : harmless("axios", () => hostAtCrawlgate(hop, options));
    if (!host) return this.#arm();
    beforeFirstWrite(hop, proxy.pending(), () => {
      this.#hold = harmless("axios", () => (proxy.reads(host) ? this.#held(hop) : undefined));
      if (!this.#hold) this.#arm();
    });
  }

  /** @param {(response: any) => void} onResponse */
  before(onResponse) {
    return (/** @type {any} */ response) => {
      if (this.#timeout && this.#hold?.timedOut(response.headers[proxy.REASON])) {
        response.on("error", () => {}).resume();
        return this.#timeout.fire();
      }
      this.#arm();
      return onResponse.call(this.#request, response);
    };
  }

  /** @param {import("node:http").ClientRequest} hop */
  #held(hop) {
    if (hop.headersSent || hop.hasHeader(proxy.HEADER)) return undefined;
    const hold = new proxy.Hold(this.#timeout?.ms ?? 0, this.#job);
    for (const [name, value] of Object.entries(hold.headers)) {
      if (!hop.hasHeader(name)) hop.setHeader(name, value);
    }
    // With `maxRedirects: 0`, newer versions have a second timer, which only this listener stops.
    hop.listeners("close").find(({ name }) => name === "clearCurrentReq")?.();
    return hold;
  }

  #arm() {
    this.#isArmed = true;
    this.#timeout?.arm();
    this.#timeout = undefined;
  }
}

/**
 * Runs `prepare` once `ready` is done, and keeps back what is written until then, headers included.
 * @param {import("node:http").ClientRequest} hop
 * @param {Promise<void> | undefined} ready
 * @param {() => void} prepare
 */
function beforeFirstWrite(hop, ready, prepare) {
  /** @type {(() => void)[] | undefined} */
  let writes = [];
  for (const name of ["write", "end"]) {
    wrap(hop, name, (write, _, args) => {
      if (!writes) return write(...args);
      writes.push(() => write(...args));
      return name === "end" ? hop : true;
    });
  }
  const release = () => {
    const kept = writes ?? [];
    writes = undefined;
    prepare();
    for (const write of kept) write();
  };
  Promise.resolve(ready)
    .then(release)
    .catch((error) => hop.destroy(error));
}

/**
 * The site's host, if this hop goes to crawlgate.
 * @param {any} hop
 * @param {any} options
 * @returns {string | undefined}
 */
function hostAtCrawlgate({ agent }, options) {
  if (options.socketPath) return undefined;
  if (/^https?:/.test(options.path)) {
    return proxy.isAt(options) ? new URL(options.path).hostname : undefined;
  }
  const host = options.hostname;
  const port = options.port || agent?.defaultPort;
  const ofNode = hidden(agent, "kProxyConfig");
  // n8n's agents have a router. Those of https-proxy-agent and its kin name their proxy.
  const chosen = agent?.router?.resolve?.({ hostname: host, port }) ?? agent;
  const via =
    chosen?.proxy ?? (ofNode?.shouldUseProxy(host, port) ? new URL(ofNode.href) : undefined);
  return proxy.isAt(via) ? host : undefined;
}

/** Only the stack tells which copy of axios is at work, whether it was required or imported. */
function isCalledByKnownAxios() {
  const { prepareStackTrace, stackTraceLimit } = Error;
  /** @type {string | undefined} */
  let file;
  try {
    Error.stackTraceLimit = 20;
    Error.prepareStackTrace = (_, frames) =>
      frames.map((frame) => frame.getFileName()).find((name) => AXIOS_FILE.test(name ?? ""));
    file = new Error().stack;
  } finally {
    Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  }
  if (!file) return false;
  if (!copies.has(file)) {
    const path = file.startsWith("file:") ? require("node:url").fileURLToPath(file) : file;
    copies.set(file, majorVersion(path, "../../..") === KNOWN_MAJOR);
  }
  return copies.get(file);
}

module.exports = { adapt };
