"""The first guess: the lungs' centres and spreads are made to agree."""

from __future__ import annotations

import numpy as np

from lungreg.anatomy import Chest
from lungreg.geometry import morphology as morph
from lungreg.geometry.fitting import affine_about
from lungreg.geometry.grid import Array

# The most that a breath stretches the lungs along (superior, posterior, left), as the logarithm of the scale.
BREATH_STRETCH = (0.4, 0.3, 0.15)
CUT_STRETCH = 0.08  # where a scan cuts the lungs off, far less is already suspect
TIP_SHARE = 0.1  # of the lungs' widest section; a smaller cut hardly moves their centre
OVERLAP_SHIFTS_MM = (30, 60, 90, 120)  # tried where the two scans hold opposite ends of the lungs


def scales_of(affine: Array, axes: Array) -> Array:
    """How much the affine stretches each of the unit vectors that are the columns of `axes`."""
    return np.asarray(np.linalg.norm(affine[:3, :3] @ axes, axis=0))


def align(fixed: Chest, moving: Chest) -> Array:
    """The affine from fixed to moving, in LPS millimetres, that shifts, and stretches along the fixed scan's axes."""
    return fixed.moments.affine_to(moving.moments, fixed.grid.direction)


def _cut_ends(chest: Chest, axis: int) -> set[int]:
    """The ends of the axis, -1 and 1, at which the lungs run off the scan."""
    side = chest.box[axis]
    return {end for end, cut in ((-1, side.start == 0), (1, side.stop == chest.grid.shape[axis])) if cut}


def is_cut_off(chest: Chest) -> bool:
    """Whether the scan's ends, its sides or its round field of view take more from the lungs than their tips."""
    rim = ~morph.shrink(chest.coverage.in_slice(chest.grid)[None], (1, 2))[0]
    lungs = chest.lungs[chest.box]
    for axis in range(3):
        sections = np.count_nonzero(lungs, tuple(np.delete(range(3), axis)))
        cuts = [sections[0 if end < 0 else -1] for end in _cut_ends(chest, axis)]
        if max(cuts, default=0) > TIP_SHARE * sections.max():
            return True
    return bool(chest.lungs[:, rim].any())


def _shifts_to_match_ends(fixed: Chest, moving: Chest, along: Array) -> list[float]:
    """From matching centres, the shifts in mm that make the lungs' near ends meet, and their far ends."""
    fixed_reach, moving_reach = ((chest.corners - chest.centre) @ along for chest in (fixed, moving))
    return [moving_reach.min() - fixed_reach.min(), moving_reach.max() - fixed_reach.max()]


def _shifts_to_try(fixed: Chest, moving: Chest, axis: int, scale: float) -> list[float]:
    """None where the stretch by `scale` that the spreads suggest is believable."""
    fixed_cuts, moving_cuts = _cut_ends(fixed, axis), _cut_ends(moving, axis)
    shifts = []
    if abs(np.log(scale)) > (CUT_STRETCH if fixed_cuts or moving_cuts else BREATH_STRETCH[axis]):
        shifts += _shifts_to_match_ends(fixed, moving, fixed.grid.direction[:, axis])
    if fixed_cuts - moving_cuts and moving_cuts - fixed_cuts:
        (end,) = fixed_cuts
        shifts += [-end * mm for mm in OVERLAP_SHIFTS_MM]
    return shifts


def candidate_alignments(fixed: Chest, moving: Chest) -> list[Array]:
    """Further affines, for where centres and spreads mislead.

    They do when a scan cuts the lungs off, or when part of a lung has filled or collapsed. The lungs
    then keep their size along that axis, and agree at one end or the other.
    """
    axes = fixed.grid.direction
    scales = scales_of(align(fixed, moving), axes)
    candidates = []
    for axis in range(3):
        unstretched = np.where(np.arange(3) == axis, 1, scales)
        for shift in _shifts_to_try(fixed, moving, axis, scales[axis]):
            landing = moving.centre + shift * axes[:, axis]
            candidates.append(affine_about(axes * unstretched @ axes.T, fixed.centre, landing))
    return candidates
