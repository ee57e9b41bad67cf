"""A search over all shifts, for scans whose lungs are cut off so that their centres say nothing."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from lungreg.anatomy import Chest
from lungreg.geometry import Grid
from lungreg.geometry import morphology as morph
from lungreg.geometry.fitting import affine_about, rotation_about
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import resample
from lungreg.pair import Pair
from lungreg.runtime.threads import side_by_side

SPACING_MM = 10.0
TURN_DEGREES, STEP_MM = 15.0, 25.0  # about as far as the first level reaches
LEAST_OVERLAP = 0.3  # of the smaller lungs


def _silhouette(chest: Chest, axes: Grid) -> tuple[Tensor, Tensor, Grid]:
    """Tissue as 1, lung as -1 and air as 0; and where the scan reaches. The grid is parallel to `axes`."""
    grid = axes.covering(chest.grid.crop(morph.box_around(chest.body, 3)).corners(), SPACING_MM)
    scanned = (chest.coverage.depth(grid.points()) > 0).float()
    return (
        resample(torch.from_numpy(chest.body).float() - 2 * chest.fraction, chest.grid, grid) * scanned,
        scanned,
        grid,
    )


def _best_shift(chests: Pair[Chest]) -> Array:
    """The shift from fixed to moving, in LPS mm, at which the silhouettes correlate best where both scans reach."""
    (fixed, fixed_scanned, fixed_grid), (moving, moving_scanned, moving_grid) = side_by_side(
        lambda chest: _silhouette(chest, chests.fixed.grid), chests
    )
    size = [-(-(a + b) // 8) * 8 for a, b in zip(fixed_grid.shape, moving_grid.shape, strict=True)]

    def correlation(a: Tensor, b: Tensor) -> Tensor:
        return torch.fft.irfftn(torch.fft.rfftn(a, size).conj() * torch.fft.rfftn(b, size), size)

    energy = correlation(fixed**2, moving_scanned) * correlation(fixed_scanned, moving**2)
    fixed_lungs, moving_lungs = (-fixed).clamp(min=0), (-moving).clamp(min=0)
    enough = correlation(fixed_lungs, moving_lungs) > LEAST_OVERLAP * min(fixed_lungs.sum(), moving_lungs.sum())
    score = enough * correlation(fixed, moving) * energy.clamp(min=1).rsqrt()
    offset = np.array(np.unravel_index(int(score.argmax()), size))
    offset = np.where(offset < moving_grid.shape, offset, offset - size)
    return moving_grid.index_to_world(offset) - fixed_grid.origin


def searched_alignments(chests: Pair[Chest]) -> list[Array]:
    """The shift that fits best; then that with a turn each way about each axis, and with a step up and down."""
    centre = chests.fixed.centre
    landing = centre + _best_shift(chests)
    turns = [rotation_about(axis, way * TURN_DEGREES) for axis in range(3) for way in (-1, 1)]
    steps = [np.array([0, 0, way * STEP_MM]) for way in (-1, 1)]
    return [
        *(affine_about(turn, centre, landing) for turn in (np.eye(3), *turns)),
        *(affine_about(np.eye(3), centre, landing + step) for step in steps),
    ]
