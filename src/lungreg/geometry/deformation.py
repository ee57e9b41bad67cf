"""A displacement field that carries its grid and its units."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lungreg.geometry import folds
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.image import Image
from lungreg.geometry.inverse import inverse_vectors
from lungreg.geometry.sampling import apply_matrix, resample, sample, sample_unit, to_unit
from lungreg.runtime.threads import side_by_side


@dataclass(frozen=True, eq=False)
class Deformation:
    """The map x -> x + u(x). `vectors` holds the whole displacement u in LPS millimetres, shaped (3, *grid.shape).

    Between nodes u is linear, as in ITK. Beyond the grid it keeps its border value.
    """

    vectors: Tensor = field(repr=False)
    grid: Grid

    @classmethod
    def from_affine(cls, affine: Array, grid: Grid, device: torch.device | str = "cpu") -> Deformation:
        return cls(Grid(grid.shape, (affine - np.eye(4)) @ grid.affine).points(device), grid)

    @classmethod
    def from_voxels(cls, shift: Tensor, grid: Grid) -> Deformation:
        """From MONAI's convention: component k counts voxels along axis k."""
        return cls(apply_matrix(grid.steps, shift), grid)

    def in_voxels(self) -> Tensor:
        return apply_matrix(np.linalg.inv(self.grid.steps), self.vectors)

    def to(self, device: torch.device | str) -> Deformation:
        return Deformation(self.vectors.to(device), self.grid)

    def on(self, grid: Grid) -> Deformation:
        return self if grid is self.grid else Deformation(resample(self.vectors, self.grid, grid), grid)

    def crop(self, box: Sequence[slice]) -> Deformation:
        return Deformation(self.vectors[(slice(None), *box)], self.grid.crop(box))

    def destinations(self, grid: Grid) -> Tensor:
        """Where each node of `grid` goes, shaped (3, *grid.shape)."""
        return grid.points(self.vectors.device).add_(self.on(grid).vectors)

    def map_points(self, points: ArrayLike) -> Array:
        """Where each of the points, shaped (N, 3), goes."""
        start = np.asarray(points, np.float64)
        return np.asarray(start + sample(self.vectors, self.grid, self.vectors.new_tensor(start.T)).T.cpu().numpy())

    def then(self, second: Deformation) -> Deformation:
        """The map x -> second(self(x)), on this grid."""
        return Deformation(self.vectors + sample(second.vectors, second.grid, self.destinations(self.grid)), self.grid)

    def inverse(self, grid: Grid) -> Deformation:
        return Deformation(inverse_vectors(self.vectors, self.grid, grid), grid)

    def jacobian(self) -> Tensor:
        """The local volume ratio at each node, by central differences."""
        columns = torch.gradient(self.in_voxels(), dim=(1, 2, 3))
        for axis, column in enumerate(columns):
            column[axis] += 1
        return folds.triple_product(*columns)

    def folded_cells(self) -> int:
        """How many cells lack a positive determinant at one or more of their corners."""
        return int((~(folds.lowest_determinant(self.in_voxels()) > 0)).sum())

    def unfolded(self, hold: Tensor | None = None) -> Deformation:
        """This field, smoothed wherever it folds. See `folds.unfold`."""
        shift = self.in_voxels()
        unfolded = folds.unfold(shift, hold)
        return self if unfolded is shift else Deformation.from_voxels(unfolded, self.grid)

    def pull(self, volume: Tensor, source: Grid, grid: Grid) -> Tensor:
        """The value of `volume`, which lies on `source`, at the destination of each node of `grid`."""
        return sample(volume, source, self.destinations(grid))

    def warp(self, image: Image, grid: Grid, *, labels: bool = False, outside: float | None = 0) -> Image:
        """Pull an image onto `grid`, keeping its type: linearly, or by nearest voxel for labels.

        Beyond the image the value is `outside`, or with None that of its border.
        """
        # Destinations are linear between the field's nodes, so they are worked out there alone.
        nodes = self.grid.covering(grid.corners())
        destinations = self.destinations(nodes)
        warped = np.empty(grid.shape, image.voxels.dtype)

        def warp_block(box: tuple[slice, ...]) -> None:
            block = grid.crop(box)
            near = nodes.box(nodes.covering(block.corners()).corners())
            part, at = _part_reached(image, destinations[(slice(None), *near)])
            if outside == 0 and not part.any():  # most of a label map or a dose
                warped[box] = 0
                return
            may_leave = bool(at.abs().max() > 1)
            at = resample(at, nodes.crop(near), block).flatten(1)
            values = _nearest(part, at) if labels else _interpolated(part, at)
            if may_leave and outside is not None:
                x, y, z = at.abs_()
                np.putmask(values, torch.maximum(x, y, out=x).clamp_(min=z).cpu().numpy() > 1, outside)
            warped[box] = values.reshape(block.shape)

        side_by_side(warp_block, grid.blocks())
        return Image(warped, grid, image.name)


def _part_reached(image: Image, points: Tensor) -> tuple[Array, Tensor]:
    """The voxels that the LPS points (3, ...) span, with one to spare all round, and the points' places in them."""
    size = np.array(image.grid.shape)
    ends = torch.stack(to_unit(image.grid, points).flatten(1).aminmax(dim=1)).cpu().numpy()[:, ::-1]
    low, high = (ends + 1) * size / 2 - 0.5
    firsts, lasts = np.clip([np.floor(low) - 1, np.ceil(high) + 1], 0, size - 1).astype(int)
    part = image.crop([slice(first, last + 1) for first, last in zip(firsts, lasts, strict=True)])
    return part.voxels, to_unit(part.grid, points)


def _nearest(voxels: Array, unit: Tensor) -> Array:
    size = unit.new_tensor(voxels.shape)[:, None]
    index = torch.minimum(((unit.flip(0) + 1) * size / 2).clamp_(min=0), size - 1).long()
    return np.asarray(voxels[tuple(index.cpu().numpy())])


def _interpolated(voxels: Array, unit: Tensor) -> Array:
    values = sample_unit(torch.from_numpy(voxels.astype(np.float32)).to(unit.device)[None], unit)[0]
    return (values if voxels.dtype.kind == "f" else values.round_()).cpu().numpy()
