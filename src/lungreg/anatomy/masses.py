"""Tumours and consolidation, which a threshold leaves out of the lungs. Arrays are in standard orientation."""

from __future__ import annotations

from collections.abc import Iterator

import cc3d
import numpy as np

from lungreg.anatomy.hounsfield import BONE_EDGE_HU, FAT_HU
from lungreg.geometry import Grid
from lungreg.geometry import morphology as morph
from lungreg.geometry.distance import depth, gap, within
from lungreg.geometry.grid import Array

ENVELOPE_MM = 45.0  # a ball of this radius cannot enter the dent that a large mass makes in a lung
DEPTHS_MM = (14.0, 8.0, 3.5)  # a dent is parted from its neighbours wherever it is shallower than each of these
SAG, MOST_SAG_MM = 0.5, 6.0
DENSE_BONE_HU = 250.0  # a tumour that has taken up contrast stays under this
ENHANCED_HU = 110.0  # denser than this is contrast in a vessel, or bone
COMPACT = 0.68  # the largest ball in a mass, against a ball of its volume, by diameter; the hilum branches

# The share of a dent's surface that the lung must cover
ENCLOSED = 0.83  # no organ is covered this far
COVERED_MEDIALLY = 0.68  # beside the mediastinum, whose organs dent the lungs too
COVERED = 0.58
COVERED_IF_COMPACT = 0.45

MEDIAL = 0.5  # the share of a lung's width that counts as beside the mediastinum


def midline(lungs: Array) -> int:
    """The column between the two lungs. If there is only one, it is at that side towards which its apex leans."""
    profile, (slices, _, side) = lungs.sum((0, 1)), morph.box_around(lungs)
    third = (side.stop - side.start) // 3
    middle = side.start + third + int(profile[side.start + third : side.stop - third].argmin())
    if profile[middle] < 0.5 * min(profile[: middle + 1].max(), profile[middle:].max()):
        return middle
    apex = lungs[(slices.start + 4 * slices.stop) // 5 : slices.stop].sum((0, 1))
    columns = np.arange(len(profile))
    return int(side.stop if columns @ apex / apex.sum() > columns @ profile / profile.sum() else side.start)


def envelope(lungs: Array, grid: Grid, radius_mm: float = ENVELOPE_MM) -> Array:
    """The lungs with their dents filled. Each is closed alone, or the mediastinum would fill."""
    closed, middle = np.zeros_like(lungs), midline(lungs)
    for columns in (np.s_[:middle], np.s_[middle:]):
        lung = lungs[..., columns]
        if lung.any():
            box = morph.box_around(lung)
            closed[..., columns][box] = morph.close(lung[box], radius_mm, grid.spacing)
    return closed


def _cores(mask: Array, margin: Array) -> Iterator[tuple[tuple[slice, ...], Array]]:
    """Each island's box with a margin of voxels, and the island within that."""
    labels, _ = morph.components(mask)
    for label, sides in enumerate(cc3d.statistics(labels)["bounding_boxes"][1:], 1):
        near = tuple(slice(max(side.start - pad, 0), side.stop + pad) for side, pad in zip(sides, margin, strict=True))
        yield near, labels[near] == label


def _is_a_mass(part: Array, lungs: Array, hu: Array, depth_mm: float, is_medial: bool, grid: Grid) -> bool:
    against_lung = morph.grow(lungs)[morph.grow(part) & ~part].mean()
    radius_mm = np.cbrt(part.sum() * grid.spacing.prod() * 3 / (4 * np.pi))
    is_compact = depth_mm > COMPACT * radius_mm
    if against_lung > ENCLOSED:
        return True
    if np.percentile(hu[part], 75) < FAT_HU or np.median(hu[part]) > ENHANCED_HU:
        return False
    if is_medial:
        return bool(is_compact and against_lung > COVERED_MEDIALLY)
    return bool(against_lung > (COVERED_IF_COMPACT if is_compact else COVERED))


def with_masses(lungs: Array, hu: Array, grid: Grid) -> Array:
    """The lungs with the tumours and consolidation that dent them. All are on the `grid`, of about 3 mm.

    A dent counts if it is soft tissue and mostly covered by lung. One that merges with the hilum does not.
    """
    box, middle, whole = morph.box_around(lungs, 3), midline(lungs), lungs.copy()
    dents = (envelope(lungs, grid) & ~lungs & (hu < DENSE_BONE_HU))[box]
    lungs, hu, grid = lungs[box], hu[box], grid.crop(box)
    inward, masses = depth(dents, 2 * DEPTHS_MM[0], grid), np.zeros_like(dents)
    from_middle = np.abs(np.arange(box[2].start, box[2].stop) - middle)
    for least_mm in DEPTHS_MM:
        for near, core in _cores(inward > least_mm, np.ceil((least_mm + 6) / grid.spacing).astype(int)):
            part = within(core, 1.3 * least_mm + 3, grid) & dents[near]
            lung_width = from_middle[lungs[near[0]][core.any((1, 2))].any((0, 1))].max(initial=0)
            is_medial = bool(from_middle[near[2]][core.any((0, 1))].mean() < MEDIAL * lung_width)
            if _is_a_mass(part, lungs[near], hu[near], float(inward[near][core].max()), is_medial, grid):
                masses[near] |= part
    if masses.any():
        # The envelope sags over a mass, the more the farther from the lung.
        sag_mm = np.minimum(SAG * gap(lungs, MOST_SAG_MM / SAG, grid), MOST_SAG_MM)
        whole[box] |= (gap(masses, MOST_SAG_MM, grid) <= sag_mm) & (masses | (hu > FAT_HU)) & (hu < BONE_EDGE_HU)
    return morph.fill_holes(whole)
