"""`track_lesions`: register consecutive visits, find the lesions, and follow each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from lungreg.errors import InputError
from lungreg.geometry.grid import Array
from lungreg.io.images import ImageLike
from lungreg.lesions.candidates import Seed, changed_places, solid_places
from lungreg.lesions.change import LungView, change_map, density_change, stiffened
from lungreg.lesions.compare import Interval, Site, follow, is_distinct, is_worth_listing
from lungreg.lesions.measure import measure
from lungreg.lesions.tracking import Tracking
from lungreg.lesions.visits import Visit, read_marks, read_visits
from lungreg.method import Method
from lungreg.pipeline import checked
from lungreg.runtime import Clock, side_by_side
from lungreg.segmentation import Chest


def _interval(visits: Sequence[Visit], chests: Sequence[Chest], method: Method, clock: Clock) -> Interval:
    """The smaller lungs are the fixed scan, so that swapping the visits changes nothing but the names."""
    order = 1 if chests[0].lung_ml <= chests[1].lung_ml else -1
    with clock.stage("register"):
        fields = method.fields(*chests[::order])
    with clock.stage("check"):
        pair = checked([visit.scan for visit in visits][::order], chests[::order], fields, method.options(), clock)
    onward, back = fields[::order]
    return Interval(pair, order == 1, stiffened(onward, chests[0]), stiffened(back, chests[1]))


def _search(views: Sequence[LungView], gains: Sequence[tuple[int, Tensor]]) -> Iterator[tuple[int, Seed]]:
    """Each candidate's visit and seed, in an order that does not depend on the order of the visits."""
    by_size = sorted(range(len(views)), key=lambda visit: views[visit].chest.lung_ml)
    for visit in by_size:
        yield from ((visit, seed) for seed in solid_places(views[visit]))
    for visit, change in sorted(gains, key=lambda gain: by_size.index(gain[0])):
        yield from ((visit, seed) for seed in changed_places(views[visit], change))


def _site_at(sites: Sequence[Site], visit: int, place: Array, share: float = 1.2) -> int | None:
    near = (np.linalg.norm(site.places[visit] - place) < share * site.radius + 1 for site in sites)
    return next((number for number, is_near in enumerate(near) if is_near), None)


def _find(views: Sequence[LungView], intervals: Sequence[Interval], gains: Sequence[tuple[int, Tensor]]) -> list[Site]:
    chests, sites = [view.chest for view in views], list[Site]()
    for visit, seed in _search(views, gains):
        scan = chests[visit].scan
        lesion = measure(scan, seed.centre, seed.radius_mm) if _site_at(sites, visit, seed.centre) is None else None
        if lesion and is_distinct(lesion, scan) and _site_at(sites, visit, lesion.centre) is None:
            site = follow(chests, intervals, visit, lesion, seed)
            if is_worth_listing(lesion, site):
                sites.append(site)
    return sorted(sites, key=lambda site: -site.radius)


def _follow_marks(
    chests: Sequence[Chest], intervals: Sequence[Interval], visit: int, marks: Sequence[Seed]
) -> list[Site]:
    """Each is followed from the visit where it is largest, so that a vessel under a mark is not taken for it."""
    sites: list[Site] = []
    for seed in marks:
        scan = chests[visit].scan
        wider = (measure(scan, seed.centre, times * seed.radius_mm) for times in (2, 4, 8))
        lesion = measure(scan, seed.centre, seed.radius_mm) or next(
            (w for w in wider if w and is_distinct(w, scan)), None
        )
        site = follow(chests, intervals, visit, lesion, seed)
        largest = int(np.argmax([lesion.volume_mm3 if lesion else 0 for lesion in site.lesions]))
        site = follow(chests, intervals, largest, site.lesions[largest], seed) if any(site.lesions) else site
        twin = _site_at(sites, largest, site.places[largest], share=0.5)
        if twin is not None:
            raise InputError(f"Marks {twin + 1} and {len(sites) + 1} lie in one lesion. Remove one of them.")
        sites.append(site)
    if not any(any(site.lesions) for site in sites):
        raise InputError(f"No lesion lies at any mark, taken as on {chests[visit].scan.name}. Check --lesions-visit.")
    return sites


def track_lesions(
    scans: Sequence[ImageLike],
    *,
    dates: Sequence[Any] | None = None,
    lesions: Any = None,
    lesions_visit: int = 1,
    masks: Sequence[ImageLike] | None = None,
    series: Sequence[str | int] | None = None,
    hu_offset: float = 0,
    **options: Any,
) -> Tracking:
    """What is new, gone, larger or smaller between two or more visits. Nothing is written.

    The options are those of `lungreg track`; see docs/track.md.
    """
    clock = Clock()
    with clock.stage("startup"):
        method = Method.of(**options)
    with clock.stage("read"):
        visits, ordered_by = read_visits(scans, dates, masks, series, hu_offset)
        if lesions_visit not in range(1, len(visits) + 1):
            raise InputError(f"--lesions-visit is {lesions_visit}, but the visits are 1 to {len(visits)}.")
        marked = [visit.given_as for visit in visits].index(lesions_visit - 1)
        marks = None if lesions is None else read_marks(lesions, visits[marked].scan)
    with clock.stage("register"):
        chests = side_by_side(lambda visit: Chest.of(visit.scan, visit.mask), visits)
    intervals = [_interval(visits[n : n + 2], chests[n : n + 2], method, clock) for n in range(len(visits) - 1)]
    if any(interval.registration.verdict == "failed" for interval in intervals):
        return Tracking(visits, ordered_by, intervals, [], [], clock)
    with clock.stage("check"):
        views, maps, gains = [LungView.of(chest) for chest in chests], [], []
        for n, interval in enumerate(intervals):
            gains.append((n + 1, density_change(views[n + 1], views[n], interval.back)))
            raw = interval.registration.inverse if interval.earlier_is_fixed else interval.registration.forward
            maps.append(change_map(views[n + 1], raw, gains[-1][1]))
            if marks is None:
                gains.append((n, density_change(views[n], views[n + 1], interval.onward)))
        sites = _find(views, intervals, gains) if marks is None else _follow_marks(chests, intervals, marked, marks)
    return Tracking(visits, ordered_by, intervals, sites, maps, clock)
