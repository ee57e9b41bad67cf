"""One level of the solver: a trilinear control grid, fitted by Gauss-Newton steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lungreg.geometry import Deformation, Grid
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import apply_matrix, blur, resample, sample_unit
from lungreg.solver.align import scales_of
from lungreg.solver.cells import Cells
from lungreg.solver.regulariser import Regulariser
from lungreg.solver.texture import Texture

MOMENTUM = 0.4
# A cell weighs 1 / (FLOOR + DISTRUST x its mean squared residual), so noise and disease pull less.
FLOOR, DISTRUST = 0.5, 4.0
_BLOCK = [0, 1, 2, 1, 3, 4, 2, 4, 5]


@dataclass(frozen=True)
class Level:
    node_mm: float
    samples: int  # along a cell, or fewer where the scans are coarser than that
    steps: int
    bending: float
    diffusion: float


@dataclass(frozen=True)
class Anchor:
    """Springs that pull a displacement u with `force` - `stiffness` u, at each node of `grid`."""

    grid: Grid
    stiffness: Tensor
    force: Tensor


def _sampling(fixed: Texture, moving: Texture, level: Level, scales: Array) -> tuple[Grid, Array, Grid, Array]:
    """The fixed samples, how many make a cell, the moving samples, and the resolution that both share.

    Interpolation blurs and aliases, so near a scan's own spacing its own voxels serve as the samples.
    """
    wanted, own, theirs = level.node_mm / level.samples, fixed.grid.spacing, moving.grid.spacing

    def spacing(voxel: Array, needed: Array | float) -> Array:
        return np.where(voxel < 0.8 * needed, needed, voxel / np.ceil(voxel / (0.62 * level.node_mm)))

    step = spacing(own, wanted)
    cell = np.round(level.node_mm / step).astype(int)
    resolution = np.maximum(wanted, np.maximum(own, theirs / scales))
    return fixed.lattice(step, cell), cell, moving.lattice(spacing(theirs, wanted * scales), cell), resolution


def _region(fixed: Texture, grid: Grid) -> Tensor:
    """The samples that count: those in the region, and within the scan."""
    region = (resample(fixed.region, fixed.region_grid, grid) > 0.05).view(torch.uint8)
    seen = fixed.scan_grid.index_to(grid)
    for axis, size in enumerate(fixed.scan_grid.shape):
        first, last = seen[axis, 3] + seen[axis, axis] * np.array([-0.5, size - 0.5])
        region.swapaxes(0, axis)[: max(int(np.ceil(first)), 0)] = 0
        region.swapaxes(0, axis)[int(last) + 1 :] = 0
    return region


def _depth_within(scan: Grid, like: Tensor) -> Callable[[Tensor], Tensor]:
    """A function that gives how many millimetres inside the scan points (3, N) lie."""
    to_unit, half = like.new_tensor(scan.world_to_unit()), like.new_tensor((scan.spacing * scan.shape)[::-1] / 2)
    return lambda points: ((1 - apply_matrix(to_unit, points).abs()) * half[:, None]).amin(0)


def solve_level(
    fixed: Texture, moving: Texture, prior: Array, start: Deformation | None, level: Level, anchor: Anchor | None = None
) -> tuple[Deformation, Tensor]:
    """Improve `start`, which is what the field adds to the affine `prior`. Also gives the mismatch left."""
    # The moving scan is blurred in proportion to its stretch, rounded so that like priors share their images.
    scales = 1.2 ** np.round(np.log(scales_of(prior, fixed.grid.direction)) / np.log(1.2))
    grid, cell, source_grid, resolution = _sampling(fixed, moving, level, scales)
    target, source = fixed.level(grid, resolution), moving.level(source_grid, resolution * scales)[None]
    region = _region(fixed, grid)
    cells = Cells(grid, cell, region)
    nodes, inside, reference = cells.nodes, cells.take(region).float(), cells.take(target)
    count, share = inside.sum(1) + 1, cells.basis / len(cells.basis)

    # The fixed image's gradient stands in for the moving one's, so it and the Hessian are computed once.
    slope = apply_matrix(np.linalg.inv(2 * prior[:3, :3] @ grid.steps).T, cells.slopes(target)).mul_(inside)
    hessian = torch.cat([(slope[row] * slope[row:]) @ share for row in range(3)])

    # Samples closer than the scans' voxels repeat one another, so they must not count in full.
    stiffness = float(np.sqrt((resolution * level.samples / level.node_mm).prod()))
    regulariser = Regulariser(nodes, stiffness * level.bending, stiffness * level.diffusion, target.device)
    origin = apply_matrix(prior, nodes.points(target.device))
    field = torch.zeros_like(origin) if start is None else start.on(nodes).vectors
    springs, force = origin.new_zeros(3, 3, 1, 1, 1), field
    if anchor is not None:
        springs, force = (
            blur(part, anchor.grid, 0.3 * level.node_mm, nodes) for part in (anchor.stiffness, anchor.force)
        )
        force -= (springs * (origin - nodes.points(target.device))).sum(1)
    # From here on, nothing passes between the host and the device.
    to_unit, depth = field.new_tensor(source_grid.world_to_unit()), _depth_within(moving.scan_grid, field)
    velocity, block = torch.zeros_like(field), torch.tensor(_BLOCK, device=field.device)
    for step in range(level.steps):
        corners = cells.at_corners(origin + field)
        unit = apply_matrix(to_unit, corners) @ cells.basis.T
        residual = sample_unit(source, unit.flatten(1)).view_as(reference).sub_(reference).mul_(inside)
        if step % 2 == 0:
            misfit = torch.linalg.vector_norm(residual, dim=1).square_() / count
            seen = (depth(corners.mean(2)) / (0.5 * level.node_mm)).clamp_(0, 1)
            weight = (seen / (FLOOR + DISTRUST * misfit))[:, None]
            blocks = cells.to_nodes(hessian * weight)[block].unflatten(0, (3, 3)).add_(springs)
        gradient = cells.to_nodes(((slope * residual) @ share).mul_(weight))
        if anchor is not None:
            gradient += (springs * field).sum(1) - force
        velocity = regulariser.step(field, gradient, blocks).add_(velocity, alpha=MOMENTUM * (step < level.steps - 1))
        field = field + velocity
    return Deformation(field, nodes), (seen * count * misfit).sum() / (
        seen * reference.square().mul_(inside).sum(1)
    ).sum()


def solve_levels(
    fixed: Texture,
    moving: Texture,
    prior: Array,
    field: Deformation,
    levels: Sequence[Level],
    anchor: Anchor | None = None,
) -> Deformation:
    for level in levels:
        field, _ = solve_level(fixed, moving, prior, field, level, anchor)
    return field


def best_start(
    fixed: Texture, moving: Texture, starts: Sequence[tuple[Array, Deformation | None]], levels: Sequence[Level]
) -> tuple[Array, Deformation]:
    """Of several (prior, start), the one that fits best. A further level is run only for those in a near tie."""
    trials = [(prior, *solve_level(fixed, moving, prior, start, levels[0])) for prior, start in starts]
    mismatches = torch.stack([mismatch for *_, mismatch in trials]).nan_to_num(torch.inf)
    mismatches[0] *= 0.9  # the first is the likeliest
    if not levels[1:]:
        return trials[int(mismatches.argmin())][:2]
    close = [trial[:2] for trial, near in zip(trials, mismatches <= 1.3 * mismatches.min(), strict=True) if near]
    return best_start(fixed, moving, close, levels[1:])


def with_prior(residual: Deformation, prior: Array, sign: int = 1) -> Deformation:
    """Add the affine's displacement to a field, or with a `sign` of -1 take it away."""
    affine = Deformation.from_affine(prior, residual.grid, residual.vectors.device)
    return Deformation(residual.vectors + sign * affine.vectors, residual.grid)
