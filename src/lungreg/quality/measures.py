"""Figures that need no landmarks, on the fixed scan's coarse grid."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lungreg.geometry import Deformation, Grid, Image
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import blur, covered, resample, sample
from lungreg.segmentation import Chest
from lungreg.segmentation import morphology as morph

DETAIL_MM = (1.5, 5.0)  # the band of sizes in which vessels are compared
WINDOW_MM = 8.0
LEAST_ATTAINABLE = 0.6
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


def _vessel_agreement(pair: Tensor, interior: Tensor, grid: Grid) -> tuple[float, Tensor, Tensor]:
    """The correlation of two images' vessels, overall and about each voxel; and about each voxel, its lead
    over the best that a slip of about 5 mm would give. The pleura takes no part."""
    weights = torch.cat([interior[None], interior * pair.clamp(-1000, -200)])
    fine, broad = (blur(weights, grid, sigma) for sigma in DETAIL_MM)
    detail = interior * (fine[1:] / (fine[0] + 1e-6) - broad[1:] / (broad[0] + 1e-6))
    a, b = detail.sign() * detail.abs().sqrt()  # so that a few large vessels do not decide alone
    window_mm = max(WINDOW_MM, 2.5 * float(grid.spacing.mean()))
    sparse = grid.covering(grid.corners(), window_mm)
    ways = np.array(list(itertools.product((0, 1, -1), repeat=3)))
    slips = np.round(ways * np.maximum(5 / grid.spacing / np.maximum(np.linalg.norm(ways, axis=1), 1)[:, None], 1))
    pad, (depth, rows, columns) = int(slips.max()), grid.shape
    wide = torch.nn.functional.pad(b, (pad,) * 6)
    slipped = [wide[i : i + depth, j : j + rows, k : k + columns] for i, j, k in (slips + pad).astype(int).tolist()]
    factors, products, parts = [*((a, one) for one in slipped), (a, a), (b, b)], a.new_empty(5, *grid.shape), []
    for first in range(0, len(factors), len(products)):  # a few at a time stay in the processor's cache
        for product, both in zip(products, factors[first:], strict=False):
            torch.mul(*both, out=product)
        parts.append(blur(products, grid, window_mm, sparse))
    local, (ab, aa, bb) = torch.cat(parts)[: len(factors)], ((x * y).sum() for x, y in ((a, b), (a, a), (b, b)))
    correlations = local[:-2] * (local[-2] * local[-1] + 1e-6).rsqrt()
    here, lead = resample(torch.stack([correlations[0], correlations[0] - correlations[1:].amax(0)]), sparse, grid)
    return float(ab * (aa * bb + 1e-6).rsqrt()), here, lead


def measure(fixed: Chest, moving: Chest, forward: Deformation, inverse: Deformation) -> tuple[Quality, Image]:
    """The figures, and the confidence map: from 0, do not trust the field here, to 1."""
    box = morph.box_around(fixed.lungs, 4)
    grid, lungs = fixed.grid.crop(box), fixed.fraction[box]
    there = forward.destinations(grid)
    warped_hu, warped_lungs = sample(torch.stack([moving.hu, moving.fraction]), moving.grid, there)
    seen, inside = covered(moving.scan.grid, there), lungs > 0.5
    a, b = inside & seen, (warped_lungs > 0.5) & seen
    moving_box = moving.grid.crop(moving.box)
    returned = covered(fixed.scan.grid, inverse.destinations(moving_box))[torch.from_numpy(moving.lungs[moving.box])]

    interior = torch.from_numpy(morph.erode((a & b).numpy(), 5, grid.spacing)).float()
    similarity, correlation, lead = _vessel_agreement(torch.stack([fixed.hu[box], warped_hu]), interior, grid)
    surface = torch.stack(torch.gradient(lungs, spacing=grid.spacing.tolist())).square_().sum(0).sqrt_().mul_(seen)
    apart = (lungs - warped_lungs).abs_().mul_(seen)
    # Noise lowers the correlation everywhere, so it is judged against what this pair reaches where it matches.
    attainable = max(float(np.percentile(correlation[inside].numpy()[::7], 80)), LEAST_ATTAINABLE)
    confidence = (
        (correlation / attainable).clamp_(0.1, 1)
        * torch.sigmoid(12 * lead + 1)
        * seen
        * torch.from_numpy(morph.grow(fixed.carried[box]))
    )

    # Near the pleura there are few vessels, but there the surfaces must meet.
    sparse, voxel_mm = grid.covering(grid.corners(), 6.0), float(grid.spacing.mean())
    gap, area = (blur(volume, grid, WINDOW_MM, sparse) for volume in (apart, surface))
    confidence *= resample(1 / (1 + (gap / (area + 0.005) / (0.9 * voxel_mm)) ** 4), sparse, grid)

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
        surface_mm=float(apart.sum() / surface.sum().clamp(min=1e-6)),
        shared_lung=min(float(a.sum() / inside.sum()), float(returned.float().mean())),
        similarity=similarity,
        doubtful_share=float((confidence[a] < LOW_CONFIDENCE).sum() / a.sum().clamp(min=1)),
        round_trip_mm=float((end + sample(inverse.vectors, inverse.grid, end) - start).norm(dim=0).mean()),
    )
    return quality, Image(confidence.numpy(), grid)


def landmark_errors(forward: Deformation, fixed_points: Array, moving_points: Array) -> Array:
    return np.asarray(np.linalg.norm(forward.map_points(fixed_points) - moving_points, axis=1))
