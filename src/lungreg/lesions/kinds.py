"""What may pass for a lesion. The less a finding has changed, the less it may resemble normal anatomy."""

from __future__ import annotations

import numpy as np

from lungreg.anatomy import Chest
from lungreg.anatomy.hounsfield import FAT_HU
from lungreg.anatomy.masses import ENHANCED_HU
from lungreg.geometry import Grid
from lungreg.lesions.layout import HILAR, centrality, enfolded
from lungreg.lesions.measure import Lesion
from lungreg.lesions.outline import ALL_AROUND, LARGEST_GLASS_MM, OPEN_NECK
from lungreg.lesions.patches import ball_diameter, blur_mm, values_on
from lungreg.lesions.regions import BULKY_MM, WIDE_WAIST

LEAST_MM, LEAST_BLURS, LEAST_VOXELS = 2.4, 3.2, 5  # what is smaller than any of these may be noise or aliasing
LEAST_GLASS_MM = 5.0  # below this, ground glass looks like a vessel's partial volume
LARGEST_MM = 110.0  # beyond this it is consolidation, and no mass
DENSE_CONTRAST_HU = 450.0  # above the lung; what is fainter has the limits of ground glass
GLASS_CONTRAST_HU = 190.0  # and what is fainter than this is haze
STABLE_FROM_MM = 5.0  # smaller nodules are too like junctions of vessels to list, unless they change
COMPACT = 0.62  # the largest ball in a lesion, against a ball of its volume, by diameter
MASS_MM = 6.5  # the depth from which a lesion may lie broadly against other tissue
ALONE = 0.95  # a bright lesion with this much of its surface against lung is calcified
ATTACHED = 0.75  # a lesion with less of its surface against lung rests on the pleura
JUNCTION = 0.75  # a junction of vessels may look round up to this share of the widest vessel's thickness
ENFOLDED = 0.5  # the share of a lesion that lies within the lungs' outline; less of the aorta or the spine does

# Each of these is interpolated in the centrality.
WIDEST_VESSEL_MM = (0.0, 0.5, 0.75), (3.5, 5.5, 8.0)  # as a radius
MISMATCH_MM = (0.2, 0.5), (1.0, 3.5)  # half the thickness of a mismatch at the pleura
FREE_NODULE = (0.25, 0.7), (0.62, 0.82)  # the least share of the surface that lies against lung
FREE_MASS = (0.25, 0.7), (0.55, 0.74)
FREE_LUMP = (3.5, MASS_MM), (0.56, 0.3)  # the same for a lump that is new, in its depth


def smallest_mm(grid: Grid) -> float:
    """The diameter of the smallest lesion that a scan's voxels can show."""
    return float(max(LEAST_MM, LEAST_BLURS * blur_mm(grid).max(), ball_diameter(LEAST_VOXELS * grid.spacing.prod())))


def is_compact(lesion: Lesion) -> bool:
    return 2 * lesion.depth_mm > COMPACT * lesion.diameter_mm


def _in_vessels(lesion: Lesion, chest: Chest) -> float:
    """Its thickness, against that of the widest vessel that far from the hilum."""
    return float(lesion.depth_mm / np.interp(centrality(chest, lesion.centre), *WIDEST_VESSEL_MM))


def _is_a_mass(lesion: Lesion, chest: Chest) -> bool:
    """Thicker than any vessel there; and near the hilum, which branches, compact as well."""
    is_thick = lesion.is_solid and _in_vessels(lesion, chest) > 1
    return is_thick and (is_compact(lesion) or centrality(chest, lesion.centre) < HILAR)


def is_no_vessel(lesion: Lesion, chest: Chest) -> bool:
    """It ends, or is a mass. At the hilum, what branches and had to be cut from a trunk does not end."""
    outline = lesion.outline
    is_plump = lesion.depth_mm > BULKY_MM or (is_compact(lesion) and _in_vessels(lesion, chest) > JUNCTION)
    ends = is_plump and outline.waist < WIDE_WAIST and outline.free > ALL_AROUND
    if lesion.depth_mm <= BULKY_MM or centrality(chest, lesion.centre) < HILAR:
        ends = ends or outline.neck < OPEN_NECK
    elif outline.waist and not is_compact(lesion):
        ends = False
    return ends or _is_a_mass(lesion, chest)


def stands_alone(lesion: Lesion | None) -> bool:
    """Such an outline owes nothing to the field, or to the tissue around it."""
    if lesion is None or lesion.origin != "found":
        return False
    return lesion.outline.free > ALL_AROUND and lesion.outline.neck < OPEN_NECK


def is_distinct(lesion: Lesion, least_free: float = 0.52) -> bool:
    """Enough, if it has changed: larger than the scan's blur, and more than a thickening of the pleura."""
    least, most = smallest_mm(lesion.scan.grid), LARGEST_MM
    if lesion.outline.tissue_hu - lesion.outline.lung_hu < DENSE_CONTRAST_HU:
        least, most = max(least, LEAST_GLASS_MM), LARGEST_GLASS_MM
    return least <= lesion.diameter_mm <= most and lesion.outline.free > least_free


def is_beyond_mismatch(lesion: Lesion, chest: Chest) -> bool:
    """Whether a lump that only one visit has is thicker than the heart's or the diaphragm's motion could make it."""
    if lesion.outline.free > ATTACHED:
        return is_distinct(lesion)
    least_mm = np.interp(centrality(chest, lesion.centre), *MISMATCH_MM)
    is_thick = lesion.depth_mm > least_mm * max(1, chest.scan.grid.spacing[0] / 4)
    return bool(is_thick and is_distinct(lesion, least_free=float(np.interp(lesion.depth_mm, *FREE_LUMP))))


def stands_out(lesion: Lesion, chest: Chest) -> bool:
    """Whether more of it lies against lung than of a bulge of the pleura, or of a vessel's root, at that place."""
    least_free = FREE_MASS if lesion.depth_mm > MASS_MM and _is_a_mass(lesion, chest) else FREE_NODULE
    return bool(lesion.outline.free > np.interp(centrality(chest, lesion.centre), *least_free))


def is_convincing(lesion: Lesion, chest: Chest) -> bool:
    """Enough even if it has not: no vessel, and no bulge of the heart, the hilum, the aorta or a bone."""
    outline, is_mass = lesion.outline, lesion.depth_mm > MASS_MM
    is_large = lesion.diameter_mm >= max(STABLE_FROM_MM, 1.3 * smallest_mm(lesion.scan.grid))
    is_faint = outline.tissue_hu - outline.lung_hu <= GLASS_CONTRAST_HU
    is_enhanced = outline.tissue_hu >= ENHANCED_HU and outline.free <= ALONE
    is_fat = outline.tissue_hu < FAT_HU and is_mass and outline.free < ATTACHED
    is_outside = values_on(enfolded(chest), outline.grid)[outline.inside].mean() < ENFOLDED
    if is_faint or is_enhanced or is_fat or is_outside:
        return False
    return bool(is_distinct(lesion) and is_large and stands_out(lesion, chest) and is_no_vessel(lesion, chest))
