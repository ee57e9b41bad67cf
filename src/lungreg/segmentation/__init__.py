"""Finding the lungs, by thresholding and morphology."""

from lungreg.segmentation.lungs import Chest

__all__ = ["Chest"]
