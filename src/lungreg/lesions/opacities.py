"""Regions of a few ml or more in which one visit is denser than another, whatever their shape."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import cc3d
import numpy as np
import torch
from torch import Tensor

from lungreg.anatomy.hounsfield import AIR_HU, PARENCHYMA_HU, WATER_HU
from lungreg.anatomy.masses import midline
from lungreg.geometry import Deformation, Grid, Image
from lungreg.geometry import morphology as morph
from lungreg.geometry.distance import depth
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import masked_blur, resample, sample
from lungreg.lesions.change import brightest_nearby
from lungreg.lesions.intervals import Step
from lungreg.lesions.measure import Lesion
from lungreg.lesions.outline import SOLID_HU
from lungreg.lesions.patches import points_of, widened

LEAST_ML = 1.5  # so that a change of 2 ml is listed even if it is measured short
LEAST_HU = 130.0
SLIP_MM = 2.0  # how far a sound field may be out at the pleura or at a vessel
BREATH_MM = 50.0  # a change of density that is smoother than this is put down to the breath
BREATH_HU = 60.0  # the most that one voxel may add to that trend
BEHIND_MM = 90.0  # how far fluid may lift a lung off the ribs
BESIDE_MM = 15.0  # and how far a rind at its side may
LAYER_VOXELS = 5  # how far a layer of fluid is followed as it thins out
THICK = 0.1  # the share of a region that must lie a voxel or more inside it
FLAT = 0.5  # an effusion's depth is under this share of the radius of a ball of its volume
WIDE = 0.3  # or it spans this share of the width of both lungs
AGAINST_WALL = 0.3  # and more than this share of its surface was never lung


@dataclass(frozen=True, eq=False)
class Opacity:
    """`region` is its mask. `hu` is its density, and `other_hu` that of the same lung at the other visit."""

    region: Image
    ml: float
    side: str
    looks_like: str
    hu: float
    other_hu: float
    is_thin: bool

    @cached_property
    def points(self) -> Array:
        return points_of(self.region.voxels, self.region.grid)

    @property
    def place(self) -> Array:
        """Its point that is nearest to its centre."""
        return np.asarray(self.points[np.linalg.norm(self.points - self.points.mean(0), axis=1).argmin()])


@dataclass(frozen=True, eq=False)
class Comparison:
    """A step's first visit, `own`, and its second, on a coarse grid. `was_lung` is what the second has aerated."""

    step: Step
    box: tuple[slice, ...]
    own: Array
    other: Array
    was_lung: Array

    @classmethod
    def of(cls, step: Step) -> Comparison:
        box = morph.box_around(step.either_lungs, np.array([6, BEHIND_MM / 2, BESIDE_MM]) / step.here.grid.spacing)
        grid, own = step.here.grid.crop(box), step.here.hu[box].clamp(AIR_HU, WATER_HU)
        other, was_lung = _pulled(step, step.field, grid)
        other = _with_breath(own, other.where(was_lung | (other > PARENCHYMA_HU), own), step.here.lungs[box], grid)
        if step.cage is not None:
            in_cage, was_in_cage = _pulled(step, step.cage, grid)
            outside = _behind_lungs(step.here.lungs[box], grid) | _beside_lungs(step.here.lungs, step.here.grid)[box]
            lifted = _lifted(outside & was_in_cage.numpy() & (own.numpy() > SOLID_HU))
            other, was_lung = in_cage.where(lifted, other), was_in_cage.where(lifted, was_lung)
        scanned = torch.from_numpy(step.here.coverage.in_slice(grid))
        return cls(step, box, own.numpy(), other.numpy(), (was_lung & scanned).numpy())

    @property
    def grid(self) -> Grid:
        return self.step.here.grid.crop(self.box)

    @cached_property
    def _beyond_slip(self) -> Array:
        return np.asarray(
            self.own - brightest_nearby(torch.from_numpy(self.other), self.grid.spacing, SLIP_MM).numpy() > LEAST_HU
        )

    def opacities(self, ignored: Array) -> Iterator[Opacity]:
        """Each lies on one side, and outside what is `ignored`."""
        denser = self.was_lung & ~ignored & (self.own - self.other > LEAST_HU)
        certain = denser & self._beyond_slip
        left = np.arange(self.box[2].start, self.box[2].stop) >= midline(self.step.here.lungs)
        sided = ((morph.grow(certain) & denser) * (1 + left)).astype(np.uint8)
        labels = cc3d.connected_components(sided, connectivity=6)
        found = cc3d.statistics(labels)
        for label in 1 + np.flatnonzero(found["voxel_counts"][1:] * self.grid.voxel_ml >= LEAST_ML):
            sides = zip(found["bounding_boxes"][label], labels.shape, strict=True)
            near = tuple(slice(max(side.start - 2, 0), min(side.stop + 2, size)) for side, size in sides)
            region = labels[near] == label
            opacity = self._measured(region, near, "left" if sided[near][region][0] == 2 else "right")
            if opacity.ml >= LEAST_ML and certain[near][region].sum() * self.grid.voxel_ml >= LEAST_ML / 2:
                yield opacity

    def _measured(self, region: Array, near: tuple[slice, ...], side: str) -> Opacity:
        grid, own, other = self.grid.crop(near), self.own[near], self.other[near]
        whole = morph.close(region, 3.0, grid.spacing)  # with the vessels in it
        core = morph.shrink(np.pad(whole, 1))[1:-1, 1:-1, 1:-1] & region
        typical = core if core.any() else region
        # The voxels around it count for their share, or a layer would lose a voxel on either side.
        shares = ((own - other)[morph.grow(region)] / np.median((own - other)[typical])).clip(0, 1)
        ml, hu = float(shares.sum() * grid.voxel_ml), float(own[typical].mean())
        looks_like = (
            "ground glass" if hu < SOLID_HU else "effusion" if self._is_a_layer(whole, near) else "consolidation"
        )
        is_thin = bool(core.sum() < THICK * region.sum())
        return Opacity(Image(region, grid), ml, side, looks_like, hu, float(other[typical].mean()), is_thin)

    def is_an_effusion(self, lesion: Lesion) -> bool:
        """Whether an outline of this visit lies as fluid does."""
        near = self.grid.box(widened(lesion.outline.grid, 3 * self.grid.spacing).corners())
        region = lesion.mask_on(self.grid.crop(near)) > 0.5
        return bool(region.sum() * self.grid.voxel_ml >= LEAST_ML and self._is_a_layer(region, near))

    def _is_a_layer(self, region: Array, near: tuple[slice, ...]) -> bool:
        """Whether it lies flat against the back of the chest, as fluid does."""
        grid, chest = self.grid.crop(near), self.step.here
        radius = np.cbrt(region.sum() * grid.spacing.prod() * 3 / (4 * np.pi))
        shell = morph.grow(morph.grow(region)) & ~morph.grow(region)
        wall = ~(self.was_lung[near] | chest.lungs[self.box][near])
        offset = points_of(region, grid).mean(0) - chest.centre
        is_dorsal = offset[1] > 0.7 * chest.lung_points[:, 1].std()
        width_mm = np.ptp(points_of(region, grid)[:, 0])
        is_spread = depth(region, radius, grid).max() < FLAT * radius or width_mm > WIDE * np.ptp(
            chest.lung_points[:, 0]
        )
        return bool(is_dorsal and wall[shell].mean() > AGAINST_WALL and is_spread)


def _pulled(step: Step, field: Deformation, grid: Grid) -> tuple[Tensor, Tensor]:
    """The other visit's HU, and where it has aerated lung well within its scan."""
    there, points = step.there, field.destinations(grid)
    hu, share = sample(torch.stack([there.hu, there.fraction]), there.grid, points)
    is_seen = there.coverage.depth(points) > there.grid.spacing[0]
    return hu.clamp_(AIR_HU, WATER_HU), is_seen & (share > 0.2) & (hu < PARENCHYMA_HU)


def _with_breath(own: Tensor, other: Tensor, lungs: Array, grid: Grid) -> Tensor:
    """The other visit, with the smooth change of density that this one's breath brings."""
    parenchyma = torch.from_numpy(lungs) & (torch.maximum(own, other) < PARENCHYMA_HU)
    if not parenchyma.any():
        return other
    usual, sparse = (own - other)[parenchyma].median(), grid.covering(grid.corners(), BREATH_MM / 3)
    trend = masked_blur(
        (own - other - usual).clamp_(-BREATH_HU, BREATH_HU), parenchyma.float(), grid, BREATH_MM, sparse
    )
    return other + (usual + resample(trend, sparse, grid)) * (other / -800).clamp_(0, 1)


def _lifted(filled: Array) -> Tensor:
    """Where the voxels that were lung and are now tissue form a layer two deep, and its partial voxels."""
    layer = morph.shrink(filled & np.roll(filled, 1, axis=1), axes=(0, 2))
    layer |= morph.shrink(filled & np.roll(filled, 1, axis=2), axes=(0, 1))
    for _ in range(LAYER_VOXELS):
        layer = morph.grow(layer) & filled
    return torch.from_numpy(morph.grow(layer))


def _beside_lungs(lungs: Array, grid: Grid) -> Array:
    """What lies between either lung and the ribs at its side."""
    columns, middle, reach = np.arange(lungs.shape[2]), midline(lungs), BESIDE_MM / grid.spacing[2]
    first, last = lungs.argmax(2)[..., None], columns[-1] - lungs[..., ::-1].argmax(2)[..., None]
    right = (first < middle) & (columns < first) & (columns >= first - reach)
    left = (last > middle) & (columns > last) & (columns <= last + reach)
    return np.asarray(right | left)


def _behind_lungs(lungs: Array, grid: Grid) -> Array:
    """What lies behind the last lung of its column, in the back of the chest. The diaphragm has lung behind it."""
    rows = np.arange(lungs.shape[1])[:, None]
    last = (lungs * rows).max(1, keepdims=True)
    middle = np.average(rows.ravel(), weights=lungs.sum((0, 2)))
    return np.asarray((rows > last) & (last > 0) & (rows > middle) & (rows < last + BEHIND_MM / grid.spacing[1]))
