"""Starts crawlgate's adapters, and then the `sitecustomize` that this file hides.

Every Python that inherits PYTHONPATH runs this file, so it keeps to syntax that all can read.
"""

import os
import sys

OLDEST_PYTHON = (3, 9)

try:
    if sys.version_info >= OLDEST_PYTHON:
        import _crawlgate

        _crawlgate.install()
except Exception as fault:  # noqa: BLE001
    sys.stderr.write("crawlgate: the Python adapters are off: " + repr(fault) + "\n")

folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
ours = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", ours)
