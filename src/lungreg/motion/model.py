"""What `model_motion` returns, and the folder that it saves."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from lungreg.geometry import Grid, Image
from lungreg.geometry.sampling import resample
from lungreg.io.atomic import new_folder
from lungreg.io.dicom_objects import item, write_ct_series, write_dicom
from lungreg.io.images import DicomImage, PathLike, image_writer
from lungreg.io.rtdose import dose_object
from lungreg.io.rtstruct import Structure, structure_set
from lungreg.io.tables import write_table
from lungreg.motion import maps
from lungreg.motion.cycle import RECORD, Cycle
from lungreg.motion.doses import METHOD, MeanDose
from lungreg.motion.targets import Target
from lungreg.quality.verdict import worst
from lungreg.report.motion import motion_report
from lungreg.results import stored
from lungreg.results.radiotherapy import cut
from lungreg.results.registration import Registration
from lungreg.runtime import Clock
from lungreg.segmentation import Chest

_RANGE = "{x:.1f} mm left-right, {y:.1f} front-back and {z:.1f} head-foot"
_MAPS = ("reference", "reference_lungs", "amplitude", "ventilation_jacobian", "ventilation_density", "mid_position")
FILES = (
    *(f"{name}.nii.gz" for name in (*_MAPS, "itv", "dose", "dose_outside")),
    *(RECORD, "phases", "target", "mid_position_dicom", "itv.dcm", "dose.dcm"),
    *("lung_volume.csv", "trajectory.csv", "report.html"),
)


@dataclass(frozen=True, eq=False)
class MotionModel(Cycle):
    """A `Cycle` with its scans and checks. `pairs` holds each other phase's registration, by name."""

    scans: list[Image] = field(repr=False)
    chests: list[Chest] = field(repr=False)
    pairs: dict[str, Registration] = field(repr=False)
    set_aside: list[str]
    target: Target | None
    dose: MeanDose | None = field(repr=False)
    clock: Clock = field(repr=False)

    @property
    def verdict(self) -> str:
        return worst(pair.verdict for pair in self.pairs.values())

    @property
    def reasons(self) -> list[str]:
        return [f"Phase {name}: {reason}" for name, pair in self.pairs.items() for reason in pair.reasons]

    @property
    def seconds(self) -> dict[str, float]:
        return self.clock.seconds

    @property
    def chest(self) -> Chest:
        return self.chests[self.names.index(self.reference)]

    def notes(self) -> list[str]:
        """What the user must know that is no fault."""
        notes = []
        if self.verdict == "failed" and (self.target or self.dose):
            notes.append("No target or dose is written, because a phase failed.")
        elif self.target and self.target.depths:
            spans = _RANGE.format(**self.target.ranges_mm()[self.target.labels[0]])
            itv_ml = self.target.volume_ml(self.target.itv_depth())
            notes.append(
                f"The target, drawn on phase {self.names[self.target.phase]}, moves {spans}. "
                f"Its ITV holds {itv_ml} ml, and lies on phase {self.reference}."
            )
        if self.verdict != "failed" and self.dose:
            notes.append(f"Dose: {METHOD.lower()}. Interplay with the beam's own timing is not modelled.")
            leaving, beyond = (
                self.dose.record[f"{key}_dose_grid_ml"] for key in ("tissue_leaving_a", "lung_outside_the")
            )
            if leaving or beyond:
                notes.append(
                    f"{leaving} ml of tissue leaves a dose grid in some phase, where its dose counts as zero (see "
                    f"dose_outside.nii.gz), and {beyond} ml of lung lies outside the reference's dose grid."
                )
        if not isinstance(self.scan, DicomImage):
            notes.append("The mid-position CT and any ITV are NIfTI only: DICOM output needs DICOM input.")
        return notes

    def phases(self) -> list[dict[str, Any]]:
        rows = []
        for name, time, chest in zip(self.names, self.times, self.chests, strict=True):
            row = {"name": name, "percent": round(100 * float(time), 4), "lung_ml": round(chest.lung_ml, 1)}
            pair = self.pairs.get(name)
            rows.append(row | ({"verdict": pair.verdict, **asdict(pair.quality)} if pair else {}))
        return rows

    def save(self, folder: PathLike, *, overwrite: bool = False, report: bool = True) -> Path:
        """Write the model's folder, whole or not at all."""
        usable = self.verdict != "failed"
        target = self.target if usable else None
        with new_folder(Path(folder), overwrite, RECORD, FILES) as scratch:
            record: dict[str, Any] = {"reference": self.reference, "verdict": self.verdict, "reasons": self.reasons}
            record |= {"notes": self.notes(), "set_aside": self.set_aside, "phases": self.phases()}
            with self.clock.stage("write"), image_writer(scratch) as write:
                self._write_model(scratch, write)
                if usable:
                    self._write_mid_position(scratch, write)
                if target:
                    record["target"] = self._write_target(scratch, write, target)
                if self.dose and usable:
                    record["dose"] = self._write_dose(scratch, write, self.dose)
            if report:
                with self.clock.stage("report"):
                    paths = [] if target is None else list(target.positions.swapaxes(0, 1))
                    page = motion_report(self.chest, self.chests, self.fields, paths, **record)
                    (scratch / "report.html").write_text(page, "utf-8")
            options = next(iter(self.pairs.values())).options
            stored.write_record(scratch / RECORD, record | {"options": options, "seconds": self.clock.rounded()})
        return Path(folder)

    def _write_model(self, folder: Path, write: Any) -> None:
        grid = self.scan.grid
        write("reference", self.scan)
        for name, pair in self.pairs.items():
            pair.write_bare(folder / "phases" / name)
        write_table(folder / "lung_volume.csv", ["name", "percent", "lung_ml"], self.phases())
        lungs = self.chest.mask_on(grid)
        write("reference_lungs", lungs)
        write("amplitude", maps.amplitude(self).on(grid, step=1 / 32))
        by_method = zip(("jacobian", "density"), maps.ventilation(self.chest, self.chests, self.fields), strict=True)
        for name, coarse in by_method:
            write(f"ventilation_{name}", Image(coarse.within(grid, step=1 / 1024).voxels * lungs.voxels, grid))

    def _write_mid_position(self, folder: Path, write: Any) -> None:
        middle = maps.mid_position(self, self.chest, self.scans)
        write("mid_position", middle)
        if isinstance(self.scan, DicomImage):
            write_ct_series(folder / "mid_position_dicom", middle, self.scan.series, "lungreg mid-position CT")

    def _write_target(self, folder: Path, write: Any, target: Target) -> dict[str, Any]:
        rows = [
            {"label": label, "phase": name, **dict(zip("xyz", position.tolist(), strict=True))}
            for label, path in zip(target.labels, target.positions.swapaxes(0, 1), strict=True)
            for name, position in zip(self.names, path, strict=True)
        ]
        write_table(folder / "trajectory.csv", list(rows[0]), rows)
        record = {"drawn_on": self.names[target.phase], "range_mm": target.ranges_mm()}
        if not target.depths:
            return record
        (folder / "target").mkdir()
        for name, depth, scan in zip(self.names, target.depths, self.scans, strict=True):
            write(f"target/{name}", target.mask(depth, scan.grid))
        itv = target.itv_depth()
        write("itv", target.mask(itv, self.scan.grid))
        if isinstance(self.scan, DicomImage):
            write_dicom(folder / "itv.dcm", _as_structure_set(itv, target.grid, self.scan))
        volumes = dict(zip(self.names, map(target.volume_ml, target.depths), strict=True))
        return record | {"itv_ml": target.volume_ml(itv), "volume_ml": volumes}

    def _write_dose(self, folder: Path, write: Any, dose: MeanDose) -> dict[str, Any]:
        assert isinstance(self.scan, DicomImage)
        write("dose", dose.dose)
        write("dose_outside", dose.outside)
        write_dicom(folder / "dose.dcm", dose_object(dose.dose, dose.like, self.scan.series, METHOD))
        return dose.record


def _as_structure_set(depth: Tensor, grid: Grid, scan: DicomImage) -> Any:
    contours = cut(lambda plane: resample(depth, grid, plane), grid.corners(), scan.grid, scan.series)
    kind = item(ObservationNumber=1, ReferencedROINumber=1, RTROIInterpretedType="CTV", ROIInterpreter="")
    return structure_set([Structure(1, "ITV", [255, 128, 0], contours, [kind])], scan.series, "lungreg ITV")
