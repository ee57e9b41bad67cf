"""The rigid match of the bones: what a couch could correct."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from lungreg.anatomy import Chest
from lungreg.geometry import Deformation, Grid, Image
from lungreg.geometry.fitting import euler_degrees, fit_rigid, transformed
from lungreg.geometry.grid import Array
from lungreg.pair import Pair

LEAST_BONE_POINTS = 100
KEPT_SHARE, TRIMMINGS = 0.8, 3  # the points that fit worst, such as those of a lifted arm, are left out of the next fit
NODE_MM = 20.0  # a rigid field is linear, so any spacing holds it exactly
TOLERANCE_MM = 3.0


@dataclass(frozen=True, eq=False)
class RigidMatch:
    """`matrix` takes LPS points from the fixed scan to the moving one.

    `centre` is that of the fixed lungs. `residual_mm` is how far, on average, the `fitted_to` part is left from
    where the deformable field takes it.
    """

    matrix: Array
    centre: Array
    fitted_to: str
    residual_mm: float

    @property
    def shifts_mm(self) -> Array:
        """How far `centre` moves to the left, posterior and superior."""
        return transformed(self.matrix, self.centre) - self.centre

    @property
    def angles_degrees(self) -> Array:
        """About x, y and z through `centre`, as ITK's `Euler3DTransform` takes them."""
        return euler_degrees(self.matrix[:3, :3])

    def __str__(self) -> str:
        shifts = "Shifts: left {:.1f}, posterior {:.1f}, superior {:.1f} mm.".format(*self.shifts_mm)
        return shifts + " Angles: pitch {:.1f}, yaw {:.1f}, roll {:.1f} degrees".format(*self.angles_degrees)

    def record(self) -> dict[str, Any]:
        return {
            "matrix": self.matrix.tolist(),
            "centre_mm": self.centre.round(3).tolist(),
            "shifts_mm": self.shifts_mm.round(3).tolist(),
            "angles_degrees": self.angles_degrees.round(4).tolist(),
            "fitted_to": self.fitted_to,
            "residual_mm": round(self.residual_mm, 3),
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> RigidMatch:
        matrix = np.array(record["matrix"], float).reshape(4, 4)
        return cls(matrix, np.array(record["centre_mm"], float), record["fitted_to"], record["residual_mm"])


def rigid_fields(matrix: Array, source: Grid, target: Grid) -> tuple[Deformation, Deformation]:
    """A rigid map and its inverse, each over both the whole of its scan and where the other scan lands."""

    def field(affine: Array, own: Grid, other: Grid) -> Deformation:
        corners = np.vstack([own.corners(), transformed(np.linalg.inv(affine), other.corners())])
        return Deformation.from_affine(affine, own.standard().covering(corners, NODE_MM))

    return field(matrix, source, target), field(np.linalg.inv(matrix), target, source)


def _seen_by_both(chests: Pair[Chest], forward: Deformation, mask: Array) -> Array:
    points = chests.fixed.points_in(mask)
    return np.asarray(points[chests.moving.coverage.contains(forward.map_points(points))])


def rigid_match(chests: Pair[Chest], forward: Deformation, on_bones: bool) -> RigidMatch:
    """The rigid map that is nearest to the field in the bones; or in the lungs, if the bones were not registered."""
    fixed = chests.fixed
    start = _seen_by_both(chests, forward, fixed.bones) if on_bones and fixed.bones.any() else np.empty((0, 3))
    fitted_to = "bones" if len(start) >= LEAST_BONE_POINTS else "lungs"
    start = start if fitted_to == "bones" else fixed.lung_points
    end = forward.map_points(start)
    kept = np.ones(len(start), bool)
    for _ in range(TRIMMINGS):
        matrix = fit_rigid(start[kept], end[kept])
        residuals = np.linalg.norm(transformed(matrix, start) - end, axis=1)
        kept = residuals <= np.quantile(residuals, KEPT_SHARE)
    return RigidMatch(matrix, fixed.centre, fitted_to, float(residuals.mean()))


def rigid_confidence(confidence: Image, deformable: Deformation, rigid: Deformation) -> Image:
    """The deformable field's confidence, lowered wherever the rigid one parts from it."""
    gap_mm = (deformable.on(confidence.grid).vectors - rigid.on(confidence.grid).vectors).square_().sum(0).sqrt_()
    share = (1 / (1 + (gap_mm.numpy() / TOLERANCE_MM) ** 4)).clip(min=0.05)
    return Image(confidence.voxels * share, confidence.grid)
