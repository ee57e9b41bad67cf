"""Whether two scans are a breath in and a breath out, and whether their densities can be compared."""

from __future__ import annotations

from collections.abc import Iterator, MutableSequence

import numpy as np
import torch

from lungreg.anatomy import Chest
from lungreg.errors import InputError
from lungreg.geometry import Image
from lungreg.geometry import morphology as morph
from lungreg.geometry.sampling import resample
from lungreg.io.images import DicomImage
from lungreg.pair import Pair

BREATHS = Pair("expiration", "inspiration")  # the fixed scan, and the moving one
NO_BREATH = 0.05  # of the inspired volume; two holds of the same breath differ by this much
SHALLOW_BREATH = 0.15  # quiet breathing stays under this
ALIKE_VOXELS = 1.25  # the ratio of two sizes
ALIKE_NOISE = 2.5  # a quarter of the dose, as is usual for an expiration, doubles the noise; a sharp kernel does more
THICKEST_SLICE_MM = 3.0
SOFT_TISSUE_RANGE_HU = (-200, 200)
LEAST_NOISE_HU = 5.0
SLICES_SAMPLED = 8
CUT_LUNG_CM2 = 20.0  # a cut this large loses about a hundredth of the lungs, or more
Fault = tuple[str, str]  # a verdict, and its reason


def check_calibrated(chests: Pair[Chest]) -> None:
    for chest in chests:
        if chest.calibration:
            raise InputError(
                f"{chest.scan.name} is not in true Hounsfield units, as with a cone-beam CT, so its densities say "
                "nothing about the lung. Give a diagnostic CT, and check any HU offset."
            )


def exhaled_share(jacobian: Image, expiration: Chest, confidence: Image) -> float:
    """How much of the inspired volume is breathed out, in the lung that both scans show."""
    ratios = resample(torch.from_numpy(jacobian.voxels), jacobian.grid, expiration.grid).numpy()
    seen = expiration.lungs & (confidence.voxels > 0)
    return float(1 - 1 / ratios[seen if seen.any() else expiration.lungs].mean())


def breath_faults(exhaled: float) -> Iterator[Fault]:
    """Scans in the wrong order are refused, since every figure would be wrong."""
    if exhaled < -NO_BREATH:
        raise InputError(
            f"The scans are in the wrong order: the lungs are {-exhaled:.0%} larger in the one given as the "
            "expiration. Give the inspiration first."
        )
    if exhaled < NO_BREATH:
        yield (
            "failed",
            f"There is hardly any breath between the scans: the lungs' volume differs by {abs(exhaled):.0%}.",
        )
    elif exhaled < SHALLOW_BREATH:
        yield (
            "check",
            f"The breath is shallow: the lungs lose {exhaled:.0%} of their volume. Air may only seem trapped.",
        )


def _tag(scan: Image, keyword: str) -> str:
    value = scan.series.headers[0].get(keyword) if isinstance(scan, DicomImage) else None
    return " ".join(map(str, value)) if isinstance(value, MutableSequence) else str(value or "").strip()


def _pixel_mm(scan: Image) -> float:
    """Pixels are square, so in whatever order the axes are stored, two of the three spacings are theirs."""
    return float(np.median(scan.grid.spacing))


def _slice_mm(scan: Image) -> float:
    """Overlapping slices are thicker than their spacing."""
    spacing_mm, thickness = float(scan.grid.spacing.prod()) / _pixel_mm(scan) ** 2, _tag(scan, "SliceThickness")
    return max(spacing_mm, float(thickness) if thickness.replace(".", "", 1).isdigit() else 0)


def _noise_hu(chest: Chest) -> float:
    """From the differences between neighbours in soft tissue, by their median."""
    voxels, (low, high) = chest.scan.voxels, SOFT_TISSUE_RANGE_HU
    some = voxels[:: max(len(voxels) // SLICES_SAMPLED, 1), ::2].astype(np.float32)
    means = (some[..., 1:] + some[..., :-1]) / 2
    steps = np.abs(np.diff(some))[(means > low) & (means < high)]
    return max(float(np.median(steps)) / (0.6745 * np.sqrt(2)) if len(steps) else 0, LEAST_NOISE_HU)


def _differences(scans: Pair[Image], chests: Pair[Chest]) -> Iterator[str]:
    for keyword, what in (("ConvolutionKernel", "kernels"), ("KVP", "tube voltages")):
        out, into = (_tag(scan, keyword).removesuffix(".0") for scan in scans)
        if out and into and out.casefold() != into.casefold():
            yield f"their {what} are {into} and {out}"
    measured = (
        ("slices are {:.3g} and {:.3g} mm thick", list(map(_slice_mm, scans)), ALIKE_VOXELS),
        ("pixels are {:.3g} and {:.3g} mm wide", list(map(_pixel_mm, scans)), ALIKE_VOXELS),
        ("noise is {:.0f} and {:.0f} HU, as from other kernels or doses", list(map(_noise_hu, chests)), ALIKE_NOISE),
    )
    for words, values, alike in measured:
        if max(values) > alike * min(values):
            yield "their " + words.format(*values[::-1])


def _cut_cm2(chest: Chest) -> float:
    """The area over which the lungs meet the edge of what was scanned."""
    scanned = np.broadcast_to(chest.coverage.in_slice(chest.grid), chest.grid.shape)
    edge = morph.grow(np.pad(~scanned, 1, constant_values=True))[1:-1, 1:-1, 1:-1]
    return float(np.count_nonzero(edge & chest.lungs) * chest.grid.voxel_ml ** (2 / 3))


def scan_faults(scans: Pair[Image], chests: Pair[Chest]) -> Iterator[Fault]:
    if differences := "; ".join(_differences(scans, chests)):
        yield "check", f"The densities of the inspiration and the expiration are not comparable: {differences}."
    if (thickest := max(map(_slice_mm, scans))) > THICKEST_SLICE_MM + 0.01:
        yield "check", f"Slices of {thickest:.3g} mm hide emphysema: the thresholds were set on thin ones."
    for name, chest in zip(BREATHS, chests, strict=True):
        if _cut_cm2(chest) > CUT_LUNG_CM2:
            yield "check", f"The lungs run off the {name}, so its figures are of the scanned part alone."
