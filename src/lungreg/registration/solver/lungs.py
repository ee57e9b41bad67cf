"""Registering the lungs, cut loose from the chest wall that they slide along."""

from __future__ import annotations

import numpy as np
import torch

from lungreg.anatomy import Chest
from lungreg.geometry import SplitField
from lungreg.geometry import morphology as morph
from lungreg.geometry.fitting import fit_affine
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import resample
from lungreg.pair import Pair
from lungreg.registration.solver.align import align, candidate_alignments, is_cut_off
from lungreg.registration.solver.gauss_newton import Trial, best_start, better, solve_level, solve_levels
from lungreg.registration.solver.level import Level
from lungreg.registration.solver.pyramid import Pyramid
from lungreg.registration.solver.search import searched_alignments

LEVELS = [
    Level(node_mm, samples=3, steps=steps, bending=0.16, diffusion=0.002)
    for node_mm, steps in [(32, 16), (20, 24), (13, 24), (8.5, 24), (5.6, 20)]
]
ROUGH_LEVELS = 3  # these suffice to start the body, which is solved beside the rest
WINDOW_HU = (-1100, -200)  # the top is also the chest wall's paint
NOISE_HU = 35.0
MARGIN_MM = 9.0
FINEST_MM, PRECISE_MM = 1.6, 1.0
PRECISE_LEVELS = [Level(3.8, samples=3, steps=10, bending=0.1, diffusion=0.002)]
MOST_REFITS = 3
REFIT_FROM = 0.05  # the turn in radians, or the stretch, that is worth moving from the residual into the affine
POOR_MISMATCH = 0.3  # at the first level, a match in the right basin leaves less


def lung_pyramid(chest: Chest, device: torch.device, precise: bool = False) -> Pyramid:
    """The lungs, with the chest wall painted over."""
    box = morph.box_around(chest.lungs, MARGIN_MM / chest.grid.spacing)
    coarse = chest.grid.crop(box)
    hu, grid = chest.binned(PRECISE_MM if precise else FINEST_MM, WINDOW_HU, around=coarse.corners())
    # The pleura keeps the scan's own sub-voxel edge: the paint starts a little beyond it.
    darkest, wall = WINDOW_HU
    near = torch.from_numpy(morph.grow(chest.lungs[box])).to(device)
    paint = resample(torch.where(near, darkest, wall - darkest), coarse, grid).clamp_(max=wall)
    hu = chest.coverage.extended(paint.clamp_(min=hu.to(device)), grid)
    return Pyramid(hu, grid, chest.fraction[box].to(device), coarse, chest.coverage, NOISE_HU)


def _refitted(chest: Chest, pyramids: Pair[Pyramid], trial: Trial) -> Trial:
    """While the first level shows a turn or a stretch that its affine lacks, it runs again from a better affine."""
    for _ in range(MOST_REFITS):
        field = trial.field.whole()
        fitted = fit_affine(chest.lung_points, field.map_points(chest.lung_points))
        lacking = fitted[:3, :3] @ np.linalg.inv(trial.field.affine[:3, :3]) - np.eye(3)
        if np.linalg.norm(lacking, 2) < REFIT_FROM:
            break
        again = solve_level(pyramids, SplitField.of_affine(fitted, field.grid, field.vectors.device), LEVELS[0])
        if not again.mismatch < trial.mismatch:
            break
        trial = again
    return trial


def _first_level(chests: Pair[Chest], pyramids: Pair[Pyramid], start: SplitField) -> Trial:
    """The best of ever more starts: the given one, those for lungs that are cut off, and turned ones."""

    def starts_from(affines: list[Array]) -> list[SplitField]:
        return [SplitField.of_affine(affine, start.grid, start.residual.device) for affine in affines]

    def best_of(starts: list[SplitField]) -> Trial:
        return _refitted(chests.fixed, pyramids, best_start(pyramids, starts, LEVELS[:1]))

    best = best_of([start, *starts_from(candidate_alignments(*chests))])
    if any(map(is_cut_off, chests)) or not best.mismatch < POOR_MISMATCH:
        shifted, *turned = starts_from(searched_alignments(chests))
        best = better(best, best_of([shifted]))
        if not best.mismatch < POOR_MISMATCH:
            best = better(best, best_of(turned))
    return best


def fitted_alignment(chests: Pair[Chest], device: torch.device) -> Array:
    """`align`'s affine, unless that may mislead and the images fit another better."""
    affine, fixed = align(*chests), chests.fixed
    if not candidate_alignments(*chests):
        return affine
    pyramids = Pair(*(lung_pyramid(chest, device) for chest in chests))
    start = SplitField.of_affine(affine, fixed.grid.covering(fixed.corners, LEVELS[0].node_mm), device)
    return _first_level(chests, pyramids, start).field.affine


def rough_lungs(
    chests: Pair[Chest], pyramids: Pair[Pyramid], aligned: SplitField, estimate: SplitField | None
) -> tuple[SplitField, bool]:
    """The lungs' field after three levels, and whether it grew from the network's `estimate`.

    The estimate is one more start. It goes on only if it fits clearly better than the solver's own at the third level.
    """
    second, third = LEVELS[1:ROUGH_LEVELS]
    coarse = solve_level(pyramids, _first_level(chests, pyramids, aligned).field, second)
    best = own = solve_level(pyramids, coarse.field, third)
    if estimate is not None:
        best = better(own, solve_level(pyramids, SplitField.of(estimate.whole(), own.field.affine), third))
    return best.field, best is not own


def rough_lungs_from(pyramids: Pair[Pyramid], neighbour: SplitField) -> SplitField:
    """The same for a phase of a 4D-CT, from the field of the phase before it."""
    return solve_level(pyramids, neighbour, LEVELS[ROUGH_LEVELS - 1]).field


def finished_lungs(pyramids: Pair[Pyramid], rough: SplitField, precise: bool) -> SplitField:
    return solve_levels(pyramids, rough, LEVELS[ROUGH_LEVELS:] + PRECISE_LEVELS * precise)
