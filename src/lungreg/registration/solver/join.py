"""Joining the fields of the lungs, the viscera and the wall into one that can be free of folds."""

from __future__ import annotations

import numpy as np

from lungreg.anatomy import Chest
from lungreg.geometry import Deformation, Grid
from lungreg.geometry import morphology as morph
from lungreg.geometry.sampling import resample
from lungreg.pair import Pair
from lungreg.registration.solver.attachment import LEAST_SLIP_MM, attached_lumps, still_bones
from lungreg.registration.solver.blending import around_lumps, around_lungs
from lungreg.registration.solver.shear_layer import ShearLayer, spares_ribs

SLIDING_MM = 8.0  # from this much slip on, the field gets finer nodes
SLIDING_NODE_MM = 2.8  # within a slice; the pleura runs along the body, so that axis stays as it is
WIDENINGS, HARMLESS_MM = (1, 2, 4), 0.12  # how far opening the folds may move the lungs, on average
HOPELESS_SHARE = 0.01  # of the cells; if so many of the lungs' own fold, no layer can help


def _usual_slip_mm(chest: Chest, lungs: Deformation, wall: Deformation) -> float:
    pleura = chest.points_in(chest.filled_lungs & ~morph.shrink(chest.filled_lungs))
    return float(np.percentile(np.linalg.norm(lungs.map_points(pleura) - wall.map_points(pleura), axis=1), 90))


def _finer_within_slices(grid: Grid) -> Grid:
    split = np.array([1, *np.round(grid.spacing[1:] / SLIDING_NODE_MM).clip(1, 2)])
    return grid.window([0, 0, 0], np.subtract(grid.shape, 1) * split + 1, 1 / split)


def join(
    chests: Pair[Chest], grid: Grid, *, lungs: Deformation, viscera: Deformation, wall: Deformation
) -> Deformation:
    """One field without folds, on `grid` or on finer nodes if the lungs slide.

    It cannot tear, so between the cavity and the wall lies a layer that shears. If the layer's folds can be opened
    only by moving the lungs, it is made thicker.
    """
    chest = chests.fixed
    lung_share = around_lungs(chest, grid, lungs.vectors)
    slip = viscera.on(grid).vectors.lerp(lungs.on(grid).vectors, lung_share) - wall.on(grid).vectors

    usual_slip_mm = _usual_slip_mm(chest, lungs, wall)
    cavity, staying, sliding = chest.cavity, *np.zeros((2, *chest.grid.shape), bool)
    if usual_slip_mm > LEAST_SLIP_MM:
        cavity = cavity & ~still_bones(chests, wall, viscera)
        staying, sliding = attached_lumps(chests, wall, lungs)
    if usual_slip_mm > SLIDING_MM and spares_ribs(usual_slip_mm):
        coarse, grid = grid, _finer_within_slices(grid)
        slip, lung_share = (resample(values, coarse, grid) for values in (slip, lung_share))

    layer = ShearLayer.around(cavity, sliding, chest, grid, slip, usual_slip_mm)
    with_wall, wall = around_lumps(staying, chest, grid, slip), wall.on(grid)
    lungs_fold = lungs.folded_cells() > HOPELESS_SHARE * lungs.vectors[0].numel()
    for widening in WIDENINGS:
        weight = layer.share_of_slip(widening).mul_(1 - with_wall)
        joined = Deformation(wall.vectors.addcmul(slip, weight), grid)
        unfolded = joined.unfolded(hold=(weight * lung_share > 0.999) | (with_wall > 0.999))
        before, after = (field.map_points(chest.lung_points) for field in (joined, unfolded))
        if np.linalg.norm(after - before, axis=1).mean() < HARMLESS_MM or lungs_fold:
            break
    return unfolded
