"""Grids, images and deformations in LPS millimetres. See docs/coordinates.md."""

from lungreg.geometry.deformation import Deformation
from lungreg.geometry.grid import Grid
from lungreg.geometry.image import Image

__all__ = ["Deformation", "Grid", "Image"]
