"""What each command calls and prints. Each imports only what it uses."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

import lungreg

FAILED = 3


def _saving(options: dict[str, Any], marker: str) -> dict[str, Any]:
    """Take the options of `save` out of the others, and refuse a bad folder before the work starts."""
    from lungreg.io.atomic import check_folder

    saving = {
        "folder": options.pop("out"),
        "overwrite": options.pop("overwrite", False),
        "report": options.pop("report", True),
    }
    check_folder(Path(saving["folder"]), saving["overwrite"], marker)
    return saving


def _conclude(result: Any, folder: str) -> int:
    print(f"Verdict: {result.verdict}")
    for reason in result.reasons:
        print(f"  {reason}")
    print(f"Wrote {folder}")
    return FAILED if result.verdict == "failed" else 0


def _conclude_pair(result: Any, folder: str) -> int:
    print(f"Registered in {result.seconds['register']:.1f} s. Lung Dice {result.quality.dice:.3f}.")
    if result.landmarks:
        print("Mean landmark error: {mean_mm:.2f} mm, from {before_mm:.2f} mm.".format(**result.landmarks))
    return _conclude(result, folder)


def demo(**options: Any) -> int:
    return _conclude_pair(lungreg.demo(**options), options["out"])


def segment(**options: Any) -> None:
    mask = lungreg.segment(**options)
    print(f"Wrote {options['out']}: {mask.voxels.sum() * mask.grid.voxel_ml:.0f} ml of lung")


def register(**options: Any) -> int:
    saving = _saving(options, "result.json")
    result = lungreg.register(**options)
    result.seconds["startup"] += time.perf_counter() - lungreg.IMPORTED_AT - sum(result.seconds.values())
    result.save(**saving)
    return _conclude_pair(result, saving["folder"])


def apply(**options: Any) -> None:
    lungreg.apply(**options)
    print(f"Wrote {options['out']}")


def export(**options: Any) -> None:
    print(f"Wrote {lungreg.export(**options)}")
