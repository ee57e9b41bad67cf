"""What `model_motion` returns, and the folder that it saves."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from lungreg.anatomy import Chest
from lungreg.geometry import Image
from lungreg.io.dicom.objects import write_dicom
from lungreg.io.images import DicomImage, ImageWriter
from lungreg.io.tables import write_table
from lungreg.motion import maps, planning
from lungreg.motion.cycle import RECORD, Cycle
from lungreg.motion.doses import METHOD, MeanDose
from lungreg.motion.gating import gating_windows
from lungreg.motion.sorting import LEAST_PHASES
from lungreg.motion.target_match import TargetCheck
from lungreg.motion.targets import Target
from lungreg.motion.ventilation import Ventilation, ventilation
from lungreg.radiotherapy.rtdose import BREATHED, dose_object
from lungreg.registration.checks.verdict import worst
from lungreg.registration.result import CONFIDENCE_STEP, Registration
from lungreg.registration.saving import Savable
from lungreg.report.cover import PLAIN, Cover
from lungreg.report.layers import dose_layer
from lungreg.report.motion import Breath, Followed, motion_report
from lungreg.runtime.clock import Clock

_RANGE = "{x:.1f} mm left-right, {y:.1f} front-back and {z:.1f} head-foot"
_MAPS = ("reference", "reference_lungs", "amplitude", "ventilation_jacobian", "ventilation_density")


@dataclass(frozen=True, eq=False, kw_only=True)
class MotionModel(Cycle, Savable):
    """A `Cycle` with its scans and checks. `pairs` holds each other phase's registration, by name.

    `gated_phases` holds the places of the phases that the user chose for the ITV, if any.
    """

    RECORD: ClassVar[str] = RECORD
    FILES: ClassVar[tuple[str, ...]] = (
        *(f"{name}.nii.gz" for name in (*_MAPS, "dose", "dose_outside")),
        *planning.FILES,
        *(RECORD, "phases", "dose.dcm", "lung_volume.csv", "gating.csv", "report.html"),
    )

    scans: list[Image] = field(repr=False)
    chests: list[Chest] = field(repr=False)
    pairs: dict[str, Registration] = field(repr=False)
    set_aside: list[str]
    gated_phases: list[int]
    target: Target | None
    target_check: TargetCheck | None
    dose: MeanDose | None = field(repr=False)
    clock: Clock = field(repr=False)

    @property
    def verdict(self) -> str:
        of_target = "check" if self.target_check and self.target_check.reasons else "ok"
        return worst([of_target, *(pair.verdict for pair in self.pairs.values())])

    @property
    def reasons(self) -> list[str]:
        phases = defaultdict(list)
        for name, pair in self.pairs.items():
            for reason in pair.reasons:
                phases[reason].append(name)
        own = [f"Phase{'s' * (len(names) > 1)} {', '.join(names)}: {reason}" for reason, names in phases.items()]
        return own + (self.target_check.reasons if self.target_check else [])

    @property
    def covers(self) -> str:
        """What the verdict speaks for."""
        in_each = min((pair.covers for pair in self.pairs.values()), key=len)
        sorting = "the sorting of slices into phases" if len(self.names) >= LEAST_PHASES else "gross sorting artefacts"
        return "; ".join(
            [f"in each phase, {in_each}", sorting, *([self.target_check.covers()] if self.target_check else [])]
        )

    @property
    def chest(self) -> Chest:
        return self.chests[self.names.index(self.reference)]

    @cached_property
    def ventilation(self) -> Ventilation:
        return ventilation(self.chest, self.chests, self.fields, self._confidences)

    @cached_property
    def gating(self) -> list[dict[str, Any]]:
        """The rows of `gating.csv`."""
        return gating_windows(self, self.target, self.chest.lung_points)

    @property
    def _confidences(self) -> list[Image | None]:
        return [self.pairs[name].coarse_confidence if name in self.pairs else None for name in self.names]

    def _target_notes(self, target: Target, check: TargetCheck) -> list[str]:
        drawn = f"drawn on phase {self.names[target.phase]}"
        notes = [
            f"{label if len(target.labels) > 1 else 'The target'}, {drawn}, moves {_RANGE.format(**spans)}."
            for label, spans in target.ranges_mm().items()
        ]
        over = f" over phases {', '.join(self.names[n] for n in self.gated_phases)}" * bool(self.gated_phases)
        notes.append(
            f"The ITV{over} holds {target.volume_ml(target.itv_depth())} ml, and lies on phase {self.reference}."
        )
        for label, matches in check.matches.items():
            if whole := [name for name, match in zip(self.names, matches or [], strict=False) if match.shift_mm]:
                notes.append(f'In phase {", ".join(whole)}, "{label}" is moved whole, which matches the image better.')
        return notes

    def notes(self) -> list[str]:
        """What the user must know that is no fault."""
        notes = []
        if self.verdict == "failed":
            notes.append("No mid-position CT, ventilation, target or dose is written, because a phase failed.")
        else:
            if self.target and self.target.depths and self.target_check:
                notes += self._target_notes(self.target, self.target_check)
            notes += [f"No ventilation map by {name}: {why}." for name, why in self.ventilation.withheld().items()]
        if self.verdict != "failed" and self.dose:
            notes.append(f"Dose: {METHOD.lower()}. Interplay with the beam's own timing is not modelled.")
            if off := [name for name, share in zip(self.names, self.dose.shares, strict=True) if not share]:
                notes.append(f"The beam is taken to be off in phase {', '.join(off)}.")
            if self.dose.record["one_for_all"]:
                notes.append("One dose stands for all phases: the tissue moves through it, and does not change it.")
            leaving, beyond = (
                self.dose.record[f"{key}_dose_grid_ml"] for key in ("tissue_leaving_a", "lung_outside_the")
            )
            if leaving or beyond:
                notes.append(
                    f"{leaving} ml of tissue leaves a dose grid in some phase, where its dose counts as zero (see "
                    f"dose_outside.nii.gz), and {beyond} ml of lung lies outside the reference's dose grid."
                )
        if not isinstance(self.scan, DicomImage):
            notes.append(
                "The MIP, the average, the mid-position CT and any ITV are NIfTI only: DICOM output needs DICOM input."
            )
        return notes

    def phases(self) -> list[dict[str, Any]]:
        rows = []
        for name, time, chest in zip(self.names, self.times, self.chests, strict=True):
            row = {"name": name, "percent": round(100 * float(time), 4), "lung_ml": round(chest.lung_ml, 1)}
            pair = self.pairs.get(name)
            rows.append(row | ({"verdict": pair.verdict, **asdict(pair.quality)} if pair else {}))
        return rows

    def record(self) -> dict[str, Any]:
        record: dict[str, Any] = {"reference": self.reference, "verdict": self.verdict, "reasons": self.reasons}
        record |= {"covers": self.covers, "notes": self.notes(), "set_aside": self.set_aside, "phases": self.phases()}
        if self.verdict != "failed":
            record |= {"ventilation": self.ventilation.record(), "gating": [row for row in self.gating if row["best"]]}
        if self.verdict != "failed" and self.target:
            record["target"] = self.target.record(self.names)
        if self.verdict != "failed" and self.target_check:
            record["target"]["match"] = asdict(self.target_check)["matches"]
        if self.verdict != "failed" and self.dose:
            record["dose"] = self.dose.record
        return record | {"options": next(iter(self.pairs.values())).options}

    def report(self, cover: Cover = PLAIN) -> str:
        target, dose = (None, None) if self.verdict == "failed" else (self.target, self.dose)
        followed = None
        if target:
            depths = [Image(depth.numpy(), target.grid) for depth in target.depths]
            itv = Image(target.itv_depth().numpy(), target.grid) if depths else None
            followed = Followed(target.labels, target.positions, depths, itv)
        layers = [dose_layer(dose.dose, "Gy" if dose.like.DoseUnits == "GY" else "(relative)")] if dose else []
        doubts = [self.pairs[name].doubts if name in self.pairs else [] for name in self.names]
        reference = self.names.index(self.reference)
        breath = Breath(self.chests, self.fields, self._confidences, doubts, reference, followed, layers)
        return motion_report(breath, cover, self.record())

    def write_files(self, folder: Path, write: ImageWriter) -> None:
        planner = planning.PlanningWriter(folder, write, self.scan)
        self._write_model(folder, write)
        self._write_projections(planner)
        if self.verdict == "failed":
            return
        lungs, withheld = self.chest.mask_on(self.scan.grid), self.ventilation.withheld()
        for name in self.ventilation.maps.keys() - withheld.keys():
            write(f"ventilation_{name}", self.ventilation.on(name, lungs))
        write_table(folder / "gating.csv", list(self.gating[0]), self.gating)
        planner.scan("mid_position", maps.mid_position(self, self.chest, self.chests), "mid-position CT")
        if target := self.target:
            planner.through_phases(target, self.names, [chest.source.grid for chest in self.chests])
        if target and target.depths:
            planner.outline("itv", target, target.itv_depth(), planner.series, "ITV", "CTV")
            middle = planner.series_of("mid_position")
            planner.outline("mid_position_target", target, maps.mid_position_depth(self, target), middle, "GTV", "GTV")
        if self.dose:
            self._write_dose(folder, write, self.dose)

    def _write_model(self, folder: Path, write: ImageWriter) -> None:
        write("reference", self.scan)
        for name, pair in self.pairs.items():
            pair.write_bare(folder / "phases" / name)
            confidence = pair.coarse_confidence
            write(f"phases/{name}/confidence", confidence.on(confidence.grid, CONFIDENCE_STEP))
        write_table(folder / "lung_volume.csv", ["name", "percent", "lung_ml"], self.phases())
        write("reference_lungs", self.chest.whole_mask_on(self.scan.grid))
        write("amplitude", maps.amplitude(self).on(self.scan.grid, step=1 / 32))

    def _write_projections(self, planner: planning.PlanningWriter) -> None:
        """These need no registration, so they hold whatever the verdict."""
        gated = [self.scans[phase] for phase in self.gated_phases]
        for ending, scans in {"": self.scans, **({"_gated": gated} if gated else {})}.items():
            highest, mean = maps.projections(scans, self.scan.grid)
            planner.scan(f"mip{ending}", highest, f"MIP of {len(scans)} phases")
            planner.scan(f"average{ending}", mean, f"average of {len(scans)} phases")

    def _write_dose(self, folder: Path, write: ImageWriter, dose: MeanDose) -> None:
        assert isinstance(self.scan, DicomImage)
        write("dose", dose.dose)
        write("dose_outside", dose.outside)
        comment = BREATHED.format(verdict=worst([self.verdict, *dose.earlier_verdicts]))
        dataset = dose_object(dose.dose, dose.like, self.scan.series, comment, ~dose.outside.voxels)
        write_dicom(folder / "dose.dcm", dataset)
