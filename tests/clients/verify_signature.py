"""Verifies a request and its key directory with http-message-signatures, as a site would.

The argument is a JSON file with the `url` and `headers` of `request` and of `directory`, and the
directory's `body`. It prints the request's key id.
"""

import base64
import json
import sys
from pathlib import Path
from types import SimpleNamespace

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from http_message_signatures import HTTPMessageVerifier, MappingKeyResolver, algorithms

seen = json.loads(Path(sys.argv[1]).read_text())
request, directory = seen["request"], seen["directory"]
keys = {
    key["kid"]: Ed25519PublicKey.from_public_bytes(base64.urlsafe_b64decode(key["x"] + "="))
    for key in json.loads(directory["body"])["keys"]
}
verifier = HTTPMessageVerifier(
    signature_algorithm=algorithms.ED25519,
    key_resolver=MappingKeyResolver(public_keys=keys, private_keys={}),
)

lookup = SimpleNamespace(method="GET", url=directory["url"], headers={})
proofs = verifier.verify(
    SimpleNamespace(status_code=200, headers=directory["headers"], request=lookup),
    expect_tag="http-message-signatures-directory",
    body=directory["body"].encode(),
)
assert {proof.parameters["keyid"] for proof in proofs} == set(keys)

(result,) = verifier.verify(
    SimpleNamespace(method="GET", **request),
    expect_tag="web-bot-auth",
    require_components=["@authority", "signature-agent"],
)
print(result.parameters["keyid"])
