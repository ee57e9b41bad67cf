"""The solid that a structure's closed contours stand for. docs/radiotherapy.md gives the rules."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import scipy  # its parts load when they are first used
import torch
from torch import Tensor

from lungreg.errors import InputError
from lungreg.geometry.grid import Array, Grid
from lungreg.io.formats.limits import MAX_EXTENT_MM
from lungreg.radiotherapy.contours import fine_pixel
from lungreg.radiotherapy.filling import DEPTH_MM, Filling, fill
from lungreg.radiotherapy.rtstruct import Structure
from lungreg.radiotherapy.stacks import Stack, swellings

FLAT_MM = 0.5  # how far a contour may stray from its plane
SAME_PLANE_MM = 0.15  # more than rounding, and less than the thinnest slices
THICKEST_SLICE_MM = 10.0  # assumed for planes that are not the scan's, unless they lie closer
WIDEST_BRIDGE_MM = 20.0  # nobody can say what lies between planes that are further apart
NEXT_SLICE = 1.5  # slices; a wider gap leaves one out
LIKE_GAPS = 1.75  # gaps within this ratio are one habit of drawing, as with every second or third slice


class UnclearContours(InputError):
    """Contours that do not say what solid they mean."""


@dataclass(frozen=True, eq=False)
class Solid:
    """`stacks` holds the parts that lie side by side, since each may be drawn on planes of its own."""

    stacks: list[Stack]
    is_on_slices: bool  # whether its planes are parallel to the scan's slices
    planes: int

    @classmethod
    def of(cls, structure: Structure, scan: Grid, slice_points: Array) -> Solid:
        """`slice_points` has a point in each slice of the scan that the structure was drawn on."""
        try:
            frame = _frame(structure.closed, scan)
            contours = [frame.world_to_index(contour) for contour in structure.closed]
            heights, _ = _planes(contours)
            is_on_slices = frame.is_parallel_to(scan)
            if is_on_slices:
                slices = np.sort(frame.world_to_index(slice_points)[:, 0])
            else:
                voxel_mm = np.linalg.norm(frame.direction[:, 0] @ scan.steps)
                slices = np.array([0, THICKEST_SLICE_MM if len(heights) > 1 else voxel_mm])
            drawing = _Drawing(frame, slices, heights, fine_pixel(np.vstack(contours)), structure.is_xor)
            return cls([drawing.stack(part) for part in _side_by_side(contours)], is_on_slices, len(heights))
        except UnclearContours as error:
            raise UnclearContours(f'The structure "{structure.name}" {error}') from None

    def sampled(self, most: int) -> tuple[Array, Array]:
        """About `most` LPS points (N, 3) within the solid, and the ml that each stands for. Their sum is its volume."""
        found, rng = [stack.pixels() for stack in self.stacks], np.random.default_rng(0)
        share = min(1, most / max(1, sum(len(places) for places, _ in found)))
        points, volumes = [], []
        for stack, (places, ml) in zip(self.stacks, found, strict=True):
            chosen = rng.choice(len(places), math.ceil(share * len(places)), replace=False)
            points.append(stack.points(places[chosen], spread=False).T.double().numpy())
            volumes.append(ml[chosen] * ml.sum(dtype=float) / max(ml[chosen].sum(dtype=float), 1e-12))
        return np.vstack(points), np.concatenate(volumes)

    def filled(self, least: int) -> tuple[Tensor, Array]:
        """At least this many LPS points (3, N) that fill each plane's slab, and the ml that each stands for."""
        found = [stack.pixels() for stack in self.stacks]
        repeats = math.ceil(least / max(1, sum(len(places) for places, _ in found)))
        points = [
            stack.points(places.repeat(repeats), True) for stack, (places, _) in zip(self.stacks, found, strict=True)
        ]
        return torch.cat(points, 1), np.concatenate([ml.repeat(repeats) / repeats for _, ml in found])

    def depth(self, points: Tensor) -> Tensor:
        """Positive at those LPS points (3, ...) that lie inside."""
        flat = points.flatten(1).numpy()
        depth = np.full(flat.shape[1], -DEPTH_MM, np.float32)
        low, high = flat.min(1), flat.max(1)
        for stack in self.stacks:
            corners = stack.plane.corners()
            start, stop = corners.min(0), corners.max(0)
            if (start <= high).all() and (stop >= low).all():
                near = np.flatnonzero(((flat >= start[:, None]) & (flat <= stop[:, None])).all(0))
                if len(near):
                    depth[near] = np.maximum(depth[near], stack.depth(flat[:, near].T))
        return torch.from_numpy(depth).view(points.shape[1:])


def _frame(contours: Sequence[Array], scan: Grid) -> Grid:
    """Axes of one millimetre, the first across the contours' planes: the scan's own, if the contours lie in those."""
    if not np.ptp(np.vstack(contours), axis=0).max() < MAX_EXTENT_MM:
        raise UnclearContours(f"spans more than {MAX_EXTENT_MM} mm, so its coordinates are damaged.")
    about_centres = np.vstack([contour - contour.mean(0) for contour in contours])
    fitted = np.linalg.eigh(about_centres.T @ about_centres)[1]
    for axes in (scan.direction, fitted):
        if np.abs(about_centres @ axes[:, 0]).max() <= FLAT_MM:
            return Grid.from_steps((1, 1, 1), axes, scan.origin)
    raise UnclearContours("has closed contours that do not lie in parallel planes. Draw it in one orientation.")


def _planes(contours: Sequence[Array]) -> tuple[Array, Array]:
    """The heights of the contours' planes, rising, and the number of each contour's plane."""
    own = np.array([contour[:, 0].mean() for contour in contours])
    rising = np.sort(own)
    heights = rising[np.diff(rising, prepend=-np.inf) > SAME_PLANE_MM]
    return heights, np.searchsorted(heights, own, "right") - 1


def _side_by_side(contours: Sequence[Array]) -> list[list[Array]]:
    """Groups of contours that keep clear of one another when seen along the planes' normal."""
    low, high = (np.array([extreme(c[:, 1:], axis=0) for c in contours]) for extreme in (np.min, np.max))
    reaches = (low[:, None, 0] <= high[:, 0] + DEPTH_MM) & (low[:, None, 1] <= high[:, 1] + DEPTH_MM)
    count, groups = scipy.sparse.csgraph.connected_components(reaches & reaches.T, directed=False)
    return [[contours[n] for n in np.flatnonzero(groups == group).tolist()] for group in range(count)]


def _skipped(steps: Array) -> Array:
    """Which gaps, given in slices, come from drawing only some slices: wide ones that are like the others."""
    wide = steps > NEXT_SLICE
    if len(steps) < 2:
        return np.zeros_like(wide)
    alike = wide[1:] & wide[:-1] & (np.abs(np.log(steps[1:] / steps[:-1])) < np.log(LIKE_GAPS))
    usual = np.percentile(steps, 50, method="lower")
    as_usual = (usual > NEXT_SLICE) & (steps < LIKE_GAPS * usual)
    return np.asarray(wide & (as_usual | np.append(alike, False) | np.insert(alike, 0, False)))


def _check_holes(fillings: Sequence[Filling]) -> None:
    """Where two parts overlap, one may pass wholly into the other, and would there be taken for a hole."""
    for pair in pairwise(fillings):
        for one, other in (pair, pair[::-1]):
            if one.has_crossings and not other.has_crossings and other.nested > one.nested:
                raise UnclearContours(
                    "has contours that cross on one slice and lie within each other on the next, which may or may "
                    "not mean a hole. Merge its parts in the planning system."
                )


@dataclass(frozen=True)
class _Drawing:
    """What the stacks of one structure share. Heights are along axis 0 of `frame`."""

    frame: Grid
    slices: Array
    heights: Array
    pixel_mm: float
    xor: bool

    def _slice_mm(self, at: Array) -> Array:
        return np.asarray(np.diff(self.slices)[(np.searchsorted(self.slices, at) - 1).clip(0, len(self.slices) - 2)])

    def _steps(self, heights: Array) -> Array:
        """The gaps between planes, in slices of the scan."""
        return np.asarray(np.diff(heights) / self._slice_mm((heights[1:] + heights[:-1]) / 2))

    def _bridged(self, heights: Array, steps: Array, distances: Array) -> Array:
        near = np.array([(np.minimum(*pair) > -DEPTH_MM).any() for pair in pairwise(distances)], bool)
        skipped, too_wide = _skipped(steps) & near, np.diff(heights) > WIDEST_BRIDGE_MM
        only_two = len(self.heights) == len(heights) == 2 and near[0]
        if (only_two or (skipped & too_wide).any()) and (self._steps(self.heights) > NEXT_SLICE).all():
            raise UnclearContours(
                f"is drawn on planes up to {np.diff(heights).max():.0f} mm apart, which may be one part or several. "
                "Interpolate it in the planning system."
            )
        return np.asarray((steps <= NEXT_SLICE) | (skipped & ~too_wide))

    def stack(self, contours: Sequence[Array]) -> Stack:
        heights, numbers = _planes(contours)
        # Contours that are denser than the slices stand for thinner slabs.
        steps = self._steps(heights if len(heights) > 1 else self.heights)
        density = min(1.0, float(np.median(steps))) if len(steps) else 1.0
        thickness = density * (self._slice_mm(heights - SAME_PLANE_MM) + self._slice_mm(heights + SAME_PLANE_MM)) / 2

        points, margin = np.vstack(contours), np.array([thickness.max(), 2 * DEPTH_MM, 2 * DEPTH_MM])
        corners = self.frame.index_to_world([points.min(0) - margin, points.max(0) + margin])
        plane = self.frame.covering(corners, [1, self.pixel_mm, self.pixel_mm])
        start = self.frame.world_to_index(plane.origin)
        polygons = [(contour - start)[:, 1:] / self.pixel_mm for contour in contours]
        fillings = [
            fill([polygons[n] for n in np.flatnonzero(numbers == number)], plane.shape[1:], self.pixel_mm, self.xor)
            for number in range(len(heights))
        ]
        _check_holes(fillings)

        distances = np.stack([one.distances for one in fillings])
        bridged = np.append(self._bridged(heights, self._steps(heights) / density, distances), False)
        return Stack(torch.from_numpy(distances), plane, heights - start[0], thickness, bridged, swellings(distances))
