"""Carrying RTSTRUCT and RTDOSE objects along a registration."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import Dataset
from torch import Tensor

from lungreg.errors import InputError
from lungreg.geometry import Grid
from lungreg.geometry.contours import Solid, fine_pixel, outlines
from lungreg.geometry.grid import Array
from lungreg.io.dicom import slices_of
from lungreg.io.dicom_series import Series, find_series
from lungreg.io.images import PathLike
from lungreg.io.rtdose import dose_object, read_dose
from lungreg.io.rtstruct import CLOSED, Structure, drawn_on, read_structures, structure_set
from lungreg.results.route import Route
from lungreg.results.stored import Source


def series_of(source: Source, side: str, moved_to: PathLike | None = None) -> Series:
    """The DICOM headers of a registered scan, which a result does not keep, since they name the patient."""
    if not source.series_uid:
        raise InputError(f"RTSTRUCT, RTDOSE and DICOM export need DICOM scans, but the {side} scan was {source.path}.")
    path = Path(moved_to or source.path)
    found = [
        one for one in (find_series(path) if path.exists() else []) if one.uid == source.series_uid and not one.is_scout
    ]
    if not found:
        raise InputError(f"The {side} scan's DICOM series is not in {path}. Say where it is with --{side}-dicom.")
    if not source.instance_uids:
        return found[0]
    return Series([header for header in found[0].headers if header.SOPInstanceUID in source.instance_uids], True)


def slice_points(series: Series) -> Array:
    return np.array([one.position for one in slices_of(series)])


def _planes(around: Array, grid: Grid, series: Series, margin_mm: float) -> Iterator[Grid]:
    """Fine pixels around the points, in each slice of the series that comes near them."""
    pixel, margin = fine_pixel(around), margin_mm * grid.direction.sum(1)
    box = grid.covering(np.vstack([around - margin, around + margin]), [1, pixel, pixel])
    for height in np.sort(box.world_to_index(slice_points(series))[:, 0]):
        if 0 <= height <= box.shape[0] - 1:
            yield box.window([height, 0, 0], [1, *box.shape[1:]])


def cut(depth: Callable[[Grid], Tensor], around: Array, grid: Grid, series: Series) -> list[tuple[str, Array]]:
    """The contours, on the slices of `series`, of a solid that lies about the points `around`."""
    planes = _planes(around, grid, series, 4 + 2 * grid.spacing[0])
    return [(CLOSED, contour) for plane in planes for contour in outlines(depth(plane)[0].numpy(), plane)]


def _onto_one_slice(contours: list[Array], grid: Grid, series: Series) -> list[tuple[str, Array]]:
    normal = grid.direction[:, 0]
    heights, middle = slice_points(series) @ normal, np.vstack(contours).mean(0) @ normal
    height = heights[np.abs(heights - middle).argmin()]
    if abs(height - middle) > 2 * grid.spacing[0]:
        return []
    return [(CLOSED, points + np.outer(height - points @ normal, normal)) for points in contours]


def _carry_structure(structure: Structure, route: Route, source: Series, target: Series) -> Structure:
    others = [
        (kind if kind == "POINT" else "OPEN_NONPLANAR", route.outward.map_points(points))
        for kind, points in structure.contours
        if kind != CLOSED
    ]
    if not structure.closed:
        return replace(structure, contours=others)
    moved, grid = [route.outward.map_points(points) for points in structure.closed], route.target.grid
    solid = Solid.of(structure.closed, route.source.grid, slice_points(source))
    contours = []
    if len(solid.heights) > 3:
        contours = cut(lambda plane: solid.depth(route.backward.destinations(plane)), np.vstack(moved), grid, target)
    # A structure on one slice, or too thin for any slice to cut, stays whole on the nearest one.
    middle = [
        points for points, at in zip(moved, structure.closed, strict=True) if _same_slice(at, structure.closed, route)
    ]
    return replace(structure, contours=(contours or _onto_one_slice(middle, grid, target)) + others)


def _same_slice(contour: Array, contours: list[Array], route: Route) -> bool:
    """Whether the contour lies in the slice of the structure's middle contour."""
    return bool(abs((contour[0] - contours[len(contours) // 2][0]) @ route.source.grid.direction[:, 0]) < 0.1)


def carry_object(dataset: Dataset, route: Route, moved: dict[str, PathLike | None]) -> Dataset:
    source = series_of(route.source, route.source_side, moved[route.source_side])
    target = series_of(route.target, route.target_side, moved[route.target_side])
    if dataset.Modality == "RTDOSE":
        frames = [series.headers[0].get("FrameOfReferenceUID") for series in (source, target)]
        if frames[0] != dataset.get("FrameOfReferenceUID") == frames[1]:
            raise InputError(
                f"{dataset.filename} is a dose on the {route.target_side} scan; use --to {route.source_side}."
            )
        dose, scan = read_dose(dataset, source), route.target.grid.standard()
        sparse = dose.grid.covering(dose.grid.corners(), 10.0).points().flatten(1).T.numpy()
        reached = scan.crop(scan.box(route.outward.map_points(sparse)))
        grid = scan.covering(reached.corners(), dose.grid.standard().spacing)
        return dose_object(route.backward.warp(dose, grid), dataset, target, "Mapped by lungreg: direct dose mapping")
    if not drawn_on(dataset, source):
        hint = (
            f"; it is the {route.target_side} scan's, so use --to {route.source_side}"
            if drawn_on(dataset, target)
            else ""
        )
        raise InputError(f"{dataset.filename} does not reference the {route.source_side} scan's series {source}{hint}.")
    structures = [_carry_structure(one, route, source, target) for one in read_structures(dataset)]
    return structure_set(structures, target, str(dataset.get("StructureSetLabel") or "lungreg"), dataset)
