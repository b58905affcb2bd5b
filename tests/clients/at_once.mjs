// at_once.mjs CLIENT SECONDS URL...: fetches all at once, as an ordinary script would.
// It prints each status, or "timeout" for the library's own time-out error. SECONDS may be "default".
import { createRequire } from "node:module";

const [client, seconds, ...urls] = process.argv.slice(2);
const ms = seconds === "default" ? undefined : seconds * 1000;
const require = createRequire(import.meta.url);

function withFetch(makeSignal, send = fetch) {
  return async (url) => {
    try {
      const response = await send(url, ms && { signal: makeSignal() });
      await response.text();
      return response.status;
    } catch (error) {
      if (error.name === "TimeoutError") return "timeout";
      throw error;
    }
  };
}

function withAxios(axios, options) {
  const session = axios.create({ timeout: ms, validateStatus: null, ...options });
  return async (url) => {
    try {
      const { status, headers } = await session.get(url);
      return headers.location ? (await session.get(headers.location)).status : status;
    } catch (error) {
      // Older versions report a body that stalls as one that was broken off.
      if (error.code === "ECONNABORTED" || /aborted/.test(error.message)) return "timeout";
      throw error;
    }
  };
}

const CLIENTS = {
  axios: () => withAxios(require("axios")),
  "axios-imported": async () => withAxios((await import("axios")).default),
  "axios-no-redirects": () => withAxios(require("axios"), { maxRedirects: 0 }),
  "axios-old": () => withAxios(require("axios-old")),
  fetch: () => withFetch(() => AbortSignal.timeout(ms)),
  "fetch-request": () =>
    withFetch(
      () => AbortSignal.any([AbortSignal.timeout(ms), new AbortController().signal]),
      (...args) => fetch(new globalThis.Request(...args)),
    ),
};
const get = await CLIENTS[client]();
// Node 20 loads `fetch` on its first call, which on a busy machine uses up that call's time-out.
if (client.startsWith("fetch")) await fetch("data:,");
console.log((await Promise.all(urls.map(get))).join(" "));
