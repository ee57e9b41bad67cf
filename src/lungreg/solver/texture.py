"""What the solver compares: locally normalised images, whose squared difference is a local correlation."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lungreg.geometry import Grid
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import binned, blur, resample
from lungreg.segmentation import Chest
from lungreg.segmentation import morphology as morph

WALL_HU = -200
NOISE_HU = 35.0
MARGIN_MM = 9.0
FINEST_MM, COARSE_MM = 1.6, 3.0
BODY_MM = 50.0  # how far from the lungs the body is registered
BLUR = 0.48  # the Gaussian's width, in samples
WINDOW = 1.5  # the normalising window's width, in samples


def normalise(image: Tensor, grid: Grid, window_mm: Array | float, noise_hu: float) -> Tensor:
    """Zero mean and unit variance in every window, which removes any change of density."""
    stride = np.maximum(window_mm / grid.spacing, 1)
    sparse = grid.window([0, 0, 0], np.ceil((np.array(grid.shape) - 1) / stride) + 1, stride)
    centred = image - resample(blur(image, grid, window_mm, sparse), sparse, grid)
    gain = blur(centred.square(), grid, window_mm, sparse).add_(noise_hu**2).rsqrt_()
    return centred.mul_(resample(gain, sparse, grid))


@dataclass(eq=False)
class Texture:
    """One part of a scan, with all else painted over so that it cannot pull."""

    hu: Tensor
    grid: Grid
    region: Tensor  # above zero where samples count
    region_grid: Grid
    scan_grid: Grid
    _levels: dict[tuple[float, ...], Tensor] = field(default_factory=dict)

    @classmethod
    def of_lungs(cls, chest: Chest, device: torch.device) -> Texture:
        scan, margin = chest.scan, MARGIN_MM / chest.grid.spacing
        box = morph.box_around(chest.lungs, margin)
        coarse = chest.grid.crop(box)
        crop = scan.grid.box(coarse.corners())
        hu, grid = binned(scan.voxels[crop], scan.grid.crop(crop), FINEST_MM, (-1100, WALL_HU))
        # The pleura keeps the scan's own sub-voxel edge: the paint starts a little beyond it.
        near = torch.from_numpy(morph.grow(chest.lungs[box])).to(device)
        floor = resample(torch.where(near, -1100.0, WALL_HU + 1100.0), coarse, grid).clamp_(max=WALL_HU)
        return cls(floor.clamp_(min=hu.to(device)), grid, chest.fraction[box].to(device), coarse, scan.grid)

    @classmethod
    def of_body(cls, chest: Chest, device: torch.device) -> Texture:
        """The body around the lungs, with the lungs painted over."""
        near = morph.box_around(chest.lungs, BODY_MM / chest.grid.spacing)
        tissue = morph.shrink(chest.hu.numpy()[near] > -300) | chest.lungs[near]
        inner = morph.box_around(tissue, 3)
        grid = chest.grid.crop(near).crop(inner)
        lungs = morph.grow(chest.carried[near][inner])
        region = torch.from_numpy(morph.grow(tissue[inner]) & ~lungs).to(device).float()
        hu = chest.hu[near][inner].clamp(-200, 400).masked_fill_(torch.from_numpy(lungs), 0)
        return cls(hu.to(device), grid, region, grid, chest.scan.grid)

    @cached_property
    def _coarse(self) -> tuple[Tensor, Grid]:
        """A smaller copy, from which the coarse levels are blurred."""
        if self.grid.spacing.min() > 0.75 * COARSE_MM:
            return self.hu, self.grid
        grid = self.lattice(np.maximum(self.grid.spacing, COARSE_MM))
        return blur(self.hu, self.grid, 0.4 * np.sqrt(grid.spacing**2 - self.grid.spacing**2 + 1e-6), grid), grid

    def lattice(self, spacing: Array, cell: Array | int = 1) -> Grid:
        """Whole cells of samples over this part. At the scan's own spacing, samples fall on its voxels."""
        stride = spacing / self.grid.spacing
        shape = np.ceil(self.grid.shape / stride / cell - 1e-3) * cell
        start = (np.subtract(self.grid.shape, 1) - (shape - 1) * stride) / 2
        return self.grid.window(np.where(stride < 1.001, np.floor(start + 1e-3), start), shape, stride)

    def level(self, grid: Grid, resolution: Array) -> Tensor:
        """The normalised image on a lattice, blurred as a scan with voxels of `resolution` would be."""
        key = (*grid.shape, *grid.spacing, *resolution)
        if key not in self._levels:
            source = self._coarse if resolution.min() > 1.3 * COARSE_MM else (self.hu, self.grid)
            image = blur(*source, BLUR * resolution, grid, cubic=True)
            self._levels[key] = normalise(image, grid, WINDOW * resolution, NOISE_HU)
        return self._levels[key]
