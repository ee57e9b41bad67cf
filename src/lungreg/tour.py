"""`lungreg demo`: the product, run on the phantom."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from lungreg.io.atomic import check_folder, new_folder
from lungreg.io.images import PathLike
from lungreg.phantom import Phantom
from lungreg.pipeline import register
from lungreg.results.registration import FILES, Registration
from lungreg.results.stored import RECORD

BREATH_MM = 25.0


def demo(out: PathLike, *, overwrite: bool = False, report: bool = True, **options: Any) -> Registration:
    """Register the exhaled phantom to the inhaled one. `out` gets the result, and the scans in `phantom/`."""
    check_folder(Path(out), overwrite, RECORD)
    phantom, depths = Phantom(tumours=True), {"fixed": BREATH_MM, "moving": 0.0}
    fixed_points, moving_points = phantom.landmarks(*depths.values())
    scans = [phantom.scan(depth) for depth in depths.values()]
    result = register(*scans, fixed_points=fixed_points, moving_points=moving_points, **options)
    with new_folder(Path(out), overwrite, RECORD, (*FILES, "phantom")) as scratch:
        phantom.write(scratch / "phantom", depths)
        result.write(scratch, report)
    return result
