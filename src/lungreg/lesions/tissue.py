"""Comparing the two scans directly at a site, since outlines may differ where the tissue does not."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage

from lungreg.geometry import Image
from lungreg.geometry.distance import within
from lungreg.geometry.grid import Array
from lungreg.lesions.intervals import Step
from lungreg.lesions.measure import Lesion, tissue_share
from lungreg.lesions.patches import blur_mm, cube, moved, smoothed, values_at, values_on
from lungreg.lesions.regions import DENSEST_LUNG_HU

NODES = 36
MARGIN = 0.12  # of the diameter: growth that both outlines missed lies this far beyond them
CONTROL_MM = 14.0  # how far beyond a site the lung is sampled for its noise
NOISE_PERCENTILE = 97


@dataclass(frozen=True)
class Gain:
    """Soft tissue at a site in mm³: how much more one scan has than the other, and what chance gives near by."""

    mm3: float
    noise_mm3: Callable[[], float]  # worked out only when it is needed


def _lung_hu(hu: Array, other: Array) -> float:
    aerated = (hu < DENSEST_LUNG_HU) & (other < DENSEST_LUNG_HU)
    return float(np.median(hu[aerated])) if aerated.any() else DENSEST_LUNG_HU


def tissue_gain(step: Step, lesion: Lesion, other: Lesion | None) -> Gain:
    """What the first chest has more than the second, within `lesion` and its counterpart. A lesion is rigid."""
    here, there = step.here, step.there
    shift = step.shift_at(lesion.centre)
    if other and "drawn" in (lesion.origin, other.origin):  # it may have moved the tissue around it, and the field
        shift = other.centre - lesion.centre
    reach = lesion.reach_mm
    if other:
        reach = max(reach, other.reach_mm + float(np.linalg.norm(other.centre - shift - lesion.centre)))
    margin_mm = MARGIN * lesion.diameter_mm if other else 0
    sigma = np.maximum(blur_mm(here.scan.grid), blur_mm(there.scan.grid))
    grid = cube(here.scan.grid, lesion.centre, reach + margin_mm + 3 * sigma.max() + 1, NODES)
    union = np.maximum(lesion.mask_on(grid), other.mask_on(grid, -shift) if other else 0)
    union = np.maximum(union, within(union > 0.5, margin_mm, grid))
    window = (3 * smoothed(union, sigma, grid)).clip(max=1)
    own, theirs = values_on(here.scan, grid), values_on(there.scan, moved(grid, shift))
    difference = tissue_share(own, _lung_hu(own, theirs)) - tissue_share(theirs, _lung_hu(theirs, own))
    window_mm3 = float(window.sum() * grid.spacing.prod())
    noise = cache(lambda: window_mm3 * _noise(step, lesion.centre, reach, window_mm3))
    return Gain(float((window * difference).sum() * grid.spacing.prod()), noise)


def _noise(step: Step, centre: Array, reach_mm: float, window_mm3: float) -> float:
    """The largest mean difference in windows as large as the site's, in the lung around it."""
    here, there = step.here, step.there
    side = np.cbrt(window_mm3)
    grid = cube(here.scan.grid, centre, reach_mm + side + CONTROL_MM, NODES)
    own, theirs = (
        values_on(here.scan, grid),
        values_at(there.scan, step.field.destinations(grid).movedim(0, -1).numpy()),
    )
    away = np.linalg.norm(grid.points().movedim(0, -1).numpy() - centre, axis=-1) > reach_mm + 2
    lung = away & (values_on(Image(here.fraction.numpy(), here.grid), grid) > 0.9)
    difference = tissue_share(own, _lung_hu(own, theirs)) - tissue_share(theirs, _lung_hu(theirs, own))
    size = max(round(side / grid.spacing[0]), 1)
    total, count = (ndimage.uniform_filter((values * lung).astype(np.float32), size) for values in (difference, 1))
    full = count > 0.6
    return float(np.percentile(np.abs(total[full] / count[full]), NOISE_PERCENTILE)) if full.any() else 0.0
