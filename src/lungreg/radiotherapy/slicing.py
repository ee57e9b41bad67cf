"""Contours on the slices of a CT series."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from torch import Tensor

from lungreg.geometry import Grid
from lungreg.geometry.grid import Array
from lungreg.io.dicom.series import Series
from lungreg.io.dicom.slices import slice_points
from lungreg.radiotherapy.contours import fine_pixel, outlines
from lungreg.radiotherapy.rtstruct import CLOSED

NOTICEABLE_SHARE = 0.01  # of a volume
MOST_SWELLING_MM = 0.25  # more would change the shape, as where a flat end falls between two slices


def _planes(around: Array, grid: Grid, series: Series, margin_mm: float) -> Iterator[Grid]:
    """Fine pixels around the points, in each slice of the series that comes near them."""
    pixel, margin = fine_pixel(around), margin_mm * grid.direction.sum(1)
    box = grid.covering(np.vstack([around - margin, around + margin]), [1, pixel, pixel])
    for height in np.sort(box.world_to_index(slice_points(series))[:, 0]):
        if 0 <= height <= box.shape[0] - 1:
            yield box.window([height, 0, 0], [1, *box.shape[1:]])


def cut(
    depth: Callable[[Grid], Tensor],
    around: Array,
    grid: Grid,
    series: Series,
    reach_mm: float = 0,
    true_ml: float | None = None,
) -> list[tuple[str, Array]]:
    """The contours, on the slices of `series`, of a solid that lies within `reach_mm` of the points' box.

    Thick slices gain or lose a few percent of a rounded solid, by where they fall. Given its `true_ml`, the
    contours are moved in or out to hold that, if a hair's breadth does it.
    """
    planes = list(_planes(around, grid, series, 4 + max(reach_mm, 2 * grid.spacing[0])))
    depths = [depth(plane)[0].numpy() for plane in planes]

    def swollen(mm: float) -> list[Array]:
        return [ring for one, plane in zip(depths, planes, strict=True) for ring in outlines(one + mm, plane)]

    contours = swollen(0)
    if contours and true_ml:
        found_ml = volume_ml(contours, grid, series)
        rim_mm2 = sum(np.linalg.norm(np.diff(ring, axis=0), axis=1).sum() for ring in contours) * grid.spacing[0]
        swelling_mm = 1000 * (true_ml - found_ml) / rim_mm2
        if abs(true_ml / found_ml - 1) > NOTICEABLE_SHARE and abs(swelling_mm) < MOST_SWELLING_MM:
            contours = swollen(swelling_mm)
    return [(CLOSED, ring) for ring in contours]


def onto_one_slice(contours: list[Array], grid: Grid, series: Series) -> list[tuple[str, Array]]:
    normal = grid.direction[:, 0]
    heights, middle = slice_points(series) @ normal, np.vstack(contours).mean(0) @ normal
    height = heights[np.abs(heights - middle).argmin()]
    if abs(height - middle) > 2 * grid.spacing[0]:
        return []
    return [(CLOSED, points + np.outer(height - points @ normal, normal)) for points in contours]


def volume_ml(contours: list[Array], grid: Grid, series: Series) -> float:
    """Of contours that `cut` made: each one's area times the thickness of its slice."""
    normal = grid.direction[:, 0]
    heights = np.sort(slice_points(series) @ normal)
    thickness, total = np.gradient(heights), 0.0
    for points in contours:
        about = points - points[0]
        area = abs(np.cross(about[:-1], about[1:]).sum(0) @ normal) / 2
        total += area * thickness[np.abs(heights - points[0] @ normal).argmin()]
    return float(total / 1000)
