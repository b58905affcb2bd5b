"""What the adapters know of crawlgate: where it is, which hosts it reads, and its header."""

from __future__ import annotations

import base64
import ipaddress
import os
import socket
import time
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from . import PROXY_URL

HEADER = "Crawlgate-Timeout"
REASON = "Crawlgate-Reason"
# Stands for no time-out. The proxy's own `response_timeout` applies first.
FOREVER = 86400.0

_ASK_TIMEOUT = 5
_ASK_EVERY = 60
_ASK_AFTER_FAILURE = 5
_MAX_ANSWER = 4 << 20

_url = urlsplit(PROXY_URL if "://" in PROXY_URL else f"http://{PROXY_URL}")
_DEFAULT_PORT = 443 if _url.scheme == "https" else 80
ADDRESS = (_url.hostname, _url.port or _DEFAULT_PORT)
URL = f"{_url.scheme}://{_url.netloc.rpartition('@')[2]}"
CREDENTIALS: dict[str, str] = {}
if _url.username:
    _pair = unquote(f"{_url.username}:{_url.password or ''}")
    CREDENTIALS["Proxy-Authorization"] = f"Basic {base64.b64encode(_pair.encode()).decode()}"


class Hold:
    """A request that crawlgate may hold. The site has `seconds` of silence, or no limit."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds = seconds
        self.header = f"{min(max(seconds or FOREVER, 0.001), FOREVER):.3f}"
        self._since = time.monotonic()

    def timed_out(self, reason: str | None) -> bool:
        """Whether an answer with this Crawlgate-Reason stands for the program's own time-out.

        One that came sooner is due to a limit of the proxy's, and reaches the program as it is.
        """
        waited = time.monotonic() - self._since
        return reason == "upstream-timeout" and waited >= float(self.header)


def is_at(host: str | None, port: int | None) -> bool:
    """Whether this is crawlgate's address."""
    return (_canonical(host or ""), port or _DEFAULT_PORT) == ADDRESS


def is_for(host: str, port: int | None) -> bool:
    """Whether the variables send this host's requests to crawlgate."""
    host = _canonical(host)
    is_http = _url.scheme in ("http", "https")
    return is_http and not any(_covers(entry, host, port) for entry in no_proxy())


def no_proxy() -> list[str]:
    both = [os.environ.get(name, "") for name in ("no_proxy", "NO_PROXY")]
    return list(dict.fromkeys(",".join(both).lower().replace(",", " ").split()))


def reads(host: str) -> bool:
    """Whether crawlgate reads the requests that it gets for this host, and knows the header."""
    patterns = _tunnels.current()
    if patterns is None:
        return False
    labels = _canonical(host).split(".")
    wildcards = (".".join(["*", *labels[start:]]) for start in range(1, len(labels)))
    matches = (patterns[name] for name in (".".join(labels), *wildcards) if name in patterns)
    return next(matches, "read") == "read"


class _Tunnels:
    """The proxy's list of tunnelled hosts. It has no lock, so that no fork can inherit one held."""

    def __init__(self) -> None:
        self._patterns: dict[str, str] | None = None
        self._good_until = 0.0

    def current(self) -> dict[str, str] | None:
        if time.monotonic() >= self._good_until:
            try:
                self._patterns = self._ask()
                self._good_until = time.monotonic() + _ASK_EVERY
            except OSError:
                self._good_until = time.monotonic() + _ASK_AFTER_FAILURE
        return self._patterns

    @staticmethod
    def _ask() -> dict[str, str] | None:
        """None from a proxy that has no such list: an older crawlgate, or another program."""
        fields = {"Host": URL.partition("://")[2], **CREDENTIALS}
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        with _connect() as connection:
            connection.sendall(f"GET /tunnels HTTP/1.0\r\n{head}\r\n".encode())
            with connection.makefile("rb") as stream:
                answer = stream.read(_MAX_ANSWER).decode("latin-1")
        if answer[8:12] in ("", " 503"):
            raise ConnectionError("the proxy is busy")
        lines = answer.partition("\r\n\r\n")[2].splitlines()
        if lines[:1] != ["crawlgate tunnels"] or lines[-1] != "end":
            return None
        return {_canonical(pattern): kind for kind, pattern in map(str.split, lines[1:-1])}


_tunnels = _Tunnels()


def _connect() -> socket.socket:
    connection = socket.create_connection(ADDRESS, _ASK_TIMEOUT)
    if _url.scheme != "https":
        return connection
    import ssl

    return ssl.create_default_context().wrap_socket(connection, server_hostname=_url.hostname)


def _canonical(host: str) -> str:
    host = host.strip("[]").rstrip(".").lower()
    with suppress(ValueError):
        if ":" in host:
            return str(ipaddress.ip_address(host))
        if not host.isascii():
            return host.encode("idna").decode()
    return host


def _covers(entry: str, host: str, port: int | None) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    name = entry.removesuffix(f":{port}").lstrip("*.").strip("[]")
    return entry == "*" or f".{host}".endswith(f".{name}")
