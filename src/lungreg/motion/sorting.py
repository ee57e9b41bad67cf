"""Finding slabs of a 4D-CT that were sorted into the wrong phase."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage

from lungreg.anatomy import Chest
from lungreg.anatomy.hounsfield import AIR_HU, WATER_HU
from lungreg.geometry import Deformation, Grid
from lungreg.geometry import morphology as morph
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import blur, resample
from lungreg.registration.checks.verdict import worst
from lungreg.registration.result import Registration
from lungreg.runtime.threads import side_by_side

WIDE_SLICE = 0.25  # of the lungs' greatest area; slices with less say little
THINNEST_SLAB_MM = 15.0
SLAB_MM, SLAB_SHARE = 2.5, 0.2  # by which a slab's motion must depart from the rest's
LEAST_PHASES = 3  # with fewer, no majority says how a slice should look
OUT_OF_STEP = 0.45  # of a whole breath; a real 4D-CT that is well sorted reaches 0.37
ABOVE_NOISE = 3.0  # the breath's variance in a slice, over that of the least pattern
BLUR_MM = 4.0


def _height(grid: Grid, level: float) -> float:
    return float(grid.index_to_world([level, grid.shape[1] / 2, grid.shape[2] / 2])[2])


def _wide_levels(lungs: Array) -> Array:
    areas = lungs.sum((1, 2))
    return np.flatnonzero(areas > WIDE_SLICE * areas.max())


def slice_means(values: Array, lungs: Array, degree: int) -> tuple[Array, Array, Array]:
    """The wide levels, the values' mean in the lungs at each, and how far that departs from a polynomial trend."""
    levels = _wide_levels(lungs)
    means = (values * lungs).sum((1, 2))[levels] / lungs.sum((1, 2))[levels]
    trend = np.polynomial.Polynomial.fit(levels, means, min(degree, len(levels) - 1))
    return levels, means, means - trend(levels)


def _slab_by_motion(reference: Chest, forward: Deformation) -> list[str]:
    """Head-foot motion changes smoothly along the lungs, but for such a slab. This needs just two phases."""
    grid, lungs = reference.grid.crop(reference.box), reference.lungs[reference.box]
    upward = np.tensordot(grid.direction[:, 0], forward.on(grid).vectors.numpy(), 1)
    levels, profile, off_trend = slice_means(upward, lungs, degree=2)
    departure = np.abs(off_trend)
    if departure.max() < max(SLAB_MM, SLAB_SHARE * np.ptp(profile)):
        return []
    reason = (
        f"The slices near z = {_height(grid, levels[departure.argmax()]):.0f} mm move {departure.max():.1f} mm out "
        "of step with the rest, as with a sorting artefact in this phase or the reference."
    )
    return [reason]


def _slice_covariances(chests: Sequence[Chest], grid: Grid, lungs: Array, levels: Array) -> Array:
    """For each level, how the phases' pixels vary together about their mean: (levels, phases, phases)."""
    hu = torch.stack([resample(chest.hu.clamp(AIR_HU, WATER_HU), chest.grid, grid) for chest in chests])
    changes = blur(hu - hu.mean(0), grid, [0, BLUR_MM, BLUR_MM]).numpy()
    return np.array([np.cov(changes[:, level, lungs[level]]) for level in levels])


def _from_0_to_1(states: Array) -> Array:
    return np.asarray((states - states.min(-1, keepdims=True)) / (np.ptp(states, axis=-1, keepdims=True) + 1e-9))


def out_of_step(reference: Chest, chests: Sequence[Chest]) -> tuple[Array, Array]:
    """Each wide level's height, and how many breaths the slab about it is out of step in each phase.

    The main way in which a slice differs between the phases is the breath, and it ranks them alike at every level.
    """
    grid, lungs = reference.grid.crop(reference.box), morph.grow(reference.lungs[reference.box])
    levels = _wide_levels(lungs)
    covariances = _slice_covariances(chests, grid, lungs, levels)
    totals = np.trace(covariances, axis1=1, axis2=2)[:, None, None]
    breath = np.linalg.eigh(np.median(covariances / (totals + 1e-9), 0))[1][:, -1]
    states = covariances @ breath
    noise = np.linalg.eigvalsh(covariances)[:, 1]  # the first is zero, since the mean is taken out
    lags = (_from_0_to_1(states) - _from_0_to_1(breath)) * (states @ breath > ABOVE_NOISE * noise + 1)[:, None]
    window = (max(2, round(THINNEST_SLAB_MM / grid.spacing[0])), 1)
    ahead, behind = (ndimage.minimum_filter(sign * lags, window, mode="constant") for sign in (1, -1))
    return np.array([_height(grid, level) for level in levels]), np.maximum(ahead, behind)


def _slab_by_likeness(reference: Chest, chests: Sequence[Chest]) -> dict[int, float]:
    """The phase and the height of the worst slab that shows another part of the breath, however little it moves."""
    if len(chests) < LEAST_PHASES:
        return {}
    heights, lags = out_of_step(reference, chests)
    level, phase = np.unravel_index(lags.argmax(), lags.shape)
    return {int(phase): heights[level]} if lags[level, phase] > OUT_OF_STEP else {}


def with_sorting_checks(
    pairs: dict[int, Registration], chests: Sequence[Chest], reference: int
) -> dict[int, Registration]:
    """Each phase's registration, set to `check` if it or the reference holds such a slab."""
    slabs = _slab_by_likeness(chests[reference], chests)

    def checked(phase: int) -> Registration:
        pair = pairs[phase]
        reasons = [
            f"The slices near z = {slabs[holder]:.0f} mm of {whose} show another part of the breath than its others, "
            "as with a sorting artefact."
            for holder, whose in ((phase, "this phase"), (reference, "the reference"))
            if holder in slabs
        ] or _slab_by_motion(chests[reference], pair.forward)
        return (
            replace(pair, verdict=worst([pair.verdict, "check"]), reasons=[*pair.reasons, *reasons])
            if reasons
            else pair
        )

    return dict(zip(pairs, side_by_side(checked, pairs), strict=True))
