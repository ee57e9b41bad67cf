"""`model_motion`: every phase registered to the reference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from lungreg.errors import InputError
from lungreg.geometry import Deformation
from lungreg.io.images import PathLike
from lungreg.io.phases import read_phases
from lungreg.method import Method
from lungreg.motion.checks import check_coverage, with_sorting_check
from lungreg.motion.cycle import smooth_around_cycle
from lungreg.motion.doses import mean_dose, read_doses
from lungreg.motion.model import MotionModel
from lungreg.motion.targets import follow, phase_named, read_target
from lungreg.pipeline import checked
from lungreg.results.registration import Registration
from lungreg.runtime import Clock, side_by_side
from lungreg.segmentation import Chest
from lungreg.solver.pair import inverse_field

SMOOTHING_VOXELS = 0.3


def _register_phases(chests: Sequence[Chest], reference: int, method: Method) -> list[Deformation]:
    """Outwards from the reference in both directions, each phase starting from its neighbour's field."""
    count, fixed = len(chests), method.subject(chests[reference])
    fields: dict[int, Deformation] = {}

    def outwards(steps: range) -> None:
        guess = None
        for phase in ((reference + step) % count for step in steps):
            guess = fields[phase] = method.forward(fixed, method.subject(chests[phase]), guess=guess).to("cpu")
            progress.update()

    with tqdm(desc="phases", total=count - 1, disable=None, leave=False) as progress:
        side_by_side(outwards, [range(1, count // 2 + 1), range(-1, -((count + 1) // 2), -1)])
    grid = fields[(reference + 1) % count].grid
    fields[reference] = Deformation(torch.zeros(3, *grid.shape), grid)
    return [fields[phase].on(grid) for phase in range(count)]


def model_motion(
    scans: Any,
    *,
    reference: str | int | None = None,
    target: Any = None,
    structure: str | None = None,
    target_phase: str | int | None = None,
    doses: Sequence[PathLike] | None = None,
    weights: Sequence[float] | None = None,
    hu_offset: float = 0,
    **options: Any,
) -> MotionModel:
    """A motion model from a 4D-CT's folder, a 4D NIfTI, or a list of scans. Nothing is written.

    The options are those of `lungreg motion`; see docs/motion.md.
    """
    if (weights is not None and doses is None) or (target is None and (structure or target_phase is not None)):
        raise InputError("--weights needs --doses, and --structure and --target-phase need --target.")
    clock = Clock()
    with clock.stage("startup"):
        method = Method.of(**options)
    with clock.stage("read"):
        phases, aside = read_phases(scans, hu_offset)
        chosen = None if reference is None else phase_named(phases, reference)
        drawing = None if target is None else read_target(target, structure, target_phase, phases)
        given = None if doses is None else read_doses(doses, weights, phases)
    with clock.stage("register"):
        chests = side_by_side(Chest.of, [phase.scan for phase in phases])
        check_coverage(phases, chests)
        home = int(np.argmin([chest.lung_ml for chest in chests])) if chosen is None else chosen
        fixed, times = chests[home], np.array([phase.time for phase in phases])
        limit_mm = SMOOTHING_VOXELS * float(fixed.scan.grid.spacing.mean())
        forward = smooth_around_cycle(_register_phases(chests, home, method), times, home, limit_mm)
        forward, others = side_by_side(Deformation.unfolded, forward), [n for n in range(len(phases)) if n != home]
        inverse = side_by_side(lambda n: inverse_field(forward[n], fixed, chests[n]), others)
        inverse.insert(home, forward[home])

    def check(n: int) -> Registration:
        sides = (phases[home].scan, phases[n].scan), (fixed, chests[n]), (forward[n], inverse[n])
        return with_sorting_check(checked(*sides, method.options(), clock))

    with clock.stage("check"):
        pairs = {phases[n].name: pair for n, pair in zip(others, side_by_side(check, others), strict=True)}
        followed = follow(drawing, forward, inverse, phases[home].scan.grid) if drawing else None
        dose = mean_dose(given, forward, home, fixed) if given else None
    names = [phase.name for phase in phases]
    scans = [phase.scan for phase in phases]
    return MotionModel(
        names, times, forward, names[home], scans[home], scans, chests, pairs, aside, followed, dose, clock
    )
