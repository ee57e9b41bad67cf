"""Collections of patients' scans: a folder of patients, or a manifest."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from lungreg.errors import InputError
from lungreg.geometry import Image
from lungreg.geometry.grid import Array
from lungreg.io.images import READABLE, has_suffix
from lungreg.io.scans import read_scan


@dataclass(frozen=True)
class ScanFile:
    """A scan on disk, with its landmarks if it has any."""

    path: Path
    points: Path | None = None

    def read(self) -> Image:
        return read_scan(self.path)

    def read_points(self) -> Array | None:
        from lungreg.io.points import read_points

        return None if self.points is None else read_points(self.points).lps

    def stamp(self) -> list[tuple[str, int, int]]:
        return stamp(self.path)


@dataclass(frozen=True)
class Patient:
    name: str
    scans: tuple[ScanFile, ...]


def stamp(path: Path) -> list[tuple[str, int, int]]:
    """Names, sizes and times, which change when a file or a folder's content does."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]


def stem(path: Path) -> str:
    """A scan's name without its format's suffix."""
    suffixes = [suffix for suffix in READABLE if has_suffix(path, (suffix,))]
    return path.name[: -len(suffixes[0])] if suffixes else path.name


def scans_in(folder: Path) -> list[Path]:
    """The image files and DICOM folders directly inside a folder. Masks are known by their names."""
    from lungreg.io.dicom_series import holds_dicom

    return [
        entry
        for entry in sorted(folder.iterdir())
        if not entry.name.startswith(".")
        and not stem(entry).lower().endswith(("mask", "lungs", "label", "labels"))
        and (holds_dicom(entry) if entry.is_dir() else has_suffix(entry, READABLE))
    ]


def _with_points(scan: Path) -> ScanFile:
    beside = [scan.with_name(f"{stem(scan)}{ending}.csv") for ending in ("_points", "")]
    return ScanFile(scan, next((path for path in beside if path.is_file()), None))


def patients_in(folder: Path) -> list[Patient]:
    """Each subfolder is a patient, and so is each scan that lies in the folder itself."""
    if not folder.is_dir():
        raise InputError(f"The data set {folder} does not exist.")
    patients = []
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            patients.append(Patient(entry.name, tuple(map(_with_points, scans_in(entry)))))
        elif has_suffix(entry, READABLE):
            patients.append(Patient(stem(entry), (_with_points(entry),)))
    if not patients:
        raise InputError(f"The data set {folder} is empty. It needs a folder of scans for each patient.")
    return patients
