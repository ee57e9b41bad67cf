"""Finding and removing the cells of a displacement field that turn inside out.

Displacements here are in units of the grid's own voxels, component k along axis k.
"""

from __future__ import annotations

import itertools

import torch
from torch import Tensor

MIN_DETERMINANT = 0.02  # far enough from zero to survive float32 files
_ENDS = (slice(None, -1), slice(1, None))


def triple_product(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    total = (a[1] * b[2]).addcmul_(a[2], b[1], value=-1).mul_(c[0])
    total.addcmul_((a[2] * b[0]).addcmul_(a[0], b[2], value=-1), c[1])
    return total.addcmul_((a[0] * b[1]).addcmul_(a[1], b[0], value=-1), c[2])


def lowest_determinant(shift: Tensor) -> Tensor:
    """For each cell, the least Jacobian determinant at its eight corners. Takes (3, D, H, W, ...)."""
    edges = [shift.diff(dim=axis + 1) for axis in range(3)]
    for axis, edge in enumerate(edges):
        edge[axis] += 1
    corners = itertools.product(_ENDS, repeat=3)
    values = (triple_product(edges[0][:, :, j, k], edges[1][:, i, :, k], edges[2][:, i, j]) for i, j, k in corners)
    lowest = next(values)
    for value in values:
        torch.minimum(lowest, value, out=lowest)
    return lowest


def unfold(shift: Tensor, hold: Tensor | None = None) -> Tensor:
    """Smooth the field around its folded cells until none is left.

    Nodes where `hold` is true give way only if moving the others does not suffice. A hopeless
    field comes back with folds left, and the verdict, which counts them anew, then fails it.
    """
    if not shift.isfinite().all():
        raise FloatingPointError("the displacement field is not finite")
    folded = lowest_determinant(shift) < MIN_DETERMINANT
    if not folded.any():
        return shift
    shift = shift.clone()
    flat, size = shift.view(3, -1), torch.tensor(shift.shape[1:], device=shift.device)
    strides = torch.tensor(shift.stride()[1:], device=shift.device)
    cube = torch.tensor(list(itertools.product((0, 1), repeat=3)), device=shift.device)
    star = torch.cat([torch.eye(3), -torch.eye(3)]).to(cube)

    def neighbours(numbers: Tensor, offsets: Tensor, limit: Tensor) -> Tensor:
        """Flat node numbers (offsets, N), kept inside the grid."""
        index = numbers // strides[:, None] % size[:, None]
        moved = torch.minimum((index + offsets[:, :, None]).clamp_(min=0), limit[:, None])
        return (moved * strides[:, None]).sum(1)

    def distinct(numbers: Tensor) -> Tensor:
        return torch.zeros_like(flat[0], dtype=torch.bool).index_fill_(0, numbers.flatten(), True).nonzero()[:, 0]

    cells = (folded.nonzero() * strides).sum(1)
    for attempt in range(60):
        nodes = distinct(cells + (cube * strides).sum(1, keepdim=True))
        for _ in range(attempt // 3):  # a stubborn fold needs more room
            nodes = distinct(torch.cat([nodes[None], neighbours(nodes, star, size - 1)]))
        around = neighbours(nodes, star, size - 1)
        ease = 0.7 if hold is None else torch.where(hold.flatten()[nodes], min(0.1 * attempt, 0.7), 0.7)
        for _ in range(2 + attempt):
            flat[:, nodes] = torch.lerp(flat[:, nodes], flat[:, around].mean(1), ease)
        cells = distinct(neighbours(nodes, -cube, size - 2))
        corners = flat[:, cells + (cube * strides).sum(1, keepdim=True)].view(3, 2, 2, 2, -1)
        cells = cells[lowest_determinant(corners).flatten() < MIN_DETERMINANT]
        if not len(cells):
            break
    return shift
