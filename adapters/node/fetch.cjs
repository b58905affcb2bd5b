// Node's own `fetch`. Its limit for a response's head is lifted while crawlgate has the request,
// and so is `AbortSignal.timeout`, which starts afresh at the head.
"use strict";

const { AsyncLocalStorage } = require("node:async_hooks");
const { harmless, hidden, wrap } = require("./patch.cjs");
const proxy = require("./proxy.cjs");

const DEFAULT_HEADERS_TIMEOUT_MS = 300_000;
const MAX_TIMER_MS = 2 ** 31 - 1;
const KNOWN_UNDICI = [5, 6, 7, 8];
const GLOBAL_DISPATCHERS = [1, 2].map((n) => Symbol.for(`undici.globalDispatcher.${n}`));

/** @type {WeakMap<AbortSignal, number>} When each time-out signal fires. */
const deadlines = new WeakMap();
/** @type {WeakMap<AbortSignal, AbortSignal[]>} What the signal of `any` or a Request follows. */
const sources = new WeakMap();
/** @type {AsyncLocalStorage<Call>} */
const calls = new AsyncLocalStorage();
/** @type {WeakSet<object>} */
const watched = new WeakSet();

function adapt() {
  if (!globalThis.fetch || !KNOWN_UNDICI.includes(parseInt(process.versions.undici ?? ""))) return;
  wrap(AbortSignal, "timeout", (timeout, _, args) => {
    const signal = timeout(...args);
    deadlines.set(signal, performance.now() + args[0]);
    return signal;
  });
  if ("any" in AbortSignal) {
    wrap(AbortSignal, "any", (any, _, args) => {
      const signal = any(...args);
      if (Array.isArray(args[0])) noteSources(signal, args[0]);
      return signal;
    });
  }
  // Without this variable, newer Nodes have not loaded the class, and a mere look would load it.
  if (process.env.NODE_USE_ENV_PROXY === "1") watchRequests();
  wrap(globalThis, "fetch", (fetch, _, args) => {
    const call = harmless("fetch", () => {
      // A dispatcher that is passed in may come from any version of the undici package.
      if (args[1]?.dispatcher) return undefined;
      globalDispatchers().forEach(watch);
      return new Call(signalOf(args));
    });
    return call ? call.run(fetch, args) : fetch(...args);
  });
}

/** Has each new Request note its signal's source, since it keeps only a signal of its own. */
function watchRequests() {
  const own = Object.getOwnPropertyDescriptor(globalThis, "Request");
  const set = (/** @type {unknown} */ value) =>
    Object.defineProperty(globalThis, "Request", { value, writable: true });
  const get = () => {
    const watching = new Proxy(own?.value ?? own?.get?.call(globalThis), {
      construct(real, args, subclass) {
        const request = Reflect.construct(real, args, subclass);
        harmless("fetch", () => {
          const given = signalOf(args);
          if (given) noteSources(request.signal, [given]);
        });
        return request;
      },
    });
    watching.prototype.constructor = watching;
    set(watching);
    return watching;
  };
  if (own?.get) Object.defineProperty(globalThis, "Request", { get, set });
  else if (own) get();
}

/** One call of `fetch`, with all the hops of its redirects. */
class Call {
  job = proxy.job.getStore();
  /** @type {InstanceType<typeof proxy.Hold> | undefined} Of the latest hop, if crawlgate read it. */
  hold;
  /** @type {Deadline | undefined} */
  deadline;

  /** @param {AbortSignal | null | undefined} signal */
  constructor(signal) {
    const parts = signal && !signal.aborted ? partsOf(signal) : [];
    if (parts.some((part) => deadlines.has(part))) this.deadline = new Deadline(parts);
  }

  /**
   * @param {(...args: any[]) => Promise<Response>} fetch
   * @param {any[]} args
   */
  async run(fetch, args) {
    const given = this.deadline ? [args[0], withSignal(args, this.deadline.signal)] : args;
    const response = await calls.run(this, fetch, ...given);
    if (this.hold?.timedOut(response.headers.get(proxy.REASON))) {
      await response.body?.cancel();
      throw this.deadline?.ms === this.hold.ms ? this.deadline.error() : headersTimeout();
    }
    this.deadline?.start();
    return response;
  }
}

/** Stands in for the time-outs in a signal, since those cannot be stopped. */
class Deadline {
  #controller = new AbortController();
  #first;
  /** @type {NodeJS.Timeout | undefined} */
  #timer;

  /** @param {AbortSignal[]} parts */
  constructor(parts) {
    const end = (/** @type {AbortSignal} */ part) => deadlines.get(part) ?? Infinity;
    this.#first = parts.reduce((first, part) => (end(part) < end(first) ? part : first));
    const left = Math.ceil(end(this.#first) - performance.now());
    this.ms = Math.min(Math.max(left, 1), MAX_TIMER_MS - 1);
    const others = parts.filter((part) => !deadlines.has(part));
    const own = this.#controller.signal;
    this.signal = others.length ? AbortSignal.any([own, ...others]) : own;
    this.start();
  }

  start() {
    // Just after the program's own signal, whose reason it then has.
    this.#timer ??= setTimeout(() => this.#controller.abort(this.error()), this.ms + 1).unref();
  }

  stop() {
    clearTimeout(this.#timer);
    this.#timer = undefined;
  }

  error() {
    const message = "The operation was aborted due to timeout";
    return this.#first.reason ?? new DOMException(message, "TimeoutError");
  }
}

function globalDispatchers() {
  // Node makes its own dispatcher when one of fetch's classes is first used.
  void Response;
  return GLOBAL_DISPATCHERS.map((key) => Reflect.get(globalThis, key)).filter(Boolean);
}

/**
 * Has a dispatcher report each hop, and the parts of it that lead to crawlgate hold theirs.
 * @param {any} dispatcher
 */
function watch(dispatcher) {
  if (watched.has(dispatcher)) return;
  watched.add(dispatcher);
  const parts = ["http proxy agent", "https proxy agent"].map((name) => hidden(dispatcher, name));
  const ours = [...new Set([dispatcher, ...parts])].filter(leadsToCrawlgate);
  const tunnel = ours.length ? undefined : require("./fetch-tunnel.cjs").addTo(dispatcher);
  if (tunnel) ours.push(tunnel);
  if (!ours.length) return;
  ours.forEach(holdAt);
  wrap(dispatcher, "dispatch", (dispatch, _, args) => {
    const call = calls.getStore();
    if (call) call.hold = undefined;
    call?.deadline?.start();
    return dispatch(...args);
  });
}

/** @param {any} agent */
function leadsToCrawlgate(agent) {
  const uri = hidden(agent, "proxy agent options")?.uri;
  return Boolean(uri) && proxy.isAt(new URL(uri));
}

/** @param {any} agent */
function holdAt(agent) {
  const settings = hidden(hidden(agent, "proxy agent"), "options");
  const headersMs = (settings?.headersTimeout ?? DEFAULT_HEADERS_TIMEOUT_MS) || Infinity;
  wrap(agent, "dispatch", (dispatch, _, [options, handler]) => {
    const call = calls.getStore();
    if (!call) return dispatch(options, handler);
    const send = () =>
      dispatch(harmless("fetch", () => held(call, options, headersMs)) ?? options, handler);
    const pending = proxy.pending();
    if (!pending) return send();
    pending.then(send);
    return true;
  });
}

/**
 * The options for a hop that crawlgate reads, or nothing.
 * @param {Call} call
 * @param {any} options
 * @param {number} headersMs The dispatcher's own limit for a response's head.
 */
function held(call, options, headersMs) {
  const isList = Array.isArray(options.headers);
  /** @type {string[]} */
  const names = isList ? options.headers : Object.keys(options.headers);
  const has = (/** @type {string} */ name) =>
    names.some((own) => own.toLowerCase() === name.toLowerCase());
  if (has(proxy.HEADER) || !proxy.reads(new URL(options.origin).hostname)) return undefined;
  const hold = new proxy.Hold(Math.min(call.deadline?.ms ?? Infinity, headersMs), call.job);
  const added = Object.entries(hold.headers).filter(([name]) => !has(name));
  const headers = isList
    ? [...options.headers, ...added.flat()]
    : { ...options.headers, ...Object.fromEntries(added) };
  call.hold = hold;
  call.deadline?.stop();
  return { ...options, headers, headersTimeout: 0 };
}

/**
 * The signal that counts among the arguments of `fetch` or of `new Request`.
 * @param {any[]} args
 * @returns {AbortSignal | null | undefined}
 */
function signalOf([input, init]) {
  return init?.signal === undefined ? input?.signal : init.signal;
}

/**
 * @param {AbortSignal} signal
 * @param {AbortSignal[]} followed
 */
function noteSources(signal, followed) {
  const parts = followed.flatMap(partsOf);
  if (parts.some((part) => deadlines.has(part))) sources.set(signal, parts);
}

/**
 * @param {AbortSignal} signal
 * @returns {AbortSignal[]}
 */
function partsOf(signal) {
  return sources.get(signal) ?? [signal];
}

/**
 * The options of a call, with another signal. A view and not a copy, since they may have getters.
 * @param {any[]} args
 * @param {AbortSignal} signal
 */
function withSignal([input, given], signal) {
  // Any option at all would make a Request forget these two.
  const isBare = require("node:util").isDeepStrictEqual(given ?? {}, {});
  const init = isBare ? { referrer: input.referrer, referrerPolicy: input.referrerPolicy } : given;
  return new Proxy(
    {},
    { get: (_, key) => (key === "signal" ? signal : init[key]), has: (_, key) => key in init },
  );
}

/** What `fetch` throws when a response's head is late. Node does not export its class. */
function headersTimeout() {
  const fields = { name: "HeadersTimeoutError", code: "UND_ERR_HEADERS_TIMEOUT" };
  const cause = Object.assign(new Error("Headers Timeout Error"), fields);
  return new TypeError("fetch failed", { cause });
}

module.exports = { adapt };
