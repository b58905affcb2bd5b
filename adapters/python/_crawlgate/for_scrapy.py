"""Scrapy's HTTP/1.1 downloader, which makes an agent for each request.

The download's timer is put off while crawlgate has the request, and starts afresh at the head.
"""

from __future__ import annotations

from functools import wraps
from typing import Any
from urllib.parse import urlsplit

from scrapy.core.downloader.handlers import http11

from . import proxy
from .faults import Harmless

_NEVER = 365 * 86400

_Agent: Any = vars(http11).get("_ScrapyAgent") or vars(http11)["ScrapyAgent"]
_download_request = _Agent.download_request
_cb_bodyready = _Agent._cb_bodyready


@wraps(_download_request)
def download_request(self: Any, request: Any) -> Any:
    hold = None
    with Harmless("scrapy"):
        if _is_read(request):
            hold = proxy.Hold(request.meta.get("download_timeout") or self._connectTimeout)
    if not hold:
        return _download_request(self, request)
    # Only for this call, which copies the headers: a redirect or a retry would copy them too.
    request.headers[proxy.HEADER] = hold.header
    try:
        download = _download_request(self, request)
    finally:
        del request.headers[proxy.HEADER]
    with Harmless("scrapy"):
        if self._timeout_cl.active():
            self._timeout_cl.reset(_NEVER)
            self._crawlgate_hold = hold
    return download


@wraps(_cb_bodyready)
def cb_bodyready(self: Any, txresponse: Any, request: Any) -> Any:
    with Harmless("scrapy"):
        hold = getattr(self, "_crawlgate_hold", None)
        if hold and hold.timed_out(txresponse.headers.getRawHeaders(proxy.REASON, [None])[0]):
            # Scrapy takes a timer that is over for one that has fired, and raises its own error.
            self._timeout_cl.cancel()
        elif hold:
            self._timeout_cl.reset(hold.seconds)
    return _cb_bodyready(self, txresponse, request)


def _is_read(request: Any) -> bool:
    via = request.meta.get("proxy")
    if not via or proxy.HEADER in request.headers:
        return False
    parts = urlsplit(via if "://" in via else f"http://{via}")
    host = urlsplit(request.url).hostname or ""
    return proxy.is_at(parts.hostname, parts.port) and proxy.reads(host)


PATCHES = [(_Agent, "download_request", download_request), (_Agent, "_cb_bodyready", cb_bodyready)]
