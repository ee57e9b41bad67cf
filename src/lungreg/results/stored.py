"""The two fields of a result, and what is needed to use them once the scans are gone."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from lungreg import __version__
from lungreg.errors import InputError
from lungreg.geometry import Deformation, Grid, Image
from lungreg.io.images import DicomImage, PathLike, read_field, write_field
from lungreg.io.tables import read_text

FORMAT_VERSION = 1
RECORD = "result.json"


@dataclass(frozen=True, eq=False)
class Source:
    """Where a scan came from, and its own grid. `series_uid` is empty unless it was DICOM."""

    path: str
    grid: Grid
    series_uid: str = ""
    instance_uids: tuple[str, ...] = ()  # only where the series holds other scans too

    @classmethod
    def of(cls, scan: Image) -> Source:
        path = str(Path(scan.name).resolve()) if os.path.exists(scan.name) else scan.name
        if not isinstance(scan, DicomImage):
            return cls(path, scan.grid)
        series = scan.series
        folder = os.path.commonpath([Path(header.filename).resolve() for header in series.headers])
        instances = [str(header.SOPInstanceUID) for header in series.headers] if series.is_part else []
        return cls(folder, scan.grid, series.uid, tuple(instances))

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Source:
        grid = Grid.from_itk(*(record[key] for key in ("size", "spacing", "origin", "direction")))
        return cls(record["path"], grid, record["series_uid"], tuple(record["instance_uids"]))

    def record(self) -> dict[str, Any]:
        dicom = {"series_uid": self.series_uid, "instance_uids": self.instance_uids}
        geometry = dict(zip(("spacing", "origin", "direction"), self.grid.to_itk(), strict=True))
        return {"path": self.path, "size": self.grid.shape[::-1], **geometry, **dicom}


@dataclass(frozen=True, eq=False)
class Fields:
    """`forward` leads from the fixed scan to the moving one, and `inverse` back."""

    fixed: Source
    moving: Source
    forward: Deformation
    inverse: Deformation
    verdict: str
    reasons: list[str]

    def record(self) -> dict[str, Any]:
        inputs = {"fixed": self.fixed.record(), "moving": self.moving.record()}
        return {"verdict": self.verdict, "reasons": self.reasons, "inputs": inputs}

    def write_fields(self, folder: Path) -> None:
        write_field(folder / "field.nii.gz", self.forward)
        write_field(folder / "inverse_field.nii.gz", self.inverse)

    def write_bare(self, folder: Path) -> None:
        """A new folder with just what `load_result` needs."""
        folder.mkdir(parents=True)
        self.write_fields(folder)
        write_record(folder / RECORD, self.record())


def write_record(path: Path, record: dict[str, Any]) -> None:
    """A JSON file, headed by the format's version and those of the software."""
    versions = {"lungreg": __version__, "torch": version("torch"), "numpy": np.__version__}
    text = json.dumps({"format_version": FORMAT_VERSION, **record, "versions": versions}, indent=2, allow_nan=False)
    path.write_text(text + "\n", "utf-8")


def read_record(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"{path.parent} is not a lungreg result: it has no {path.name}.")
    try:
        record = json.loads(read_text(path))
        newer = record["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or is not lungreg's ({error}).") from error
    if newer:
        raise InputError(f"{path} has format version {record['format_version']}; upgrade lungreg to open it.")
    return dict(record)


def load_result(folder: PathLike | Fields) -> Fields:
    """Open a folder that `register` wrote, or one phase's folder of a motion model."""
    if isinstance(folder, Fields):
        return folder
    folder = Path(folder)
    record = read_record(folder / RECORD)
    try:
        fixed, moving = (Source.from_record(record["inputs"][side]) for side in ("fixed", "moving"))
        verdict, reasons = record["verdict"], record["reasons"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / RECORD} is damaged: it lacks {error}.") from error
    forward, inverse = (read_field(folder / name) for name in ("field.nii.gz", "inverse_field.nii.gz"))
    return Fields(fixed, moving, forward, inverse, verdict, reasons)
