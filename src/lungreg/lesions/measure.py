"""A lesion at one visit, and its figures."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

import contourpy
import numpy as np
from scipy.spatial import ConvexHull

from lungreg.anatomy.hounsfield import AIR_HU, SOFT_TISSUE_HU
from lungreg.geometry import Grid, Image
from lungreg.geometry import morphology as morph
from lungreg.geometry.distance import depth
from lungreg.geometry.grid import Array
from lungreg.lesions.outline import SOLID_HU, Outline
from lungreg.lesions.patches import ball_diameter, blur_mm, moved, points_of, share_on, smoothed, values_on
from lungreg.lesions.regions import BULKY_MM

GROWTH = 1.25  # the least ratio of volumes that volumetry counts as a change
LEAST_ERROR = (GROWTH - 1) / math.hypot(1, GROWTH)  # of one volume: two such errors together span that ratio
EDGE_ERROR = 0.28  # how far a whole free edge may be out, in widths of the scan's blur
HIDDEN_ERROR = 0.3  # of the volume, if none of the surface were seen


def tissue_share(hu: Array, lung_hu: float, tissue_hu: float = SOFT_TISSUE_HU) -> Array:
    """0 for this visit's lung and 1 for tissue, so that neither the breath nor contrast counts."""
    return np.asarray(np.minimum((hu - lung_hu) / (tissue_hu - lung_hu), 1))


def _axes(ring: Array) -> tuple[float, float]:
    """Of points in a plane: the longest distance between two, and their width across that line."""
    corners = ring[ConvexHull(ring, qhull_options="QJ").vertices] if len(ring) > 3 else ring
    spans = (corners[:, None] - corners).reshape(-1, 2)
    longest = spans[np.linalg.norm(spans, axis=1).argmax()]
    length = float(np.linalg.norm(longest))
    return length, float(np.ptp(corners @ [-longest[1], longest[0]]) / max(length, 1e-6))


@dataclass(frozen=True, eq=False)
class Lesion:
    """An outline on its scan.

    `origin` is "found" in that scan alone, "appeared" in the difference from another visit, "drawn" by the user, or
    "carried" from another visit.
    """

    scan: Image = field(repr=False)
    outline: Outline = field(repr=False)
    origin: str = "found"

    @cached_property
    def _hu(self) -> Array:
        return values_on(self.scan, self.outline.grid)

    def _volume(self, share: Array) -> float:
        return float(share.sum() * self.outline.grid.spacing.prod())

    @cached_property
    def centre(self) -> Array:
        return np.asarray(points_of(self.outline.inside, self.outline.grid).mean(0))

    @cached_property
    def volume_mm3(self) -> float:
        return max(self._volume(self.outline.share), 0.1)

    @property
    def diameter_mm(self) -> float:
        """That of a ball of the same volume."""
        return ball_diameter(self.volume_mm3)

    @cached_property
    def depth_mm(self) -> float:
        """The radius of the largest ball in it."""
        return float(depth(self.outline.inside, self.diameter_mm, self.outline.grid).max())

    @cached_property
    def reach_mm(self) -> float:
        """From its centre to its farthest voxel."""
        offsets = points_of(self.outline.inside, self.outline.grid) - self.centre
        return max(float(np.linalg.norm(offsets, axis=1).max()), self.diameter_mm / 2)

    @property
    def is_solid(self) -> bool:
        return self.outline.tissue_hu > SOLID_HU

    @cached_property
    def solid_mm3(self) -> float:
        """Without cavities and ground glass. Of ground glass it is the largest core, since the rest is vessels."""
        inside, solid = self.outline.inside, self._hu > SOLID_HU
        if self.is_solid and self.diameter_mm < 2 * BULKY_MM:
            return self.volume_mm3
        if self.is_solid:
            hollow = morph.shrink(inside) & (smoothed(self._hu, 0.7, self.outline.grid) < self._level)
            return max(self.volume_mm3 - self._volume(hollow), 0)
        labels, counts = morph.components(inside & solid)
        if not counts.any():
            return 0.0
        near = smoothed(labels == counts.argmax(), blur_mm(self.scan.grid), self.outline.grid) > 0.03
        core = tissue_share(self._hu, self.outline.tissue_hu).clip(min=0) * (near & inside)
        return min(self._volume(core), self.volume_mm3)

    @property
    def _level(self) -> float:
        return (self.outline.lung_hu + self.outline.tissue_hu) / 2

    @cached_property
    def mean_hu(self) -> float:
        """Clear of the edge's partial volume, if the lesion is large enough for that."""
        own = smoothed(self.outline.inside, blur_mm(self.scan.grid), self.outline.grid)
        return float(self._hu[own >= 0.9 * own.max()].mean())

    @cached_property
    def mass_mg(self) -> float:
        """A voxel at the edge holds tissue as dense as the rim, for its share; water is 1 mg/mm³."""
        density = np.where(self.outline.inside, np.maximum(self._hu, AIR_HU), AIR_HU)
        at_edge = self.outline.share < 0.99
        density = np.where(at_edge, np.maximum(density, self.outline.tissue_hu), density)
        return self._volume(self.outline.share * (1 - density / AIR_HU))

    @cached_property
    def tissue_mm3(self) -> float:
        """The volume of soft tissue that would add as much to the lung as the lesion does."""
        lung_hu = self.outline.lung_hu
        added = self.mass_mg * -AIR_HU - self.volume_mm3 * (lung_hu - AIR_HU)
        return max(added / (SOFT_TISSUE_HU - lung_hu), 0.01)

    def error_of(self, volume_mm3: float) -> float:
        """How far such a volume may be out in this scan: by its voxels, and by the surface that cannot be seen."""
        by_voxels = 3 * EDGE_ERROR * blur_mm(self.scan.grid).mean() / max(ball_diameter(volume_mm3) / 2, 0.1)
        by_hidden = 0 if self.origin == "drawn" else HIDDEN_ERROR * (1 - self.outline.free)
        return volume_mm3 * max(math.hypot(by_voxels, by_hidden), LEAST_ERROR)

    @property
    def error_mm3(self) -> float:
        return self.error_of(self.volume_mm3)

    @property
    def long_mm(self) -> float:
        return self._axes_mm[0]

    @property
    def short_mm(self) -> float:
        return self._axes_mm[1]

    @cached_property
    def _axes_mm(self) -> tuple[float, float]:
        """The longest diameter in any axial slice, and the width across it in that slice."""
        grid, inside = self.outline.grid, self.outline.inside
        edge = np.where(morph.grow(inside), np.where(morph.shrink(inside), 1, self.outline.share), 0)
        edge = np.where(inside, np.maximum(edge, 0.51), np.minimum(edge, 0.49))
        rings = (
            np.vstack(cast(list[Array], contourpy.contour_generator(z=np.pad(plane, 1)).lines(0.5)))
            * grid.spacing[:0:-1]
            for plane in edge[inside.any((1, 2))]
        )
        return max(map(_axes, rings))

    @cached_property
    def is_cut_off(self) -> bool:
        """Whether it reaches the scan's border, so that some of it may lie beyond."""
        index = self.scan.grid.world_to_index(points_of(self.outline.inside, self.outline.grid))
        return bool(index.min() < 0.25 or (index.max(0) > np.subtract(self.scan.grid.shape, 1.25)).any())

    def mask_on(self, grid: Grid, shift: Array | None = None) -> Array:
        """How much of each node of the grid lies within the outline, once that is moved by `shift`."""
        own = self.outline.grid if shift is None else moved(self.outline.grid, shift)
        return share_on(Image(self.outline.inside, own), grid)

    def overlap(self, other: Lesion, shift: Array | None = None) -> float:
        """The share of the smaller of two outlines that lies in the larger, once this one is moved by `shift`."""
        shift = np.zeros(3) if shift is None else shift
        if np.linalg.norm(self.centre + shift - other.centre) > self.reach_mm + other.reach_mm:
            return 0.0
        if self.volume_mm3 < other.volume_mm3:
            return other.overlap(self, -shift)
        return float(self.mask_on(other.outline.grid, shift)[other.outline.inside].mean())

    def holds(self, point: Array, slack_mm: float) -> bool:
        if np.linalg.norm(point - self.centre) > self.reach_mm + slack_mm:
            return False
        offsets = points_of(self.outline.inside, self.outline.grid) - point
        return bool(np.linalg.norm(offsets, axis=1).min() <= slack_mm + self.outline.grid.spacing.max() / 2)

    def voxels_in(self, grid: Grid) -> tuple[Array, ...]:
        """The indices of those voxels of its scan's grid that it fills; at least one."""
        box = grid.box(self.outline.grid.corners())
        share = self.mask_on(grid.crop(box))
        members = np.nonzero(share >= min(0.5, share.max()))
        return tuple(index + side.start for index, side in zip(members, box, strict=True))
