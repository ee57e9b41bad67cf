"""Reading the files that clients send."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from lungreg.errors import InputError
from lungreg.geometry import Image
from lungreg.geometry import morphology as morph
from lungreg.io.images import read_image
from lungreg.label.names import Labels, names_in

SUFFIXES = (".nii.gz", ".nii", ".nrrd")


def suffix_of(name: str) -> str:
    for suffix in SUFFIXES:
        if name.endswith(suffix):
            return suffix
    raise InputError(f"An upload's name must end in one of {', '.join(SUFFIXES)}.")


def _nrrd_header(path: Path) -> str:
    with path.open(encoding="utf-8", errors="replace") as file:
        return "".join(takewhile(lambda line: line != "\n", file))


def read_upload(path: Path) -> Image:
    """A NRRD header may name any file on the server as its data, so only one that holds its own is read."""
    if suffix_of(path.name) == ".nrrd":
        header = _nrrd_header(path)
        if not header.startswith("NRRD") or re.search(r"^\s*data ?file\s*:", header, re.I | re.M):
            raise InputError("The upload is not a NRRD file that holds its own voxels.")
    image = read_image(path)
    return Image(image.voxels, image.grid, "The upload")


def segment_names(path: Path) -> dict[int, str]:
    """The names inside Slicer's `.seg.nrrd`, whose values need not follow the order of its segments."""
    header = _nrrd_header(path) if path.suffix == ".nrrd" else ""
    names = dict(re.findall(r"^Segment(\d+)_Name:=(.*)$", header, re.M))
    values = re.findall(r"^Segment(\d+)_LabelValue:=(\d+)$", header, re.M)
    return {int(value): names[segment] for segment, value in values if segment in names}


def read_label(path: Path, info: Mapping[str, Any], scan: Image) -> Labels:
    """An uploaded label for `scan`."""
    label = Labels.of(read_upload(path), names_in(info) | segment_names(path))
    if label.names and not scan.grid.contains(label.image.crop(morph.box_around(label.image.voxels > 0)).grid.centre):
        raise InputError("The label lies outside the study's scan. Is it another study's?")
    return label


def is_same_scan(one: Image, other: Image) -> bool:
    """Slicer saves a scan anew, perhaps in another format or with an axis flipped."""
    one, other = one.standard(), other.standard()
    return one.grid.matches(other.grid) and np.array_equal(one.voxels, other.voxels)
