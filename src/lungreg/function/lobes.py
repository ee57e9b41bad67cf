"""The user's lobes: reading them, finding the scan that they were drawn on, and carrying them to the other."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from lungreg.anatomy import Chest
from lungreg.errors import InputError
from lungreg.function.lungs import Lungs, nearest_on
from lungreg.geometry import Deformation, Image
from lungreg.geometry import morphology as morph
from lungreg.geometry.grid import Array
from lungreg.io.images import ImageLike, read_image
from lungreg.pair import Pair

MOST_LABELS = 64  # the lungs have about twenty segments
LEAST_IN_LUNG = 0.7  # of the labelled volume
CLEARLY_CLOSER = 0.03  # of the labels' surface: so much more of it follows the expiration's pleura


def read_lobes(source: ImageLike) -> tuple[Image, list[int]]:
    """The label map in standard orientation, and its labels."""
    image = read_image(source)
    labels = np.unique(image.voxels[image.voxels != 0]).astype(float)
    if not len(labels):
        raise InputError(f"{image.name} is empty. Give a label map of the lobes, or leave it out.")
    if len(labels) > MOST_LABELS or not ((labels > 0) & (labels < 2**16) & (labels == labels.round())).all():
        raise InputError(
            f"{image.name} is no map of lobes: it has {len(labels)} values from {labels[0]:g} to {labels[-1]:g}. "
            f"Expected at most {MOST_LABELS} whole numbers from 1 to 65535, and 0 around them."
        )
    voxels = image.voxels.astype(np.min_scalar_type(int(labels[-1])), copy=False)
    return Image(voxels, image.grid, Path(image.name).name).standard(), labels.astype(int).tolist()


def _on_pleura(labelled: Array, lungs: Array) -> float:
    """The share of the labels' surface that follows the pleura, as much of a lobe's does in its own scan."""
    surface = morph.fill_holes(labelled)
    surface &= ~morph.shrink(surface)
    pleura = morph.grow(lungs) & ~morph.shrink(morph.shrink(lungs))
    return float(pleura[surface].mean()) if surface.any() else 0.0


def is_on_expiration(lobes: Image, chests: Pair[Chest]) -> bool:
    """Lobes are the inspiration's, unless their grid or their outline shows otherwise. Lobes of neither are refused."""
    labelled_ml = np.count_nonzero(lobes.voxels) * lobes.grid.voxel_ml
    laid = [(nearest_on(lobes, chest.grid) > 0, chest) for chest in chests]
    shared_ml = [np.count_nonzero(labelled & chest.lungs) * chest.grid.voxel_ml for labelled, chest in laid]
    closeness = Pair(*(_on_pleura(labelled, chest.lungs) for labelled, chest in laid))
    on_grid = Pair(*(lobes.grid.matches(chest.source.grid.standard()) for chest in chests))
    by_outline = closeness.fixed > closeness.moving + CLEARLY_CLOSER or shared_ml[1] < LEAST_IN_LUNG * shared_ml[0]
    on_expiration = bool(on_grid.fixed if on_grid.fixed != on_grid.moving else by_outline)
    share = shared_ml[0 if on_expiration else 1] / labelled_ml
    if share < LEAST_IN_LUNG:
        raise InputError(
            f"Only {share:.0%} of what {lobes.name} labels lies in the lungs. Give the lobes of one of these two "
            "scans, without other organs."
        )
    return on_expiration


def with_lobes(lungs: Pair[Lungs], lobes: Image, on_expiration: bool, fields: Pair[Deformation]) -> Pair[Lungs]:
    """`fields` holds the one that starts in each scan."""

    def labelled(one: Lungs, field: Deformation, is_drawn_on: bool) -> Lungs:
        carried = nearest_on(lobes, one.grid) if is_drawn_on else field.warp(lobes, one.grid, labels=True).voxels
        return one.with_lobes(carried)

    return Pair(*map(labelled, lungs, fields, (on_expiration, not on_expiration)))
