"""httpx. Its transports see each hop of a redirect, and know their proxy.

They get a copy of the request with no time-out for the pool, the upload or the response's head.
"""

from __future__ import annotations

from functools import wraps
from typing import Any

from httpx import AsyncHTTPTransport, HTTPTransport, ReadTimeout, Request, Response

from . import proxy
from .faults import Harmless

_handle_request = HTTPTransport.handle_request
_handle_async_request = AsyncHTTPTransport.handle_async_request


@wraps(_handle_request)
def handle_request(self: HTTPTransport, request: Request) -> Response:
    held = _held(self, request)
    if not held:
        return _handle_request(self, request)
    response = _handle_request(self, held.request)
    if held.ends_in_time_out(response):
        response.close()
        raise ReadTimeout("timed out")
    return response


@wraps(_handle_async_request)
async def handle_async_request(self: AsyncHTTPTransport, request: Request) -> Response:
    held = _held(self, request)
    if not held:
        return await _handle_async_request(self, request)
    response = await _handle_async_request(self, held.request)
    if held.ends_in_time_out(response):
        await response.aclose()
        raise ReadTimeout("timed out")
    return response


class _Held:
    def __init__(self, request: Request) -> None:
        self._chosen = request.extensions.get("timeout", {})
        self._timeouts = {"connect": self._chosen.get("connect")}
        self._hold = proxy.Hold(self._chosen.get("read"))
        self.request = Request(
            request.method,
            request.url,
            headers=[*request.headers.raw, (proxy.HEADER.encode(), self._hold.header.encode())],
            stream=request.stream,
            extensions={**request.extensions, "timeout": self._timeouts},
        )

    def ends_in_time_out(self, response: Response) -> bool:
        # httpcore looks the time-out up again when it starts on the body.
        self._timeouts.update(self._chosen)
        return self._hold.timed_out(response.headers.get(proxy.REASON))


def _held(transport: Any, request: Request) -> _Held | None:
    with Harmless("httpx"):
        via = getattr(transport._pool, "_proxy_url", None)
        is_ours = via and proxy.is_at(via.host.decode(), via.port)
        host = request.url.raw_host.decode()
        if is_ours and proxy.HEADER not in request.headers and proxy.reads(host):
            return _Held(request)
    return None


PATCHES = [
    (HTTPTransport, "handle_request", handle_request),
    (AsyncHTTPTransport, "handle_async_request", handle_async_request),
]
