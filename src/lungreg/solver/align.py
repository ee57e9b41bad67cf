"""The first guess: the lungs' centres and spreads are made to agree."""

from __future__ import annotations

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.segmentation import Chest


def _about(axes: Array, scales: Array, fixed_point: Array, moving_point: Array) -> Array:
    affine = np.eye(4)
    affine[:3, :3] = axes * scales @ axes.T
    affine[:3, 3] = moving_point - affine[:3, :3] @ fixed_point
    return affine


def scales_of(affine: Array, axes: Array) -> Array:
    return np.asarray(np.linalg.norm(affine[:3, :3] @ axes, axis=0))


def align(fixed: Chest, moving: Chest) -> Array:
    """The affine from fixed to moving that shifts, and stretches along the fixed scan's axes."""
    axes = fixed.grid.direction
    (fixed_centre, fixed_spread), (moving_centre, moving_spread) = fixed.moments, moving.moments
    scales = np.sqrt(np.diag(axes.T @ moving_spread @ axes) / np.diag(axes.T @ fixed_spread @ axes))
    return _about(axes, scales, fixed_centre, moving_centre)


def candidate_alignments(fixed: Chest, moving: Chest) -> list[Array]:
    """Further guesses, for where centres and spreads mislead.

    They do when a scan cuts the lungs off, or when part of a lung has filled or collapsed. The lungs
    then keep their size along that axis, and agree at one end or the other.
    """
    first, axes = align(fixed, moving), fixed.grid.direction
    scales = scales_of(first, axes)
    cut = np.any(
        [[s.start == 0 or s.stop == n for s, n in zip(c.box, c.grid.shape, strict=True)] for c in (fixed, moving)], 0
    )
    doubtful = np.abs(np.log(scales)) > np.where(cut, 0.08, [0.4, 0.3, 0.15])
    candidates = []
    for axis in np.flatnonzero(doubtful):
        for end in (np.min, np.max):
            points = []
            for chest in (fixed, moving):
                along = chest.moments[0] @ axes
                along[axis] = end(chest.corners @ axes[:, axis])
                points.append(axes @ along)
            candidates.append(_about(axes, np.where(np.arange(3) == axis, 1, scales), *points))
    return candidates
