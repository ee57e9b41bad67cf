"""The rows of `lesions.csv`."""

from __future__ import annotations

import math
from typing import Any

from lungreg.lesions.classes import CHANGED, by_volume
from lungreg.lesions.follow import Site
from lungreg.lesions.measure import Lesion
from lungreg.lesions.visits import Visits

LUNG_RADS_MM = 1.5  # Lung-RADS 2022: growth is more than this, of mean axial diameter, within a year
YEAR_DAYS = 366

_ENDS = ("earlier", "later")
_FIGURES = ("diameter_mm", "mean_hu", "error_mm3")
_SHAPE_FIGURES = ("solid_mm3", "mass_mg", "long_mm", "short_mm")
COLUMNS = [
    *("id", "interval", "change", *(f"{end}_{axis}" for end in _ENDS for axis in "xyz")),
    *("earlier_mm3", "later_mm3", "doubling_days", "days", "lung_rads_growth"),
    *(f"{end}_{figure}" for figure in _FIGURES for end in _ENDS),
    *("note", "name", "volume_change_percent", "long_change_percent"),
    *(f"{end}_{figure}" for figure in (*_SHAPE_FIGURES, "outline") for end in _ENDS),
]


def percent(before: float, after: float) -> float:
    return round(100 * (after / before - 1), 1)


def lung_rads_growth(diameters_mm: list[float], days_ago: list[int | None], pixel_mm: float = 0) -> str | None:
    """Whether the last of the mean diameters shows growth; None if that takes dates or finer pixels.

    Args:
        diameters_mm: At consecutive visits, of which the last is judged.
        days_ago: For each but the last, the days from it to the last.
        pixel_mm: A gain of less than this may be none at all.
    """
    *before, now = diameters_mm
    gains = [round(now - diameter, 6) for diameter in before]
    if days_ago[-1] is None or max(gains) < pixel_mm:
        return None if max(gains) > LUNG_RADS_MM else "no"
    # Growth over a longer interval counts by its yearly rate.
    yearly = [gain for gain, days in zip(gains, days_ago, strict=True) if days is not None and days <= YEAR_DAYS]
    yearly = yearly or [gains[-1] * YEAR_DAYS / days_ago[-1]]
    return "yes" if max(yearly) > LUNG_RADS_MM else "no"


def _growth(site: Site, interval: int, visits: Visits) -> str | None:
    """From the diameters as they are listed, back to the last visit at which the lesion was not measured."""
    first = interval
    while first and site.lesions[first - 1] and site.is_assessed(first - 1):
        first -= 1
    measured = [one for one in site.lesions[first : interval + 2] if one]
    diameters = [(round(one.long_mm, 1) + round(one.short_mm, 1)) / 2 for one in measured]
    pixel_mm = max(float(scan.grid.standard().spacing[1:].max()) for scan in visits.scans[first : interval + 2])
    return lung_rads_growth(diameters, [visits.days(n, interval + 1) for n in range(first, interval + 1)], pixel_mm)


def _drift(site: Site, interval: int) -> str | None:
    """A note if the stable intervals that end with this one add up to a change."""
    first, last = interval + 1, site.lesions[interval + 1]
    while first and (change := site.changes[first - 1]) and change.name == "stable":
        first -= 1
    for visit, earlier in enumerate(site.lesions[first:interval], first + 1):
        if earlier and last and (total := by_volume(earlier, last)).name in CHANGED:
            what = "its solid part" if total.note else "it"
            return f"Since visit {visit}, {what} has {total.name} by {abs(percent(1, total.ratio)):.0f}%."
    return None


def _figures(lesion: Lesion) -> dict[str, Any]:
    figures = {name: round(getattr(lesion, name), 1) for name in (*_FIGURES, *_SHAPE_FIGURES)}
    return figures | {"mm3": round(lesion.volume_mm3, 1), "outline": lesion.origin}


def lesion_row(site: Site, interval: int, visits: Visits) -> dict[str, Any]:
    """Without the `id`; intervals count from 0, and this one must have a change."""
    change, days = site.changes[interval], visits.days(interval, interval + 1)
    assert change
    note = change.note or _drift(site, interval)
    row = {"interval": interval + 1, "change": change.name, "days": days, "note": note, "name": site.name}
    figures: dict[str, Any]
    for visit, end in enumerate(_ENDS, interval):
        lesion, place = site.lesions[visit], site.places[visit]
        figures = _figures(lesion) if lesion else {"mm3": 0.0} if site.is_assessed(interval) else {}
        if visits.scans[visit].grid.contains(place):
            figures |= dict(zip("xyz", place.round(1).tolist(), strict=True))
        row |= {f"{end}_{name}": value for name, value in figures.items()}
    earlier, later = site.lesions[interval : interval + 2]
    if earlier and site.is_assessed(interval):
        row["volume_change_percent"] = percent(earlier.volume_mm3, later.volume_mm3 if later else 0)
        row["long_change_percent"] = percent(earlier.long_mm, later.long_mm if later else 0)
        if later:
            row["lung_rads_growth"] = _growth(site, interval, visits)
        if later and days and change.ratio != 1:
            row["doubling_days"] = round(days / math.log2(change.ratio), 1)
    return row
