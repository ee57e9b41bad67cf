"""Bringing a cone-beam CT's grey values near enough to Hounsfield units for thresholds to hold."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lungreg.anatomy.hounsfield import AIR_HU, SOFT_TISSUE_HU
from lungreg.geometry import Coverage, Grid, Image
from lungreg.geometry import morphology as morph
from lungreg.geometry.sampling import blur, masked_blur, resample

TISSUE_RANGE_HU = (-500, 300)  # soft tissue lies in here, however dark the scan
MUSCLE_PERCENTILE = 85  # of that tissue; even in the obese, this much is not fat
FAT_TO_MUSCLE_HU = 130  # tissue that is further above the median than this holds contrast
FAT_PERCENTILE, DARKEST_FAT_HU = 30, -140  # no tissue is darker than fat, so such a scan is not calibrated
DARKEST_AIR_HU = -1060
AIR_PERCENTILE = 25  # of what is darker than tissue
SHADING_MM = 30.0
NOISY_STEP_HU = 60  # the median difference between neighbouring coarse voxels of tissue; anatomy gives under 40
STREAK_MM = 2.5
RAW_WINDOW_HU = (-1500, 1500)


@dataclass(frozen=True, eq=False)
class Calibration:
    """The scan's value for air, and on a sparse `grid` its value for soft tissue, which shading makes uneven."""

    air: float
    tissue: Tensor
    grid: Grid

    def applied(self, values: Tensor, grid: Grid) -> Tensor:
        """The values on a parallel grid, in HU."""
        gain = resample((SOFT_TISSUE_HU - AIR_HU) / (self.tissue - self.air), self.grid, grid)
        return (values - self.air).mul_(gain).add_(AIR_HU).clamp_(min=AIR_HU)


def denoised(hu: Tensor, grid: Grid) -> Tensor:
    """A scan with a cone beam's streaks, smoothed within its slices; any other as it is."""
    rows = hu[::4, :, ::4].numpy()
    steps = np.abs(np.diff(rows, axis=1))[(rows[:, 1:] > TISSUE_RANGE_HU[0]) & (rows[:, :-1] > TISSUE_RANGE_HU[0])]
    return blur(hu, grid, [0, STREAK_MM, STREAK_MM]) if len(steps) and np.median(steps) > NOISY_STEP_HU else hu


def is_too_dark(scan: Image, hu: Tensor) -> bool:
    """Whether much of the tissue is darker than any fat, or most of the air darker than a vacuum."""
    low, high = TISSUE_RANGE_HU
    coarse, raw = hu[::3, ::2, ::2].numpy(), scan.voxels[::4, ::8, ::8]
    tissue = coarse[morph.shrink((coarse > low) & (coarse < high), (1, 2))]
    air = raw[(raw > RAW_WINDOW_HU[0]) & (raw < low)]
    if not (len(tissue) and len(air)):
        return False
    return bool(np.percentile(tissue, FAT_PERCENTILE) < DARKEST_FAT_HU or np.median(air) < DARKEST_AIR_HU)


def calibration_of(raw: Tensor, grid: Grid, coverage: Coverage) -> Calibration | None:
    """From a scan that `is_too_dark`, binned within `RAW_WINDOW_HU`. None if it shows no air or no tissue."""
    low, high = TISSUE_RANGE_HU
    values, scanned = raw.numpy(), coverage.in_slice(grid)
    dark = values[(values < low) & (values > RAW_WINDOW_HU[0]) & scanned]
    tissue = morph.shrink((values > low) & (values < high) & scanned)
    if not len(dark) or not tissue.any():
        return None
    # Shading is the smooth part of the tissue's value. Far from any tissue it fades to the mean.
    mean, sparse = float(values[tissue].mean()), grid.covering(grid.corners(), SHADING_MM / 2)
    shading = masked_blur(raw - mean, torch.from_numpy(tissue).float(), grid, SHADING_MM, sparse, floor=0.05)
    median, bright = np.percentile((raw - resample(shading, sparse, grid)).numpy()[tissue], [50, MUSCLE_PERCENTILE])
    muscle = min(bright, median + FAT_TO_MUSCLE_HU)
    air = min(float(np.percentile(dark, AIR_PERCENTILE)), AIR_HU)
    return Calibration(air, shading + float(muscle), sparse)
