// Verifies a request with web-bot-auth, as a site would. Its argument and output are those of
// verify_signature.py.
import assert from "node:assert";
import { readFileSync } from "node:fs";
import { helpers, jwkToKeyID, validateNonce, verify } from "web-bot-auth";
import { verifierFromJWK } from "web-bot-auth/crypto";

const { request, directory } = JSON.parse(readFileSync(process.argv[2], "utf8"));
const keys = new Map();
for (const key of JSON.parse(directory.body).keys) {
  keys.set(await jwkToKeyID(key, helpers.WEBCRYPTO_SHA256, helpers.BASE64URL_DECODE), key);
}

const message = new globalThis.Request(request.url, { headers: request.headers });
await verify(message, async (base, signature, parameters) => {
  assert(validateNonce(parameters.nonce));
  const verifier = await verifierFromJWK(keys.get(parameters.keyid));
  await verifier(base, signature, parameters);
  console.log(parameters.keyid);
});
