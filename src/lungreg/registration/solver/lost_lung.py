"""A lung that has collapsed or been removed between the scans has nothing to be matched with."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lungreg.anatomy import Chest
from lungreg.anatomy.masses import midline
from lungreg.pair import Pair

MOST_WIDTH = 0.75  # of the fixed lungs'; with more, the moving scan holds both
LOST_SHARE, PRESENT_SHARE = 0.05, 0.2  # of a scan's lungs, on one side of its spine


def _shares_by_side(chest: Chest) -> tuple[float, float]:
    """How much of the lungs lies to the right of the spine, and how much to the left."""
    right = float((chest.lung_points[:, 0] < chest.midline_x).mean())
    return right, 1 - right


def with_shared_lungs(chests: Pair[Chest]) -> Chest:
    """The fixed chest; less one of its lungs, if the moving scan has none on that side."""
    fixed, moving = chests
    if np.ptp(moving.corners[:, 0]) > MOST_WIDTH * np.ptp(fixed.corners[:, 0]):
        return fixed
    own, other = map(_shares_by_side, chests)
    lost = int(np.argmin(other))
    if other[lost] > LOST_SHARE or min(own) < PRESENT_SHARE:
        return fixed
    fraction, middle = fixed.fraction.clone(), midline(fixed.lungs)
    fraction[..., slice(middle, None) if lost else slice(middle)] = 0
    return replace(fixed, fraction=fraction) if (fraction > 0.5).any() else fixed
