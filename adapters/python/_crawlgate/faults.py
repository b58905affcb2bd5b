"""Keeps an adapter's own faults away from the program."""

from __future__ import annotations

import sys

_reported: set[str] = set()


class Harmless:
    """Ends its block at a fault, and says so once. The library's own work belongs outside it."""

    def __init__(self, library: str) -> None:
        self.library = library

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, fault: BaseException | None, trace: object) -> bool:
        if not isinstance(fault, Exception):
            return False
        if self.library not in _reported and sys.stderr and not sys.stderr.closed:
            _reported.add(self.library)
            sys.stderr.write(
                f"crawlgate: left {self.library} as it is, since its adapter failed: {fault!r}\n"
            )
        return True
