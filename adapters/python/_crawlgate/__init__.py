"""crawlgate's adapters for Python. Each is loaded only once the program has loaded its library.

An adapter is a module with `PATCHES`, a list of (owner, attribute, replacement). Importing it
changes nothing, so one that fails to load leaves its library as it was.
"""

from __future__ import annotations

import os
import sys

from .faults import Harmless

# Importing `typing` would take longer than all the rest of the start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# Read at the start, because a proxy that the program chooses later is not crawlgate.
PROXY_URL = os.environ.get("https_proxy") or os.environ.get("HTTPS_PROXY") or ""

# For each module: its adapter, the oldest version that this knows, and the first that it does not.
ADAPTERS = {
    "aiohttp": ("for_aiohttp", (3, 10), (4,)),
    "certifi": ("for_certifi", (2020,), (3000,)),
    "http.client": ("for_http_client", (3, 9), (4,)),
    "httpx": ("for_httpx", (0, 23), (1,)),
    "scrapy.core.downloader.handlers.http11": ("for_scrapy", (2, 11), (3,)),
    "selenium.webdriver.chromium.webdriver": ("for_selenium", (4, 11), (5,)),
    "urllib3": ("for_urllib3", (1, 26), (3,)),
}


def install() -> None:
    """Adapts the libraries that are loaded already, and watches for the others."""
    if not PROXY_URL or any(isinstance(finder, Finder) for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, Finder())
    for name in ADAPTERS.keys() & sys.modules.keys():
        adapt(name)


class Finder:
    """Finds a library as the other finders would, and has it adapted once it has run."""

    def __init__(self) -> None:
        # Other tools' finders ask all the others too, this one included.
        self.searching: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in ADAPTERS or name in self.searching:
            return None
        self.searching.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            specs = (finder.find_spec(name, path, target) for finder in finders)
            spec = next(filter(None, specs), None)
        finally:
            self.searching.discard(name)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = Loader(spec.loader)  # type: ignore[assignment]
        return spec


class Loader:
    """Stands in for a library's loader until the library runs."""

    def __init__(self, real: Any) -> None:
        self.real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    def exec_module(self, module: Any) -> None:
        if module.__loader__ is self:
            module.__loader__ = module.__spec__.loader = self.real
        self.real.exec_module(module)
        adapt(module.__name__)


def adapt(name: str) -> None:
    with Harmless(name):
        adapter, oldest, unknown = ADAPTERS[name]
        if oldest <= version_of(name) < unknown:
            module = __import__(f"{__name__}.{adapter}", fromlist=["PATCHES"])
            for owner, attribute, replacement in module.PATCHES:
                setattr(owner, attribute, replacement)


def version_of(name: str) -> tuple[int, ...]:
    if name == "http.client":
        return sys.version_info[:2]
    version = getattr(sys.modules.get(name.partition(".")[0]), "__version__", "")
    return tuple(int(part) for part in str(version).split(".")[:2] if part.isdecimal())
