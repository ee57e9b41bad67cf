"""Places that may hold a lesion: bulky ones and round ones in one scan, and those that are denser than in another."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from lungreg.anatomy import Chest
from lungreg.anatomy.hounsfield import AERATED_HU, WATER_HU
from lungreg.anatomy.masses import ENHANCED_HU
from lungreg.geometry import Grid, Image
from lungreg.geometry import morphology as morph
from lungreg.geometry.distance import depth
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import blur, resample, sample
from lungreg.lesions.intervals import Interval, Step
from lungreg.lesions.kinds import smallest_mm
from lungreg.lesions.layout import centrality, enfolded
from lungreg.lesions.patches import ball_diameter, ball_points, blur_mm, directions, values_at
from lungreg.lesions.regions import BULKY_MM, DEEPEST_MM, Seed

CHANGE_HU = (120.0, 55.0)  # the higher level parts a lesion from whatever faint change it touches
ROUND_SIGMAS_MM = (1.8, 3.3)  # larger solid lesions are bulky
GLASS_SIGMAS_MM = (2.6, 5.0)
SOLID_WINDOW_HU = (-700, -100)  # over which a voxel goes from lung to solid
GLASS_WINDOW_HU = (80, 220)  # the same for ground glass, above the lung's own density
LEAST_SOLID, LEAST_GLASS = 0.35, 0.6  # of the window, at a spot's blurred centre
FALLS_TO = 0.65  # of that, in every direction
MOST = 120  # seeds of each kind
SLIP_MM = 2.0  # how far the field may be out at a vessel
LEAST_GAIN = 0.5  # of the tissue in a window
LEAST_GAIN_HU = 25.0
MOST_TISSUE_HU = 200.0  # tissue beyond this, as a window's mean, is the pleura's
TISSUE_CONTRAST_HU = 850.0
BREATH_HU = 50.0  # how much of the lung's own change is put down to the breath
LEAST_CHANGE_HU = 30.0  # over a cube as wide as the smallest lesion

# The share of directions in which a seed must meet lung: at the ribs, and near the hilum for a thin and a thick one.
CENTRALITIES = (0.25, 0.7)
OPEN_AT_RIBS, OPEN_IF_THIN, OPEN_IF_THICK = 0.45, 0.87, 0.6
THICK_MM = 7.0


def _maxima(values: Array, above: float) -> Array:
    """The indices of the local maxima, highest first."""
    index = np.argwhere(values > above)
    index = index[((index > 0) & (index < np.subtract(values.shape, 1))).all(1)]
    for offset in np.argwhere(ndimage.generate_binary_structure(3, 3)) - 1:
        index = index[values[tuple(index.T)] >= values[tuple((index + offset).T)]]
    return np.asarray(index[np.argsort(-values[tuple(index.T)], kind="stable")])


def bulky_places(chest: Chest) -> list[Seed]:
    """The deepest points of whatever tissue the lungs enfold, whatever its shape."""
    grid = chest.grid.crop(chest.box)
    air = (chest.lungs & (chest.hu.numpy() < AERATED_HU))[chest.box]
    labels, counts = morph.components(air)
    air = (counts > 0.1 * counts.max())[labels]  # a cavity is part of its lesion
    inward = depth(enfolded(chest).voxels[chest.box] & ~air, DEEPEST_MM, grid)
    seeds: list[Seed] = []
    for index in _maxima(inward, BULKY_MM):
        seed = Seed(grid.index_to_world(index), float(inward[tuple(index)]), is_solid=True)
        if all(np.linalg.norm(seed.centre - other.centre) > 1.5 * other.depth_mm for other in seeds):
            seeds.append(seed)
    return seeds


def stands_free(chest: Chest, seed: Seed) -> bool:
    """Whether enough lung lies around a seed for it to be worth outlining. Near the hilum that is nearly all round."""
    along = np.linspace(0.8, 3, 8)[:, None, None] * (seed.depth_mm + 1)
    points = seed.centre + along * directions(60)
    in_lung = values_at(Image(chest.fraction.numpy(), chest.grid), points) > 0.5
    in_air = values_at(chest.scan, points) < AERATED_HU
    near_hilum = OPEN_IF_THIN if seed.depth_mm < THICK_MM else OPEN_IF_THICK
    needed = float(np.interp(centrality(chest, seed.centre), CENTRALITIES, [OPEN_AT_RIBS, near_hilum]))
    if np.median(values_at(chest.scan, seed.centre + 0.5 * seed.depth_mm * ball_points())) > ENHANCED_HU:
        needed = OPEN_IF_THIN  # calcium in open lung, and no vessel with contrast
    return bool((in_lung & in_air).any(0).mean() > needed)


def _blobs(volume: Tensor, grid: Grid, sigma_mm: float, least: float) -> Array:
    """Local maxima that fall away in every direction, as a ball does and a vessel does not."""
    index = _maxima(volume.numpy(), least)
    points = grid.index_to_world(index)
    if not len(index):
        return points
    around = volume.new_tensor(points.T[..., None] + 3 * sigma_mm * directions(60).T[:, None])
    brightest = sample(volume, grid, around).amax(1).numpy()
    return np.asarray(points[brightest < FALLS_TO * volume.numpy()[tuple(index.T)]])


def round_places(chest: Chest, view: Image) -> list[Seed]:
    """Round things, solid down to the smallest, and of ground glass. `view` is the chest's `fine_lungs`."""
    inside = resample(torch.from_numpy(chest.lungs), chest.grid, view.grid) > 0.6
    hu, lung_hu = torch.from_numpy(view.voxels), float(np.median(chest.hu.numpy()[chest.lungs]))
    seeds = []
    for low, high, least, sigmas in (
        (*SOLID_WINDOW_HU, LEAST_SOLID, ROUND_SIGMAS_MM),
        (lung_hu + GLASS_WINDOW_HU[0], lung_hu + GLASS_WINDOW_HU[1], LEAST_GLASS, GLASS_SIGMAS_MM),
    ):
        share, grid, blurred_mm = (hu - low).div_(high - low).clamp_(0, 1).mul_(inside), view.grid, 0.0
        spots: list[Seed] = []
        for sigma in (sigma for sigma in sigmas if 4 * sigma > smallest_mm(chest.scan.grid)):
            coarser = view.grid.covering(view.grid.corners(), max(0.6 * sigma, 1.5))
            share, grid, blurred_mm = blur(share, grid, np.sqrt(sigma**2 - blurred_mm**2), coarser), coarser, sigma
            spots[:0] = [Seed(point, 1.5 * sigma) for point in _blobs(share, grid, sigma, least)[:MOST]]
        seeds += spots
    return seeds


def gains_tissue(step: Step, seed: Seed) -> bool:
    """Whether a window about the seed holds more tissue here than there, once the scans are matched locally.

    A vessel that is merely sharper, or that the field missed by a little, does not.
    """
    here, there = step.here.scan, step.there.scan
    radii = seed.depth_mm + 1.5 * np.maximum(blur_mm(here.grid), blur_mm(there.grid))
    window = seed.centre + ball_points() * radii @ here.grid.direction.T
    own = values_at(here, window).clip(max=WATER_HU)
    least_mm3 = np.pi / 6 * max(smallest_mm(here.grid), smallest_mm(there.grid)) ** 3
    least_hu = max(LEAST_GAIN_HU, LEAST_GAIN * TISSUE_CONTRAST_HU * least_mm3 / (4 / 3 * np.pi * radii.prod()))
    lung_hu = np.percentile(own, 10)
    least_hu = max(least_hu, LEAST_GAIN * min((own - lung_hu).mean(), MOST_TISSUE_HU))

    def gains(other: Array) -> bool:
        breath = np.clip(lung_hu - np.percentile(other, 10), -BREATH_HU, BREATH_HU)
        return bool((own - other).mean() - breath > least_hu)

    window = window + step.shift_at(seed.centre)
    if not gains(values_at(there, window).clip(max=WATER_HU)):
        return False
    slips = np.vstack([directions(14) * SLIP_MM, directions(8) * SLIP_MM / 2, [0, 0, 0]])
    others = values_at(there, window + slips[:, None]).clip(max=WATER_HU)
    return gains(others[np.abs(others - own).mean(1).argmin()])


def _peaks(change: Array, grid: Grid, least_hu_mm3: float) -> list[Seed]:
    """The regions of positive change, strongest first."""
    seeds = []
    for level in CHANGE_HU:
        strong = change > level
        labels, counts = morph.components(strong)
        index = np.nonzero(strong)
        members, weights = labels[index], change[index]
        mass = np.bincount(members, weights, len(counts))
        centres = np.column_stack([np.bincount(members, weights * along, len(counts)) for along in index])
        for label in np.argsort(-mass)[:MOST]:
            radius = ball_diameter(counts[label] * grid.spacing.prod()) / 2
            if radius > 0.9 and mass[label] * grid.spacing.prod() > least_hu_mm3:
                seeds.append(Seed(grid.index_to_world(centres[label] / mass[label]), max(radius, 2.0)))
    return seeds


def changed_places(interval: Interval, change: Image) -> tuple[list[Seed], ...]:
    """Where the earlier visit is denser than the later, and the later than the earlier, each in its own scan.

    `change` is the interval's `density_change`.
    """
    order = 1 if interval.earlier_is_fixed else -1
    from_fixed = interval.onward if interval.earlier_is_fixed else interval.back
    smooth = blur(torch.from_numpy(change.voxels), change.grid, 0.8).numpy()
    least = LEAST_CHANGE_HU * max(smallest_mm(chest.scan.grid) for chest in interval.chests) ** 3
    in_fixed = _peaks(smooth, change.grid, least)
    in_moving = [
        replace(seed, centre=seed.centre + from_fixed.shift_at(seed.centre))
        for seed in _peaks(-smooth, change.grid, least)
    ]
    return (in_fixed, in_moving)[::order]
