"""Smooth weights about parts of the anatomy, by which two fields are blended."""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lungreg.anatomy import Chest
from lungreg.geometry import Grid
from lungreg.geometry import morphology as morph
from lungreg.geometry.distance import depth, gap
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import blur

EDGE_BLUR_MM = 1.5
LUNG_MARGIN_MM, LUNG_FADE_MM = 4.0, 8.0  # the lungs' field holds this far into the viscera, then fades over that
LUMP_MARGIN_MM, LUMP_FADE_MM = 1.5, 5.0
LEAD_IN_PER_SLIP = 1.5  # lung that slides towards a fixed lump is squeezed over this many times the slip


def ramp(values: Tensor, start: float, end: float) -> Tensor:
    """From 0 at `start` to 1 at `end`."""
    return ((values - start) / (end - start)).clamp_(0, 1)


def distance_to(mask: Array, chest: Chest, limit_mm: float, grid: Grid, like: Tensor, blur_mm: ArrayLike) -> Tensor:
    """How far each node of `grid` lies outside a mask on the chest's grid, in mm; just inside, it is negative."""
    step = chest.grid.spacing.min()
    box = morph.box_around(mask, (limit_mm + 10) / chest.grid.spacing)
    part = mask[box]
    signed = gap(part, limit_mm, chest.grid) - depth(part, 3 * step, chest.grid)
    # Where the mask ends with the lungs, their partial volume places its edge within a voxel.
    at_pleura = (part == chest.lungs[box]) & (np.abs(signed) < step)
    signed[at_pleura] += np.float32(step) * (chest.lungs[box][at_pleura] - chest.fraction.numpy()[box][at_pleura])
    return blur(torch.from_numpy(signed).to(like.device), chest.grid.crop(box), blur_mm, grid)


def around_lungs(chest: Chest, grid: Grid, like: Tensor) -> Tensor:
    """1 in the lungs and a little beyond, and 0 far from them."""
    reach_mm = LUNG_MARGIN_MM + LUNG_FADE_MM
    return ramp(distance_to(chest.filled_lungs, chest, reach_mm, grid, like, EDGE_BLUR_MM), reach_mm, LUNG_MARGIN_MM)


def around_lumps(lumps: Array, chest: Chest, grid: Grid, slip: Tensor) -> Tensor:
    """1 in the lumps, and 0 elsewhere. Towards the head and the feet it falls so slowly that the slip cannot fold."""
    if not lumps.any():
        return torch.zeros_like(slip[0])
    to_lumps = distance_to(lumps, chest, LUMP_MARGIN_MM + LUMP_FADE_MM + 4, grid, slip, EDGE_BLUR_MM)
    weight = ramp(to_lumps, LUMP_MARGIN_MM + LUMP_FADE_MM, LUMP_MARGIN_MM)
    reach_mm = LEAD_IN_PER_SLIP * (slip.square().sum(0).sqrt_() * weight).max() + 1
    fall = grid.spacing[0] / reach_mm * torch.arange(grid.shape[0], device=weight.device)[:, None, None]
    upwards = (weight + fall).cummax(0).values - fall
    return (upwards - fall).flip(0).cummax(0).values.flip(0) + fall
