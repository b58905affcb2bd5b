"""certifi, whose roots lack the CA. Programs hand them to aiohttp and urllib3 by name."""

from __future__ import annotations

import os
from functools import wraps

import certifi

_where = certifi.where


@wraps(_where)
def where() -> str:
    bundle = os.environ.get("SSL_CERT_FILE", "")
    return bundle if os.path.isfile(bundle) else _where()


PATCHES = [(certifi, "where", where)]
