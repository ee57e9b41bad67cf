"""The places where a field is doubtful, in words."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lungreg.anatomy import Chest
from lungreg.geometry import Image
from lungreg.geometry import morphology as morph
from lungreg.geometry.grid import Array
from lungreg.registration.checks.confidence import LOW_CONFIDENCE

LEAST_ML = 10.0
MOST_DOUBTS = 8
MIDLINE_MM = 25.0  # to either side
SKIN_MM = 9.0
TELLING_SHARE = 0.15  # of a place; bone and skin are thin, so they name a place of which they are this much


@dataclass(frozen=True)
class Doubt:
    """A connected place of low confidence. `centre` is a point of it in the fixed scan, in LPS millimetres."""

    part: str
    where: str
    ml: float
    centre: tuple[float, ...]

    def __str__(self) -> str:
        return f"{self.ml:.0f} ml of {self.part}, {self.where}, at ({', '.join(f'{mm:.0f}' for mm in self.centre)}) mm"


def _part(chest: Chest, skin: Array, voxels: tuple[Array, ...]) -> str:
    if chest.filled_lungs[voxels].mean() > 0.5:
        return "lung"
    shares = {"spine": chest.spine[voxels].mean(), "bone": chest.bones[voxels].mean(), "skin": skin[voxels].mean() / 2}
    return next((part for part, share in shares.items() if share > TELLING_SHARE), "soft tissue")


def _where(chest: Chest, point: Array) -> str:
    side = ("right", "midline", "left")[int(np.digitize(point[0] - chest.midline_x, [-MIDLINE_MM, MIDLINE_MM]))]
    low, high = chest.corners.min(0), chest.corners.max(0)
    _, backwards, upwards = (point - low) / (high - low)
    depth = "posterior" if backwards > 0.5 else "anterior"
    levels = ("below the lungs", "lower chest", "mid chest", "upper chest", "above the lungs")
    return f"{side} {depth}, {levels[int(np.digitize(upwards, [0, 1 / 3, 2 / 3, 1]))]}"


def _doubt(chest: Chest, skin: Array, voxels: tuple[Array, ...]) -> Doubt:
    points = chest.grid.index_to_world(np.column_stack(voxels))
    centre = points[np.linalg.norm(points - points.mean(0), axis=1).argmin()]
    ml = round(len(points) * chest.grid.voxel_ml, 1)
    return Doubt(_part(chest, skin, voxels), _where(chest, centre), ml, (*centre.round(1).tolist(),))


def largest_doubts(chest: Chest, confidence: Image, within: Array | None = None) -> list[Doubt]:
    """Largest first. The confidence, and a mask to look `within`, lie on the chest's grid."""
    doubtful = (confidence.voxels > 0) & (confidence.voxels < LOW_CONFIDENCE)
    labels, counts = morph.components(doubtful if within is None else doubtful & morph.grow(within))
    largest = [label for label in np.argsort(-counts)[:MOST_DOUBTS] if counts[label] * chest.grid.voxel_ml >= LEAST_ML]
    if not largest:
        return []
    skin = ~morph.erode(chest.body, SKIN_MM, chest.grid.spacing)
    places = np.flatnonzero(labels)
    members = labels.ravel()[places]
    return [_doubt(chest, skin, np.unravel_index(places[members == label], labels.shape)) for label in largest]
