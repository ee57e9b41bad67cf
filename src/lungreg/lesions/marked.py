"""Following the lesions that the user marked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lungreg.anatomy import Chest
from lungreg.anatomy.hounsfield import SOFT_TISSUE_HU
from lungreg.errors import InputError
from lungreg.geometry import Image
from lungreg.geometry import morphology as morph
from lungreg.geometry.grid import Array
from lungreg.lesions.classes import Change, doubt
from lungreg.lesions.follow import Site, follow, found_at, steps_from
from lungreg.lesions.intervals import Interval, chests_of
from lungreg.lesions.kinds import is_convincing, is_distinct, is_no_vessel
from lungreg.lesions.layout import enfolded
from lungreg.lesions.marks import Mark
from lungreg.lesions.measure import Lesion
from lungreg.lesions.merged import ONE_LESION, counted_once
from lungreg.lesions.outline import LEAST_CONTRAST_HU, Outline, free_share, lung_density
from lungreg.lesions.patches import blur_mm, share_on, values_on, widened
from lungreg.lesions.regions import BULKY_MM, DENSEST_LUNG_HU, Seed

GUESSES_MM = (3.0, 6.0, 12.0, 24.0)  # of the depth of the lesion at a point
AIM_MM = 2.0  # how far a point may miss its lesion
LEAST_FREE = 0.4  # less than the search asks for, since the user says that there is a lesion
BEYOND_LUNGS_MM = 15.0  # further than this outside the lungs and their dents, a point is in the mediastinum or the wall
LIKE_A_VESSEL = doubt("What lies at this mark goes on, as a vessel or the hilum does. If it is a lesion, outline it.")
AS_FREE = 0.05  # outlines whose free surface differs by less are equally good, and the larger is the whole


def as_drawn(chest: Chest, mask: Image) -> Lesion:
    """The user's outline, on the scan's own voxels, with its volume kept whatever grid it came on."""
    scan = chest.scan
    grid = widened(scan.grid.covering(mask.grid.corners()), 3 * blur_mm(scan.grid))
    split = np.ceil(grid.spacing / mask.grid.standard().spacing - 0.01)
    grid = grid.window((1 / split - 1) / 2, grid.shape * split, 1 / split)
    share, hu = share_on(mask, grid).round(3), values_on(scan, grid)
    share *= mask.voxels.sum() * mask.grid.voxel_ml / (share.sum() * grid.voxel_ml)
    inside = share >= min(0.5, share.max())
    reach_mm = float(np.max(grid.shape * grid.spacing)) / 2
    lung_hu = lung_density(chest, grid.centre, reach_mm + 15) or DENSEST_LUNG_HU
    core = morph.shrink(inside) if morph.shrink(inside).any() else inside
    opaque = core & (hu > lung_hu + LEAST_CONTRAST_HU)  # without any margin of lung
    tissue_hu = float(
        np.clip(np.median(hu[opaque if opaque.any() else core]), lung_hu + LEAST_CONTRAST_HU, SOFT_TISSUE_HU)
    )
    free = free_share(inside, (hu < (lung_hu + tissue_hu) / 2) & ~inside)
    return Lesion(scan, Outline(grid, share, inside, lung_hu, tissue_hu, free), "drawn")


def at_point(chest: Chest, point: Array) -> Lesion | None:
    """Of the outlines that hold the point, at any size, the one that stands most freely in the lung."""
    around = chest.points_in(enfolded(chest).voxels, most=chest.lungs.size)
    if np.linalg.norm(around - point, axis=1).min() > BEYOND_LUNGS_MM:
        return None
    found = (found_at(chest, Seed(point, depth, is_solid=depth > BULKY_MM)) for depth in GUESSES_MM)
    holding = [one for one in found if one and one.holds(point, AIM_MM) and is_distinct(one, LEAST_FREE)]
    freest = max((one.outline.free for one in holding), default=0)
    good = (one for one in holding if one.outline.free > freest - AS_FREE)
    return max(good, key=lambda one: one.volume_mm3, default=None)


def outline_marks(marks: Sequence[Mark], chests: Sequence[Chest]) -> list[tuple[Mark, Lesion | None]]:
    """Each mark with its lesion, on the visit that it is on."""
    marked: list[tuple[Mark, Lesion | None]] = []
    for mark in marks:
        chest = chests[mark.visit]
        lesion = as_drawn(chest, mark.drawn) if mark.drawn else at_point(chest, mark.point)
        for other, twin in marked:
            if lesion and twin and other.visit == mark.visit and not mark.drawn and lesion.overlap(twin) > ONE_LESION:
                raise InputError(f"Marks {other.name} and {mark.name} lie in one lesion. Remove one of them.")
        marked.append((mark, lesion))
    return marked


def _follow_across_gaps(
    intervals: Sequence[Interval], visit: int, lesion: Lesion, known: Sequence[Sequence[Lesion]]
) -> Site:
    """Nothing is carried past a visit that lacks the lesion, so its place is searched at the visits beyond."""
    chests, site = chests_of(intervals), follow(intervals, visit, lesion, known)
    returned = {}
    for here, there, _ in steps_from(intervals, visit):
        chest, place = chests[there], site.places[there]
        if not (site.lesions[here] or site.lesions[there]) and chest.coverage.contains([place])[0]:
            found = at_point(chest, place)
            if found and is_convincing(found, chest):
                returned[there] = [*known[there], found]
    if not returned:
        return site
    return follow(intervals, visit, lesion, [returned.get(n, lesions) for n, lesions in enumerate(known)])


def _follow_point(
    intervals: Sequence[Interval], mark: Mark, lesion: Lesion | None, known: Sequence[Sequence[Lesion]]
) -> Site:
    """A point may mark where a lesion is at another visit, and then a vessel under it must not be taken for that."""
    chests = chests_of(intervals)
    places, found = {mark.visit: mark.point}, {mark.visit: lesion}
    for here, there, step in steps_from(intervals, mark.visit):
        places[there] = places[here] + step.shift_at(places[here])
        if not (lesion and is_convincing(lesion, chests[mark.visit])):
            found[there] = at_point(chests[there], places[there])
    present = [(visit, one) for visit, one in found.items() if one]
    if not present:
        changes = [doubt("Nothing with an edge lies at this mark.")] * len(intervals)
        return Site([places[n] for n in range(len(chests))], [None] * len(chests), list(changes))
    visit, largest = max(present, key=lambda item: item[1].volume_mm3)
    site = _follow_across_gaps(intervals, visit, largest, known)
    if is_no_vessel(largest, chests[visit]):
        return site
    return replace(site, changes=[LIKE_A_VESSEL if one == Change("stable") else one for one in site.changes])


def follow_marks(
    intervals: Sequence[Interval], marked: Sequence[tuple[Mark, Lesion | None]], known: Sequence[Sequence[Lesion]]
) -> list[Site]:
    """A site for each lesion, in the order of the marks. One that is marked on several visits is one site."""
    sites: list[Site] = []
    free = [list(lesions) for lesions in known]
    for mark, lesion in marked:
        if lesion and lesion not in free[mark.visit]:
            continue
        site = (
            _follow_across_gaps(intervals, mark.visit, lesion, free)
            if mark.drawn and lesion
            else _follow_point(intervals, mark, lesion, free)
        )
        sites.append(replace(site, name=mark.name))
        for lesions, taken in zip(free, site.lesions, strict=True):
            lesions[:] = [
                one
                for one in lesions
                if one is not taken and not (taken and one.origin == "found" and one.overlap(taken) > ONE_LESION)
            ]
    if not any(any(site.lesions) for site in sites):
        scan = chests_of(intervals)[marked[0][0].visit].scan
        raise InputError(
            f"No lesion with an edge lies at any mark, taken as on {scan.name}. "
            "Check --lesions-visit, or give an outline."
        )
    return counted_once(sites)
