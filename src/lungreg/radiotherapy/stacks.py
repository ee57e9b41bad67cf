"""One part of a solid, as shapes on parallel planes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.sampling import apply_matrix, sample
from lungreg.radiotherapy.filling import DEPTH_MM

GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples fill an interval evenly, out of step with any lattice
_SHARES = (0, 0.25, 0.5, 0.75)


@dataclass(frozen=True, eq=False)
class Stack:
    """Shapes on parallel planes, above one another. They blend across a bridged gap, and else end as slabs."""

    distances: Tensor  # (planes, rows, columns), positive inside
    plane: Grid  # its axis 0 counts millimetres along the planes' normal
    heights: Array
    thickness: Array  # of each plane's slab, in mm
    bridged: Array  # for the gap above each plane
    swelling: Array  # mm to add at each plane and at `_SHARES` of each gap, where a plain blend would lose area

    def depth(self, points: Array) -> Array:
        index = self.plane.world_to_index(points)
        height, last = index[:, 0], len(self.heights) - 1
        place = np.interp(height, self.heights, np.arange(last + 1))
        below = place.astype(int)
        share = place - below
        blended = self.bridged[below] & (share > 0)
        # A cut exactly between two slices must pick one of them.
        place += 0.2 * share * (1 - share)
        nearest = place.round().astype(int)
        in_slab = np.abs((height - self.heights[nearest]) / self.thickness[nearest] + 0.05) < 0.5
        index[:, 0] = np.where(blended, place, nearest)
        lattice = Grid(tuple(self.distances.shape), np.eye(4))
        depth = sample(self.distances, lattice, torch.from_numpy(index.T).float()).numpy()
        swelling = np.interp(index[:, 0] * len(_SHARES), np.arange(len(self.swelling)), self.swelling)
        depth = np.where(depth > 1e-3 - DEPTH_MM, depth + swelling, depth)
        return np.where(blended | in_slab, depth, -DEPTH_MM)

    def _slabs(self) -> tuple[Array, Array]:
        """How many mm each plane stands for, below it and above it."""
        gaps, bridged = np.diff(self.heights), self.bridged[:-1]
        below = np.r_[self.thickness[0], np.where(bridged, gaps, self.thickness[1:])]
        above = np.r_[np.where(bridged, gaps, self.thickness[:-1]), self.thickness[-1]]
        return below / 2, above / 2

    def pixels(self) -> tuple[Array, Array]:
        """The flat places in `distances` of the pixels that the shapes touch, and the ml of the solid in each."""
        distances, pixel_mm = self.distances.numpy().ravel(), float(self.plane.spacing[1])
        places = np.flatnonzero(distances > -pixel_mm / 2)
        slab_ml = (np.add(*self._slabs()) * self.plane.voxel_ml).astype(np.float32)
        return places, np.minimum(distances[places] / pixel_mm + 0.5, 1) * slab_ml[places // self.distances[0].numel()]

    def points(self, places: Array, spread: bool) -> Tensor:
        """Those pixels as LPS points (3, N): in their planes, or `spread` evenly through their slabs."""
        planes, rows, columns = np.unravel_index(places, self.distances.shape)
        heights = self.heights[planes]
        if spread:
            below, above = self._slabs()
            heights = heights - below[planes] + np.arange(len(places)) * GOLDEN % 1 * (below + above)[planes]
        return apply_matrix(self.plane.affine, torch.from_numpy(np.array([heights, rows, columns], np.float32)))


def _swelling(below: Array, above: Array, share: float) -> float:
    """How far a blend of two shapes must grow for its area to be the same blend of theirs."""
    area = round((1 - share) * np.count_nonzero(below > 0) + share * np.count_nonzero(above > 0))
    if not (area and share):
        return 0.0
    blend = below + np.float32(share) * (above - below)
    return -float(np.sort(blend, axis=None)[-area])


def swellings(distances: Array) -> Array:
    """A stack's `swelling`, from its `distances`."""
    return np.array([*(_swelling(*pair, share) for pair in pairwise(distances) for share in _SHARES), 0])
