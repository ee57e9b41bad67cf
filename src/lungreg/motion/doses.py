"""The dose that tissue receives over a breath, by direct dose mapping."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydicom import Dataset

from lungreg.anatomy import Chest
from lungreg.anatomy.hounsfield import SKIN_HU
from lungreg.errors import InputError
from lungreg.geometry import Deformation, Image
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import resample
from lungreg.io.datasets.phase_names import labels_of, without_direction
from lungreg.io.datasets.phases import FourDCT, last_number
from lungreg.io.dicom.series import Series
from lungreg.io.images import DicomImage, PathLike
from lungreg.motion.pairing import order_by_file_names
from lungreg.radiotherapy.rtdose import (
    check_distinct,
    mapping_verdict,
    plans_of,
    read_dose,
    read_plan_dose,
    referenced_series,
    whole_voxels,
)

METHOD = "Time-weighted mean over the breath, by direct dose mapping"
MOST_PEAK_RATIO = 1.25  # breathing changes a plan's highest dose by a few percent


@dataclass(frozen=True)
class PhaseDoses:
    """The whole plan's dose on each phase, in the phases' order, and each one's share of the time."""

    headers: list[Dataset]
    doses: list[Image]
    weights: Array

    def gated(self, phases: Sequence[int]) -> PhaseDoses:
        """With the beam on in these phases alone."""
        shares = self.weights * np.isin(np.arange(len(self.weights)), phases)
        return replace(self, weights=shares / shares.sum())


@dataclass(frozen=True)
class MeanDose:
    """`outside` marks the tissue that leaves a dose grid in some phase, where its dose counts as zero."""

    dose: Image
    outside: Image
    like: Dataset
    shares: Array
    earlier_verdicts: list[str]
    record: dict[str, object]


def _plans(header: Dataset) -> str:
    return ", ".join(plans_of(header))


def _check_alike(headers: Sequence[Dataset]) -> None:
    """Recomputing a plan on each phase gives one plan UID for all, or one for each."""
    check_distinct(headers, "Give each phase's own, or one dose alone for all.")
    units, plans = {f"{h.get('DoseUnits')} {h.get('DoseType')}" for h in headers}, set(map(_plans, headers))
    if len(units) > 1:
        raise InputError(f"The doses have different units ({'; '.join(sorted(units))}), so they cannot be averaged.")
    if len(plans) not in (1, len(headers)):
        raise InputError(
            f"The doses are of {len(plans)} plans ({'; '.join(sorted(plans))}): neither one for all, nor one each."
        )


def _check_one_prescription(headers: Sequence[Dataset], doses: Sequence[Image]) -> None:
    """Where each dose has a plan UID of its own, only the doses can show that the plans differ."""
    peaks = np.array([dose.voxels.max() for dose in doses])
    if len(set(map(_plans, headers))) > 1 and peaks.max() > MOST_PEAK_RATIO * peaks.min():
        high, low = (headers[int(n)].filename for n in (peaks.argmax(), peaks.argmin()))
        raise InputError(
            f"{high} peaks at {peaks.max():.3g} and {low} at {peaks.min():.3g}: they are of different plans."
        )


def _labelled_phases(headers: Sequence[Dataset], phases: FourDCT) -> list[str | None]:
    """The name of the phase that each dose's description states, or the label itself if there is no such phase."""
    names = {
        label: name
        for name, time in zip(phases.names, phases.times, strict=True)
        for label in (name, f"{round(100 * time):02}" if last_number(name) == round(100 * time) else None)
        if label and re.fullmatch(r"\d+(In|Ex)?", label)
    }
    names |= {end: f"{end}In" for end in ("00", "100") if f"{end}In" in names and f"{end}Ex" not in names}
    labels = labels_of(headers)
    is_part_of_plans_name = len(set(labels)) == 1 and labels[0] not in names  # as in "Boost 80%"
    if len(set(names.values())) < len(phases.names) or is_part_of_plans_name:
        return [None] * len(headers)
    return [label and names.get(label, names.get(without_direction(label), label)) for label in labels]


def _order(paths: Sequence[PathLike], headers: Sequence[Dataset], phases: FourDCT, series: list[Series]) -> list[int]:
    """Each phase's place among the doses: by what their headers say, by their files' names, or as given."""
    claims = _labelled_phases(headers, phases)
    for n, header in enumerate(headers):
        if len(referenced := referenced_series(header, series)) == 1:
            name = phases.names[referenced[0]]
            if claims[n] not in (None, name):
                raise InputError(f"{paths[n]} is labelled as phase {claims[n]}, but references phase {name}.")
            claims[n] = name
    if set(claims) == set(phases.names):
        return [claims.index(name) for name in phases.names]
    order = order_by_file_names(paths, phases) or list(range(len(paths)))
    for name, n in zip(phases.names, order, strict=True):
        if claims[n] not in (None, name):
            raise InputError(
                f"{paths[n]} says that it is the dose on phase {claims[n]}, but is given for phase {name}. "
                f"Give one dose for each of the phases {', '.join(phases.names)}."
            )
    return order


def read_doses(
    paths: Sequence[PathLike], weights: Sequence[float] | None, phases: FourDCT, same_patient: bool = False
) -> PhaseDoses:
    """Each weight belongs to the dose in its place, or with one dose for all to the phase in its place."""
    names = phases.names
    series = [scan.series for scan in phases.scans if isinstance(scan, DicomImage)]
    if len(series) < len(names):
        raise InputError("--doses needs the 4D-CT as DICOM, so that each dose can be checked against its scan.")
    shares = np.ones(len(names)) if weights is None else np.array(weights, float)
    if len(paths) not in (1, len(names)) or len(shares) != len(names):
        raise InputError(
            f"Give one dose, and one weight if any, for each of the phases {', '.join(names)}; or one dose for all."
        )
    if not (np.isfinite(shares).all() and shares.min() >= 0 and shares.sum() > 0):
        raise InputError("The weights are shares of time: none may be negative, and not all zero.")
    headers = [read_plan_dose(Path(path)) for path in paths]
    phases.check_patient([(str(header.filename), header) for header in headers], same_patient)
    if len(headers) == 1:
        own = next((one for one in series if one.frame_uid == headers[0].get("FrameOfReferenceUID")), series[0])
        return PhaseDoses(headers * len(names), [read_dose(headers[0], own)] * len(names), shares / shares.sum())
    _check_alike(headers)
    order = _order(paths, headers, phases, series)
    headers = [headers[n] for n in order]
    doses = list(map(read_dose, headers, series))
    _check_one_prescription(headers, doses)
    return PhaseDoses(headers, doses, shares[order] / shares.sum())


def mean_dose(given: PhaseDoses, fields: Sequence[Deformation], reference: int, chest: Chest) -> MeanDose:
    """On the grid of the reference phase's dose."""
    grid = given.doses[reference].grid
    total, outside = np.zeros(grid.shape, np.float32), np.zeros(grid.shape, bool)
    for weight, header, dose, forward in zip(given.weights, given.headers, given.doses, fields, strict=True):
        mapped = forward.warp(dose, grid, outside=np.nan).voxels
        outside |= np.isnan(mapped) & (weight > 0)
        if weight and (whole := whole_voxels(header)) is not None:
            outside |= forward.warp(whole, grid).voxels < 0.5
        total += np.float32(weight) * np.nan_to_num(mapped)
    outside &= (resample(chest.hu, chest.grid, grid) > SKIN_HU).numpy() | chest.mask_on(grid).voxels.view(bool)
    uncovered = ~grid.contains(chest.grid.index_to_world(np.argwhere(chest.lungs)))
    record = {
        "method": METHOD,
        "instance_uids": [str(header.get("SOPInstanceUID")) for header in given.headers],
        "one_for_all": given.headers[0] is given.headers[-1],
        "weights": given.weights.round(6).tolist(),
        "tissue_leaving_a_dose_grid_ml": round(float(outside.sum()) * grid.voxel_ml, 1),
        "lung_outside_the_dose_grid_ml": round(float(uncovered.sum()) * chest.grid.voxel_ml, 1),
    }
    verdicts = [verdict for header in given.headers if (verdict := mapping_verdict(header))]
    return MeanDose(Image(total, grid), Image(outside, grid), given.headers[reference], given.weights, verdicts, record)
