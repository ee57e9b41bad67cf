"""Voxels that know where they lie."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import torch

from lungreg.geometry.grid import Array, Grid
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

    def on(self, grid: Grid, step: float = 0) -> Image:
        """Linearly interpolated floats on another grid. Rounded to a binary `step`, they compress well."""
        source, voxels = torch.from_numpy(self.voxels).float(), np.empty(grid.shape, np.float32)
        source = source / step if step else source
        for run, slab in grid.slabs():
            values = resample(source, self.grid, slab)
            voxels[run] = (values.round_().mul_(step) if step else values).numpy()
        return Image(voxels, grid, self.name)

    def within(self, grid: Grid, step: float = 0, above: float | None = None) -> Image:
        """`on`, for a small image in a large grid, with zero around it. With `above`, a mask of what exceeds that."""
        box = grid.box(self.grid.corners())
        values = self.on(grid.crop(box), step).voxels
        voxels = np.zeros(grid.shape, np.float32 if above is None else np.uint8)
        voxels[box] = values if above is None else values > above
        return Image(voxels, grid, self.name)
