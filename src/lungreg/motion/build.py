"""`model_motion`: every phase registered to the reference."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch

from lungreg.anatomy import Chest
from lungreg.errors import InputError
from lungreg.geometry import Deformation
from lungreg.geometry.grid import Array
from lungreg.io.datasets.phases import read_phases
from lungreg.io.images import PathLike
from lungreg.motion.checks import check_coverage, check_near_lungs, check_one_acquisition
from lungreg.motion.cycle import smooth_around_cycle
from lungreg.motion.doses import mean_dose, read_doses
from lungreg.motion.drawing import read_target
from lungreg.motion.gating import chosen_phases
from lungreg.motion.model import MotionModel
from lungreg.motion.pairing import read_masks
from lungreg.motion.sorting import with_sorting_checks
from lungreg.motion.target_match import check_target
from lungreg.motion.targets import follow
from lungreg.registration.options import Options
from lungreg.registration.pipeline import register_runs, segment_all
from lungreg.registration.result import Registration
from lungreg.runtime.clock import Clock
from lungreg.runtime.threads import side_by_side

SMOOTHING_VOXELS = 0.3


def _with_reference(fields: dict[int, Deformation]) -> list[Deformation]:
    """All phases' fields in order, on one grid; the one that is missing is the reference's, which does not move."""
    finest = max(fields.values(), key=lambda field: field.vectors.numel())
    still = Deformation(torch.zeros_like(finest.vectors), finest.grid)
    return [fields.get(phase, still).on(finest.grid) for phase in range(len(fields) + 1)]


def _register_phases(
    chests: Sequence[Chest], times: Array, reference: int, options: Options, clock: Clock
) -> dict[int, Registration]:
    """Outwards from the reference in both directions, each phase starting from its neighbour's field."""
    count = len(chests)
    later = [(reference + step) % count for step in range(1, count // 2 + 1)]
    earlier = [(reference - step) % count for step in range(1, (count + 1) // 2)]
    order = list(chain(later, earlier))
    limit_mm = SMOOTHING_VOXELS * float(chests[reference].scan.grid.spacing.mean())

    def smoothed(fields: list[Deformation]) -> list[Deformation]:
        cycle = smooth_around_cycle(_with_reference(dict(zip(order, fields, strict=True))), times, reference, limit_mm)
        return side_by_side(Deformation.unfolded, [cycle[phase] for phase in order])

    runs = [[chests[phase] for phase in run] for run in (later, earlier) if run]
    results = register_runs(chests[reference], runs, options, clock, revise=smoothed)
    with clock.stage("check"):
        return with_sorting_checks(dict(sorted(zip(order, results, strict=True))), chests, reference)


def model_motion(
    scans: Any,
    *,
    series: str | int | Sequence[str | int] | None = None,
    masks: Any = None,
    reference: str | int | None = None,
    target: Any = None,
    structure: str | Sequence[str] | None = None,
    target_phase: str | int | None = None,
    phases: str | Sequence[str | int] | None = None,
    doses: PathLike | Sequence[PathLike] | None = None,
    weights: Sequence[float] | None = None,
    hu_offset: float = 0,
    same_patient: bool = False,
    **options: Any,
) -> MotionModel:
    """A respiratory motion model. Nothing is written. See docs/motion.md.

    Args:
        scans: A 4D-CT's folder, a 4D NIfTI, or a list of scans.
        series: Where the export holds several reconstructions, one series of the wanted one, by number, UID or
            part of its description; or a list with one for each phase.
        masks: Your own lung masks: a list with one for each phase, their folder, or a 4D file.
        reference: The name of the phase that the others are registered to; by default that of the smallest lungs.
        target: A mask, an RTSTRUCT, a points file or points in LPS millimetres, to follow through the breath.
        structure: Which structure of the RTSTRUCT, or several.
        target_phase: The name of the phase that a mask or points were drawn on.
        phases: Those that the ITV and the mean dose cover, by name or as a run such as "30-70"; by default all.
        doses: An RTDOSE of the whole plan for each phase, or one for all.
        weights: Each dose's share of the time; by default equal over `phases`.
        hu_offset: Hounsfield units to add to every voxel.
        same_patient: Whether to accept DICOM whose patient IDs differ.
        options: As for `register`.

    Example:
        >>> model = lungreg.model_motion("4dct", target="rtstruct.dcm", structure="GTV")
        >>> model.save("itv")
    """
    if (weights is not None and doses is None) or (target is None and (structure or target_phase is not None)):
        raise InputError("--weights needs --doses, and --structure and --target-phase need --target.")
    clock = Clock()
    with clock.stage("startup"):
        chosen = Options.checked(**options)
    with clock.stage("read"):
        breath = read_phases(scans, hu_offset, series)
        breath.check_patient([], same_patient)
        check_one_acquisition(breath)
        lungs = None if masks is None else read_masks(masks, breath)
        home = None if reference is None else breath.index(reference)
        gated = [] if phases is None else chosen_phases(phases, breath)
        doses = [doses] if isinstance(doses, str | os.PathLike) else doses
        drawing = None if target is None else read_target(target, structure, target_phase, breath, same_patient)
        given = None if doses is None else read_doses(doses, weights, breath, same_patient)
        if given and gated and weights is None:
            given = given.gated(gated)
    chests = segment_all(breath.scans, lungs or [None] * len(breath.scans), clock)
    with clock.stage("check"):
        check_coverage(breath.names, chests)
    if home is None:
        home = int(np.argmin([chest.lung_ml for chest in chests]))
    pairs = _register_phases(chests, breath.times, home, chosen, clock)
    forward = _with_reference({phase: pair.forward for phase, pair in pairs.items()})
    inverse = [pairs[phase].inverse if phase in pairs else forward[home] for phase in range(len(chests))]
    with clock.stage("check"):
        followed, target_check = None, None
        if drawing:
            target_check = check_target(drawing, breath.names, forward, inverse, chests, pairs)
            followed = follow(drawing, forward, inverse, breath.scans[home].grid, target_check.shifts())
            followed = replace(followed, itv_phases=gated)
        if chosen.region == "lungs":
            check_near_lungs(chests[home], home, followed, given)
        return MotionModel(
            names=breath.names,
            times=breath.times,
            fields=forward,
            reference=breath.names[home],
            scan=breath.scans[home],
            scans=breath.scans,
            chests=chests,
            gated_phases=gated,
            pairs={breath.names[phase]: pair for phase, pair in pairs.items()},
            set_aside=breath.set_aside,
            target=followed,
            target_check=target_check,
            dose=mean_dose(given, forward, home, chests[home]) if given else None,
            clock=clock,
        )
