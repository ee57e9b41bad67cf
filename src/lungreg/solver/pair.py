"""From two segmented scans to a fold-free field and its inverse."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from lungreg.geometry import Deformation, Grid
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import resample
from lungreg.segmentation import Chest
from lungreg.solver.align import candidate_alignments
from lungreg.solver.body import join, solve_body
from lungreg.solver.gauss_newton import Level, best_start, solve_levels, with_prior
from lungreg.solver.texture import Texture

LEVELS = [
    Level(node_mm, samples=3, steps=steps, bending=0.2, diffusion=0.002)
    for node_mm, steps in [(32, 8), (20, 8), (13, 6), (8.5, 5), (5.6, 4)]
]
FIELD_MM = LEVELS[-1].node_mm
INVERSE_MM = 5.0
LEVELS_SAVED_BY_AN_ESTIMATE = 2


@dataclass(eq=False)
class Subject:
    """A scan as the solver sees it. What is prepared once serves every pair that the scan is in."""

    chest: Chest
    device: torch.device

    @cached_property
    def lungs(self) -> Texture:
        return Texture.of_lungs(self.chest, self.device)

    @cached_property
    def body(self) -> Texture:
        return Texture.of_body(self.chest, self.device)


def solve_lungs(
    fixed: Subject, moving: Subject, prior: Array, estimate: Deformation | None
) -> tuple[Array, Deformation]:
    """The affine prior that served best, and the lungs' field. `estimate` is what a first guess adds to `prior`."""
    starts: list[tuple[Array, Deformation | None]] = [(prior, estimate)]
    starts += [(other, None) for other in candidate_alignments(fixed.chest, moving.chest)]
    levels = LEVELS[LEVELS_SAVED_BY_AN_ESTIMATE:] if estimate is not None and len(starts) == 1 else LEVELS
    prior, residual = best_start(fixed.lungs, moving.lungs, starts, levels[:1])
    residual = solve_levels(fixed.lungs, moving.lungs, prior, residual, levels[1:])
    return prior, with_prior(residual, prior)


def field_grid(fixed: Chest, lungs: Deformation) -> Grid:
    """A grid over the whole fixed scan: the solver's own lattice, where the field came from there."""
    ends = lungs.grid.index_to_world(np.outer([0, 1], np.subtract(lungs.grid.shape, 1)))
    corners = np.vstack([fixed.scan.grid.corners(), ends])
    return lungs.grid.covering(corners, None if np.allclose(lungs.grid.spacing, FIELD_MM, rtol=0.3) else FIELD_MM)


def whole_field(fixed: Subject, moving: Subject, prior: Array, lungs: Deformation, thorax: bool) -> Deformation:
    """The lungs' field over the whole scan, with the body's around it or else merely extended; no folds."""
    chest, grid = fixed.chest, field_grid(fixed.chest, lungs)
    if thorax:
        field, hold = join(chest, lungs, solve_body(chest, fixed.body, moving.body, lungs, prior), grid)
    else:
        field, hold = lungs.on(grid), resample(chest.fraction.to(fixed.device), chest.grid, grid) > 0.5
    return field.unfolded(hold)


def inverse_field(forward: Deformation, fixed: Chest, moving: Chest) -> Deformation:
    """The fold-free inverse over the whole moving scan, and wherever else the fixed lungs go."""
    landing = forward.destinations(fixed.grid.covering(fixed.corners, 20.0)).flatten(1).T.cpu().numpy()
    grid = moving.grid.covering(np.vstack([moving.scan.grid.corners(), landing]), INVERSE_MM)
    hold = resample(moving.fraction.to(forward.vectors.device), moving.grid, grid) > 0.5
    return forward.inverse(grid).unfolded(hold)
