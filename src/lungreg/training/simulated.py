"""Pairs that are made from single scans, by simulated breathing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lungreg.anatomy import Chest
from lungreg.geometry import Image
from lungreg.geometry import morphology as morph
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import blur
from lungreg.pair import Pair
from lungreg.registration.solver.align import align
from lungreg.simulation.breathing import Breath, exhale
from lungreg.training.samples import LABEL, Sample, Samples, field_label
from lungreg.training.study import load_chest, scan_file
from lungreg.transforms.pair import IMAGE, WINDOW_HU, prepare_chests
from lungreg.transforms.tensors import grid_of, plain

COARSE_SCANNER_SHARE = 0.35
COARSE_VOXEL_MM = ((3.0, 2.0), (7.0, 5.5))  # the least and the most: between slices, and within them
COARSE_BLUR_VOXELS = 0.3  # less than would prevent aliasing, which a network must learn not to match
ALIGNMENT_ERROR_MM = 0.8  # real masks are imperfect, and so is the alignment that they give
INVERSE_MM = 7.0


def _reduced(chest: Chest, spacing_mm: float) -> Chest:
    """The lungs' surroundings alone, and no finer than the network needs."""
    corners = chest.grid.crop(morph.box_around(chest.lungs, 6)).corners()
    hu, grid = chest.binned(0.8 * spacing_mm, WINDOW_HU, around=corners)
    return replace(chest, scan=Image(hu.numpy(), grid), calibration=None)


def _coarsened(chest: Chest, spacing: Array, rng: np.random.Generator) -> Chest:
    """As a scanner with these voxels gives it. They fall elsewhere each time."""
    scan = chest.scan
    grid = scan.grid.covering(scan.grid.corners(), spacing)
    grid = grid.window(rng.uniform(-0.5, 0.5, 3), grid.shape)
    voxels = blur(torch.from_numpy(scan.voxels), scan.grid, COARSE_BLUR_VOXELS * spacing, grid).numpy()
    return replace(chest, scan=Image(voxels, grid))


class SimulatedPairs(Samples):
    """Each epoch, `length` samples from `breaths` new pairs. With `known`, their labels are the true fields.

    Each worker simulates the pairs that it needs. None is made twice if `breaths` is a multiple of the workers
    times the batch size.

    Args:
        data: The scans.
        spacing: The preprocessing's, in millimetres. Finer detail is not simulated.
    """

    def __init__(
        self,
        data: Sequence[Any],
        preprocessing: Callable[..., Any],
        spacing: Sequence[float],
        length: int,
        breaths: int,
        known: bool,
        transform: Any = None,
        seed: int = 0,
    ) -> None:
        super().__init__(data, transform, length, seed)
        self.preprocessing, self.breaths, self.known = preprocessing, breaths, known
        self.chests = [_reduced(load_chest(scan_file(scan)), min(spacing)) for scan in data]
        self.pool: dict[int, tuple[int, Sample]] = {}

    def _simulate(self, epoch: int, number: int) -> Sample:
        rng = np.random.default_rng([self.seed, epoch, number, 1])
        inhaled = self.chests[(epoch * self.breaths + number) % len(self.chests)]
        result = exhale(inhaled, Breath.random(rng), rng)
        fixed, moving = Chest.of(result.scan, result.lungs), inhaled
        if rng.random() < COARSE_SCANNER_SHARE:
            spacing = rng.uniform(*COARSE_VOXEL_MM)[[0, 1, 1]]
            fixed, moving = _coarsened(fixed, spacing, rng), _coarsened(moving, spacing, rng)
        backwards = rng.random() < 0.5
        if backwards:
            fixed, moving = moving, fixed
        alignment = align(fixed, moving)
        alignment[:3, 3] += rng.normal(0, ALIGNMENT_ERROR_MM, 3)
        prepared = prepare_chests(self.preprocessing, Pair(fixed, moving), given_alignment=alignment)
        sample = {IMAGE: plain(prepared[IMAGE])}
        if self.known:
            grid, truth = grid_of(prepared[IMAGE]), result.lung_motion
            truth = truth.inverse(grid.covering(grid.corners(), INVERSE_MM)) if backwards else truth
            sample[LABEL] = field_label(prepared, truth, fixed)
        return sample

    def whole(self, epoch: int, index: int) -> Sample:
        number = index % self.breaths
        if number not in self.pool or self.pool[number][0] != epoch:
            self.pool[number] = epoch, self._simulate(epoch, number)
        return dict(self.pool[number][1])
