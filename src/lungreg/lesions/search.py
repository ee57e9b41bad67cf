"""Finding the lesions when none is marked."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from lungreg.anatomy import Chest
from lungreg.geometry import Image
from lungreg.lesions.appeared import appeared
from lungreg.lesions.candidates import bulky_places, changed_places, gains_tissue, round_places, stands_free
from lungreg.lesions.follow import SAME_LESION, Site, follow, found_at
from lungreg.lesions.intervals import Interval, Step, chests_of
from lungreg.lesions.kinds import is_beyond_mismatch, is_convincing, is_distinct, is_no_vessel, stands_out
from lungreg.lesions.measure import Lesion
from lungreg.lesions.merged import counted_once
from lungreg.lesions.outline import ALL_AROUND, OPEN_NECK
from lungreg.lesions.regions import BULKY_MM, Seed
from lungreg.runtime.threads import side_by_side

SWEPT, SWEPT_MM = 1.5, 6.0  # how far from its centre a lesion disturbs the lung: this many radii, and this much more


def _outlined(chest: Chest, seeds: Iterable[Seed], known: Sequence[Lesion] = ()) -> list[Lesion]:
    """The distinct lesions at the seeds, each once, without those that are known."""
    tried: list[Lesion] = []
    for seed in seeds:
        if not any(one.holds(seed.centre, 1.0) for one in (*known, *tried)):
            lesion = found_at(chest, seed)
            if lesion and all(lesion.overlap(one) < 0.5 for one in (*known, *tried)):
                tried.append(lesion)
    return [lesion for lesion in tried if is_distinct(lesion)]


def lesions_in(chest: Chest, view: Image) -> list[Lesion]:
    """What is a lesion from one visit alone. `view` is its `fine_lungs`."""
    seeds = (seed for seed in [*bulky_places(chest), *round_places(chest, view)] if stands_free(chest, seed))
    return [lesion for lesion in _outlined(chest, seeds) if is_convincing(lesion, chest)]


def _changed(step: Step, seeds: Iterable[Seed], known: Sequence[Lesion]) -> list[Lesion]:
    """What else may be a lesion, at the seeds where a visit is denser than its neighbour."""
    lumps: list[Lesion] = []
    growing: list[Seed] = []
    for seed in seeds:
        if not any(one.holds(seed.centre, 1.0) for one in (*known, *lumps)):
            lump = appeared(step, seed)
            if (
                lump
                and is_beyond_mismatch(lump, step.here)
                and all(lump.overlap(one) < 0.5 for one in (*known, *lumps))
            ):
                lumps.append(lump)
            elif gains_tissue(step, seed):
                growing.append(seed)
    grown = _outlined(step.here, growing, [*known, *lumps])
    return [*lumps, *(lesion for lesion in grown if is_no_vessel(lesion, step.here))]


def _with_changed(
    found: Sequence[Sequence[Lesion]], intervals: Sequence[Interval], changes: Sequence[Image]
) -> list[list[Lesion]]:
    known = [list(lesions) for lesions in found]
    for n, (interval, change) in enumerate(zip(intervals, changes, strict=True)):
        if not interval.doubt:
            sides = zip(
                (interval.onward, interval.back), changed_places(interval, change), known[n : n + 2], strict=True
            )
            for visit, lesions in enumerate(side_by_side(lambda side: _changed(*side), sides), n):
                known[visit] += lesions
    return known


def find_sites(
    intervals: Sequence[Interval], found: Sequence[Sequence[Lesion]], changes: Sequence[Image]
) -> list[Site]:
    """Follow each visit's lesions through the others, the largest first. `changes` are `density_change`s."""
    chests, known = chests_of(intervals), _with_changed(found, intervals, changes)
    sites: list[Site] = []
    by_size = sorted(((n, one) for n, lesions in enumerate(known) for one in lesions), key=lambda at: -at[1].volume_mm3)
    for visit, lesion in by_size:
        taken = (site.lesions[visit] for site in sites)
        if all(one is None or lesion.overlap(one) < SAME_LESION for one in taken):
            site = follow(intervals, visit, lesion, known)
            if _is_worth_listing(site, chests) and not _is_swept_along(lesion, chests[visit], visit, sites):
                sites.append(site)
    return counted_once(sites)


def _is_swept_along(lesion: Lesion, chest: Chest, visit: int, larger: Sequence[Site]) -> bool:
    """A lesion that changes moves the vessels around it, or takes them with it."""
    gaps = (
        np.linalg.norm(lesion.centre - site.places[visit]) - SWEPT * site.reach_mm
        for site in larger
        if site.has_changed
    )
    ends = lesion.outline.neck < OPEN_NECK or lesion.outline.free > ALL_AROUND
    return min(gaps, default=np.inf) < SWEPT_MM and not (ends and is_convincing(lesion, chest))


def _is_worth_listing(site: Site, chests: Sequence[Chest]) -> bool:
    """The less a finding has changed, the less it may resemble normal anatomy."""
    seen = [(one, chest) for one, chest in zip(site.lesions, chests, strict=True) if one and one.origin != "carried"]
    if any(lesion.origin == "found" and is_convincing(lesion, chest) for lesion, chest in seen):
        return True
    names = {change.name for change in site.changes if change}
    if any(lesion.origin == "appeared" for lesion, _ in seen):
        return site.has_changed or any(lesion.depth_mm > BULKY_MM for lesion, _ in seen)
    largest, chest = max(seen, key=lambda one: one[0].volume_mm3)
    return bool(names & {"grown", "shrunk"}) and is_no_vessel(largest, chest) and stands_out(largest, chest)
