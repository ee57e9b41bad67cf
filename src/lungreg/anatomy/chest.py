"""A scan together with where its lungs are."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lungreg.anatomy.body import body_mask, cavity_mask, spine_mask
from lungreg.anatomy.calibration import RAW_WINDOW_HU, Calibration, calibration_of, denoised, is_too_dark
from lungreg.anatomy.field_of_view import coverage_of, padding_on, without_padded_ends
from lungreg.anatomy.hounsfield import BONE_EDGE_HU, BONE_HU, DENSEST_LUNG_HU, FAT_HU
from lungreg.anatomy.lungs import MIN_LUNG_ML, threshold_lungs
from lungreg.anatomy.masses import envelope, with_masses
from lungreg.errors import InputError
from lungreg.geometry import Coverage, Grid, Image
from lungreg.geometry import morphology as morph
from lungreg.geometry.grid import Array
from lungreg.geometry.moments import Moments
from lungreg.geometry.sampling import resample
from lungreg.io.sources import Source

COARSE_MM = 3.0
TUMOUR_CLOSING_MM = 30.0
WINDOW_HU = (-1024, 1500)


@dataclass(frozen=True, eq=False)
class Chest:
    """`scan` is in standard orientation, without padded ends. `hu` and `fraction`, the share of lung, lie on `grid`.

    `source` is the scan as it was given, and `has_own_mask` says that the lungs are the user's mask. A cone-beam
    scan has a `calibration`, which `hu` and `binned` apply; `scan` keeps the values as they were.
    """

    scan: Image
    grid: Grid
    hu: Tensor
    fraction: Tensor
    source: Source
    coverage: Coverage
    calibration: Calibration | None = None
    has_own_mask: bool = False

    @classmethod
    def of(cls, scan: Image, mask: Image | None = None) -> Chest:
        """Segment the scan, or take the user's mask, which may lie on any grid."""
        source, scan = Source.of(scan), without_padded_ends(scan.standard())
        coverage = coverage_of(scan)
        hu, grid = scan.binned(COARSE_MM, WINDOW_HU)
        hu = denoised(hu, grid)
        calibration = None
        if is_too_dark(scan, hu):
            raw = denoised(*scan.binned(COARSE_MM, RAW_WINDOW_HU))
            calibration = calibration_of(raw, grid, coverage)
            hu = calibration.applied(raw, grid) if calibration else hu
        scanned = torch.from_numpy(coverage.in_slice(grid))
        hu.masked_fill_(~scanned, WINDOW_HU[0])
        fraction = (
            _found_lungs(hu, grid, coverage, scan.name) if mask is None else _given_lungs(mask, hu, grid, scan.name)
        )
        return cls(scan, grid, hu, fraction.mul_(scanned), source, coverage, calibration, mask is not None)

    def binned(self, spacing_mm: float, window: tuple[float, float], around: Array) -> tuple[Tensor, Grid]:
        """The scan's `Image.binned`, in calibrated HU."""
        if self.calibration is None:
            return self.scan.binned(spacing_mm, window, around)
        values, grid = self.scan.binned(spacing_mm, RAW_WINDOW_HU, around)
        return self.calibration.applied(values, grid).clamp_(*window), grid

    @cached_property
    def lungs(self) -> Array:
        return self.fraction.numpy() > 0.5

    @cached_property
    def lung_ml(self) -> float:
        return float(self.fraction.sum()) * self.grid.voxel_ml

    @cached_property
    def box(self) -> tuple[slice, ...]:
        return morph.box_around(self.lungs)

    @cached_property
    def corners(self) -> Array:
        """The corners of the lungs' bounding box."""
        return self.grid.crop(self.box).corners()

    @property
    def centre(self) -> Array:
        """The lungs' centre, in LPS millimetres."""
        return self.moments.centre

    @cached_property
    def moments(self) -> Moments:
        return Moments.of(self.fraction[self.box], self.grid.crop(self.box))

    @cached_property
    def closed_lungs(self) -> Array:
        """The lungs with every dent that a tumour could make."""
        return envelope(self.lungs, self.grid, TUMOUR_CLOSING_MM)

    @cached_property
    def filled_lungs(self) -> Array:
        """The lungs with the lumps that dent them, such as tumours on the pleura."""
        box = morph.box_around(self.lungs, 2)
        lungs, hu = self.lungs[box], self.hu.numpy()[box]
        dents = self.closed_lungs[box] & ~lungs & ~morph.grow(hu > BONE_EDGE_HU)
        lumps = morph.grow(morph.shrink(dents | lungs) & dents & (hu > FAT_HU))
        filled = self.lungs.copy()
        filled[box] |= lumps
        return filled

    @cached_property
    def body(self) -> Array:
        """The patient, without the couch."""
        return body_mask(self.hu.numpy(), self.lungs, self.grid.spacing)

    @cached_property
    def padding(self) -> Array:
        """Where the patient may end only because the scan does."""
        return padding_on(self.scan, self.grid)

    @cached_property
    def cavity(self) -> Array:
        """What slides within the body's wall."""
        return cavity_mask(self.filled_lungs, self.body, self.grid.spacing)

    @cached_property
    def bones(self) -> Array:
        """The bones of the body's wall. The cavity is left out, since contrast in its vessels is as bright."""
        return np.asarray((self.hu.numpy() > BONE_HU) & self.body & ~self.cavity)

    @cached_property
    def spine(self) -> Array:
        return spine_mask(self.bones, self.lungs, self.grid.spacing)

    @cached_property
    def midline_x(self) -> float:
        """How far to the left the spine lies, in LPS millimetres; or the body's middle, if no spine shows."""
        return float(self.points_in(self.spine if self.spine.any() else self.body)[:, 0].mean())

    @cached_property
    def lung_points(self) -> Array:
        return self.points_in(self.lungs)

    def points_in(self, mask: Array, most: int = 2000) -> Array:
        """An even sample of a mask's voxels, as (N, 3) LPS points."""
        voxels = np.flatnonzero(mask)
        chosen = voxels[np.linspace(0, len(voxels) - 1, min(most, len(voxels))).astype(int)]
        return self.grid.index_to_world(np.column_stack(np.unravel_index(chosen, mask.shape)))

    def _on(self, fraction: Array, grid: Grid) -> Image:
        box = morph.box_around(fraction > 0.5, 2)
        return Image(fraction[box], self.grid.crop(box)).within(grid, above=0.5)

    def mask_on(self, grid: Grid) -> Image:
        """The aerated lungs, as ones and zeros, on any grid."""
        return self._on(self.fraction.numpy(), grid)

    def whole_mask_on(self, grid: Grid) -> Image:
        """The lungs with their tumours and consolidation, as users get them. Their own mask stays as it is."""
        if self.has_own_mask:
            return self.mask_on(grid)
        whole = with_masses(self.lungs, self.hu.numpy(), self.grid)
        return self._on(np.maximum(self.fraction.numpy(), whole & morph.grow(whole & ~self.lungs)), grid)


def _too_little_lung(found: str) -> InputError:
    return InputError(f"{found} lungreg needs a chest CT with at least {MIN_LUNG_ML} ml of aerated lung.")


def _found_lungs(hu: Tensor, grid: Grid, coverage: Coverage, scan: str) -> Tensor:
    lungs = threshold_lungs(hu.numpy(), grid.spacing, coverage.is_round)
    if lungs is not None and lungs.sum() * grid.voxel_ml >= MIN_LUNG_ML:
        return torch.from_numpy(_soft_edge(lungs, hu.numpy()))
    # A mask helps only if there is enough for it to mark.
    dark = (hu.numpy() < DENSEST_LUNG_HU) & body_mask(hu.numpy(), np.zeros(grid.shape, bool), grid.spacing)
    if dark.sum() * grid.voxel_ml >= MIN_LUNG_ML:
        raise InputError(f"No lungs found in {scan}. Give a chest CT, or your own lung mask for it.")
    size = " x ".join(f"{mm:.0f}" for mm in (grid.spacing * grid.shape)[::-1])
    raise _too_little_lung(f"No lungs found in {scan}, which spans {size} mm; check its voxel spacing.")


def _given_lungs(mask: Image, hu: Tensor, grid: Grid, scan: str) -> Tensor:
    mask = mask.standard()
    share, mask_grid = Image(mask.voxels.view(np.uint8), mask.grid).binned(COARSE_MM, (0, 1))
    padded = torch.nn.functional.pad(share, (1,) * 6)
    fraction = resample(padded, mask_grid.window([-1] * 3, padded.shape), grid)
    inside = fraction > 0.5
    if not inside.any() or (hu[inside] < DENSEST_LUNG_HU).float().mean() < 0.2:
        raise InputError(f"{mask.name} covers almost no lung in {scan}. Is it that scan's lung mask?")
    if (lung_ml := float(inside.sum()) * grid.voxel_ml) < MIN_LUNG_ML:
        raise _too_little_lung(f"{mask.name} covers almost no lung in {scan}: {lung_ml:.0f} ml.")
    return fraction


def _soft_edge(lungs: Array, hu: Array) -> Array:
    """Partial volume places the pleura within a coarse voxel."""
    box = morph.box_around(lungs, 2)
    inside = lungs[box]
    edge = morph.grow(inside) & ~morph.shrink(inside)
    part, low = inside.astype(np.float32), inside[edge] * np.float32(0.55)
    part[edge] = np.clip(hu[box][edge] / -750, low, low + 0.45)
    fraction = np.zeros_like(hu)
    fraction[box] = part
    return fraction
