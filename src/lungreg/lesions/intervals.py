"""Two consecutive visits, and fields between them that the lesions do not steer.

A registration explains a new or larger mass away, by squeezing the lung that gave way to it. So its field is kept
only where it is sound, and is filled in from there.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from lungreg.anatomy import Chest
from lungreg.geometry import Deformation, Image, SplitField
from lungreg.geometry import morphology as morph
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import masked_blur
from lungreg.lesions.measure import Lesion
from lungreg.lesions.patches import directions, points_of, values_at, values_on, widened
from lungreg.registration.checks.confidence import LOW_CONFIDENCE, doubtful_share
from lungreg.registration.checks.verdict import RULES
from lungreg.registration.result import Registration

NODE_MM = 5.0
FILL_MM = (60.0, 25.0, 10.0, 4.0, 2.5)  # each blur stands in where the next, narrower one has nothing to go by
BREATH_MM = 30.0  # a change of volume that is smoother than this is put down to the breath
SQUEEZE = 1.5  # lung that changes volume this much more or less than its surroundings is not breathing
CLEAR_MM = 6.0
MARGIN_MM = 30.0
NEAR_MM = 25.0  # how far from a large opacity it spoils the field
RIBS_MM = 60.0  # how far from a lung its ribs may lie, with fluid between


@dataclass(frozen=True, eq=False)
class Step:
    """From one visit to the one before or after it.

    Attributes:
        field: The lungs' motion, which no lesion steers.
        registered: The registration's own field, which does follow a lesion that is fixed to the chest wall.
        wall: The chest wall's own field, if the body was registered.
    """

    here: Chest
    there: Chest
    field: Deformation
    registered: Deformation
    wall: Deformation | None

    @cached_property
    def cage(self) -> Deformation | None:
        """The ribs' motion across the chest, with the lungs' along it. Fluid lifts a lung off where this leads."""
        grid, chest = self.field.grid, self.here
        bones = chest.bones & morph.dilate(chest.lungs, RIBS_MM, chest.grid.spacing)
        ribs = values_on(Image(bones, chest.grid), grid) > 0.5
        if self.wall is None or ribs.sum() < 100:
            return None
        across = _filled_in(self.wall.on(grid), ribs).vectors
        return Deformation(torch.cat([across[:2], self.field.vectors[2:]]), grid)

    def shift_at(self, place: Array) -> Array:
        return np.asarray(self.field.map_points([place])[0] - place)

    def expansion_at(self, place: Array) -> float:
        """The volume of the lung about a place at the other visit, over that at this one."""
        steps = NEAR_MM * np.eye(3)
        spans = self.field.map_points(place + steps) - self.field.map_points(place - steps)
        return float(np.abs(np.linalg.det(spans / (2 * NEAR_MM))))

    @cached_property
    def lungs_there(self) -> Array:
        """The other visit's lungs, on this one's coarse grid."""
        return self.field.warp(Image(self.there.fraction.numpy(), self.there.grid), self.here.grid).voxels > 0.5

    @cached_property
    def either_lungs(self) -> Array:
        """What is lung at either visit, and a voxel more, on this one's coarse grid."""
        return morph.grow(self.here.lungs | self.lungs_there)


@dataclass(frozen=True, eq=False)
class Interval:
    """Either visit may be the registration's fixed scan."""

    registration: Registration
    earlier_is_fixed: bool
    onward: Step  # from the earlier visit to the later
    back: Step

    @classmethod
    def of(cls, registration: Registration, chests: Sequence[Chest], lesions: Sequence[Sequence[Lesion]]) -> Interval:
        """`chests` are the earlier and the later, and `lesions` those known so far in each."""
        earlier, later = chests
        earlier_is_fixed = registration.chests.fixed is earlier
        order = 1 if earlier_is_fixed else -1
        onward, back = _unsteered(registration, *lesions[::order])[::order]
        registered = (registration.forward, registration.inverse)[::order]
        wall, moving = registration.wall, registration.chests.moving.grid
        walls = (wall, wall and wall.inverse(moving.covering(moving.corners(), 2 * NODE_MM)))[::order]
        steps = (
            Step(earlier, later, onward, registered[0], walls[0]),
            Step(later, earlier, back, registered[1], walls[1]),
        )
        return cls(registration, earlier_is_fixed, *steps)

    @property
    def chests(self) -> tuple[Chest, Chest]:
        """The earlier, and the later."""
        return self.onward.here, self.back.here

    @cached_property
    def doubt(self) -> str | None:
        """Why no change may be claimed anywhere, if that is so."""
        if any(chest.calibration for chest in self.chests):
            return "A scan is not in Hounsfield units, as with a cone beam, whose streaks and blur look like change."
        return "The registration is doubtful." if self._matches_badly() else None

    def _matches_badly(self) -> bool:
        """Whether the vessels match badly over much of the lungs, away from what is solid at the other visit."""
        quality, confidence = self.registration.quality, self.registration.coarse_confidence
        limits = {rule.figure: rule.check for rule in RULES}
        if quality.similarity < limits["similarity"]:
            return True
        if quality.doubtful_share <= limits["doubtful_share"]:
            return False
        step = self.onward if self.earlier_is_fixed else self.back
        chest = step.here
        gone = morph.erode(chest.lungs ^ step.lungs_there, 2 * CLEAR_MM, chest.grid.spacing)
        clear = chest.lungs & ~morph.dilate(gone, 2 * CLEAR_MM + NEAR_MM, chest.grid.spacing)
        values = values_on(confidence, chest.grid)
        share = doubtful_share(values, clear & (values > 0))
        return share is None or share > limits["doubtful_share"]

    def trusted(self, places: Sequence[Array], reach_mm: float) -> bool:
        """Whether the field holds in the lung around a site; the site itself may well not match."""
        chest, place = self.registration.chests.fixed, places[0 if self.earlier_is_fixed else 1]
        shell = place + (reach_mm + np.array([10, 16, 22]))[:, None, None] * directions(60)
        in_lung = values_at(Image(chest.fraction.numpy(), chest.grid), shell) > 0.5
        confidence = values_at(self.registration.coarse_confidence, shell[in_lung])
        return bool(in_lung.any() and np.percentile(confidence, 60) > LOW_CONFIDENCE)


def chests_of(intervals: Sequence[Interval]) -> list[Chest]:
    """Each visit's, in order."""
    return [intervals[0].onward.here, *(interval.back.here for interval in intervals)]


def _unsteered(
    registration: Registration, in_fixed: Sequence[Lesion], in_moving: Sequence[Lesion]
) -> tuple[Deformation, Deformation]:
    """The forward and the inverse field, over the lungs of either scan."""
    fixed, moving = registration.chests
    grid = widened(fixed.grid.covering(fixed.corners, NODE_MM), MARGIN_MM)
    field = registration.forward.on(grid)
    landing = field.destinations(grid).movedim(0, -1).numpy()
    lungs = values_on(Image(fixed.fraction.numpy(), fixed.grid), grid) > 0.3
    unsound = lungs & (_is_squeezed(field, lungs) | _is_unmatched(landing, moving))
    for lesions, points in ((in_fixed, grid.points().movedim(0, -1).numpy()), (in_moving, landing)):
        for lesion in lesions:
            unsound |= np.linalg.norm(points - lesion.centre, axis=-1) < lesion.reach_mm * (lesion.depth_mm > 4)
    sound = lungs & ~morph.dilate(unsound, CLEAR_MM, grid.spacing)
    forward = _filled_in(field, sound if sound.sum() > 0.1 * lungs.sum() else lungs)
    return forward, forward.inverse(widened(moving.grid.covering(moving.corners, NODE_MM), MARGIN_MM / 2))


def _is_squeezed(field: Deformation, lungs: Array) -> Array:
    growth, inner = field.jacobian().clamp(0.1, 10).log(), morph.shrink(lungs)
    breath = masked_blur(growth, torch.from_numpy(inner).float(), field.grid, BREATH_MM)
    return np.asarray(inner & ((growth - breath).abs().numpy() > np.log(SQUEEZE)))


def _is_unmatched(landing: Array, moving: Chest) -> Array:
    """Lands well within tissue."""
    return np.asarray(values_at(Image(morph.grow(moving.lungs), moving.grid), landing) < 0.01)


def _filled_in(field: Deformation, sound: Array) -> Deformation:
    """The sound nodes' affine trend, and what they add to it, from as near by as they are."""
    grid, nodes = field.grid, points_of(sound, field.grid)
    ends = nodes + field.vectors.numpy()[:, sound].T
    affine = np.eye(4)
    affine[:3] = np.linalg.lstsq(np.column_stack([nodes, np.ones(len(nodes))]), ends, rcond=None)[0].T
    residual, weight = SplitField.of(field, affine).residual, torch.from_numpy(sound).float()
    filled = torch.zeros_like(residual)
    for sigma_mm in FILL_MM:
        filled += masked_blur(residual - filled, weight, grid, sigma_mm, floor=0.02)
    return SplitField(affine, filled, grid).whole()
