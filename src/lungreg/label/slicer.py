"""The order in which 3D Slicer holds a scan's slices, and so counts a click's."""

from __future__ import annotations

import numpy as np

from lungreg.geometry import Grid, Image


def is_left_handed(grid: Grid) -> bool:
    """As are most NIfTI files from dcm2niix. A grid's axes are slice, row and column, the reverse of Slicer's."""
    return bool(np.linalg.det(grid.steps) > 0)


def right_handed(scan: Image) -> Image:
    """Slicer reverses the slices of a left-handed file since 5.8. Given this, every version counts them alike."""
    if not is_left_handed(scan.grid):
        return scan
    return Image(scan.voxels[::-1], scan.grid.reordered([0, 1, 2], [0]), scan.name)
