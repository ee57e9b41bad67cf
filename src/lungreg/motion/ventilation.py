"""Two maps of ventilation, and whether the scan can support either. docs/motion.md gives the reasons."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lungreg.anatomy import Chest
from lungreg.geometry import Deformation, Grid, Image
from lungreg.geometry import morphology as morph
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import masked_blur, resample
from lungreg.motion.sorting import slice_means
from lungreg.registration.checks.confidence import LOW_CONFIDENCE

SMOOTHING_MM = 10.0  # the density map is noise at any finer scale
RIM_MM = 9.0  # at the pleura, a slip of a tenth of a voxel changes the HU as much as the breath does
LEAST_GAIN = 0.05  # of the lungs' volume, which is 10 HU
LEAST_CORRELATION = 0.5
CLOSE_AGREEMENT = 0.25  # of the gain. Even ventilation has no pattern to correlate
MOST_BANDING = 0.2  # of the gain
COARSEST_MM = 3.5  # with larger voxels the Jacobian needs the density to confirm it
MOST_NEGATIVE = 0.1
MOST_BIAS = 2.0  # the ratio of the two maps' means


@dataclass(frozen=True, eq=False)
class Ventilation:
    """From the smallest lungs to the largest: the gain in volume by the `jacobian`, and in air by `density`.

    `doubtful` marks where a field is. `banding` is how much whole slices gain more or less than the trend from apex to
    base, and `difference` how much the maps differ, both as shares of the mean `gain`.
    """

    maps: dict[str, Image] = field(repr=False)
    doubtful: Image = field(repr=False)
    gain: float
    density_gain: float
    correlation: float
    difference: float
    banding: float
    negative_share: float
    voxel_mm: float

    def withheld(self) -> dict[str, str]:
        """The maps that the scan does not support, and why."""
        if self.gain < LEAST_GAIN:
            return dict.fromkeys(self.maps, f"the lungs gain only {self.gain:.1%} in volume")
        agree = self.correlation >= LEAST_CORRELATION or self.difference <= CLOSE_AGREEMENT
        disagreement = f"the two maps correlate at only {self.correlation:.2f}"
        causes = {}
        if not agree and self.banding > MOST_BANDING:
            causes["jacobian"] = f"it is banded, as when the breaths differed in depth, and {disagreement}"
        elif not agree and self.voxel_mm > COARSEST_MM:
            causes["jacobian"] = f"the voxels are too coarse for it to stand alone, and {disagreement}"
        if not agree:
            causes["density"] = disagreement
        elif self.negative_share > MOST_NEGATIVE:
            causes["density"] = f"{self.negative_share:.0%} of it is negative"
        elif not 1 / MOST_BIAS < self.density_gain / self.gain < MOST_BIAS:
            causes["density"] = f"it gives a gain of {self.density_gain:.0%}, where the volume gains {self.gain:.0%}"
        return causes

    def record(self) -> dict[str, Any]:
        figures = ("gain", "density_gain", "correlation", "difference", "banding", "negative_share")
        return {name: round(getattr(self, name), 3) for name in figures} | {"withheld": self.withheld()}

    def on(self, name: str, lungs: Image) -> Image:
        """One map on the mask's grid: zero outside the lungs, and NaN where a field is doubtful."""
        voxels = self.maps[name].within(lungs.grid, step=1 / 1024).voxels * lungs.voxels
        if self.doubtful.voxels.any():
            voxels[(self.doubtful.within(lungs.grid, above=0.5).voxels & lungs.voxels).view(bool)] = np.nan
        return Image(voxels, lungs.grid)


def _banding(ratios: Array, core: Array) -> float:
    return float(np.std(slice_means(ratios, core, degree=3)[2]))


def _doubtful(confidences: Sequence[Image], grid: Grid) -> Array:
    each = [confidence.on(grid).voxels < LOW_CONFIDENCE for confidence in confidences]
    return np.asarray(np.any(each, 0) if each else np.zeros(grid.shape, bool))


def ventilation(
    reference: Chest, chests: Sequence[Chest], fields: Sequence[Deformation], confidences: Sequence[Image | None]
) -> Ventilation:
    """`confidences` holds each phase's map, and None for the reference."""
    box = morph.box_around(reference.lungs, 3)
    grid, lungs = reference.grid.crop(box), reference.lungs[box]
    ends = [int(pick([chest.lung_ml for chest in chests])) for pick in (np.argmin, np.argmax)]
    doubtful = _doubtful([one for n in ends if (one := confidences[n])], grid) & lungs
    hu = torch.stack([fields[n].pull(chests[n].hu, chests[n].grid, grid) for n in ends])
    volumes = torch.stack([resample(fields[n].jacobian(), fields[n].grid, grid) for n in ends])
    # Vessels stay in. Interpolation spreads them in the warped phase, so leaving them out would make that the denser.
    core = morph.erode(lungs, RIM_MM, grid.spacing) & ~doubtful
    core = core if core.any() else lungs

    def smoothed(values: Tensor) -> Array:
        weight = torch.from_numpy(core + np.float32(1e-4) * lungs)
        return masked_blur(values, weight, grid, SMOOTHING_MM, floor=1e-12).numpy()

    (exhaled, inhaled), (before, after) = smoothed(hu).clip(-990, -10), smoothed(volumes).clip(min=1e-3)
    jacobian, density = after / before - 1, 1000 * (inhaled - exhaled) / (exhaled * (1000 + inhaled))
    by_volume, by_air = jacobian[core].astype(float), density[core].astype(float)
    scale, spread = max(abs(by_volume.mean()), 1e-6), by_volume.std() * by_air.std()
    return Ventilation(
        {"jacobian": Image(jacobian, grid), "density": Image(density, grid)},
        Image(doubtful, grid),
        gain=float(by_volume.mean()),
        density_gain=float(by_air.mean()),
        correlation=float(np.mean((by_volume - by_volume.mean()) * by_air) / max(spread, 1e-12)),
        difference=float(np.sqrt(np.mean((by_volume - by_air) ** 2)) / scale),
        banding=_banding((volumes[1] / volumes[0].clamp(min=1e-3)).numpy(), core) / scale,
        negative_share=float((by_air < 0).mean()),
        voxel_mm=float(np.cbrt(reference.scan.grid.spacing.prod())),
    )
