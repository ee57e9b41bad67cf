"""Finding and removing the cells of a displacement field that turn inside out.

Displacements here are in units of the grid's own voxels, component k along axis k.
"""

from __future__ import annotations

import itertools

import torch
from torch import Tensor

MIN_DETERMINANT = 0.02  # far enough from zero to survive float32 files
OPENED_TO = 0.15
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


class _Mender:
    """Works on just the nodes and cells around folds; both are numbered by the flat index of a node."""

    def __init__(self, shift: Tensor, hold: Tensor | None) -> None:
        self.flat = shift.view(3, -1)
        self.held = torch.zeros_like(self.flat[0], dtype=torch.bool) if hold is None else hold.flatten()
        self.size = torch.tensor(shift.shape[1:], device=shift.device)
        self.strides = self.size.new_tensor(shift.stride()[1:])
        self.cube = self.size.new_tensor(list(itertools.product((0, 1), repeat=3)))
        self.star = torch.cat([torch.eye(3), -torch.eye(3)]).to(self.size)
        # Row (axis, corner) takes a cell's eight nodes to the edge along that axis at that corner.
        apart = (self.cube[:, None] != self.cube).movedim(-1, 0)
        on_edge = apart.sum(0) == apart
        self.edges = (on_edge * (2 * self.cube.T[:, None] - 1)).flatten(0, 1).float()

    def neighbours(self, numbers: Tensor, offsets: Tensor, margin: int = 1) -> Tensor:
        """Shaped (offsets, N), and kept inside the grid."""
        index = (numbers // self.strides[:, None] % self.size[:, None] + offsets[:, :, None]).clamp_(min=0)
        return (torch.minimum(index, self.size[:, None] - margin) * self.strides[:, None]).sum(1)

    def distinct(self, numbers: Tensor) -> Tensor:
        return torch.zeros_like(self.held).index_fill_(0, numbers.flatten(), True).nonzero()[:, 0]

    def corners(self, cells: Tensor) -> Tensor:
        return cells + (self.cube * self.strides).sum(1, keepdim=True)

    def smooth(self, nodes: Tensor, sweeps: int, held_too: bool) -> None:
        nodes = nodes if held_too else nodes[~self.held[nodes]]
        around = self.neighbours(nodes, self.star)
        for _ in range(sweeps):
            self.flat[:, nodes] = torch.lerp(self.flat[:, nodes], self.flat[:, around].mean(1), 0.7)

    def push(self, cells: Tensor) -> None:
        """Move the cells' nodes the least distance that would, to first order, open their corners."""
        corners = self.corners(cells)
        a, b, c = (self.edges @ (self.flat[:, corners] + self.cube.T[..., None])).split(8, 1)
        cofactors = torch.stack([torch.linalg.cross(*pair, dim=0) for pair in ((b, c), (c, a), (a, b))], 1)
        lack = (OPENED_TO - (cofactors[:, 0] * a).sum(0)).clamp_(min=0)
        pull = self.edges.T @ (cofactors * lack).flatten(1, 2)
        move = pull * torch.where(self.held[corners], 0.05, 1.0)
        move *= lack.square().sum(0) / ((move * pull).sum((0, 1)) + 1e-12)
        self.flat.index_add_(1, corners.flatten(), move.clamp_(-0.3, 0.3).flatten(1), alpha=0.6)

    def folded_around(self, nodes: Tensor) -> Tensor:
        cells = self.distinct(self.neighbours(nodes, -self.cube, margin=2))
        return cells[
            lowest_determinant(self.flat[:, self.corners(cells)].view(3, 2, 2, 2, -1)).flatten() < MIN_DETERMINANT
        ]


def unfold(shift: Tensor, hold: Tensor | None = None) -> Tensor:
    """Change the field around its folded cells until none is left.

    Nodes where `hold` is true give way only if moving the others does not suffice. A hopeless
    field comes back with folds left, and the verdict, which counts them anew, then fails it.
    """
    if not shift.isfinite().all():
        raise FloatingPointError("the displacement field is not finite")
    folded = (lowest_determinant(shift) < MIN_DETERMINANT).nonzero()
    if not len(folded):
        return shift
    shift = shift.clone(memory_format=torch.contiguous_format)
    mender = _Mender(shift, hold)
    cells = (folded * mender.strides).sum(1)
    for attempt in range(200):
        nodes = mender.distinct(mender.corners(cells))
        if attempt % 15 == 0:  # pushing alone can leave a tangle; the more stubborn, the more room it gets
            for _ in range(attempt // 15):
                nodes = mender.distinct(torch.cat([nodes[None], mender.neighbours(nodes, mender.star)]))
            mender.smooth(nodes, 2 + attempt // 3, held_too=attempt >= 45)
        for _ in range(2):
            mender.push(cells)
        cells = mender.folded_around(nodes)
        if not len(cells):
            break
    return shift
