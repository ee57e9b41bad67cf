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
    # Indexed by scan, axis and end.
    cut = np.array(
        [[(s.start == 0, s.stop == n) for s, n in zip(c.box, c.grid.shape, strict=True)] for c in (fixed, moving)]
    )
    doubtful = np.abs(np.log(scales)) > np.where(cut.any((0, 2)), 0.08, [0.4, 0.3, 0.15])
    centres = [chest.moments[0] for chest in (fixed, moving)]
    candidates = []
    for axis, along in enumerate(axes.T):
        reaches = [(chest.corners - centre) @ along for chest, centre in zip((fixed, moving), centres, strict=True)]
        shifts = [end(reaches[1]) - end(reaches[0]) for end in (np.min, np.max)] if doubtful[axis] else []
        if (cut[0, axis] & ~cut[1, axis]).any() and (cut[1, axis] & ~cut[0, axis]).any():  # at opposite ends
            shifts += [(-1 if cut[0, axis, 1] else 1) * mm for mm in (30, 60, 90, 120)]
        kept = np.where(np.arange(3) == axis, 1, scales)
        candidates += [_about(axes, kept, centres[0], centres[1] + shift * along) for shift in shifts]
    return candidates
