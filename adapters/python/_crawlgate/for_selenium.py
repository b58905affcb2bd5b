"""Selenium. A Chrome or Edge that it starts gets flags to use the proxy and trust its CA."""

from __future__ import annotations

import os
from functools import wraps
from typing import Any

from selenium.webdriver.chromium.webdriver import ChromiumDriver

from . import proxy
from .faults import Harmless

_TRUST = "--ignore-certificate-errors-spki-list="
_OWN_WAY = ("proxy-server", "proxy-pac-url", "proxy-auto-detect", "no-proxy-server")

_start_session = ChromiumDriver.start_session


@wraps(_start_session)
def start_session(self: Any, capabilities: dict[str, Any], *args: Any, **options: Any) -> Any:
    with Harmless("selenium"):
        for key in capabilities.keys() & {"goog:chromeOptions", "ms:edgeOptions"}:
            flags = _with_trust(capabilities[key].get("args", []))
            if not capabilities.get("proxy"):
                flags = _with_proxy(flags)
            capabilities = {**capabilities, key: {**capabilities[key], "args": flags}}
    return _start_session(self, capabilities, *args, **options)


def _with_trust(flags: list[str]) -> list[str]:
    key_hash = os.environ.get("CRAWLGATE_CA_SPKI")
    if not key_hash:
        return flags
    # The last flag of a name wins, so it must list the program's own keys too.
    own = [flag.removeprefix(_TRUST) for flag in flags if flag.startswith(_TRUST)]
    return [*flags, _TRUST + ",".join([*own[-1:], key_hash])]


def _with_proxy(flags: list[str]) -> list[str]:
    """Chromium reads the variables only on Linux, and there not under GNOME or KDE."""
    if any(flag.lstrip("-").startswith(_OWN_WAY) for flag in flags):
        return flags
    bypass = ";".join(map(_bypass_rule, proxy.no_proxy()))
    return [f"--proxy-server={proxy.URL}", f"--proxy-bypass-list={bypass}", *flags]


def _bypass_rule(entry: str) -> str:
    """In `no_proxy` a name covers its subdomains. Chromium wants a pattern for them."""
    if entry.count(":") > 1:
        return entry if "[" in entry or "/" in entry else f"[{entry}]"
    name = entry.lstrip("*.")
    return f"{name};*.{name}" if any(map(str.isalpha, name)) else entry


PATCHES = [(ChromiumDriver, "start_session", start_session)]
