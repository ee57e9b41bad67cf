"""Carrying images, label maps, points and radiotherapy objects from one scan to the other."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from lungreg.errors import InputError
from lungreg.io import images, points
from lungreg.io.atomic import check_file, new_file
from lungreg.io.images import PathLike
from lungreg.results.route import Route
from lungreg.results.stored import Fields, load_result


def usable(result: PathLike | Fields, force: bool) -> Fields:
    fields = load_result(result)
    if fields.verdict == "failed" and not force:
        raise InputError(f"This registration failed its checks: {fields.reasons[0]} To use it anyway, add --force.")
    return fields


def apply(
    result: PathLike | Fields,
    source: Any,
    *,
    to: str,
    out: PathLike | None = None,
    labels: bool | None = None,
    overwrite: bool = False,
    force: bool = False,
    series: str | None = None,
    fixed_dicom: PathLike | None = None,
    moving_dicom: PathLike | None = None,
) -> Any:
    """Carry `source` to the "fixed" or "moving" scan, and write it to `out` if that is given.

    An image comes back as an `Image` on that scan's own grid, points as an (N, 3) array, and an
    RTSTRUCT or RTDOSE as a pydicom `Dataset`. `labels` says whether an image is a label map, which is
    otherwise judged from its values. `fixed_dicom` and `moving_dicom` name series that have moved.
    """
    if out is not None:
        check_file(Path(out), overwrite)
    route = Route.to(to, usable(result, force))
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    is_points = points.is_points(source)
    carried: Any
    write: Any
    if is_points:
        carried, write = route.points(source), points.write_points
    elif path and not images.has_suffix(path, images.READABLE) and (dataset := _radiotherapy_object(path)):
        from lungreg.io.dicom_objects import write_dicom
        from lungreg.results.radiotherapy import carry_object

        carried, write = carry_object(dataset, route, {"fixed": fixed_dicom, "moving": moving_dicom}), write_dicom
    else:
        carried, write = route.image(images.read_image(source, series), labels), images.write_image
    if out is not None:
        with new_file(Path(out), overwrite) as scratch:
            write(scratch, carried)
    return carried.lps if is_points else carried


def _radiotherapy_object(path: Path) -> Any:
    from lungreg.io.dicom_objects import read_object

    return read_object(path, ("RTSTRUCT", "RTDOSE"))
