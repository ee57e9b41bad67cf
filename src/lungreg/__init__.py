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
os.environ.setdefault("GOMP_SPINCOUNT", "1200")
# Huge pages, since touching fresh small ones costs more than the arithmetic on them.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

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
    "model_motion": "motion.build",
    "load_motion": "motion.cycle",
    "track_lesions": "lesions.track",
    "batch": "cohort.runs",
    "evaluate": "cohort.evaluation",
    "serve_label": "label.server",
}
__all__ = [
    "InputError", "Registration", "apply", "batch", "demo", "evaluate", "export", "load_motion", "load_result",
    "model_motion", "read_scan", "register", "segment", "serve_label", "track_lesions",
]  # fmt: skip

if TYPE_CHECKING:
    from lungreg.cohort.evaluation import evaluate
    from lungreg.cohort.runs import batch
    from lungreg.io.scans import read_scan
    from lungreg.label.server import serve_label
    from lungreg.lesions.track import track_lesions
    from lungreg.motion.build import model_motion
    from lungreg.motion.cycle import load_motion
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
