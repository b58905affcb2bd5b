"""`http.client`, on which urllib, urllib3 and requests are built.

The socket has no time-out from the request's head to the response's. Then it gets it back.
"""

from __future__ import annotations

import socket
from contextlib import suppress
from functools import wraps
from http.client import HTTPConnection, HTTPResponse
from typing import Any
from urllib.parse import urlsplit

from . import proxy
from .faults import Harmless

_endheaders = HTTPConnection.endheaders
_getresponse = HTTPConnection.getresponse


@wraps(_endheaders)
def endheaders(self: Any, *args: Any, **options: Any) -> None:
    self._crawlgate_hold = None
    is_read = False
    with Harmless("http.client"):
        is_read = _is_read(self)
    if is_read:
        if self.sock is None:
            self.connect()
        with Harmless("http.client"):
            _hold(self)
    _endheaders(self, *args, **options)


@wraps(_getresponse)
def getresponse(self: Any) -> HTTPResponse:
    hold, sock = getattr(self, "_crawlgate_hold", None), self.sock
    if not (hold and sock):
        return _getresponse(self)
    # urllib3 has set it again.
    sock.settimeout(None)
    try:
        response = _getresponse(self)
    finally:
        with suppress(OSError):
            sock.settimeout(hold.seconds)
    if hold.timed_out(response.getheader(proxy.REASON)):
        response.close()
        self.close()
        raise socket.timeout("timed out")
    return response


def _is_read(connection: Any) -> bool:
    if not (proxy.is_at(connection.host, connection.port) and connection._buffer):
        return False
    request_line, *fields = (line.decode("latin-1").lower() for line in connection._buffer)
    if any(field.startswith(f"{proxy.HEADER.lower()}:") for field in fields):
        return False
    host = connection._tunnel_host or urlsplit(request_line.split()[1]).hostname
    return bool(host) and proxy.reads(host)


def _hold(connection: Any) -> None:
    # urllib3 has a time-out for reading, which is not on the socket yet.
    if hasattr(connection, "_crawlgate_read_timeout"):
        hold = proxy.Hold(connection._crawlgate_read_timeout)
    else:
        hold = proxy.Hold(connection.sock.gettimeout())
    connection.putheader(proxy.HEADER, hold.header)
    connection._crawlgate_hold = hold
    # An upload waits for its turn too.
    connection.sock.settimeout(None)


PATCHES = [(HTTPConnection, "endheaders", endheaders), (HTTPConnection, "getresponse", getresponse)]
