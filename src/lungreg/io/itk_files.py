"""NRRD and MetaImage files, through SimpleITK."""

from __future__ import annotations

import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK

from lungreg.errors import InputError
from lungreg.geometry import Grid
from lungreg.geometry.grid import Array
from lungreg.io.limits import check_size

sitk: Any = SimpleITK  # its functions carry no annotations
_STDERR = threading.Lock()


def _name(path: Path) -> str:
    """SimpleITK aborts the process on a name that is not Unicode."""
    if str(path).encode(errors="replace").decode() != str(path):
        raise InputError(f"The name {str(path)!a} is not valid Unicode. Rename it.")
    return str(path)


@contextmanager
def _complaints_as_error(path: Path) -> Iterator[None]:
    """ITK's C++ prints its complaints, and for a cut compressed MetaImage does nothing else."""
    sys.stderr.flush()
    with _STDERR, tempfile.TemporaryFile("w+", errors="replace") as log:
        stderr = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
        log.seek(0)
        if "Uncompress failed" in log.read():
            raise InputError(f"{path} is truncated or damaged. Copy or export it again.")


def read_itk(path: Path) -> tuple[Array, Grid]:
    """The voxels, with any axes beyond the third in front, and their grid."""
    reader = sitk.ImageFileReader()
    reader.SetFileName(_name(path))
    with _complaints_as_error(path):
        reader.ReadImageInformation()
        check_size(reader.GetSize(), str(path))
        image = reader.Execute()
    voxels = sitk.GetArrayFromImage(image)
    direction = np.reshape(image.GetDirection(), (image.GetDimension(), -1))[:3, :3]
    grid = Grid.from_itk(image.GetSize()[:3], image.GetSpacing()[:3], image.GetOrigin()[:3], direction)
    return (np.moveaxis(voxels, -1, 0) if image.GetNumberOfComponentsPerPixel() > 1 else voxels), grid


def write_itk(path: Path, voxels: Array, grid: Grid) -> None:
    """Write a volume, or vectors shaped (3, *grid.shape)."""
    vectors = voxels.ndim == 4
    image = sitk.GetImageFromArray(np.moveaxis(voxels, 0, -1) if vectors else voxels, isVector=vectors)
    spacing, origin, direction = grid.to_itk()
    image.SetSpacing(spacing)
    image.SetOrigin(origin)
    image.SetDirection(direction)
    try:
        sitk.WriteImage(image, _name(path), True, 1)
    except RuntimeError as error:
        raise OSError(str(error).strip().splitlines()[-1]) from error
