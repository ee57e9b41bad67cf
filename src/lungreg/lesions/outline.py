"""Outlining a lesion in one scan: the level of its edge, its halo, and its partial voxels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lungreg.anatomy import Chest
from lungreg.anatomy.hounsfield import SOFT_TISSUE_HU
from lungreg.geometry import Grid, Image
from lungreg.geometry import morphology as morph
from lungreg.geometry.grid import Array
from lungreg.lesions.patches import (
    blur_mm,
    cube,
    points_of,
    smoothed,
    values_on,
    widened,
)
from lungreg.lesions.regions import (
    BULKY_MM,
    DENSEST_LUNG_HU,
    WIDE_WAIST,
    Region,
    Seed,
    fitted_region,
    for_threshold,
    neck_of,
    region_at,
    surroundings_hu,
)

LEAST_CONTRAST_HU = 130.0
FAINT_HU = 330.0  # even the smallest solid nodule that can be seen stands out more than this
SOLID_HU = -300.0  # parts a solid core from ground glass
LARGEST_CORE_MM = 22.0  # the haze around anything larger is not counted in
OPEN_NECK = 0.6  # beyond this a lesion does not end
ALL_AROUND = 0.92  # the free share of the surface of a lesion that touches only vessels
HAZE_HU = 60.0  # surroundings this much denser than the lung move a lesion's edge
LARGEST_GLASS_MM = 35.0  # beyond this, ground glass is an opacity and no nodule
HALO_FREE = 0.6  # the least share of a halo's surface that lies against lung
HALO_REMAINDER = 0.13  # the share of a halo's contrast that may be left just beyond its edge


@dataclass(frozen=True, eq=False)
class Outline:
    """A lesion's extent, on a grid that is at least as fine as its scan's.

    Attributes:
        share: How much of each voxel belongs to the lesion. Its sum is the volume.
        inside: The voxels within the outline, cavities included.
        lung_hu: The lung's density around it.
        tissue_hu: The density of the lesion's rim: that of the halo, if it has one.
        free: The share of its surface that lies against air.
        neck: How much of it goes on, other than into the pleura: near 1 for a piece of a vessel.
    """

    grid: Grid
    share: Array
    inside: Array
    lung_hu: float
    tissue_hu: float
    free: float
    neck: float = 0.0
    waist: float = 0.0


def lung_density(chest: Chest, centre: Array, reach_mm: float) -> float | None:
    """The median of the aerated lung about a place; None if there is none."""
    box = chest.grid.box(cube(chest.grid, centre, reach_mm, 2).corners())
    hu = chest.hu.numpy()[box][chest.lungs[box]]
    aerated = hu[hu < DENSEST_LUNG_HU]
    return float(np.percentile(aerated, 40)) if len(aerated) else None


def fine_grid(scan: Grid, points: Array, pixel_mm: float) -> Grid:
    """The scan's voxels about the points, out to where their blur ends, and split until they are this small."""
    grid = widened(scan.covering(points), 3 * blur_mm(scan))
    split = np.ceil(scan.spacing / pixel_mm - 0.3).clip(1, 4)
    return grid.window((1 / split - 1) / 2, grid.shape * split, 1 / split)


def free_share(inside: Array, air: Array) -> float:
    """The share of the surface that lies against air."""
    layer = morph.grow(inside) & ~inside
    return float(morph.grow(air)[layer].mean()) if layer.any() else 0.0


def _drawn(chest: Chest, region: Region, lung_hu: float, level: float) -> Outline | None:
    """From the cube to the scan's own voxels, with partial volume."""
    scan, sigma, size = chest.scan, blur_mm(chest.scan.grid), region.seed.depth_mm
    grid = fine_grid(scan.grid, points_of(region.body, region.grid), size / 4)
    hu, coarse_hu = values_on(scan, grid), values_on(scan, region.grid)
    # The cube's body may fall short of the edge by a node, but it is right about what is a neighbour's.
    neighbours = ((coarse_hu > level) | region.wall) & ~region.body
    body, beside = (values_on(Image(mask, region.grid), grid) for mask in (region.body, neighbours))
    dense = for_threshold(hu, level, region.seed, grid) > level
    inside = morph.fill_holes((body > 0.1) & (body > beside) & (dense | (body > 0.99)))
    if not inside.any():
        return None
    own, foreign = smoothed(inside, sigma, grid), smoothed(dense & ~inside, sigma, grid)
    clear = ~dense & (own < 0.02) & (foreign < 0.05)
    lung_hu = float(np.median(hu[clear])) if clear.sum() > 50 else lung_hu
    core = dense & inside
    if not core.any():
        return None
    tissue_hu = tissue_density(hu[core & (own >= 0.9 * own[core].max())], lung_hu, size / sigma.max())
    if tissue_hu - lung_hu < LEAST_CONTRAST_HU:
        return None
    # A blurred edge is shared out between the lesion and whatever else lies near it.
    filled = np.where(own > 0.93, 1, ((hu - lung_hu) / (tissue_hu - lung_hu)).clip(max=1.1))
    share = np.minimum(filled * own / (own + foreign + 0.01) * 1.01, 1.1).astype(np.float32)
    neck = neck_of(coarse_hu, region, lung_hu, float(sigma.mean()))
    lung = ~dense & ~inside & (values_on(Image(chest.fraction.numpy(), chest.grid), grid) > 0.02)
    return Outline(grid, share, inside, lung_hu, tissue_hu, free_share(inside, lung), neck, region.waist)


def tissue_density(core: Array, lung_hu: float, depth_in_blurs: float) -> float:
    """A small solid nodule never reaches its own density, so its peak must not stand for it."""
    peak = float(np.median(core))
    if peak - lung_hu < FAINT_HU or (peak < SOLID_HU and depth_in_blurs > 2):
        return float(np.percentile(core, 40))  # ground glass, with vessels in it
    return max(peak, SOFT_TISSUE_HU) if depth_in_blurs < 3 else peak


def _ground_glass(chest: Chest, seed: Seed, glass_hu: float, lung_hu: float) -> Outline | None:
    """A nodule of ground glass, with its core if it has one. It has an edge, whereas the haze around a tumour fades."""
    level = (glass_hu + lung_hu) / 2
    region = fitted_region(chest, seed, level)
    whole = region and _drawn(chest, region, lung_hu, level)
    if not region or not whole:
        return None
    remainder = (surroundings_hu(chest.scan, region, SOLID_HU) - lung_hu) / (whole.tissue_hu - lung_hu)
    has_edge = remainder < HALO_REMAINDER * (2 if seed.has_halo else 1)
    return whole if region.diameter_mm < LARGEST_GLASS_MM and has_edge else None


def outline(chest: Chest, seed: Seed) -> Outline | None:
    """The lesion at the seed, with its halo of ground glass if it has one; None if nothing stands out there."""
    lung_hu = lung_density(chest, seed.centre, 2 * seed.depth_mm + 15)
    core = values_on(chest.scan, cube(chest.scan.grid, seed.centre, 0.35 * seed.depth_mm, 5))
    core_hu = SOFT_TISSUE_HU if seed.is_solid else min(float(np.median(core)), SOFT_TISSUE_HU)
    if lung_hu is None or core_hu - lung_hu < LEAST_CONTRAST_HU:
        return None
    level = (core_hu + lung_hu) / 2
    if level < DENSEST_LUNG_HU and seed.depth_mm > BULKY_MM:
        return _ground_glass(chest, seed, core_hu, lung_hu)
    region = fitted_region(chest, seed, level)
    if region is None:
        return None
    around_hu, depth_mm = surroundings_hu(chest.scan, region, level), region.seed.depth_mm
    if around_hu - lung_hu > LEAST_CONTRAST_HU and region.waist < WIDE_WAIST:
        wider = Seed(region.seed.centre, depth_mm + 3, has_halo=seed.has_halo)
        whole = _ground_glass(chest, wider, around_hu, lung_hu) if region.diameter_mm < LARGEST_CORE_MM else None
        if whole and whole.free > HALO_FREE and (whole.neck < OPEN_NECK or whole.free > ALL_AROUND):
            return whole
    if depth_mm > BULKY_MM and around_hu - lung_hu > HAZE_HU:  # the edge is halfway up from the haze
        level = (core_hu + around_hu) / 2
        tighter = region_at(chest, region.seed, level, region.grid.spacing[0] * (region.grid.shape[0] - 1) / 2)
        region = tighter if tighter and tighter.diameter_mm > 0.85 * region.diameter_mm else region
    return _drawn(chest, region, lung_hu, level)
