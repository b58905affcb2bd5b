"""aiohttp. A plain `TCPConnector` comes to use the proxy.

`total` and `sock_read` stop while crawlgate has a request, and start afresh at the response's head.
`connect`, which covers the wait for the pool, is lifted.
"""

from __future__ import annotations

import asyncio
import copy
from functools import wraps
from typing import Any

from aiohttp import (
    BaseConnector,
    ClientRequest,
    ClientResponse,
    SocketTimeoutError,
    TCPConnector,
    client,
)
from aiohttp.helpers import BaseTimerContext, TimeoutHandle, TimerContext
from yarl import URL

from . import proxy
from .faults import Harmless

_connect = BaseConnector.connect
_send = ClientRequest.send
_start = ClientResponse.start


@wraps(_connect)
async def connect(self: BaseConnector, req: Any, traces: Any, timeout: Any) -> Any:
    with Harmless("aiohttp"):
        # A subclass may have a way out of its own, such as SOCKS.
        if type(self) is TCPConnector and not req.proxy:
            _use_proxy(req)
        if _is_read(req):
            timeout = _hold(req, timeout)
    return await _connect(self, req, traces, timeout)


@wraps(_send)
async def send(self: Any, conn: Any) -> Any:
    held = getattr(self, "_crawlgate_held", None)
    if not held:
        return await _send(self, conn)
    with Harmless("aiohttp"):
        conn.protocol.read_timeout = None
    response: Any = await _send(self, conn)
    response._crawlgate_held = held
    return response


@wraps(_start)
async def start(self: Any, connection: Any) -> Any:
    held, protocol = getattr(self, "_crawlgate_held", None), connection.protocol
    if not held:
        return await _start(self, connection)
    try:
        await _start(self, connection)
    finally:
        held.restart_total()
    with Harmless("aiohttp"):
        # A body that is whole already has given its connection back to the pool.
        if not self.content.is_eof():
            protocol.read_timeout = held.sock_read
            if not protocol._reading_paused:
                protocol.start_timeout()
    if held.timed_out(self.headers.get(proxy.REASON)):
        if held.seconds == held.sock_read:
            raise SocketTimeoutError("Timeout on reading data from socket")
        raise asyncio.TimeoutError
    return self


class _Held(proxy.Hold):
    def __init__(self, timeout: Any, timer: object) -> None:
        limits = [limit for limit in (timeout.total, timeout.sock_read) if limit and limit > 0]
        super().__init__(min(limits, default=None))
        self.sock_read = timeout.sock_read
        self._total = timer.total if isinstance(timer, _Timer) else None

    def stop_total(self) -> None:
        if self._total:
            self._total.cancel()

    def restart_total(self) -> None:
        if self._total:
            self._total.start()


class _Total(TimeoutHandle):
    """The `total` time-out. It is its own handle, so the session can cancel it after a restart."""

    _running: asyncio.TimerHandle | None = None

    def start(self) -> Any:
        self.cancel()
        self._running = super().start()
        return self if self._running else None

    def cancel(self) -> None:
        if self._running:
            self._running.cancel()
            self._running = None

    def timer(self) -> BaseTimerContext:
        if not self._running:
            return super().timer()
        timer = _Timer(self._loop)
        timer.total = self
        self.register(timer.timeout)
        return timer


class _Timer(TimerContext):
    """What a request knows of its `total`."""

    total: _Total


def _use_proxy(request: Any) -> None:
    """Unlike `trust_env`, this sends no password from .netrc."""
    if proxy.is_for(request.url.raw_host, request.url.port):
        # For a tunnel they go on the CONNECT, and otherwise on each request.
        if request.is_ssl():
            request.update_proxy(URL(proxy.URL), None, dict(proxy.CREDENTIALS))
        else:
            request.update_proxy(URL(proxy.URL), None, None)
            request.headers.update(proxy.CREDENTIALS)


def _is_read(request: Any) -> bool:
    is_ours = request.proxy and proxy.is_at(request.proxy.raw_host, request.proxy.port)
    # A middleware may send the same request again.
    is_open = proxy.HEADER not in request.headers or hasattr(request, "_crawlgate_held")
    return bool(is_ours and is_open and proxy.reads(request.url.raw_host))


def _hold(request: Any, timeout: Any) -> Any:
    """Returns the time-outs for connecting."""
    held = _Held(timeout, request._timer)
    lifted = copy.copy(timeout)
    # ClientTimeout is frozen. The way to the proxy itself keeps a limit.
    object.__setattr__(lifted, "connect", None)
    object.__setattr__(lifted, "sock_connect", timeout.sock_connect or timeout.connect)
    request.headers[proxy.HEADER] = held.header
    request._crawlgate_held = held
    held.stop_total()
    return lifted


PATCHES = [
    (BaseConnector, "connect", connect),
    (ClientRequest, "send", send),
    (ClientResponse, "start", start),
    (client, "TimeoutHandle", _Total),
]
