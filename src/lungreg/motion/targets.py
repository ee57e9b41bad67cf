"""A point or a target through the breath: trajectory, range, contours and ITV."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lungreg.carry.findings import evenly
from lungreg.errors import InputError
from lungreg.geometry import Deformation, Grid, Image
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import sample
from lungreg.motion.drawing import MOST_VOXELS, Drawing

ITV_MARGIN_MM = 0.7  # for the registration's error
FINE_MM = 1.0
ROOM_MM = 8.0  # around all that a lesion sweeps


@dataclass(frozen=True, eq=False)
class Target:
    """`positions` is (phases, points, 3), with a point for each lesion's centre.

    `depths` holds all lesions together on the fine `grid`, for each phase. The ITV covers the `itv_phases`, or all.
    """

    labels: list[str]
    phase: int
    positions: Array
    grid: Grid
    depths: list[Tensor] = field(default_factory=list, repr=False)
    itv_phases: Sequence[int] = ()

    def ranges_mm(self) -> dict[str, dict[str, float]]:
        spans = np.ptp(self.positions, axis=0).round(2).tolist()
        return {label: dict(zip("xyz", span, strict=True)) for label, span in zip(self.labels, spans, strict=True)}

    def points_in(self, phase: int) -> Array:
        """The points themselves, or some within the solid."""
        if not self.depths:
            return np.asarray(self.positions[phase])
        voxels = np.argwhere(self.depths[phase].numpy() > 0)
        return self.grid.index_to_world(voxels[evenly(len(voxels))])

    @property
    def margin_mm(self) -> float:
        """No more than a mask's own voxels can still express."""
        return min(ITV_MARGIN_MM, -0.8 * float(self.depths[0].min()))

    def itv_depth(self) -> Tensor:
        """The union over its phases, with the margin."""
        chosen = [self.depths[phase] for phase in self.itv_phases] or self.depths
        return reduce(torch.maximum, chosen) + self.margin_mm

    def volume_ml(self, depth: Tensor) -> float:
        return round(float((depth > 0).sum()) * self.grid.voxel_ml, 2)

    def record(self, phases: Sequence[str]) -> dict[str, Any]:
        record = {"drawn_on": phases[self.phase], "range_mm": self.ranges_mm()}
        if not self.depths:
            return record
        volumes = dict(zip(phases, map(self.volume_ml, self.depths), strict=True))
        return record | {
            "itv_phases": [phases[n] for n in self.itv_phases or range(len(phases))],
            "itv_ml": self.volume_ml(self.itv_depth()),
            "volume_ml": volumes,
        }

    def mask(self, depth: Tensor, grid: Grid) -> Image:
        return Image(depth.numpy(), self.grid).within(grid, above=0)


def _fine_grid(scan: Grid, swept: Array) -> Grid:
    """Over all that is swept, dividing the scan's voxels evenly."""
    tight, margin = scan.covering(swept), np.ceil(ROOM_MM / scan.spacing)
    counts = tight.shape + 2 * margin
    split = np.ceil(scan.spacing / max(FINE_MM, np.cbrt((counts * scan.spacing).prod() / MOST_VOXELS)) - 0.01)
    return tight.window(-margin, counts * split, 1 / split)


def follow(
    drawing: Drawing,
    forward: Sequence[Deformation],
    inverse: Sequence[Deformation],
    scan: Grid,
    shifts: Mapping[tuple[int, int], ArrayLike] | None = None,
) -> Target:
    """Carry the drawing to the reference, and from there to every phase.

    Args:
        shifts: By lesion and phase, where a lesion is instead moved whole.
    """
    home, to_drawn = inverse[drawing.phase], forward[drawing.phase]
    positions = np.stack([field.map_points(home.map_points(drawing.points)) for field in forward])
    positions[drawing.phase] = drawing.points
    if not drawing.lesions:
        return Target(drawing.labels, drawing.phase, positions, scan)
    sweeps = [
        np.vstack([field.map_points(home.map_points(one.corners)) for field in forward]) for one in drawing.lesions
    ]
    grid, room = _fine_grid(scan, np.vstack(sweeps)), ROOM_MM * scan.direction.sum(1)
    floor = float(drawing.lesions[0].depth(torch.full((3, 1), 1e4)))
    depths = [torch.full(grid.shape, floor) for _ in forward]
    for number, (lesion, swept) in enumerate(zip(drawing.lesions, sweeps, strict=True)):
        box = grid.box(np.vstack([swept - room, swept + room]))
        nodes = grid.crop(box).points()
        for phase, back in enumerate(inverse):
            shift = np.zeros(3) if phase == drawing.phase else (shifts or {}).get((number, phase))
            if shift is None:
                points = back.destinations(grid.crop(box))
                points += sample(to_drawn.vectors, to_drawn.grid, points)
            else:
                points = nodes - nodes.new_tensor(shift).view(3, 1, 1, 1)
            depth = lesion.depth(points)
            depths[phase][box] = torch.maximum(depths[phase][box], depth)
            if (depth > 0).any():
                positions[phase, number] = nodes[:, depth > 0].double().mean(1).numpy()
    if not all((depth > 0).any() for depth in depths):
        raise InputError("The target is too small to keep a volume in every phase. Follow it with --point.")
    return Target(drawing.labels, drawing.phase, positions, grid, depths)
