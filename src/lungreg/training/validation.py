"""Scoring a network on whole pairs, through the same steps as `lungreg register --norefine`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from monai.engines import Evaluator
from torch import nn

from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import resample
from lungreg.io.datasets import ScanFile
from lungreg.method import Method
from lungreg.networks.model import Model
from lungreg.quality.measures import landmark_errors, measure
from lungreg.segmentation import Chest
from lungreg.solver.align import align
from lungreg.solver.gauss_newton import with_prior
from lungreg.solver.pair import inverse_field, whole_field
from lungreg.training.breathing import Breath, exhale
from lungreg.training.study import Study, load_chest
from lungreg.transforms import PreparePair

SIMULATED_BREATHS = 4


@dataclass(frozen=True)
class Case:
    fixed: Chest
    moving: Chest
    fixed_points: Array | None
    moving_points: Array | None


def _real(fixed: ScanFile, moving: ScanFile) -> Case:
    return Case(load_chest(fixed), load_chest(moving), fixed.read_points(), moving.read_points())


def _simulated(scan: ScanFile, number: int) -> Case:
    rng, chest = np.random.default_rng([number, 2]), load_chest(scan)
    result = exhale(chest, Breath.random(rng), rng)
    return Case(Chest.of(result.scan, result.lungs), chest, *result.landmarks(300, rng))


def validation_cases(study: Study, most: int | None = None) -> list[Callable[[], Case]]:
    """Each case is read or simulated when it is called. Of too many, `most` are taken evenly."""
    if study.pairing == "simulated":
        scans = [scan for patient in study.validation for scan in patient.scans]
        cases = [partial(_simulated, scan, number) for number, scan in enumerate(SIMULATED_BREATHS * scans)]
    else:
        cases = [partial(_real, *pair) for pair in study.pairs(study.validation, "exhale")]
    return [cases[n] for n in np.linspace(0, len(cases) - 1, min(most or len(cases), len(cases))).astype(int)]


class PairEvaluator(Evaluator):
    """Dice, the network's own folds before the guard removes them, and landmark error."""

    def __init__(
        self, device: torch.device, cases: list[Callable[[], Case]], network: nn.Module, preprocessing: PreparePair
    ) -> None:
        super().__init__(device, cases, decollate=False)
        self.model, self.rows = Model(network, preprocessing), list[dict[str, float]]()
        self.method = Method.of(self.model, refine=False, region="lungs", device=device)

    def _iteration(self, engine: Any, batchdata: Any) -> dict[str, float]:
        case: Case = batchdata()
        fixed, moving, prior = case.fixed, case.moving, align(case.fixed, case.moving)
        lungs = with_prior(self.model.estimate(fixed, moving, prior, self.method.device), prior)
        inside = torch.from_numpy(fixed.mask_on(lungs.grid).voxels > 0)
        forward = whole_field(self.method.subject(fixed), self.method.subject(moving), prior, lungs, thorax=False).to(
            "cpu"
        )
        quality, _ = measure(fixed, moving, forward, inverse_field(forward, fixed, moving))
        row = {
            "dice": quality.dice,
            "folded_percent": 100 * float((lungs.jacobian().cpu()[inside] <= 0).float().mean()),
        }
        if case.fixed_points is not None and case.moving_points is not None:
            row["landmark_mm"] = float(landmark_errors(forward, case.fixed_points, case.moving_points).mean())
        self.rows.append(row)

        depth, rows, columns = lungs.grid.shape
        plane = lungs.grid.window([0, rows // 2, 0], [depth, 1, columns])
        views = [resample(chest.hu, chest.grid, plane) for chest in (fixed, moving)]
        views.append(forward.pull(moving.hu, moving.grid, plane))
        self.picture = ((torch.cat(views, 2)[:, 0].flip(0) + 1000) / 1200).clamp(0, 1)
        return row

    def evaluate(self) -> dict[str, float]:
        """Each figure's mean over the cases that have it."""
        self.rows.clear()
        self.run()
        names = dict.fromkeys(name for row in self.rows for name in row)
        return {name: float(np.mean([row[name] for row in self.rows if name in row])) for name in names}
