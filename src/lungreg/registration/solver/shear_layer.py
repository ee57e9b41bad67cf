"""The layer between the cavity and the wall that takes up their slip, since a field cannot tear."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lungreg.anatomy import Chest
from lungreg.anatomy.body import SPINE_HALF_WIDTH_MM
from lungreg.anatomy.hounsfield import BONE_HU
from lungreg.geometry import Grid
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import apply_matrix, blur, sample
from lungreg.registration.solver.attachment import LEAST_SLIP_MM
from lungreg.registration.solver.blending import LUNG_MARGIN_MM, around_lumps, distance_to, ramp

DRAGGING_SLIP_MM = (2.0, 6.0)
FAR_SLIP_MM = (28.0, 45.0)  # no thin layer can take this much without folds, so the lungs come first
SHEAR_LAYER_PER_SLIP = (0.1, 0.25)  # where it spares ribs, and elsewhere
RIB_BLUR_MM, RIB_SHARE = (14.0, 5.0, 5.0), 0.015  # with this much bone around it, a node lies beside ribs
SHEAR_LAYER_MM = (2.0, 45.0)
ROOM_PER_PUSH, PUSH_PER_SLIP = 2.0, 0.15  # sliding along a curved wall seems to push by this share of the slip
SHEAR_LAYER_INSET_MM = (3.2, 1.4)  # ribs touch the pleura, so the layer begins this far inside the lung mask
RIB_GAP_MM = (2.0, 3.0)  # where the nearest quarter of the ribs lie this far from it
RIB_DEPTH_MM = 10.0
SURFACE_BLUR_MM = (4.0, 1.5, 1.5)  # steps in the surface would fold the tissue that slides over them


def spares_ribs(usual_slip_mm: float) -> bool:
    """Whether there is enough slip to drag the ribs, and little enough for a thin layer beside them."""
    return LEAST_SLIP_MM < usual_slip_mm < FAR_SLIP_MM[1]


def _inset_mm(chest: Chest, to_cavity: Tensor, grid: Grid) -> float:
    """How far inside the lung mask the layer must begin, for it to end before this patient's ribs."""
    least = min(SHEAR_LAYER_INSET_MM)
    if not chest.bones.any():
        return least
    points = chest.points_in(chest.bones, 20_000)
    gaps_mm = sample(to_cavity, grid, to_cavity.new_tensor(points.T)).cpu().numpy()
    gaps_mm = gaps_mm[(gaps_mm < RIB_DEPTH_MM) & (np.abs(points[:, 0] - chest.centre[0]) > SPINE_HALF_WIDTH_MM)]
    return float(np.interp(np.percentile(gaps_mm, 25), RIB_GAP_MM, SHEAR_LAYER_INSET_MM)) if len(gaps_mm) else least


def _thickness_mm(slip: Tensor, slip_mm: Tensor, sparing: Tensor | float, to_cavity: Tensor, grid: Grid) -> Tensor:
    """The layer grows with the slip, and needs more room where the lungs push into a wall that has not made way."""
    thin, thick = SHEAR_LAYER_PER_SLIP
    outwards = apply_matrix(grid.direction, torch.stack(torch.gradient(to_cavity, spacing=grid.spacing.tolist())))
    push_mm = (slip * outwards).sum(0) - PUSH_PER_SLIP * sparing * slip_mm
    return torch.maximum(slip_mm * (thick + (thin - thick) * sparing), ROOM_PER_PUSH * push_mm).clamp_(*SHEAR_LAYER_MM)


def _sparing(chest: Chest, bones: Array, grid: Grid, slip_mm: Tensor) -> Tensor:
    """1 where a thick layer in the wall would drag ribs along, and a thin one across the pleura can take the slip."""
    beside_ribs = ramp(blur(torch.from_numpy(bones).to(slip_mm.device), chest.grid, RIB_BLUR_MM, grid), 0, RIB_SHARE)
    return ramp(slip_mm, *DRAGGING_SLIP_MM) * ramp(slip_mm, *FAR_SLIP_MM[::-1]) * beside_ribs


@dataclass(frozen=True)
class ShearLayer:
    """For each node, how far it lies beyond where the layer begins, and how thick the layer is there."""

    depth_mm: Tensor
    thickness_mm: Tensor
    thickest_mm: float

    @classmethod
    def around(
        cls, cavity: Array, sliding_lumps: Array, chest: Chest, grid: Grid, slip: Tensor, usual_slip_mm: float
    ) -> ShearLayer:
        """`slip` is the cavity's motion less the wall's, on `grid`. The masks lie on the chest's grid."""
        slip_mm, reach_mm = slip.square().sum(0).sqrt_(), min(usual_slip_mm, SHEAR_LAYER_MM[1]) + 3 * LUNG_MARGIN_MM
        to_cavity = distance_to(cavity, chest, reach_mm, grid, slip, SURFACE_BLUR_MM)
        sparing: Tensor | float = 0.0
        start_mm: Tensor | float = LUNG_MARGIN_MM
        if spares_ribs(usual_slip_mm):  # but not at the cost of a tumour that slides
            sparing = _sparing(chest, (chest.hu.numpy() > BONE_HU) & chest.body & ~cavity, grid, slip_mm)
            inset_mm = _inset_mm(chest, to_cavity, grid) * (1 - around_lumps(sliding_lumps, chest, grid, slip))
            start_mm = LUNG_MARGIN_MM - (LUNG_MARGIN_MM + inset_mm) * sparing
        thickness_mm = _thickness_mm(slip, slip_mm, sparing, to_cavity, grid)
        return cls(to_cavity - start_mm, thickness_mm, reach_mm - 2 * LUNG_MARGIN_MM)

    def share_of_slip(self, widening: float) -> Tensor:
        """1 inside the layer and 0 outside, were it so many times as thick."""
        return (1 - self.depth_mm / (widening * self.thickness_mm).clamp_(max=self.thickest_mm)).clamp_(0, 1)
