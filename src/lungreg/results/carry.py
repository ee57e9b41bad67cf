"""Carrying images, label maps, points and radiotherapy objects from one scan to the other."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lungreg.errors import InputError
from lungreg.geometry import Deformation, Image
from lungreg.io import images, points
from lungreg.io.atomic import check_file, new_file
from lungreg.io.images import PathLike
from lungreg.io.scans import is_label_map
from lungreg.results.stored import Fields, Source, load_result

SIDES = ("fixed", "moving")


@dataclass(frozen=True)
class Route:
    """One direction of a result. Points follow `outward`; images are pulled along `backward`."""

    source: Source
    target: Source
    outward: Deformation
    backward: Deformation
    source_side: str
    target_side: str

    @classmethod
    def to(cls, side: str, result: Fields) -> Route:
        if side not in SIDES:
            raise InputError(f'--to is "{side}"; expected fixed or moving.')
        if side == "fixed":
            return cls(result.moving, result.fixed, result.inverse, result.forward, "moving", side)
        return cls(result.fixed, result.moving, result.forward, result.inverse, "fixed", side)

    def points(self, source: points.PointsLike) -> points.Points:
        start = points.read_points(source, self.source.grid)
        start.check_inside(self.source.grid, f"the {self.source_side} scan")
        return replace(start, lps=self.outward.map_points(start.lps))

    def image(self, image: Image, labels: bool | None = None) -> Image:
        if image.grid.standard().matches(self.target.grid.standard()) and not self.source.grid.standard().matches(
            self.target.grid.standard()
        ):
            raise InputError(
                f"{image.name} lies on the {self.target_side} scan already. Did you mean --to {self.source_side}?"
            )
        index = self.source.grid.world_to_index(image.grid.corners())
        if (index.max(0) < 0).any() or (index.min(0) > self.source.grid.shape).any():
            raise InputError(f"{image.name} lies outside the {self.source_side} scan, so it cannot be carried from it.")
        labels = is_label_map(image) if labels is None else labels
        is_ct = not labels and np.nanmin(image.voxels) < -500
        return self.backward.warp(image, self.target.grid, labels=labels, outside=-1000 if is_ct else 0)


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
    is_points = images.has_suffix(path, points.SUFFIXES) if path else isinstance(source, np.ndarray | list | tuple)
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
