"""What differs between two visits once breathing, noise and sharpness are allowed for."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lungreg.anatomy import Chest
from lungreg.anatomy.hounsfield import AIR_HU, PARENCHYMA_HU, WATER_HU
from lungreg.geometry import Grid, Image
from lungreg.geometry import morphology as morph
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import blur, covered, masked_blur, resample, sample
from lungreg.lesions.intervals import Interval

BREATH_MM = 15.0  # changes that are smoother than this are put down to the breath
BREATH_HU = 250.0  # the most that one voxel may add to that
LUNG_HU = -850.0
VOXEL_SIGMA = 0.4  # a scan's own blur, in its voxels
SLIP_MM = 0.5  # a difference that a shift of this much along each axis would remove is no change
FINEST_MM = 1.3  # once the scans are blurred alike, finer voxels show no more


def fine_lungs(chest: Chest) -> Image:
    """The scan around its lungs, at about a millimetre."""
    corners = chest.grid.crop(morph.box_around(chest.lungs, 3)).corners()
    hu, grid = chest.binned(1.0, (-1100, 200), corners)
    return Image(hu.numpy(), grid)


def _as_blurred_as(scan: Image, other: Image) -> tuple[Tensor, Grid]:
    """As blurred as the coarser of the two scans, and a little more, which evens out kernels."""
    own, theirs = VOXEL_SIGMA * scan.grid.spacing, VOXEL_SIGMA * other.grid.spacing
    sigma_mm = np.sqrt(np.maximum(theirs**2 - own**2, 0) + 0.7**2)
    grid = scan.grid.covering(scan.grid.corners(), np.maximum(scan.grid.spacing, FINEST_MM))
    return blur(torch.from_numpy(scan.voxels), scan.grid, sigma_mm, grid, cubic=True).clamp_(max=WATER_HU), grid


def brightest_nearby(volume: Tensor, spacing: Array, slip_mm: float) -> Tensor:
    """The most that a slip of this much, in any direction, could bring to each voxel."""
    for axis, step in enumerate(spacing):
        along, reach = volume.transpose(0, axis), min(slip_mm / step, 1.0)
        volume = volume.clone()
        wider = volume.transpose(0, axis)
        for to, beside in ((np.s_[1:], np.s_[:-1]), (np.s_[:-1], np.s_[1:])):
            slipped = along[beside] if reach == 1 else torch.lerp(along[to], along[beside], reach)
            torch.maximum(wider[to], slipped, out=wider[to])
    return volume


def smooth_part(values: Tensor, weight: Tensor, grid: Grid, target: Grid) -> Tensor:
    """What the breath explains of the values, on the `target` grid."""
    sparse = grid.covering(grid.corners(), BREATH_MM / 2)
    return resample(masked_blur(values, weight, grid, BREATH_MM, sparse), sparse, target)


def _equally_sharp(own: Tensor, other: Tensor, lungs: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    """Kernels and motion blur a scan beyond its voxels. Blur adds second derivatives, so a fit finds how much."""
    index = (lungs[1:-1:2, 1:-1:3, 1:-1:3] > 0.99).nonzero() * torch.tensor([2, 3, 3]) + 1

    def mean_at(offset: Tensor) -> Tensor:
        at = tuple((index + offset).T)
        return (own[at] + other[at]) / 2

    centre, at = mean_at(torch.zeros(3, dtype=torch.long)), tuple(index.T)
    curvatures = torch.stack(
        [mean_at(step) + mean_at(-step) - 2 * centre for step in torch.eye(3, dtype=torch.long)], 1
    )
    fit = np.linalg.lstsq(curvatures.numpy(), (own[at] - other[at]).numpy(), rcond=None)[0]
    variance = 2 * fit * grid.spacing**2  # by how much the first is the more blurred
    return blur(own, grid, np.sqrt(np.maximum(-variance, 0))), blur(other, grid, np.sqrt(np.maximum(variance, 0)))


def density_change(interval: Interval, views: Sequence[Image]) -> Image:
    """How many HU denser the fixed scan is than the moving, in the lungs of either; zero where a slip explains it.

    `views` are the `fine_lungs` of the earlier and the later visit.
    """
    step = interval.onward if interval.earlier_is_fixed else interval.back
    here, there = views if interval.earlier_is_fixed else views[::-1]
    (own, grid), (source, source_grid) = _as_blurred_as(here, there), _as_blurred_as(there, here)
    other = torch.empty_like(own)
    for run, slab in grid.slabs():
        points = step.field.destinations(slab)
        other[run] = sample(source, source_grid, points).where(covered(source_grid, points), own[run])
    lungs = resample(torch.from_numpy(step.either_lungs), step.here.grid, grid)
    own, other = _equally_sharp(own, other, lungs, grid)
    # A different breath changes the air, and so dense voxels least.
    some, sparse = np.s_[::2, ::2, ::2], grid.window([0] * 3, (np.add(grid.shape, 1)) // 2, 2)
    parenchyma = lungs[some] * (torch.maximum(own[some], other[some]) < PARENCHYMA_HU)
    breath = smooth_part((own[some] - other[some]).clamp_(-BREATH_HU, BREATH_HU), parenchyma, sparse, grid)
    other.addcmul_(other.clamp(min=AIR_HU), breath, value=1 / LUNG_HU)
    gain = brightest_nearby(other, grid.spacing, SLIP_MM).neg_().add_(own).clamp_(min=0)
    loss = brightest_nearby(own, grid.spacing, SLIP_MM).neg_().add_(other).clamp_(min=0)
    return Image(gain.sub_(loss).mul_(lungs).numpy(), grid)
