"""Outlining a lesion by what one scan has and the other lacks, which parts it from a vessel or from the pleura."""

from __future__ import annotations

import numpy as np

from lungreg.anatomy.hounsfield import PARENCHYMA_HU, SOFT_TISSUE_HU
from lungreg.geometry import Grid
from lungreg.geometry import morphology as morph
from lungreg.geometry.distance import depth, within
from lungreg.geometry.grid import Array
from lungreg.lesions.intervals import Step
from lungreg.lesions.measure import Lesion
from lungreg.lesions.outline import Outline, free_share, tissue_density
from lungreg.lesions.patches import (
    ball_diameter,
    ball_points,
    blur_mm,
    cube,
    moved,
    points_of,
    smoothed,
    values_at,
    values_on,
)
from lungreg.lesions.regions import Seed

NODES = 24, 40  # the least and the most along each side of the cube
LEAST_GAIN_HU = 160.0
LARGEST_MM = 30.0  # as a radius; what is larger is a mass only if one visit shows that by itself
VESSEL_MM = 4.0  # as a radius
ABOVE_NOISE = 7.0  # times the median difference of the lung around it
ROUND = 0.4  # the least ratio of its shortest axis to its longest: a mismatch is a sheet or a thread
FILLED = 0.5  # the least ratio of its depth to its radius: growth is a shell


def _blob(gain: Array, near: Array) -> tuple[Array, float] | None:
    """The region above half height about the strongest gain `near` the seed, and that gain."""
    top = np.unravel_index(np.argmax(gain * near), gain.shape)
    peak = float(np.median(gain[near & (gain > gain[top] / 2)])) if gain[top] > LEAST_GAIN_HU else 0
    if not peak:
        return None
    above = gain > peak / 2
    labels, _ = morph.components(above)
    blob = labels == labels[top]
    if _reaches_border(blob):  # perhaps along a vessel that is sharper in this scan, which is a thread
        labels, _ = morph.components(morph.shrink(blob))
        blob &= morph.grow(morph.grow(np.isin(labels, labels[near & (labels > 0)])))
    return (morph.fill_holes(blob), peak) if blob.any() and not _reaches_border(blob) else None


def _reaches_border(mask: Array) -> bool:
    return bool(mask.sum() > mask[1:-1, 1:-1, 1:-1].sum())


def _is_a_lump(blob: Array, grid: Grid) -> bool:
    if blob.sum() < 8:
        return False
    spreads = np.linalg.eigvalsh(np.cov(points_of(blob, grid).T))
    radius = ball_diameter(blob.sum() * grid.spacing.prod()) / 2
    return bool(spreads[0] > ROUND**2 * spreads[2] and depth(blob, radius, grid).max() > FILLED * radius)


def appeared(step: Step, seed: Seed) -> Lesion | None:
    """The lump at the seed that the step's first visit has where the second has lung; None if there is none."""
    here, there = step.here.scan, step.there.scan
    shift, middle = step.shift_at(seed.centre), seed.centre + 0.6 * seed.depth_mm * ball_points()[::5]
    if np.percentile(values_at(here, middle) - values_at(there, middle + shift), 75) < LEAST_GAIN_HU:
        return None
    sigma, other_sigma = blur_mm(here.grid), blur_mm(there.grid)
    reach = 2.2 * seed.depth_mm + 2 * sigma.max() + 1
    grid = cube(here.grid, seed.centre, reach, int(np.clip(2 * reach / here.grid.spacing.min(), *NODES)))
    own, other = values_on(here, grid), values_on(there, moved(grid, shift))
    own, other = own.clip(max=SOFT_TISSUE_HU + 30), other.clip(max=SOFT_TISSUE_HU + 30)
    aerated = np.maximum(own, other) < PARENCHYMA_HU
    if not aerated.any():
        return None
    lung_hu, other_lung_hu = float(np.median(own[aerated])), float(np.median(other[aerated]))
    other += (lung_hu - other_lung_hu) * (other / other_lung_hu).clip(0, 1)
    gain = smoothed(own - other, np.sqrt(np.maximum(other_sigma**2 - sigma**2, 0) + 0.25), grid)
    distance = np.linalg.norm(grid.points().movedim(0, -1).numpy() - seed.centre, axis=-1)
    found = _blob(gain, distance < 0.6 * seed.depth_mm + grid.spacing[0])
    if found is None:
        return None
    inside, peak = found
    if peak < ABOVE_NOISE * np.median(np.abs(gain[aerated])):
        return None
    radius = ball_diameter(inside.sum() * grid.spacing.prod()) / 2
    if radius > LARGEST_MM:
        return None
    vessel_mm = min(VESSEL_MM, radius)  # it is measured with the vessels that it has grown around
    enclosed = depth(within(inside, vessel_mm, grid), 2 * vessel_mm, grid) > vessel_mm
    inside = inside | (enclosed & (own > lung_hu + peak / 2))
    if not _is_a_lump(inside, grid):
        return None
    core = inside & (gain >= peak)
    if np.median(other[inside]) > PARENCHYMA_HU:
        return None
    tissue_hu = tissue_density(own[core], lung_hu, radius / sigma.max())
    if tissue_hu - lung_hu < LEAST_GAIN_HU:
        return None
    weight = smoothed(inside, sigma, grid)
    share = np.where(
        weight > 0.93, 1, ((own - other) / (tissue_hu - lung_hu)).clip(-0.2, 1) * (10 * weight).clip(max=1)
    )
    free = free_share(inside, (own < (lung_hu + tissue_hu) / 2) & ~inside)
    return Lesion(here, Outline(grid, share.astype(np.float32), inside, lung_hu, tissue_hu, free), "appeared")
