"""urllib3, and so requests. The adapter of `http.client` moves the time-out that is found here.

A plain `PoolManager` also comes to use the proxy.
"""

from __future__ import annotations

import socket
from functools import wraps
from typing import Any

from urllib3 import HTTPConnectionPool, PoolManager, ProxyManager
from urllib3.exceptions import ReadTimeoutError
from urllib3.util import parse_url

from . import proxy
from .faults import Harmless

_make_request = HTTPConnectionPool._make_request
_get_conn = HTTPConnectionPool._get_conn
_urlopen = PoolManager.urlopen


@wraps(_make_request)
def make_request(self: Any, conn: Any, *args: Any, **options: Any) -> Any:
    with Harmless("urllib3"):
        if _uses_crawlgate(self):
            timeout = self._get_timeout(options.get("timeout", self.timeout))
            timeout.start_connect()
            seconds = timeout.read_timeout
            is_chosen = seconds is None or isinstance(seconds, (int, float))
            conn._crawlgate_read_timeout = seconds if is_chosen else socket.getdefaulttimeout()
    try:
        return _make_request(self, conn, *args, **options)
    except ReadTimeoutError:
        # Closing has cleared this, and urllib3 would report a proxy that it could not reach.
        if getattr(conn, "_crawlgate_hold", None):
            conn._has_connected_to_proxy = True
        raise


@wraps(_get_conn)
def get_conn(self: Any, timeout: float | None = None) -> Any:
    with Harmless("urllib3"):
        # All plain HTTP shares one pool, whose host is the proxy.
        if timeout and _uses_crawlgate(self) and proxy.reads(self.host):
            timeout = None
    return _get_conn(self, timeout)


@wraps(_urlopen)
def urlopen(self: Any, method: str, url: str, *args: Any, **options: Any) -> Any:
    manager = self
    with Harmless("urllib3"):
        # A subclass may have a way out of its own, such as SOCKS.
        if type(self) is PoolManager and _is_for_crawlgate(url):
            manager = _proxied(self)
    # Not ProxyManager's own, which adds a Host that redirects would carry along.
    return _urlopen(manager, method, url, *args, **options)


def _uses_crawlgate(pool: Any) -> bool:
    return bool(pool.proxy) and proxy.is_at(pool.proxy.host, pool.proxy.port)


def _is_for_crawlgate(url: str) -> bool:
    try:
        parts = parse_url(url)
    except ValueError:
        return False
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return parts.scheme in ("http", "https") and proxy.is_for(parts.host or "", port)


def _proxied(manager: Any) -> Any:
    """The same manager but for the proxy. It shares the pools, and hands each redirect back."""
    twin: Any = ProxyManager(proxy.URL, proxy_headers=proxy.CREDENTIALS)
    twin.connection_pool_kw.update(manager.connection_pool_kw)
    for name in ("headers", "pools", "pool_classes_by_scheme", "key_fn_by_scheme", "urlopen"):
        setattr(twin, name, getattr(manager, name))
    return twin


PATCHES = [
    (HTTPConnectionPool, "_make_request", make_request),
    (HTTPConnectionPool, "_get_conn", get_conn),
    (PoolManager, "urlopen", urlopen),
]
