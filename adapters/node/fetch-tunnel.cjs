// The way to the proxy for `fetch`, in a Node that is too old to heed NODE_USE_ENV_PROXY.
"use strict";

const { harmless, hidden, wrap } = require("./patch.cjs");
const proxy = require("./proxy.cjs");

const CONNECT_TIMEOUT_MS = 10_000;

/**
 * Has the default dispatcher hand its requests to one that uses the proxy, and returns that one.
 * Any other dispatcher is the program's choice.
 * @param {any} dispatcher
 */
function addTo(dispatcher) {
  const options = hidden(dispatcher, "options");
  const isPlain = options && Object.values(options).every((value) => value === undefined);
  const isIgnored = !process.allowedNodeEnvironmentFlags.has("--use-env-proxy");
  const isWanted = process.env.NODE_USE_ENV_PROXY === "1";
  if (!(dispatcher.constructor.name === "Agent" && isPlain && isIgnored && isWanted))
    return undefined;
  const tunnel = new dispatcher.constructor({ connect });
  wrap(dispatcher, "dispatch", (dispatch, _, args) => {
    const isProxied = harmless("fetch", () => proxy.isFor(new URL(args[0].origin)));
    return isProxied ? tunnel.dispatch(...args) : dispatch(...args);
  });
  return tunnel;
}

/**
 * undici's connector: a CONNECT, and TLS inside it for HTTPS.
 * @param {{hostname: string, protocol: string, port: string}} site
 * @param {(error: Error | null, socket?: import("node:net").Socket) => void} done
 */
function connect(site, done) {
  open(site, AbortSignal.timeout(CONNECT_TIMEOUT_MS)).then((socket) => done(null, socket), done);
}

/**
 * @param {{hostname: string, protocol: string, port: string}} site
 * @param {AbortSignal} signal
 */
async function open(site, signal) {
  const { once } = require("node:events");
  const host = proxy.canonical(site.hostname);
  const path = `${host.includes(":") ? `[${host}]` : host}:${proxy.portOf(site)}`;
  const headers = { Host: path, ...proxy.credentials() };
  const options = {
    ...proxy.address,
    method: "CONNECT",
    path,
    headers,
    agent: false,
    servername: "",
  };
  const request = require(`node:${proxy.scheme}`).request(options).end();
  try {
    const [{ statusCode, statusMessage }, socket] = await once(request, "connect", { signal });
    if (statusCode !== 200) throw new Error(`the proxy answered ${statusCode} ${statusMessage}`);
    if (site.protocol === "http:") return socket;
    const servername = require("node:net").isIP(host) ? undefined : host;
    const secure = require("node:tls").connect({ socket, host, servername });
    await once(secure, "secureConnect", { signal });
    return secure;
  } catch (error) {
    // Ending it raises another error, of which the caller need not hear.
    request.on("error", () => {}).destroy();
    request.socket?.destroy();
    throw error;
  }
}

module.exports = { addTo };
