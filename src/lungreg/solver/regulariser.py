"""Bending and diffusion energy, which are diagonal in the cosine basis."""

from __future__ import annotations

import math
from functools import lru_cache

import torch
from torch import Tensor

from lungreg.geometry import Grid
from lungreg.geometry.sampling import along_axes

CG_STEPS = 5


@lru_cache(maxsize=256)
def _cosine_basis(n: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The orthonormal basis, and the Laplacian's eigenvalue for each row."""
    k = torch.arange(n, device=device)
    basis = torch.cos(math.pi / n * k[:, None] * (k + 0.5))
    return basis / basis.norm(dim=1, keepdim=True), 2 - 2 * torch.cos(math.pi * k / n)


class Regulariser:
    def __init__(self, nodes: Grid, bending: float, diffusion: float, device: torch.device) -> None:
        self.bases, (z, y, x) = zip(*(_cosine_basis(n, device) for n in nodes.shape), strict=True)
        self.transposes = [basis.T.contiguous() for basis in self.bases]
        dz, dy, dx = (nodes.spacing**2).tolist()
        laplacian = z[:, None, None] / dz + y[:, None] / dy + x / dx
        self.spectrum = bending * (dz * dy * dx) ** (1 / 3) * laplacian**2 + diffusion * laplacian

    def step(self, field: Tensor, gradient: Tensor, blocks: Tensor) -> Tensor:
        """The Gauss-Newton step, given the data term's gradient and its 3 x 3 Hessian block at each node.

        Conjugate gradients run on cosine coefficients, where the regulariser is its own preconditioner.
        """
        residual = along_axes(gradient, self.bases).addcmul_(along_axes(field, self.bases), self.spectrum).neg_()
        gain = 1 / (self.spectrum + 0.5 * blocks.diagonal().mean() + 1e-9)
        step, direction = torch.zeros_like(residual), residual * gain
        energy = residual.flatten() @ direction.flatten()
        for _ in range(CG_STEPS):
            a, b, c = along_axes(direction, self.transposes)
            applied = along_axes((blocks[0] * a).addcmul_(blocks[1], b).addcmul_(blocks[2], c), self.bases)
            applied.addcmul_(direction, self.spectrum)
            length = energy / (direction.flatten() @ applied.flatten() + 1e-20)
            step.addcmul_(direction, length)
            smoothed = residual.addcmul_(applied, -length) * gain
            energy, before = residual.flatten() @ smoothed.flatten(), energy
            direction = smoothed.addcmul_(direction, energy / (before + 1e-20))
        return along_axes(step, self.transposes)
