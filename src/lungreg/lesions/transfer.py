"""Carrying an outline to another visit, in the manner in which it was drawn.

The outline is shifted and scaled until the tissue along its edge matches, which also moves the parts of it that lie
against other tissue and cannot be seen. It then gains and loses what the two scans still differ by.
"""

from __future__ import annotations

import itertools

import numpy as np
from scipy.optimize import minimize

from lungreg.geometry import Grid, Image
from lungreg.geometry import morphology as morph
from lungreg.geometry.distance import depth, gap, within
from lungreg.geometry.grid import Array
from lungreg.lesions.intervals import Step
from lungreg.lesions.measure import Lesion, tissue_share
from lungreg.lesions.outline import HAZE_HU, Outline, fine_grid, free_share, lung_density
from lungreg.lesions.patches import blur_mm, moved, points_of, share_on, smoothed, values_at, values_on, widened
from lungreg.lesions.regions import BULKY_MM

SCALES = np.geomspace(0.45, 2.2, 23)  # of length, so a tenth to ten times the volume
SAMPLES = 700
HAZE = 0.25  # of the contrast
BAND_MM = 2.0
SLIP_MM = 2.0  # how far the field may be out at a lesion
PRIOR = 0.002  # what a slip of that size costs, as a mean squared difference of tissue shares
LOBE_MM = 2.0  # the least depth of tissue that counts as a new lobe


def _edge_points(lesion: Lesion) -> Array:
    """On both sides of the edge that it has against air. What else lies beside it need not change as it does."""
    outline, grid = lesion.outline, lesion.outline.grid
    dense = values_on(lesion.scan, grid) > (outline.lung_hu + outline.tissue_hu) / 2
    body = morph.fill_holes(outline.inside & dense)  # the user may have drawn a margin around it
    air = ~body & ~dense
    edge = morph.grow(body) & morph.grow(air)
    band = within(edge, BAND_MM + blur_mm(lesion.scan.grid).mean(), grid) & (air | morph.grow(body))
    points = points_of(band if band.any() else outline.inside, grid)
    return np.asarray(points[np.random.default_rng(0).permutation(len(points))[:SAMPLES]])


def _tissue(lesion: Lesion, hu: Array, lung_hu: float) -> Array:
    """The share of tissue. At a bulky lesion it rises steeply at half height, so that haze does not count."""
    share = tissue_share(hu, lung_hu, lesion.outline.tissue_hu)
    return np.asarray(((share - HAZE) / (1 - 2 * HAZE)).clip(0, 1)) if lesion.depth_mm > BULKY_MM else share


def _fit(lesion: Lesion, scan: Image, lungs_hu: tuple[float, float], start: Array) -> tuple[float, Array, float]:
    """The misfit that is left, the lesion's new centre near `start`, and its scale.

    `lungs_hu` is the density around the lesion in its own scan, and in this one.
    """
    points = _edge_points(lesion)
    wanted = _tissue(lesion, values_at(lesion.scan, points), lungs_hu[0])
    offsets, radius = points - lesion.centre, lesion.diameter_mm / 2

    def cost(slips: Array, scale: float, samples: int = SAMPLES) -> Array:
        found = values_at(scan, start + slips[:, None] + scale * offsets[:samples])
        misfit = np.square(_tissue(lesion, found, lungs_hu[1]) - wanted[:samples]).mean(1)
        allowed = SLIP_MM + 0.1 * radius + 0.5 * radius * abs(scale - 1)  # a lesion on a wall grows away from it
        return np.asarray(misfit + PRIOR * (np.square(slips / allowed).sum(1) + np.log(scale) ** 2))

    def refined(first: Array) -> tuple[float, Array, float]:
        """The scale is varied as the length that it adds to the radius, so that all four unknowns are in mm."""
        simplex = first + np.vstack([np.zeros(4), (0.5 + 0.05 * radius) * np.eye(4)])
        best = minimize(
            lambda at: cost(at[None, :3], np.exp(at[3] / radius))[0],
            first,
            method="Nelder-Mead",
            options={"initial_simplex": simplex, "xatol": 0.005 * radius, "fatol": 1e-4},
        )
        return float(best.fun), start + best.x[:3], float(np.exp(best.x[3] / radius))

    steps, trials = np.array(list(itertools.product((0, -1, 1), repeat=3))), []
    for scale in SCALES:
        slips = steps * (SLIP_MM / 2 + radius * (0.06 + 0.3 * abs(scale - 1)))
        costs = cost(slips, scale, SAMPLES // 4)
        trials.append((costs.min(), *slips[costs.argmin()], radius * np.log(scale)))
    starts = sorted(trials)[: 3 if lesion.depth_mm > BULKY_MM else 1]
    return min((refined(np.array(trial[1:])) for trial in starts), key=lambda fit: fit[0])


def _haze_hu(lesion: Lesion, scan: Image, centre: Array, scale: float) -> float:
    """The lung's density just beyond the blurred edge of the outline, once that is moved and scaled."""
    outline, beyond_mm = lesion.outline, (2 * blur_mm(scan.grid).mean() + 0.75) / scale
    grid = widened(outline.grid, beyond_mm)
    away = gap(lesion.mask_on(grid) > 0.5, 2 * beyond_mm, grid)
    hu = values_at(scan, centre + scale * (points_of(np.abs(away - beyond_mm) < 0.75, grid) - lesion.centre))
    air = hu[hu < (outline.lung_hu + outline.tissue_hu) / 2]
    return float(np.median(air)) if len(air) else outline.lung_hu


def _new_lobes(gained: Array, inside: Array, grid: Grid) -> Array:
    """The thick parts of the gained tissue that join the outline."""
    labels, counts = morph.components(depth(gained & ~inside, LOBE_MM, grid) > LOBE_MM)
    joined = np.bincount(labels[within(inside, LOBE_MM + grid.spacing.max(), grid)], minlength=len(counts)) > 0
    joined[0] = False
    return np.asarray(within(joined[labels], 1.5 * LOBE_MM, grid) & gained)


def carried(lesion: Lesion, step: Step) -> Lesion | None:
    """The lesion at the step's other visit; None if nothing is left."""
    chest, shift = step.there, step.shift_at(lesion.centre)
    source, scan = lesion.outline, chest.scan
    around = 2 * lesion.reach_mm + 15
    lung_hu = lung_density(chest, lesion.centre + shift, around) or source.lung_hu
    lung_hu = min(lung_hu, source.tissue_hu - 100)
    lungs_hu = source.lung_hu, lung_hu
    starts = [lesion.centre + shift, step.registered.map_points([lesion.centre])[0]]
    starts = starts if np.linalg.norm(starts[0] - starts[1]) > 2 * SLIP_MM else starts[:1]
    _, centre, scale = min((_fit(lesion, scan, lungs_hu, start) for start in starts), key=lambda fit: fit[0])
    if lesion.depth_mm > BULKY_MM:  # an edge is halfway up from the haze around it, which may come and go
        hazes = _haze_hu(lesion, lesion.scan, lesion.centre, 1.0), _haze_hu(lesion, scan, centre, scale)
        if abs(hazes[0] - source.lung_hu - (hazes[1] - lung_hu)) > HAZE_HU:
            lungs_hu = hazes
            _, centre, scale = _fit(lesion, scan, lungs_hu, centre)
    reach = scale * (source.grid.corners() - lesion.centre) * 1.4
    grid = fine_grid(scan.grid, centre + reach, scale * lesion.depth_mm / 4)
    before = Grid.from_steps(grid.shape, grid.steps / scale, lesion.centre + (grid.origin - centre) / scale)

    def tissue_before(at: Grid) -> Array:
        return _tissue(lesion, values_on(lesion.scan, at), lungs_hu[0])

    now = _tissue(lesion, values_on(scan, grid), lungs_hu[1])
    share = share_on(Image(source.share, source.grid), before)
    unmoved = tissue_before(moved(grid, -shift))
    # Tissue that stood beside the lesion before, such as the pleura, is no gain.
    was_beside = (unmoved - share_on(Image(source.share, source.grid), moved(grid, -shift))).clip(0, 1)
    scaled = tissue_before(before)
    difference = now - scaled
    difference = np.where(difference > 0, difference * (1 - was_beside), difference * (share > 0.02))
    near = (3 * smoothed(share, blur_mm(scan.grid), grid)).clip(0, 1)
    lobes = _new_lobes((now > 0.5) & (np.maximum(unmoved, scaled) < 0.3), share > 0.5, grid)
    lobes &= lobes.sum() < share.sum()  # anything larger has engulfed it
    share = np.where(lobes, np.maximum(share, now), share + near * difference).clip(0, 1)
    inside = morph.fill_holes(share > 0.5)
    share[inside & morph.grow(morph.grow(inside & (share <= 0.5)))] = 1  # a cavity counts
    if not inside.any():
        return None
    free = free_share(inside, (now < 0.5) & ~inside)
    return Lesion(scan, Outline(grid, share, inside, lung_hu, source.tissue_hu, free, source.neck), "carried")
