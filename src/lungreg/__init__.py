"""Lung CT registration. Everything here is in LPS millimetres and Hounsfield units.

Research software, not a medical device.
"""

import importlib
import os
import time
from typing import TYPE_CHECKING, Any

from lungreg.errors import InputError

__version__ = "0.1.0"
IMPORTED_AT = time.perf_counter()

# By default torch's idle threads spin for milliseconds, which is ten times slower when cores are shared.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")

# Importing torch takes a second, so each name is imported when it is first used.
_HOMES = {
    "read_scan": "io.scans",
    "segment": "pipeline",
    "register": "pipeline",
    "Registration": "results.registration",
    "load_result": "results.stored",
    "apply": "results.carry",
    "export": "results.export",
    "demo": "tour",
}
__all__ = ["InputError", "Registration", "apply", "demo", "export", "load_result", "read_scan", "register", "segment"]

if TYPE_CHECKING:
    from lungreg.io.scans import read_scan
    from lungreg.pipeline import register, segment
    from lungreg.results.carry import apply
    from lungreg.results.export import export
    from lungreg.results.registration import Registration
    from lungreg.results.stored import load_result
    from lungreg.tour import demo


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lungreg' has no attribute '{name}'")
    return getattr(importlib.import_module(f"lungreg.{_HOMES[name]}"), name)
