"""Parting a lesion of any shape from the pleura and the vessels, on a coarse cube about it.

Tissue is what lies above half height between the lesion and the lung. The pleura is cut off along the convex hull of
the air around the lesion, a watershed on the distance transform parts the lesion from its neighbours at their necks,
and an opening sheds the vessels. Every length is a multiple of the lesion's own depth, so that size does not matter.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import ConvexHull, QhullError
from skimage.segmentation import watershed

from lungreg.anatomy import Chest
from lungreg.anatomy.hounsfield import AIR_HU
from lungreg.geometry import Grid, Image
from lungreg.geometry import morphology as morph
from lungreg.geometry.distance import depth, gap, within
from lungreg.geometry.grid import Array
from lungreg.lesions.patches import (
    ball_diameter,
    blur_mm,
    cube,
    directions,
    points_of,
    smoothed,
    values_at,
    values_on,
)

NODES = (28, 38)  # along each side of the cube in which a small and a large lesion are outlined
DENSEST_LUNG_HU = -550.0
DEEPEST_MM = 50.0
VESSEL_SHARE = 0.45  # what is thinner than this share of the lesion's depth is a vessel or a spicule
WIDEST_VESSEL_MM = 3.5  # as a radius; anything thicker is cut only where it has a neck
WALL_ROUNDS = 3
BULKY_MM = 4.0  # from this depth on, a lesion may have lobes and cavities
WIDE_WAIST = 0.65  # a part that was cut off at a waist this wide, against its own depth, goes on


@dataclass(frozen=True)
class Seed:
    """About where a lesion may be, and about how deep: the radius of the largest ball in it.

    `is_solid` says that it is known to be soft tissue, even if its centre lies in a cavity, and `has_halo` that
    it has ground glass at another visit.
    """

    centre: Array
    depth_mm: float
    is_solid: bool = False
    has_halo: bool = False


@dataclass(frozen=True, eq=False)
class Region:
    """On a cube: the lesion's `body`, the `wall` that was cut off it, and its deepest point."""

    grid: Grid
    body: Array
    wall: Array
    seed: Seed
    waist: float

    @property
    def diameter_mm(self) -> float:
        return ball_diameter(self.body.sum() * self.grid.spacing.prod())

    @property
    def overflows(self) -> bool:
        return bool(self.body.sum() > self.body[2:-2, 2:-2, 2:-2].sum())


def for_threshold(hu: Array, level: float, seed: Seed, grid: Grid) -> Array:
    """Noise would riddle ground glass, so that is smoothed, unless it is so small that it would vanish."""
    return smoothed(hu, 0.7, grid) if level < DENSEST_LUNG_HU and seed.depth_mm > 2 else hu


def _open_air(air: Array, near: Array, seals: bool) -> Array:
    """The lung around the lesion: not its cavities, nor the other lung. It `seals` the airways into a cavity."""
    wide = morph.shrink(air) if seals else air
    labels, counts = morph.components(wide)
    beside = np.bincount(labels[near & wide], minlength=len(counts))
    at_border = counts > np.bincount(labels[1:-1, 1:-1, 1:-1].ravel(), minlength=len(counts))
    beside *= at_border
    around = np.asarray((beside > 0.2 * beside.max())[labels])
    return morph.grow(morph.grow(around) & air) & air if seals else around


def _behind_pleura(solid_depth: Image, rim: Array, lesion_mm: float) -> Array:
    """The tissue behind those faces of the air `rim`'s convex hull that rest on something thicker than a lesion."""
    grid, solid = solid_depth.grid, solid_depth.voxels > 0
    wall = np.zeros(grid.shape, bool)
    try:
        hull = ConvexHull(points_of(rim, grid))
    except (QhullError, ValueError):  # too little air to span a volume
        return wall
    behind = hull.points[hull.simplices].mean(1) + lesion_mm * hull.equations[:, :3]
    faces = np.unique(hull.equations[values_at(solid_depth, behind) > 0.8 * lesion_mm].round(4), axis=0)
    if len(faces):
        faces[:, 3] += faces[:, :3] @ grid.origin
        heights = np.argwhere(solid).astype(np.float32) @ (faces[:, :3] @ grid.steps).T.astype(np.float32)
        wall[solid] = (heights + faces[:, 3].astype(np.float32)).max(1) > 0
    return wall


def _part_at(tissue: Array, grid: Grid, near: Array, distance: Array) -> tuple[Array, Seed, float] | None:
    """The part of the tissue that is deepest `near` the seed, cut at its necks and shorn of vessels."""
    inward, pixel = depth(tissue, float(distance.max()) / 2, grid), grid.spacing[0]
    top = np.unravel_index(np.argmax(inward * near), grid.shape)
    peak = float(inward[top] * near[top])
    if peak < pixel:
        return None
    thinnest = max(min(VESSEL_SHARE * peak, WIDEST_VESSEL_MM), 0.51 * pixel)
    labels, _ = morph.components(inward > thinnest)
    core = labels == labels[top]
    far = core & (distance > distance.max() / 3**0.5 - 2 * pixel)
    waist = 0.0
    if far.any():
        # The slope makes a vessel of even calibre narrowest where it leaves the lesion.
        markers = 2 * far.astype(np.int32)
        markers[core & near & (inward >= 0.9 * peak)] = 1
        core = watershed(-(inward + 0.1 * distance), markers, mask=core) == 1
        waist = float(inward[morph.grow(core) & ~core].max(initial=0)) / peak
    reach = 1.3 * thinnest + 0.5 * pixel
    to_core = gap(core, 2 * reach, grid)
    others = (inward > thinnest) & ~core & (to_core <= 2 * reach)
    body = tissue & (to_core <= np.minimum(reach, gap(others, 2 * reach, grid)))
    return body, Seed(grid.index_to_world(top), peak), waist


def region_at(chest: Chest, seed: Seed, level: float, reach_mm: float) -> Region | None:
    nodes = int(np.clip(2 * reach_mm / chest.scan.grid.spacing.min(), *NODES))
    grid = cube(chest.scan.grid, seed.centre, reach_mm, nodes)
    pixel, hu = grid.spacing[0], values_on(chest.scan, grid)
    hu = for_threshold(hu, level, seed, grid)
    offsets = np.ogrid[:nodes, :nodes, :nodes]
    distance = np.sqrt(sum((along - (nodes - 1) / 2) ** 2 for along in offsets), dtype=np.float32) * pixel
    in_lungs = values_on(Image(chest.fraction.numpy(), chest.grid), grid) > 0.05
    around = distance < 0.85 * reach_mm
    air = _open_air((hu < level) & in_lungs, around, seals=seed.depth_mm > BULKY_MM)
    if not air.any():
        return None
    solid_depth, surface = Image(depth(~air, reach_mm, grid), grid), air & morph.grow(~air)
    near, wall, body = distance < 0.8 * seed.depth_mm + pixel, np.zeros_like(air), np.zeros_like(air)
    for _ in range(WALL_ROUNDS):
        before = wall
        wall = _behind_pleura(solid_depth, surface & around, seed.depth_mm)
        if body.any() and not (wall | before)[morph.grow(body)].any():
            break
        part = _part_at(~air & ~wall, grid, near, distance)
        if part is None:
            return None
        change = np.count_nonzero(part[0] != body)
        body, seed, waist = part
        if change < 0.05 * body.sum():
            break
        around = within(body, 0.4 * seed.depth_mm + pixel, grid)
    return Region(grid, body, wall, seed, waist)


def fitted_region(chest: Chest, seed: Seed, level: float) -> Region | None:
    """In a cube that suits the lesion's size, of which the seed is only a guess."""
    margin, region = 3 * blur_mm(chest.scan.grid).max(), None
    # A cube within a large lesion would hold no lung.
    while (
        seed.depth_mm < DEEPEST_MM
        and (values_at(chest.scan, seed.centre + 2 * seed.depth_mm * directions(20)) > level).mean() > 0.8
    ):
        seed = replace(seed, depth_mm=1.5 * seed.depth_mm)
    reach = 3 * seed.depth_mm + margin
    for _ in range(3):
        region = region_at(chest, seed, level, reach)
        if region is None or region.seed.depth_mm > DEEPEST_MM:
            return None
        needed = 3 * region.seed.depth_mm + margin
        if not region.overflows and 0.5 * reach < needed < 1.25 * reach:
            break
        seed, reach = region.seed, max(needed, 1.4 * reach * region.overflows)
    if region and region.waist > WIDE_WAIST / 2 and region.seed.depth_mm > BULKY_MM:  # it may be long, and yet end
        wider = region_at(chest, region.seed, level, 1.6 * reach)
        region = wider if wider and wider.waist < WIDE_WAIST and not wider.overflows else region
    return None if region is None or region.overflows else region


def neck_of(hu: Array, region: Region, lung_hu: float, sigma_mm: float) -> float:
    """The densest place that lies a lesion's depth beyond its surface, against its own core."""
    grid, size = region.grid, region.seed.depth_mm
    density = smoothed((hu - lung_hu).clip(0, np.percentile(hu[region.body], 70) - lung_hu), 0.3 * size, grid)
    beyond = 0.7 * size + sigma_mm
    shell = np.abs(gap(region.body, beyond + grid.spacing[0], grid) - beyond) < 0.6 * grid.spacing[0]
    if region.wall.any():
        shell &= ~within(region.wall, 0.5 * size + 2 * sigma_mm, grid)
    return float(density[shell].max(initial=0) / density[region.body].max())


def surroundings_hu(scan: Image, region: Region, below_hu: float) -> float:
    """The median just beyond the lesion's blurred edge, of what is darker than `below_hu`."""
    sigma, hu = blur_mm(scan.grid).mean(), values_on(scan, region.grid)
    outer = 2 * sigma + max(1.5, region.grid.spacing[0])
    away = gap(region.body, outer, region.grid)
    shell = (away > 2 * sigma) & (away < outer) & (hu < below_hu)
    return float(np.median(hu[shell])) if shell.any() else AIR_HU
