"""Following one lesion through the visits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lungreg.anatomy import Chest
from lungreg.geometry.grid import Array
from lungreg.lesions.appeared import appeared
from lungreg.lesions.classes import CHANGED, Change, by_volume, doubt
from lungreg.lesions.intervals import Interval, Step, chests_of
from lungreg.lesions.kinds import ALL_AROUND, OPEN_NECK, is_convincing, is_distinct, smallest_mm, stands_alone
from lungreg.lesions.layout import HILAR, centrality
from lungreg.lesions.measure import GROWTH, Lesion, tissue_share
from lungreg.lesions.outline import outline
from lungreg.lesions.patches import directions, moved, smoothed, values_on
from lungreg.lesions.regions import BULKY_MM, Seed
from lungreg.lesions.tissue import Gain, tissue_gain
from lungreg.lesions.transfer import carried

SAME_LESION = 0.3  # the share of the smaller outline that lies in the larger
GONE = 0.5  # the share of a lesion's tissue that the other scan must lack, for it to be absent there
DIMINISHED, GONE_BULKY = 0.4, 0.8  # between these, a bulky lesion is absent only if what is missing is a lump
SCRAP = 0.16  # an outline that keeps less of its volume may have shrunk onto a vessel
CLOSE_FIT = 0.15  # the misfit within which each visit's own outline stands
ABOVE_NOISE = 2.0  # how many times the differences in the lung around it a change must be
DENSER = 1.45  # a ratio of the tissue in two equal outlines that their errors do not explain
EDGE_KEPT = 0.45  # an outline that keeps less than this share of its free surface has lost its edge
LEAST_SEEN = 0.1  # the share of a carried outline's surface that must lie against air
SWALLOWED, MASS_MM = 10.0, 30.0  # a ratio of volumes, into a mass this wide, that consolidation explains as well
ENGULFED = doubt("It has merged with other dense tissue at one visit.")


@dataclass(frozen=True, eq=False)
class Site:
    """One place in the lungs: where it is at each visit, what was measured there, and each interval's change."""

    places: list[Array]
    lesions: list[Lesion | None]
    changes: list[Change | None]
    name: str | None = None  # that of the user's mark

    @property
    def reach_mm(self) -> float:
        return max((lesion.reach_mm for lesion in self.lesions if lesion), default=2.0)

    def is_assessed(self, interval: int) -> bool:
        change = self.changes[interval]
        return change is not None and change.name != "unassessed"

    @property
    def has_changed(self) -> bool:
        return any(change and change.name in CHANGED for change in self.changes)


def found_at(chest: Chest, seed: Seed) -> Lesion | None:
    found = outline(chest, seed)
    return Lesion(chest.scan, found) if found else None


def _own_outline(lesion: Lesion, chest: Chest, shift: Array) -> Lesion | None:
    """What this chest has by itself, seeded where it has most tissue within the lesion's outline."""
    known, grid = lesion.outline, moved(lesion.outline.grid, shift)
    tissue = tissue_share(values_on(chest.scan, grid), known.lung_hu, known.tissue_hu).clip(min=0) * known.inside
    density = smoothed(tissue, 0.4 * lesion.depth_mm, grid)
    centre = grid.index_to_world(np.unravel_index(density.argmax(), grid.shape))
    scale = np.cbrt(tissue.sum() / known.inside.sum())
    is_solid = lesion.is_solid and lesion.depth_mm > 4 and scale > 0.6
    found = found_at(chest, Seed(centre, max(float(scale) * lesion.depth_mm, 1.5), is_solid, not lesion.is_solid))
    return found if found and lesion.overlap(found, shift) > SAME_LESION else None


def _is_borne_out(lesion: Lesion, other: Lesion | None, gain: Gain) -> bool:
    """Whether the scans differ as the outlines do. `gain` is the first's over the other's."""
    expected = lesion.tissue_mm3 - (other.tissue_mm3 if other else 0)
    if other and by_volume(lesion, other).name == "stable":
        return abs(gain.mm3) < (GROWTH - 1) * lesion.tissue_mm3 or abs(gain.mm3) < ABOVE_NOISE * gain.noise_mm3()
    seen = min(lesion.outline.free, other.outline.free) if other else 1
    return bool(gain.mm3 * np.sign(expected) > GONE * seen * abs(expected))


def _counterpart(step: Step, lesion: Lesion, known: Sequence[Lesion]) -> Lesion | None:
    """The lesion at the step's other visit: as marked or outlined there, or else as carried there."""
    chest, shift = step.there, step.shift_at(lesion.centre)
    own = max(known, key=lambda one: lesion.overlap(one, shift), default=None)
    own = own if own and lesion.overlap(own, shift) > SAME_LESION else None
    if own and own.origin == "drawn":
        return own
    missing = tissue_gain(step, lesion, None).mm3 / lesion.tissue_mm3
    if own is None or (own.is_solid and not lesion.is_solid):
        own = _own_outline(lesion, chest, shift) or own
    is_remnant = own is not None and missing > DIMINISHED and _is_remnant(own, lesion, chest, missing)
    if not is_remnant and _is_gone(step, lesion, missing):
        return None
    if own is None or lesion.origin in ("drawn", "carried") or (missing > GONE and not is_remnant):
        other = carried(lesion, step)
        is_a_scrap = other and missing > GONE and not is_remnant and other.volume_mm3 < SCRAP * lesion.volume_mm3
        return None if is_a_scrap else other
    if own.is_solid != lesion.is_solid and abs(own.tissue_mm3 / lesion.tissue_mm3 - 1) < GROWTH - 1:
        return carried(lesion, step)  # the same tissue, which a little more blur makes look like ground glass
    misfit = _misfit(step, lesion, own)
    other = carried(lesion, step) if misfit > CLOSE_FIT and missing < GONE_BULKY else None
    return other if other and _misfit(step, lesion, other) < misfit - CLOSE_FIT / 2 else own


def _lump_in(step: Step, lesion: Lesion) -> Lesion | None:
    """The part of an outline that the other visit lacks, if that is a lump and no shell."""
    lump = appeared(step, Seed(lesion.centre, lesion.diameter_mm / 2))
    return lump if lump and lump.overlap(lesion) > SAME_LESION and lump.depth_mm > lesion.depth_mm / 2 else None


def _is_gone(step: Step, lesion: Lesion, missing: float) -> bool:
    """The outline of a mass may take in vessels, which stay."""
    is_a_mass = lesion.is_solid and lesion.depth_mm > BULKY_MM and lesion.origin != "appeared"
    if not is_a_mass or not DIMINISHED < missing < GONE_BULKY:
        return missing > GONE
    return _lump_in(step, lesion) is not None


def _without_hilum(step: Step, lesion: Lesion) -> Lesion:
    """What the other visit has too, of a lesion that it lacks, is the hilum."""
    is_hilar = centrality(step.here, lesion.centre) > HILAR and lesion.depth_mm > BULKY_MM
    takes_in_vessels = is_hilar and lesion.origin == "found" and not stands_alone(lesion)
    return (_lump_in(step, lesion) or lesion) if takes_in_vessels else lesion


def _misfit(step: Step, lesion: Lesion, other: Lesion) -> float:
    """How much of the two scans' difference the outlines leave unexplained, against the smaller."""
    unexplained = tissue_gain(step, lesion, other).mm3 - (lesion.tissue_mm3 - other.tissue_mm3)
    return abs(unexplained) / min(lesion.tissue_mm3, other.tissue_mm3)


def _is_remnant(own: Lesion, lesion: Lesion, chest: Chest, missing: float) -> bool:
    """Whether what is left at a site is the lesion, and not a vessel that ran through it or the pleura under it."""
    if not own.is_solid and own.volume_mm3 < SCRAP * lesion.volume_mm3 and not stands_alone(own):
        return False  # thin vessels blur into what looks like ground glass
    accounts_for_it = own.tissue_mm3 > 0.15 * lesion.tissue_mm3 and missing < 0.85
    ends = own.outline.neck < OPEN_NECK
    is_alone = own.outline.neck < OPEN_NECK / 2 and own.outline.free > ALL_AROUND
    return is_convincing(own, chest) or (is_distinct(own) and ends and (accounts_for_it or is_alone))


def _is_engulfed(lesion: Lesion | None, other: Lesion | None) -> bool:
    """Whether a carried outline has lost the edge that it has at the other visit."""
    if not lesion or not other or lesion.origin != "carried":
        return False
    return lesion.outline.free < EDGE_KEPT * other.outline.free


def _is_only_blurred(earlier: Lesion, later: Lesion) -> bool:
    """Blur widens the outline of a faint lesion, and adds no tissue; growth adds half as much at least."""
    by_tissue = np.log(later.tissue_mm3 / earlier.tissue_mm3) / np.log(later.volume_mm3 / earlier.volume_mm3)
    return not (earlier.is_solid or later.is_solid) and by_tissue < 0.5


def _may_be_the_breath(interval: Interval, place: Array, ratio: float) -> bool:
    """Whether a ratio of volumes would be no change if the lesion gave half as much as the lung around it."""
    breath = interval.onward.expansion_at(place)
    return bool((ratio > 1) == (breath > 1) and 1 / GROWTH < ratio / breath**0.5 < GROWTH)


def _change(interval: Interval, places: Sequence[Array], pair: Sequence[Lesion | None]) -> Change:
    chests, present = interval.chests, [lesion for lesion in pair if lesion]
    change = by_volume(*pair)
    if len(present) == 2 and all(lesion.origin == "drawn" for lesion in present):
        return change
    larger = max(present, key=lambda lesion: lesion.tissue_mm3)
    rims = [place + larger.diameter_mm / 2 * directions(20) for place in places]
    covered = all(one or chest.coverage.contains(rim).all() for one, chest, rim in zip(pair, chests, rims, strict=True))
    if not covered or any(lesion.is_cut_off for lesion in present):
        return doubt("One of the scans does not cover this site.")
    if interval.doubt:
        return doubt(interval.doubt)
    if not interval.trusted(places, larger.reach_mm):
        return doubt("The registration is doubtful here.")
    if any(lesion.origin == "carried" and lesion.outline.free < LEAST_SEEN for lesion in present):
        return doubt("Too little of the outline lies against lung to measure it again.")
    if change.name == "unassessed":
        return change
    if change.name == "stable" and larger.tissue_mm3 > DENSER * min(lesion.tissue_mm3 for lesion in present):
        return doubt("The volume is as it was, but the tissue within it is not.")
    if change.name in ("grown", "shrunk") and not change.note and _is_only_blurred(*present):
        return doubt("The outline differs, but the tissue within it does not.")
    if change.name == "grown" and change.ratio > SWALLOWED and larger.diameter_mm > MASS_MM:
        return doubt("What lies here is so much larger that it may be consolidation, which has swallowed the lesion.")
    if change.name in CHANGED and _may_be_the_breath(interval, places[0], change.ratio):
        return doubt("The volumes differ, but so does the breath, which may explain it.")
    side = pair.index(larger)
    gain = tissue_gain((interval.onward, interval.back)[side], larger, pair[1 - side])
    if not _is_borne_out(larger, pair[1 - side], gain):
        return doubt("The outlines and the tissue between them disagree.")
    if change.name in CHANGED and larger.diameter_mm < max(smallest_mm(chest.scan.grid) for chest in chests):
        return doubt("It is too small for these voxels.")
    margin = 1 if is_convincing(larger, chests[side]) else ABOVE_NOISE
    if change.name in CHANGED and not all(map(stands_alone, pair)) and gain.mm3 < margin * gain.noise_mm3():
        return doubt("The two scans differ as much in the lung around it.")
    return change


def steps_from(intervals: Sequence[Interval], visit: int) -> list[tuple[int, int, Step]]:
    """From one visit to the last, and back from it to the first: each step with the visits at its two ends."""
    onward = [(n, n + 1, intervals[n].onward) for n in range(visit, len(intervals))]
    return onward + [(n + 1, n, intervals[n].back) for n in reversed(range(visit))]


def follow(intervals: Sequence[Interval], visit: int, lesion: Lesion, known: Sequence[Sequence[Lesion]]) -> Site:
    """Find a lesion of one visit in every other, one interval at a time. `known` holds each visit's outlines."""
    chests = chests_of(intervals)
    places: dict[int, Array] = {visit: lesion.centre}
    lesions: dict[int, Lesion | None] = {visit: lesion}
    for here, there, step in steps_from(intervals, visit):
        place, last, found = step.field.map_points([places[here]])[0], lesions[here], None
        if last and chests[there].coverage.contains([place])[0]:
            found = _counterpart(step, last, known[there])
        elif not last:  # it may come back
            found = next((one for one in known[there] if one.holds(place, 2.0)), None)
        places[there], lesions[there] = found.centre if found else place, found
    if sum(map(bool, lesions.values())) == 1:
        lesions[visit] = lesion = _without_hilum(steps_from(intervals, visit)[0][2], lesion)
        places[visit] = lesion.centre
    at, seen = [places[n] for n in range(len(chests))], [lesions[n] for n in range(len(chests))]
    changes = [
        _change(interval, at[n : n + 2], seen[n : n + 2]) if any(seen[n : n + 2]) else None
        for n, interval in enumerate(intervals)
    ]
    for n in range(len(seen)):
        if any(_is_engulfed(lesions[n], lesions.get(beside)) for beside in (n - 1, n + 1)):
            seen[n] = None
            for interval in {n - 1, n} & set(range(len(intervals))):
                changes[interval] = ENGULFED
    return Site(at, seen, changes)
