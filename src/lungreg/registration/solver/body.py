"""Registering the patient outside the lungs: the body's wall, and the viscera that slide within it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch

from lungreg.anatomy import Chest
from lungreg.anatomy.hounsfield import WATER_HU
from lungreg.geometry import Deformation, SplitField
from lungreg.geometry import morphology as morph
from lungreg.geometry.fitting import affine_about, fit_affine, nearest_rotation
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import blur, masked_blur
from lungreg.pair import Pair
from lungreg.registration.solver.align import scales_of
from lungreg.registration.solver.gauss_newton import best_start, solve_level, solve_levels
from lungreg.registration.solver.level import Level
from lungreg.registration.solver.pyramid import Pyramid
from lungreg.registration.solver.springs import Springs

# Skin and fat say little about motion along themselves, so the body is far stiffer than the lungs.
WALL_LEVELS = [
    Level(38, samples=3, steps=12, bending=3.0, diffusion=0.001),
    Level(23, samples=3, steps=12, bending=3.0, diffusion=0.001),
    Level(14, samples=3, steps=8, bending=2.0, diffusion=0.001),
]
# A moved shoulder or breast bends the wall further. Without one, so supple a field would only fit noise.
SUPPLE_LEVEL, SUPPLE_IF_BETTER = Level(14, samples=3, steps=10, bending=0.3, diffusion=0.001), 0.82
PRECISE_LEVELS = [Level(9, samples=3, steps=8, bending=3.0, diffusion=0.001)]
VISCERA_LEVELS = [
    Level(24, samples=3, steps=8, bending=1.0, diffusion=0.001),
    Level(16, samples=3, steps=4, bending=0.5, diffusion=0.001),
]
WINDOW_HU = (-600, 500)
NOISE_HU = 20.0  # fat and muscle differ by far less than air and vessels
INNER_GAS_HU = -200  # gas comes and goes, so within the body it is painted as fat would be
LUNG_STIFFNESS = 0.01  # how firmly the viscera follow the lungs that they touch
SLIP_REACH_MM = 25.0  # the width over which the lungs' slip is spread to start the viscera
PADDING_REACH_MM = 12.0
APEX_MM = 30.0


def body_pyramid(chest: Chest, device: torch.device) -> Pyramid:
    """The patient, with the couch painted as air and the lungs as soft tissue."""
    box = morph.box_around(chest.body, 5)
    grid, body, lungs = chest.grid.crop(box), chest.body[box], chest.filled_lungs[box]
    outline, pleura = morph.grow(body), morph.grow(lungs)
    floor = np.full(grid.shape, WINDOW_HU[0], np.float32)
    floor[morph.shrink(body)] = INNER_GAS_HU
    floor[pleura] = WATER_HU
    hu = chest.hu[box].clamp(max=WINDOW_HU[1]).masked_fill_(torch.from_numpy(lungs | ~outline), WINDOW_HU[0])
    hu = chest.coverage.extended(hu.clamp_(min=torch.from_numpy(floor)), grid)
    padding = chest.padding[box] & chest.coverage.in_slice(grid, clear_by_mm=PADDING_REACH_MM)
    if (padding & body).any():  # padding of any other shape must not pass for skin either
        scanned = torch.from_numpy(~chest.padding[box])
        hu = torch.where(scanned, hu, masked_blur(hu, scanned.float(), grid, PADDING_REACH_MM, floor=1e-9))
    region = torch.from_numpy(outline & ~pleura & ~chest.padding[box]).to(device).float()
    return Pyramid(hu.to(device), grid, region, grid, chest.coverage, NOISE_HU)


def _within(pyramids: Pair[Pyramid], chest: Chest, mask: Array) -> Pair[Pyramid]:
    """The same images, of which only the samples in a mask on the chest's grid count."""
    fixed = pyramids.fixed
    part = torch.from_numpy(mask[chest.grid.box(fixed.region_grid.corners())]).to(fixed.region.device)
    return Pair(fixed.within(fixed.region * part), pyramids.moving)


def _still_ribs(chest: Chest, lungs: Deformation, fitted: Array) -> Array:
    """The affine for a wall that turns and widens with the lungs, but stays level with their apex."""
    axes = chest.grid.direction
    widening = axes * [1, *scales_of(fitted, axes)[1:]] @ axes.T
    top = chest.lungs.copy()
    top[: max(chest.box[0].stop - max(2, round(APEX_MM / chest.grid.spacing[0])), 0)] = False
    apex = chest.points_in(top)
    return affine_about(nearest_rotation(fitted[:3, :3]) @ widening, apex.mean(0), lungs.map_points(apex).mean(0))


def _solve_wall(chest: Chest, pyramids: Pair[Pyramid], lungs: SplitField, precise: bool) -> SplitField:
    """Ribs, spine, muscle and skin, from a wall that stays or one that goes with the lungs, whichever fits."""
    field, device = lungs.whole(), lungs.residual.device
    fitted = fit_affine(chest.lung_points, field.map_points(chest.lung_points))
    starts = [SplitField.of_affine(_still_ribs(chest, field, fitted), lungs.grid, device), SplitField.of(field, fitted)]
    wall = _within(pyramids, chest, ~chest.cavity)
    stiff = solve_level(wall, best_start(wall, starts, WALL_LEVELS[:2]).field, WALL_LEVELS[2])
    supple = solve_level(wall, stiff.field, SUPPLE_LEVEL)
    best = supple if supple.mismatch < SUPPLE_IF_BETTER * stiff.mismatch else stiff
    return solve_levels(wall, best.field, PRECISE_LEVELS * precise)


def _solve_viscera(chest: Chest, pyramids: Pair[Pyramid], lungs: Deformation, wall: SplitField) -> Deformation:
    """The mediastinum and the abdomen. They start with the lungs where they touch them, and with the wall far away."""
    grid, device = wall.grid, wall.residual.device
    lung_share = blur(chest.fraction.to(device), chest.grid, 0.3 * grid.spacing, grid)
    lung_vectors = lungs.on(grid).vectors
    slip = masked_blur(lung_vectors - wall.whole().vectors, lung_share, grid, SLIP_REACH_MM, floor=0.003)
    tie = LUNG_STIFFNESS * lung_share
    springs = Springs(
        grid, torch.eye(3, dtype=tie.dtype, device=device)[..., None, None, None] * tie, tie * lung_vectors
    )
    viscera = _within(pyramids, chest, chest.cavity)
    return solve_levels(viscera, replace(wall, residual=wall.residual + slip), VISCERA_LEVELS, springs).whole()


def solve_body(
    chest: Chest, pyramids: Pair[Pyramid], lungs: SplitField, precise: bool
) -> tuple[Deformation, Deformation]:
    """The fields of the wall and of the viscera, given a rough one of the lungs."""
    wall = _solve_wall(chest, pyramids, lungs, precise)
    return wall.whole(), _solve_viscera(chest, pyramids, lungs.whole(), wall)
