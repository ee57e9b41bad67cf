"""Lung that became denser, cleared or was lost, and is no listed lesion."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lungreg.anatomy.masses import midline
from lungreg.geometry.distance import within
from lungreg.geometry.grid import Array
from lungreg.lesions.classes import CHANGED
from lungreg.lesions.follow import ENGULFED, Site
from lungreg.lesions.intervals import Interval, Step
from lungreg.lesions.kinds import is_compact, is_convincing, stands_alone
from lungreg.lesions.measure import Lesion
from lungreg.lesions.opacities import Comparison, Opacity
from lungreg.lesions.patches import widened
from lungreg.lesions.regions import BULKY_MM
from lungreg.runtime.threads import side_by_side

COLUMNS = ["interval", "change", "side", "ml", "looks_like", "x", "y", "z", "earlier_mean_hu", "later_mean_hu", "note"]
RIM_MM = 4.0  # the change this near to a listed lesion is the lesion's
FRINGE_MM = 12.0  # a much smaller finding this near to an opacity is a part of it
LITTLE_GLASS_ML = 10.0  # less ground glass than this is a vessel's blur if it is thin, and doubtful if it is faint
FAINT_HU = 250.0
UNEVEN = 1.18  # one lung does not change its volume this much more than the other by breathing
RIGHT_OVER_LEFT = 1.15  # the usual ratio of their volumes
LEAST_SIDE_ML = 300.0


@dataclass(frozen=True)
class OtherChange:
    """`place` is in the later scan."""

    change: str
    side: str
    ml: float
    looks_like: str
    place: Array
    mean_hu: tuple[float, float] | None = None
    note: str | None = None

    def row(self) -> dict[str, Any]:
        row = {"change": self.change, "side": self.side, "ml": round(self.ml, 1), "looks_like": self.looks_like}
        row |= zip("xyz", self.place.round(1).tolist(), strict=True)
        row |= zip(("earlier_mean_hu", "later_mean_hu"), map(round, self.mean_hu or ()), strict=False)
        return row | {"note": self.note}


def _listed(comparison: Comparison, visits: tuple[int, int], sites: Sequence[Site]) -> Array:
    """Where the lesions lie at either visit. `visits` are those of the comparison's step."""
    grid = comparison.grid
    mask = np.zeros(grid.shape, bool)
    for site in sites:
        shifts = np.zeros(3), -comparison.step.shift_at(site.places[visits[0]])
        for visit, shift in zip(visits, shifts, strict=True):
            if lesion := site.lesions[visit]:
                box = grid.box(widened(lesion.outline.grid, RIM_MM).corners() + shift)
                mask[box] |= within(lesion.mask_on(grid.crop(box), shift) > 0.1, RIM_MM, grid)
    return mask


def _adjoining(lesion: Lesion, opacities: Sequence[Opacity]) -> list[Opacity]:
    """The opacities of which a lesion may be the edge. Fluid is flat, so a ball beside it is none of it."""

    def may_hold(one: Opacity) -> bool:
        if one.looks_like == "effusion":
            return not (stands_alone(lesion) or (lesion.depth_mm > BULKY_MM and is_compact(lesion)))
        return 1000 * one.ml > 2 * lesion.volume_mm3 and not one.is_thin

    reach_mm = lesion.reach_mm + FRINGE_MM
    near = (one for one in opacities if np.linalg.norm(one.points - lesion.centre, axis=1).min() < reach_mm)
    return list(filter(may_hold, near))


def _beside(site: Site, visits: tuple[int, int], comparison: Comparison, opacities: Sequence[Opacity]) -> Site | None:
    """The site, given the opacities of the first of the `visits`; None if it is merely a part of one."""
    lesion, interval = site.lesions[visits[0]], min(visits)
    if lesion is None or lesion.origin == "drawn":
        return site
    other, change = site.lesions[visits[1]], site.changes[interval]
    if change is None or change.name == "stable" or (other and other.volume_mm3 > lesion.volume_mm3):
        return site
    adjoining = _adjoining(lesion, opacities)
    is_known = other and other.origin != "carried" and is_convincing(other, comparison.step.there)
    if not (site.name or is_known or any(one for n, one in enumerate(site.lesions) if n not in visits)):
        return None if adjoining or comparison.is_an_effusion(lesion) else site
    is_in_consolidation = not stands_alone(lesion) and any(one.looks_like == "consolidation" for one in adjoining)
    if other and change.name in CHANGED and is_in_consolidation:
        return replace(site, changes=[ENGULFED if n == interval else one for n, one in enumerate(site.changes)])
    return site


def _described(opacity: Opacity, step: Step, is_later: bool) -> OtherChange:
    """`step` leads from the visit that has the opacity."""
    names = ("regained", "lost") if opacity.looks_like == "effusion" else ("cleared", "denser")
    place = opacity.place if is_later else opacity.place + step.shift_at(opacity.place)
    mean_hu = (opacity.other_hu, opacity.hu) if is_later else (opacity.hu, opacity.other_hu)
    change = OtherChange(names[is_later], opacity.side, opacity.ml, opacity.looks_like, place, mean_hu)
    if opacity.is_thin:
        return replace(change, change="unassessed", note="It is so thin that a mismatch may explain it.")
    if opacity.ml < LITTLE_GLASS_ML and opacity.hu - opacity.other_hu < FAINT_HU:
        return replace(change, change="unassessed", note="It is so small and faint that the breath may explain it.")
    return change


def _lungs_seen(step: Step) -> dict[str, Array]:
    """The points of each lung that the other visit's scan covers too."""
    index = np.argwhere(step.here.lungs)
    points = step.here.grid.index_to_world(index)
    seen, left = step.there.coverage.contains(step.field.map_points(points)), index[:, 2] >= midline(step.here.lungs)
    return {"left": points[seen & left], "right": points[seen & ~left]}


def _uneven_volume(interval: Interval, located: Sequence[OtherChange]) -> list[OtherChange]:
    """A collapse or a resection may leave nothing to see but that one lung has shrunk, and the other has not."""
    lungs = [_lungs_seen(step) for step in (interval.onward, interval.back)]
    before, after = (
        {side: len(points) * chest.grid.voxel_ml for side, points in seen.items()}
        for seen, chest in zip(lungs, interval.chests, strict=True)
    )
    for one in located:
        if one.mean_hu and one.looks_like != "ground glass":
            (after if one.mean_hu[1] > one.mean_hu[0] else before)[one.side] += one.ml
    if min(*before.values(), *after.values()) < LEAST_SIDE_ML:
        return []
    # The breath may differ too. So the ill lung is the small one, at the visit at which the two are least as usual.
    tilts = (np.log(visit["right"] / visit["left"] / RIGHT_OVER_LEFT) for visit in (before, after))
    steady, side = ("right", "left") if max(tilts, key=abs) > 0 else ("left", "right")
    expected = before[side] * after[steady] / before[steady]
    if 1 / UNEVEN < after[side] / expected < UNEVEN:
        return []
    note = "This lung changed its volume by so much more than the other did."
    name = "lost" if after[side] < expected else "regained"
    return [OtherChange(name, side, abs(after[side] - expected), "volume", lungs[1][side].mean(0), note=note)]


def other_changes(interval: Interval, number: int, sites: Sequence[Site]) -> tuple[list[OtherChange], list[Site]]:
    """Those of one interval, counted from 0, with the largest first; and the sites that are no part of one."""
    ends = (number, number + 1), (number + 1, number)
    comparisons = side_by_side(Comparison.of, (interval.onward, interval.back))
    changes = []
    for is_later, (comparison, visits) in enumerate(zip(comparisons, ends, strict=True)):
        found = list(comparison.opacities(_listed(comparison, visits, sites)))
        whole = list(filter(None, (_beside(site, visits, comparison, found) for site in sites)))
        if len(whole) < len(sites):
            found = list(comparison.opacities(_listed(comparison, visits, whole)))
        sites = whole
        found = [
            one for one in found if not (one.is_thin and one.looks_like == "ground glass" and one.ml < LITTLE_GLASS_ML)
        ]
        changes += [_described(one, comparison.step, bool(is_later)) for one in found]
    changes += _uneven_volume(interval, changes)
    if interval.doubt:
        changes = [replace(one, change="unassessed", note=interval.doubt) for one in changes]
    return sorted(changes, key=lambda change: -change.ml), list(sites)
