"""Studies in a folder. No upload replaces a scan, and a label that is replaced is kept."""

from __future__ import annotations

import datetime as dt
import json
import re
import shutil
import tempfile
from functools import lru_cache
from pathlib import Path
from typing import Any

from monailabel.datastore.local import LocalDatastore

from lungreg.errors import InputError
from lungreg.geometry import Image
from lungreg.io.images import read_image, write_image
from lungreg.label.names import Labels, names_in
from lungreg.label.slicer import is_left_handed, right_handed
from lungreg.label.uploads import SUFFIXES, is_same_scan, read_label, read_upload, segment_names

_SAVED_TAGS = ("final", "original")  # the user's own label comes before a task's
_LABEL_SUFFIXES = (*SUFFIXES, ".seg.nrrd")


def _check_name(name: str) -> None:
    if not re.fullmatch(r"[^./\\:\x00-\x1f][^/\\\x00-\x1f]{0,199}", name):
        raise InputError(f'"{name}" cannot be the name of a file in the studies folder. Rename it.')


def _files(folder: Path, study: str, suffixes: tuple[str, ...] = SUFFIXES) -> list[Path]:
    return [path for suffix in suffixes if (path := folder / f"{study}{suffix}").exists()]


class FolderStudies(LocalDatastore):
    # A viewer sends a list's first entry unasked, and these files do not say whose they are.
    DEFAULT_MOVING = "(choose a study)"

    def __init__(self, folder: str, scratch: Path) -> None:
        super().__init__(folder, extensions=[f"*{suffix}" for suffix in SUFFIXES])
        self.folder, self.scratch = Path(folder), scratch
        self._for_slicer = lru_cache(1)(self._right_handed_file)
        self._known: dict[tuple[str, int, str], dict[int, str]] = {}

    def refresh(self, study: Any = None) -> None:
        """A folder is quickly listed whole, whichever `study` is needed."""
        super().refresh()

    def titles(self) -> dict[str, str]:
        """Each study, by what a viewer's list shows. A Mac leaves a `._` file beside each that it copies."""
        return {study: study for study in sorted(self.list_images()) if not study.startswith("._")}

    def find(self, title: Any) -> str:
        if title not in self.list_images():
            raise InputError(f'There is no study "{title}". Name a file in the studies folder, without its suffix.')
        return str(title)

    def _file(self, study: str) -> Path:
        first, *others = _files(self.folder, study)
        for other in others:
            if not is_same_scan(read_image(first), read_image(other)):
                raise InputError(f"{first.name} and {other.name} are different scans of one name. Rename one.")
        return first

    def scan(self, study: str) -> Image:
        return read_image(self._file(study))

    def _right_handed_file(self, path: Path, version: int) -> tuple[Path, tempfile.TemporaryDirectory[str]]:
        """A copy, if one is needed. Its folder goes when it leaves the cache."""
        scan, folder = read_image(path), tempfile.TemporaryDirectory(dir=self.scratch)
        if is_left_handed(scan.grid):
            path = Path(folder.name, path.name)
            write_image(path, right_handed(scan))
        return path, folder

    def get_image_uri(self, image_id: str) -> str:
        """The file that Slicer opens."""
        path = self._file(self.find(image_id))
        return str(self._for_slicer(path, path.stat().st_mtime_ns)[0])

    def get_image_info(self, image_id: str) -> dict[str, Any]:
        path = Path(self.get_image_uri(image_id))
        return dict(super().get_image_info(image_id)) | {"path": str(path), "name": path.name}

    def other(self, study: str | None, named: str | None, earlier_visit: bool) -> str:
        """The study to register to `study`. A script may name none if there is only one."""
        others = [one for one in self.titles() if one != study]
        if named is None and len(others) == 1:
            return others[0]
        if named in (None, self.DEFAULT_MOVING):
            raise InputError(f"Name the other study with the option moving: {', '.join(others) or 'none fits'}.")
        return self.find(named)

    def _label_files(self, study: str, tag: str) -> list[Path]:
        return _files(self.folder / "labels" / tag, study, _LABEL_SUFFIXES)

    def _saved(self, study: str) -> tuple[Path, dict[str, Any]] | None:
        """The label's file, and what was saved with it. Of several files, the last submitted must be the newest."""
        for tag in _SAVED_TAGS:
            if files := self._label_files(study, tag):
                info, newest = self.get_label_info(study, tag), max(files, key=lambda path: path.stat().st_mtime_ns)
                if len(files) > 1 and newest.name != info.get("name"):
                    listed = " and ".join(path.name for path in files)
                    raise InputError(f"labels/{tag} holds {listed} for one study. Remove all but one.")
                return newest, info
        return None

    def label(self, study: str) -> Labels | None:
        if (saved := self._saved(study)) is None:
            return None
        path, info = saved
        return Labels.of(read_image(path), names_in(info) | segment_names(path))

    def _names(self, study: str) -> dict[int, str]:
        """Only a label's voxels say which values it has, so it is read once for each time that it changes."""
        try:
            if (saved := self._saved(study)) is None:
                return {}
            path, info = saved
            version = str(path), path.stat().st_mtime_ns, json.dumps(info)
            if version not in self._known and (label := self.label(study)):
                self._known[version] = label.names
            return self._known[version]
        except InputError:  # it must not keep viewers from connecting; a task that needs it says what is wrong
            return {}

    def label_names(self) -> list[str]:
        """In the order of their values, so that studies that agree keep their numbers."""
        return [name for _, name in sorted(pair for study in self.titles() for pair in self._names(study).items())]

    def holds(self, study: str, scan: Image) -> bool:
        return study in self.list_images() and is_same_scan(scan, self.scan(study))

    def add_image(self, image_id: str, image_filename: str, image_info: dict[str, Any]) -> str:
        _check_name(image_id)
        self.refresh()
        if self.holds(image_id, read_upload(Path(image_filename))):
            return image_id
        if _files(self.folder, image_id):
            raise InputError(f'Another scan is already called "{image_id}". Rename your volume, and send it again.')
        return str(super().add_image(image_id, image_filename, image_info))

    def _set_aside(self, study: str, tag: str) -> None:
        """None stays: a link would be written through, and a file of another suffix be taken for the label."""
        kept = self.folder / "replaced" / f"{dt.datetime.now():%Y-%m-%d_%H%M%S.%f}" / tag
        for path in self._label_files(study, tag):
            kept.mkdir(parents=True, exist_ok=True)
            (kept / f"{study}.json").write_text(json.dumps(self.get_label_info(study, tag)))
            shutil.copy2(path, kept)
            path.unlink()

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]) -> str:
        _check_name(label_tag)
        study, file = self.find(image_id), Path(label_filename)
        scan = self.scan(study)
        label = read_label(file, label_info, scan)
        if is_left_handed(scan.grid) and label.image.grid.matches(right_handed(scan).grid):
            # Programs that pair the two files by index need the label in the scan's own order.
            write_image(file, Image(label.image.voxels[::-1], scan.grid))
            label_info |= {"label_info": [{"name": name, "idx": value} for value, name in label.names.items()]}
        self._set_aside(study, label_tag)
        return str(super().save_label(study, label_filename, label_tag, label_info))
