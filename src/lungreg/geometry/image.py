"""Voxels that know where they lie."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike
from torch import Tensor

from lungreg.geometry.grid import CACHED_VOXELS, Array, Grid
from lungreg.geometry.sampling import resample


@dataclass(frozen=True, eq=False)
class Image:
    """A scan in Hounsfield units, a label map or any other volume. `name` is its path, for messages."""

    voxels: Array = field(repr=False)
    grid: Grid
    name: str = "image"

    def standard(self) -> Image:
        """The same voxels, with axes running nearest to superior, posterior and left."""
        order, flips = self.grid.standard_axes()
        voxels = np.ascontiguousarray(np.flip(self.voxels.transpose(order), flips))
        return Image(voxels, self.grid.reordered(order, flips), self.name)

    def ordered_like(self, grid: Grid) -> Image:
        """The reverse of `standard`, for an image on `grid.standard()`."""
        order, flips = grid.standard_axes()
        return Image(np.flip(self.voxels, flips).transpose(np.argsort(order)), grid, self.name)

    def crop(self, box: Sequence[slice]) -> Image:
        return Image(self.voxels[tuple(box)], self.grid.crop(box), self.name)

    def binned(
        self, spacing_mm: float | Array, window: tuple[float, float], around: ArrayLike | None = None
    ) -> tuple[Tensor, Grid]:
        """Clamp to the window, then average whole blocks of voxels, as near to `spacing_mm` as they come.

        With LPS points `around`, only the part that spans them is taken.
        """
        image = self if around is None else self.crop(self.grid.box(around))
        size = np.array(image.grid.shape)
        bins = np.clip(np.floor(spacing_mm / image.grid.spacing + 0.45).astype(int), 1, np.maximum(size // 2, 1))
        coarse = image.grid.window((bins - 1) / 2, size // bins, bins)
        depth, rows, columns = (coarse.shape * bins).tolist()
        source = torch.from_numpy(image.voxels)[:depth, :rows, :columns]
        means = torch.empty(coarse.shape, dtype=torch.float32)
        for run, _ in coarse.slabs(CACHED_VOXELS // bins.prod()):
            sums = source[run.start * bins[0] : run.stop * bins[0]].clamp(*window).float()
            for axis, count in enumerate(bins.tolist()):
                first, *rest = sums.unflatten(axis, (-1, count)).unbind(axis + 1)
                sums = sum(rest, first)
            torch.div(sums, float(bins.prod()), out=means[run])
        return means, coarse

    def nearest(self, points: Array) -> Array:
        """The nearest voxel's value at each LPS point (N, 3), and zero beyond the image."""
        index = self.grid.world_to_index(points).round().clip(0, np.subtract(self.grid.shape, 1)).astype(int)
        return np.asarray(self.voxels[tuple(index.T)] * self.grid.contains(points))

    def on(self, grid: Grid, step: float = 0) -> Image:
        """Linearly interpolated floats on another grid. Rounded to a binary `step`, they compress well."""
        source, voxels = torch.from_numpy(self.voxels).float(), np.empty(grid.shape, np.float32)
        source = source / step if step else source
        for run, slab in grid.slabs():
            values = resample(source, self.grid, slab)
            voxels[run] = (values.round_().mul_(step) if step else values).numpy()
        return Image(voxels, grid, self.name)

    def in_steps(self, grid: Grid, step: float, dtype: DTypeLike) -> Image:
        """`within`, as whole numbers of steps, which take a half or a quarter of the room."""
        box, limits = grid.box(self.grid.corners()), np.iinfo(dtype)
        source = (torch.from_numpy(self.voxels) / step).clamp_(limits.min, limits.max)
        voxels = np.zeros(grid.shape, dtype)
        for run, slab in grid.crop(box).slabs():
            voxels[box][run] = resample(source, self.grid, slab).round_().numpy()
        return Image(voxels, grid, self.name)

    def within(self, grid: Grid, step: float = 0, above: float | None = None) -> Image:
        """`on`, for a small image in a large grid, with zero around it. With `above`, a mask of what exceeds that."""
        box = grid.box(self.grid.corners())
        values = self.on(grid.crop(box), step).voxels
        voxels = np.zeros(grid.shape, np.float32 if above is None else np.uint8)
        voxels[box] = values if above is None else values > above
        return Image(voxels, grid, self.name)
