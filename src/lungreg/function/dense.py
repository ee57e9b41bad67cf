"""Lung that a deep breath out has left too dense for the segmentation's threshold."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch

from lungreg.anatomy import Chest
from lungreg.geometry import morphology as morph

DENSE_LUNG_HU = (-550, -170)  # denser than an airway's lumen, and darker than any fat
LEAST_ML = 10.0  # a smaller patch is a blurred diaphragm or hilum
VESSEL_MM = 6.0
REACH_MM = 60.0


def with_dense_lung(chest: Chest) -> Chest:
    """Add the thick layers of poorly aerated lung that adjoin the lungs. The user's own mask stays as it is."""
    if chest.has_own_mask:
        return chest
    spacing, (low, high) = chest.grid.spacing, DENSE_LUNG_HU
    box = morph.box_around(chest.lungs, REACH_MM / spacing)
    lungs, hu = chest.lungs[box], chest.hu.numpy()[box]
    grey = (hu > low) & (hu < high) & ~lungs
    # Partial volume at the pleura is as grey, but it lies against tissue.
    labels, counts = morph.components(morph.shrink(grey | lungs) & grey)
    adjoins = np.bincount(labels[morph.grow(lungs)], minlength=len(counts)) > 0
    dense = (adjoins & (counts * chest.grid.voxel_ml > LEAST_ML))[labels]
    if not dense.any():
        return chest
    dense = morph.grow(dense) & grey
    dense |= morph.close(dense | lungs, VESSEL_MM, spacing) & morph.dilate(dense, VESSEL_MM, spacing)
    fraction = chest.fraction.clone()
    fraction[box].masked_fill_(torch.from_numpy(dense), 1)
    return replace(chest, fraction=fraction)
