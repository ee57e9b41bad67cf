"""Where a place lies in a chest: how near to the hilum, and whether within the lungs' outline."""

from __future__ import annotations

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from lungreg.anatomy import Chest
from lungreg.anatomy.masses import envelope, midline
from lungreg.geometry import Image
from lungreg.geometry import morphology as morph
from lungreg.geometry.grid import Array
from lungreg.lesions.patches import directions

HILAR = 0.6  # the centrality from which the hilum's trunks are met
FACES = 200  # of the hull


@dataclass(frozen=True, eq=False)
class _Layout:
    """The lungs' convex hull reaches to `support` in each direction, and is `deepest_mm` deep."""

    support: Array
    deepest_mm: float
    envelope: Image


_LAYOUTS: WeakKeyDictionary[Chest, _Layout] = WeakKeyDictionary()


def _layout(chest: Chest) -> _Layout:
    if chest not in _LAYOUTS:
        lungs, middle, normals = chest.lungs, midline(chest.lungs), directions(FACES)
        index = np.argwhere(lungs & ~morph.shrink(np.pad(lungs, 1))[1:-1, 1:-1, 1:-1])[::5]
        if not 0.2 < lungs[..., :middle].sum() / lungs.sum() < 0.8:  # a mirror image stands for a missing lung
            index = np.vstack([index, index * [1, 1, -1] + [0, 0, 2 * middle]])
        points = chest.grid.index_to_world(index)
        support = (points @ normals.T).max(0)
        deepest_mm = float((support - normals @ points.mean(0)).min())
        _LAYOUTS[chest] = _Layout(support, deepest_mm, Image(envelope(lungs, chest.grid), chest.grid))
    return _LAYOUTS[chest]


def centrality(chest: Chest, place: Array) -> float:
    """From 0 at the ribs to 1 in the middle of the chest: the depth in the convex hull of both lungs."""
    layout = _layout(chest)
    return float((layout.support - directions(FACES) @ place).min() / layout.deepest_mm)


def enfolded(chest: Chest) -> Image:
    """The lungs with their dents filled, on the chest's coarse grid."""
    return _layout(chest).envelope
