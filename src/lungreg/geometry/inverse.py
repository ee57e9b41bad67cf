"""Solving x + u(x) = y for x, where u is a fold-free displacement field."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from lungreg.geometry.grid import Grid
from lungreg.geometry.sampling import apply_matrix, resample, sample

TOLERANCE_MM = 0.01


def _newton_step(vectors: Tensor, grid: Grid, at: Tensor, here: Tensor, miss: Tensor) -> Tensor:
    """The step that would cancel `miss` if the field were linear about `at`, where it is `here`."""
    probes = at.new_tensor(0.1 * grid.steps)[:, :, None]
    a, b, c = (probes + sample(vectors, grid, at[:, None] + probes) - here[:, None]).unbind(1)
    adjugate = torch.stack([torch.linalg.cross(*pair, dim=0) for pair in ((b, c), (c, a), (a, b))])
    determinant = (adjugate[0] * a).sum(0)
    floor = 0.02 * float(np.linalg.det(0.1 * grid.steps))
    determinant = torch.where(determinant / floor > 1, determinant, floor)
    return apply_matrix(0.1 * grid.steps, (adjugate * miss).sum(1) / determinant)


def preimage(vectors: Tensor, grid: Grid, targets: Tensor, guess: Tensor, steps: int = 25) -> Tensor:
    """Damped Newton steps from `guess`, each on just the points (3, N) that still miss."""
    found = guess.clone()
    active = torch.arange(found.shape[1], device=found.device)
    at, here = guess, sample(vectors, grid, guess)
    error = (at + here - targets).square().sum(0)
    damping = torch.ones_like(error)
    for _ in range(steps):
        keep = ((error > TOLERANCE_MM**2) & (damping > 0.01)).nonzero()[:, 0]
        if not len(keep):
            break
        active, error, damping = active[keep], error[keep], damping[keep]
        at, here, targets = at[:, keep], here[:, keep], targets[:, keep]
        trial = at - damping * _newton_step(vectors, grid, at, here, at + here - targets)
        there = sample(vectors, grid, trial)
        trial_error = (trial + there - targets).square().sum(0)
        better = trial_error < error
        at, here = torch.where(better, trial, at), torch.where(better, there, here)
        error = torch.minimum(error, trial_error)
        damping = torch.where(better, (2 * damping).clamp(max=1), 0.3 * damping)
        found[:, active] = at
    return found


def inverse_vectors(vectors: Tensor, grid: Grid, target: Grid) -> Tensor:
    """The inverse displacement at each node of `target`, solved on coarser grids first."""
    points = target.points(vectors.device)
    if min(target.shape) > 12:
        coarse = target.window([0, 0, 0], np.array(target.shape) // 2 + 1, 2.0)
        guess = points + resample(inverse_vectors(vectors, grid, coarse), coarse, target)
    else:
        guess = points - vectors.mean((1, 2, 3), keepdim=True)
    return preimage(vectors, grid, points.flatten(1), guess.flatten(1)).view_as(points) - points
