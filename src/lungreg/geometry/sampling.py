"""Interpolating and filtering volumes. Tensors are (..., D, H, W) and vectors (3, ...)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from lungreg.geometry.grid import Array, Grid


def apply_matrix(matrix: Array | Tensor, vectors: Tensor) -> Tensor:
    """A 3 x 3 matrix or 4 x 4 affine, applied to vectors shaped (3, ...)."""
    values = matrix[:3] if isinstance(matrix, Tensor) else vectors.new_tensor(np.ascontiguousarray(matrix[:3]))
    flat = vectors.reshape(3, -1)
    mapped = values @ flat if len(matrix) == 3 else torch.addmm(values[:, 3:], values[:, :3], flat)
    return mapped.view(vectors.shape)


def sample_unit(volume: Tensor, unit: Tensor) -> Tensor:
    """Interpolate (C, D, H, W) at `Grid.world_to_unit` positions (3, N); the border extends."""
    # On the CPU, grid_sample shares out work by batch alone, so the points are dealt into batches.
    count = unit.shape[1]
    batches = torch.get_num_threads() if count > 2048 else 1
    if count % batches:
        unit = F.pad(unit, (0, -count % batches))
    grid = unit.reshape(3, batches, 1, 1, -1).movedim(0, -1)
    values = F.grid_sample(volume.expand(batches, *volume.shape), grid, padding_mode="border", align_corners=False)
    return values.transpose(0, 1).reshape(len(volume), -1)[:, :count]


def sample(volume: Tensor, grid: Grid, points: Tensor) -> Tensor:
    """Linear interpolation at LPS points shaped (3, ...); the border extends outwards."""
    unit = apply_matrix(grid.world_to_unit(), points).flatten(1)
    return sample_unit(volume.reshape(-1, *grid.shape), unit).reshape(*volume.shape[:-3], *points.shape[1:])


def covered(grid: Grid, points: Tensor) -> Tensor:
    """Which of the LPS points, shaped (3, ...), lie within the grid's voxels."""
    return apply_matrix(grid.world_to_unit(), points).abs_().amax(0) <= 1


def along_axes(volume: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """A separable linear filter, as one matrix product an axis; those that shrink go first."""
    for axis in sorted(range(3), key=lambda k: matrices[k].shape[0] / matrices[k].shape[1]):
        matrix = matrices[axis]
        if axis == 2:
            volume = volume @ matrix.T
        elif axis == 1:
            volume = matrix @ volume
        else:
            volume = (matrix @ volume.flatten(-2)).unflatten(-1, volume.shape[-2:])
    return volume


def _tent(distance: Array) -> Array:
    return np.maximum(1 - distance, 0)


def _cubic(distance: Array) -> Array:
    """Keys' kernel, which blurs far less between nodes than the tent does."""
    near, far = np.minimum(distance, 1), np.clip(distance, 1, 2)
    return np.asarray((1.5 * near - 2.5) * near * near + 1 - 0.5 * (far - 1) * (far - 2) ** 2)


def _rows(source: Grid, target: Grid, kernel: Callable[[Array], Array]) -> list[Array]:
    """For each axis, the matrix that interpolates from the source's nodes to a parallel grid's."""
    affine = target.index_to(source)
    rows = []
    for axis, (count, size) in enumerate(zip(target.shape, source.shape, strict=True)):
        at = np.clip(affine[axis, 3] + affine[axis, axis] * np.arange(count), 0, size - 1).round(6)
        taps = np.floor(at).astype(int)[:, None] + np.arange(-1, 3)
        weights = np.zeros((count, size), np.float32)
        np.add.at(weights, (np.arange(count)[:, None], taps.clip(0, size - 1)), kernel(np.abs(taps - at[:, None])))
        rows.append(weights)
    return rows


@lru_cache(maxsize=128)
def _gaussian_rows(size: int, sigma: float) -> Tensor:
    squared = ((torch.arange(size)[:, None] - torch.arange(size)) / sigma) ** 2
    weights = torch.exp(-0.5 * squared.clamp(max=17)) * (squared < 16)  # denormal numbers are slow
    return weights / weights.sum(1, keepdim=True)


def resample(volume: Tensor, source: Grid, target: Grid) -> Tensor:
    """Linear interpolation onto another grid; the border extends outwards."""
    if not source.is_parallel_to(target):
        return sample(volume, source, target.points(volume.device))
    return _filter(volume, _rows(source, target, _tent))


def blur(volume: Tensor, source: Grid, sigma_mm: ArrayLike, target: Grid | None = None, cubic: bool = False) -> Tensor:
    """A Gaussian blur, then interpolation onto `target`, a parallel grid, if there is one."""
    sigmas = np.maximum(np.asarray(sigma_mm) / source.spacing, 0.01).tolist()
    rows = [_gaussian_rows(size, sigma) for size, sigma in zip(source.shape, sigmas, strict=True)]
    if target is not None:
        rows = [
            torch.from_numpy(a) @ b
            for a, b in zip(_rows(source, target, _cubic if cubic else _tent), rows, strict=True)
        ]
    return _filter(volume, [weights.numpy() for weights in rows])


def _filter(volume: Tensor, rows: Sequence[Array]) -> Tensor:
    """`along_axes` on just the part of the volume that the rows touch."""
    used = [np.flatnonzero(weights.any(0)) for weights in rows]
    z, y, x = box = [slice(indices[0], indices[-1] + 1) for indices in used]
    part = volume[..., z, y, x].float()
    return along_axes(part, [part.new_tensor(weights[:, side]) for weights, side in zip(rows, box, strict=True)])


def binned(voxels: Array, grid: Grid, spacing_mm: float, window: tuple[float, float]) -> tuple[Tensor, Grid]:
    """Clamp to the window, then average whole blocks of voxels, as near to `spacing_mm` as they come."""
    size = np.array(grid.shape)
    bins = np.clip(np.floor(spacing_mm / grid.spacing + 0.45).astype(int), 1, np.maximum(size // 2, 1))
    coarse = grid.window((bins - 1) / 2, size // bins, bins)
    depth, rows, columns = (coarse.shape * bins).tolist()
    source, result = torch.from_numpy(voxels)[:depth, :rows, :columns], torch.empty(coarse.shape)
    for run, _ in coarse.slabs((1 << 19) // bins.prod()):
        part = source[run.start * bins[0] : run.stop * bins[0]].clamp(*window).float()
        for axis, count in enumerate(bins.tolist()):
            first, *rest = part.unflatten(axis, (-1, count)).unbind(axis + 1)
            part = sum(rest, first)
        torch.div(part, float(bins.prod()), out=result[run])
    return result, coarse
