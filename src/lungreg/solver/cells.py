"""A level's samples, grouped by the control cell that they lie in."""

from __future__ import annotations

import itertools

import numpy as np
import torch
from torch import Tensor

from lungreg.geometry import Grid
from lungreg.geometry.grid import Array


class Cells:
    """Only the cells that touch the region take part. Sample values are shaped (..., cells, samples)."""

    def __init__(self, grid: Grid, cell: Array, region: Tensor) -> None:
        counts = grid.shape // cell
        self.nodes = grid.window([-0.5] * 3, counts + 1, cell)
        split = region.reshape(np.column_stack([counts, cell]).ravel().tolist())
        used = split.amax(1).amax(2).amax(3).nonzero()

        def numbers(index: Tensor, shape: tuple[int, ...]) -> Tensor:
            return (index * index.new_tensor([shape[1] * shape[2], shape[2], 1])).sum(1)

        within = used.new_tensor(list(itertools.product(*map(range, cell))))
        corners = used.new_tensor(list(itertools.product((0, 1), repeat=3)))
        self._samples = numbers(used * used.new_tensor(cell), grid.shape)[:, None] + numbers(within, grid.shape)
        self._corners = (numbers(used, self.nodes.shape)[:, None] + numbers(corners, self.nodes.shape)).flatten()
        place = ((within + 0.5) / within.new_tensor(cell))[:, None]
        self.basis = torch.where(corners > 0, place, 1 - place).prod(2)  # (samples, corners), trilinear

    def take(self, volume: Tensor) -> Tensor:
        return volume.flatten().gather(0, self._samples.flatten()).view(self._samples.shape)

    def slopes(self, volume: Tensor) -> Tensor:
        """Twice the central difference along each axis, at the samples: (3, cells, samples)."""
        slopes, difference = volume.new_empty(3, self._samples.numel()), torch.empty_like(volume)
        for axis, slope in enumerate(slopes):
            along, out = volume.transpose(0, axis), difference.transpose(0, axis)
            torch.sub(along[2:], along[:-2], out=out[1:-1])
            out[0], out[-1] = 2 * (along[1] - along[0]), 2 * (along[-1] - along[-2])
            torch.gather(difference.flatten(), 0, self._samples.flatten(), out=slope)
        return slopes.view(3, *self._samples.shape)

    def at_corners(self, values: Tensor) -> Tensor:
        """From (C, *nodes.shape) to (C, cells, 8)."""
        return values.flatten(1).gather(1, self._corners.expand(len(values), -1)).view(len(values), -1, 8)

    def to_nodes(self, values: Tensor) -> Tensor:
        """The transpose of `at_corners`."""
        total = values.new_zeros(len(values), int(np.prod(self.nodes.shape)))
        total.scatter_add_(1, self._corners.expand(len(values), -1), values.flatten(1))
        return total.unflatten(1, self.nodes.shape)
