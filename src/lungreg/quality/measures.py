"""Figures that need no landmarks, on the fixed scan's coarse grid."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lungreg.geometry import Deformation, Grid, Image
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import apply_matrix, blur, resample, sample
from lungreg.segmentation import Chest
from lungreg.segmentation import morphology as morph

DETAIL_MM = (1.5, 5.0)  # the band of sizes in which vessels are compared
WINDOW_MM = 8.0
LOW_CONFIDENCE = 0.35


@dataclass(frozen=True)
class Quality:
    folded_cells: int
    jacobian_min: float
    jacobian_max: float
    jacobian_spread: float  # the 99th percentile over the 1st
    dice: float
    surface_mm: float
    shared_lung: float
    similarity: float
    doubtful_share: float
    round_trip_mm: float


def _seen(points: Tensor, scan: Grid) -> Tensor:
    return apply_matrix(scan.world_to_unit(), points).abs().amax(0) <= 1


def _vessel_agreement(pair: Tensor, interior: Tensor, grid: Grid) -> tuple[float, Tensor]:
    """The correlation of two images' vessels, overall and about each voxel. The pleura takes no part."""
    weights = torch.cat([interior[None], interior * pair.clamp(-1000, -200)])
    fine, broad = (blur(weights, grid, sigma) for sigma in DETAIL_MM)
    detail = interior * (fine[1:] / (fine[0] + 1e-6) - broad[1:] / (broad[0] + 1e-6))
    a, b = detail.sign() * detail.abs().sqrt()  # so that a few large vessels do not decide alone
    products = torch.stack([a * b, a * a, b * b])
    sparse = grid.covering(grid.corners(), 0.75 * WINDOW_MM)
    local, overall = blur(products, grid, WINDOW_MM, sparse), products.sum((1, 2, 3))
    correlation = resample(local[0] * (local[1] * local[2] + 1e-6).rsqrt(), sparse, grid)
    return float(overall[0] * (overall[1] * overall[2] + 1e-6).rsqrt()), correlation


def measure(fixed: Chest, moving: Chest, forward: Deformation, inverse: Deformation) -> tuple[Quality, Image]:
    """The figures, and the confidence map: from 0, do not trust the field here, to 1."""
    box = morph.box_around(fixed.lungs, 6)
    grid, lungs = fixed.grid.crop(box), fixed.fraction[box]
    there = forward.destinations(grid)
    warped_hu, warped_lungs = sample(torch.stack([moving.hu, moving.fraction]), moving.grid, there)
    seen, inside = _seen(there, moving.scan.grid), lungs > 0.5
    a, b = inside & seen, (warped_lungs > 0.5) & seen
    moving_box = moving.grid.crop(moving.box)
    returned = _seen(inverse.destinations(moving_box), fixed.scan.grid)[torch.from_numpy(moving.lungs[moving.box])]

    interior = torch.from_numpy(morph.erode((a & b).numpy(), 5, grid.spacing)).float()
    similarity, correlation = _vessel_agreement(torch.stack([fixed.hu[box], warped_hu]), interior, grid)
    confidence = correlation.clamp(0, 1) * seen * torch.from_numpy(morph.grow(fixed.carried[box]))

    area = (torch.stack(torch.gradient(lungs, spacing=grid.spacing.tolist())).square().sum(0).sqrt() * seen).sum()
    nodes = forward.grid.box(grid.corners())
    near = Deformation(forward.vectors[:, nodes[0], nodes[1], nodes[2]], forward.grid.crop(nodes))
    ratios = resample(near.jacobian(), near.grid, grid)[inside].numpy()
    low, high = np.percentile(ratios[::7], [1, 99])
    start, end = grid.points()[:, inside][:, ::7], there[:, inside][:, ::7]
    quality = Quality(
        folded_cells=forward.folded_cells() + inverse.folded_cells(),
        jacobian_min=float(ratios.min()),
        jacobian_max=float(ratios.max()),
        jacobian_spread=float(high / max(low, 1e-3)),
        dice=float(2 * (a & b).sum() / (a.sum() + b.sum()).clamp(min=1)),
        surface_mm=float(((lungs - warped_lungs).abs() * seen).sum() / area.clamp(min=1e-6)),
        shared_lung=min(float(a.sum() / inside.sum()), float(returned.float().mean())),
        similarity=similarity,
        doubtful_share=float((confidence[a] < LOW_CONFIDENCE).sum() / a.sum().clamp(min=1)),
        round_trip_mm=float((end + sample(inverse.vectors, inverse.grid, end) - start).norm(dim=0).mean()),
    )
    return quality, Image(confidence.numpy(), grid)


def landmark_errors(forward: Deformation, fixed_points: Array, moving_points: Array) -> Array:
    return np.asarray(np.linalg.norm(forward.map_points(fixed_points) - moving_points, axis=1))
