"""Studies on a DICOMweb server. A study is a CT series, and its label the newest DICOM SEG that references it."""

from __future__ import annotations

import datetime as dt
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.valuerep import DT

from lungreg.errors import InputError
from lungreg.geometry import Image
from lungreg.io.dicom.seg import can_reference, read_seg, segment_label, write_seg
from lungreg.io.images import DicomImage, read_image, write_image
from lungreg.label.dicomweb import Archive, Listed
from lungreg.label.names import BACKGROUND, Labels, numbered
from lungreg.label.slicer import right_handed
from lungreg.label.uploads import read_label

_CACHED_SCANS = 3  # a pair, and the next visit
_MOST_SCOUTS = 4  # files in a series of scout views or dose reports


@dataclass(frozen=True)
class _Seg:
    written: str
    series: Listed
    uid: str
    references: list[str]
    names: list[str]


def _date_after(dataset: pydicom.Dataset, earlier: _Seg) -> None:
    """The newest SEG counts, and an earlier one may be dated ahead of this machine's clock, as by another zone's."""
    if f"{dataset.ContentDate}{dataset.ContentTime}" <= earlier.written:
        with suppress(ValueError):
            after = DT(earlier.written) + dt.timedelta(seconds=1)
            dataset.ContentDate, dataset.ContentTime = f"{after:%Y%m%d}", f"{after:%H%M%S}"


class WebStudies:
    """It has the methods of `FolderStudies`, and those of MONAI Label's datastore that viewers reach."""

    DEFAULT_MOVING = "(the patient's earlier series)"

    def __init__(self, archive: Archive, scratch: Path) -> None:
        self.archive, self.scratch = archive, scratch
        self._fetch = lru_cache(_CACHED_SCANS)(self._download)
        self._segs_in = cache(self._read_segs)
        self.series: dict[str, Listed] = {}
        self.segs: list[_Seg] = []
        self.refresh()

    def refresh(self, study: Any = None) -> None:
        """For a study that is known, only its patient's series are asked for, as an archive may be large."""
        known = self.series.get(str(study))
        query = known.patient_query() if known else {}

        def stays(one: Listed) -> bool:
            return bool(known and query and not one.is_of_same_patient(known))

        series = [*filter(stays, self.series.values()), *self.archive.series("CT", **query)]
        segs = {seg.uid: seg for seg in self.segs if stays(seg.series)}
        segs |= {seg.uid: seg for one in self.archive.series("SEG", **query) for seg in self._segs_in(one)}
        self.series = {one.uid: one for one in sorted(series, key=lambda one: one.title)}
        self.segs = sorted(segs.values(), key=lambda seg: (seg.written, seg.uid))

    def _read_segs(self, series: Listed) -> list[_Seg]:
        return [
            _Seg(
                f"{header.get('ContentDate', '')}{header.get('ContentTime', '')}",
                series,
                str(header.SOPInstanceUID),
                [str(one.get("SeriesInstanceUID")) for one in header.get("ReferencedSeriesSequence", [])],
                [segment_label(one) for one in header.get("SegmentSequence", [])],
            )
            for header in self.archive.headers(series)
        ]

    def _download(self, series: Listed) -> tuple[DicomImage, tempfile.TemporaryDirectory[str]]:
        """The folder goes when the scan leaves the cache."""
        folder, name = tempfile.TemporaryDirectory(dir=self.scratch), f"The series {series.title}"
        self.archive.download(series, Path(folder.name))
        try:
            scan = read_image(folder.name)
        except InputError as error:
            raise InputError(str(error).replace(folder.name, name)) from error
        assert isinstance(scan, DicomImage)
        return DicomImage(scan.voxels, scan.grid, name, series=scan.series), folder

    def _is_scout(self, series: Listed) -> bool:
        if not 0 < series.instances <= _MOST_SCOUTS:
            return False
        return all(int(header.get("NumberOfFrames") or 1) == 1 for header in self.archive.headers(series))

    def titles(self) -> dict[str, str]:
        return {series.title: uid for uid, series in self.series.items()}

    def find(self, title: Any) -> str:
        study = self.titles().get(str(title), str(title))
        if study not in self.series:
            raise InputError(f'There is no study "{title}". Name a CT on the server by its SeriesInstanceUID.')
        return study

    def scan(self, study: str) -> DicomImage:
        return self._fetch(self.series[study])[0]

    def other(self, study: str | None, named: str | None, earlier_visit: bool) -> str:
        """By default the patient's last earlier series with a label or, for an `earlier_visit`, its largest series."""
        now = self.series[self.find(study)]
        own = [one for one in self.series.values() if one.is_of_same_patient(now)]
        if named not in (None, self.DEFAULT_MOVING):
            chosen = self.series[self.find(named)]
            if chosen not in own:
                raise InputError("The option moving names a series of another patient, or of one without an ID.")
            if earlier_visit and now.is_before(chosen):
                raise InputError("The option moving names a later series. Open the later one, and name the earlier.")
            return chosen.uid
        earlier = [one for one in own if one.may_be_of_same_person(now) and one.is_before(now)]
        if earlier_visit:
            fitting = (one for one in earlier if one.is_visit_before(now))
            ranked = sorted(fitting, key=lambda one: (one.date, one.study_time, one.instances))
        else:
            fitting = (one for one in earlier if self._newest_seg(one.uid))
            ranked = sorted(fitting, key=lambda one: (one.date, one.study_time, one.time, one.number))
        for one in reversed(ranked):
            if not self._is_scout(one):
                return one.uid
        missing = "earlier study" if earlier_visit else "earlier series with a label"
        raise InputError(f"This patient has no {missing}. Name another series with the option moving.")

    def _newest_seg(self, study: str) -> _Seg | None:
        drawn = (seg for seg in reversed(self.segs) if study in seg.references)
        return next((seg for seg in drawn if seg.series.is_of_same_patient(self.series[study])), None)

    def label(self, study: str) -> Labels | None:
        """Where segments overlap, the smaller shows."""
        if (seg := self._newest_seg(study)) is None:
            return None
        grid = self.scan(study).grid
        segments = read_seg(self.archive.instance(seg.series, seg.uid), grid.spacing[0])
        numbers, voxels = numbered(name for name, _ in segments), np.zeros(grid.shape, np.uint16)
        for name, mask in sorted(segments, key=lambda segment: -np.count_nonzero(segment[1].voxels)):
            framed = Image(np.pad(mask.voxels, 1), mask.grid.window([-1] * 3, np.add(mask.grid.shape, 2)))
            if name != BACKGROUND:
                box = grid.box(framed.grid.corners())
                voxels[box][framed.on(grid.crop(box)).voxels > 0.5] = numbers[name]
        return Labels.of(Image(voxels, grid, "The saved label"), {value: name for name, value in numbers.items()})

    def label_names(self) -> list[str]:
        """From the oldest SEG on, so that a new one changes no number."""
        used = (seg for seg in self.segs if any(study in self.series for study in seg.references))
        return [name for seg in used for name in seg.names if name != BACKGROUND]

    def holds(self, study: str, scan: Image) -> bool:
        raise InputError("With a DICOMweb server, tasks take only its series. Send the scan there, and open it.")

    def add_image(self, image_id: str, image_filename: str, image_info: dict[str, Any]) -> str:
        raise InputError("With a DICOMweb server, scans are added there, as DICOM.")

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]) -> str:
        """Each label is a new SEG, so none is lost."""
        if label_tag != "final":
            raise InputError("With a DICOMweb server a label has no tag: once saved, it is the series' label.")
        study = self.find(image_id)
        scan = self.scan(study)
        label = read_label(Path(label_filename), label_info, scan)
        if not label.names:
            raise InputError("The label is empty, and a DICOM SEG cannot be.")
        if not can_reference(scan.series):
            raise InputError(f"{scan.name} lacks the UIDs by which a DICOM SEG would reference it.")
        numbers = numbered(label.names.values())
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            path, names = Path(folder, "label.dcm"), {value: name for name, value in numbers.items()}
            write_seg(path, label.renumbered(numbers), names, scan.series, lesions=False)
            dataset = pydicom.dcmread(path)
        if earlier := self._newest_seg(study):
            _date_after(dataset, earlier)
        self.archive.store(dataset)
        return study

    def get_image_uri(self, image_id: str) -> str:
        """Slicer takes a scan as one file."""
        scan, folder = self._fetch(self.series[self.find(image_id)])
        if not (path := Path(folder.name, "scan.nii.gz")).exists():
            write_image(path, right_handed(scan))
        return str(path)

    def get_image_info(self, image_id: str) -> dict[str, Any]:
        series = self.series[self.find(image_id)]
        uids = {"StudyInstanceUID": series.study_uid, "SeriesInstanceUID": series.uid}
        return uids | {"PatientID": series.patient, "StudyDate": series.date, "name": f"{series.uid}.nii.gz"}

    def update_image_info(self, image_id: str, info: dict[str, Any]) -> None:
        """DICOMweb has no place for a note of who opened a series."""

    def get_unlabeled_images(self, *filters: Any) -> list[str]:
        return [study for study in self.series if not self._newest_seg(study)]

    def status(self) -> dict[str, Any]:
        return {"total": len(self.series), "completed": len(self.series) - len(self.get_unlabeled_images())}

    def json(self) -> dict[str, Any]:
        return {"objects": {uid: {"image": {"info": self.get_image_info(uid)}, "labels": {}} for uid in self.series}}

    def datalist(self) -> list[dict[str, Any]]:
        raise InputError("A DICOMweb server has no list of files to train on.")
