"""What `track_lesions` returns, and the folder that it saves."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lungreg.geometry import Image
from lungreg.io.atomic import new_folder
from lungreg.io.images import PathLike, image_writer
from lungreg.io.tables import write_table
from lungreg.lesions.compare import LUNG_RADS_MM, Interval, Site
from lungreg.lesions.visits import Visit
from lungreg.quality.verdict import worst
from lungreg.report.lesions import Card, lesions_report
from lungreg.results import stored
from lungreg.runtime import Clock

RECORD = "track.json"
FILES = (RECORD, "lesions.csv", "jac_intensity.nii.gz", "report.html", "labels", "intervals")
_ENDS = ("earlier", "later")
COLUMNS = [
    *("id", "interval", "change", *(f"{end}_{axis}" for end in _ENDS for axis in "xyz")),
    *("earlier_mm3", "later_mm3", "doubling_days", "days", "lung_rads_growth"),
    *(f"{end}_{figure}" for figure in ("diameter_mm", "mean_hu", "error_mm3") for end in _ENDS),
    "note",
]


@dataclass(frozen=True, eq=False)
class Tracking:
    """The visits in order, and the lesions. After a failed registration there are no sites and no maps."""

    visits: list[Visit]
    ordered_by: str
    intervals: list[Interval] = field(repr=False)
    sites: list[Site] = field(repr=False)
    maps: list[Image] = field(repr=False)
    clock: Clock = field(repr=False)

    @property
    def verdict(self) -> str:
        return worst(interval.registration.verdict for interval in self.intervals)

    @property
    def reasons(self) -> list[str]:
        pairs = enumerate((interval.registration for interval in self.intervals), 1)
        return [f"Visits {n} and {n + 1}: {reason}" for n, pair in pairs for reason in pair.reasons]

    @property
    def seconds(self) -> dict[str, float]:
        return self.clock.seconds

    def _days(self, start: int, end: int) -> int | None:
        first, last = self.visits[start].date, self.visits[end].date
        return (last - first).days if first and last else None

    def _row(self, number: int, site: Site, n: int) -> dict[str, Any]:
        change, days, (earlier, later) = site.changes[n], self._days(n, n + 1), site.lesions[n : n + 2]
        row: dict[str, Any] = {
            "id": number,
            "interval": n + 1,
            "change": change,
            "days": days,
            "note": site.doubts.get(n),
        }
        for end, visit in zip(_ENDS, (n, n + 1), strict=True):
            lesion, place = site.lesions[visit], site.places[visit]
            if self.visits[visit].scan.grid.contains(place):
                row |= {f"{end}_{axis}": round(float(value), 1) for axis, value in zip("xyz", place, strict=True)}
            if lesion:
                row[f"{end}_mm3"] = round(lesion.volume_mm3, 1)
                row |= {
                    f"{end}_{name}": round(getattr(lesion, name), 1) for name in ("diameter_mm", "mean_hu", "error_mm3")
                }
            elif change != "unassessed":
                row[f"{end}_mm3"] = 0.0
        if earlier and later and change != "unassessed":
            row["lung_rads_growth"] = "yes" if later.diameter_mm - earlier.diameter_mm >= LUNG_RADS_MM else "no"
            if days and change != "stable":
                row["doubling_days"] = round(days / math.log2(later.volume_mm3 / earlier.volume_mm3), 1)
        return row

    def rows(self) -> list[dict[str, Any]]:
        """The rows of `lesions.csv`; an unknown value is left out."""
        sites = enumerate(self.sites, 1)
        return [self._row(number, site, n) for number, site in sites for n, change in enumerate(site.changes) if change]

    def summary(self) -> str:
        counts = Counter(row["change"] for row in self.rows())
        return ", ".join(f"{count} {change}" for change, count in counts.items()) or "none found"

    def labels(self, visit: int) -> Image:
        """Each lesion's `id`, on that visit's own grid; visits count from 0."""
        grid = self.visits[visit].scan.grid
        voxels = np.zeros(grid.standard().shape, np.uint16)
        for number, site in enumerate(self.sites, 1):
            if lesion := site.lesions[visit]:
                voxels[lesion.voxels] = number
        return Image(voxels, grid.standard()).ordered_like(grid)

    def jac_intensity(self, interval: int = -1) -> Image:
        """On the own grid of that interval's later visit: positive for growth, negative for shrinkage."""
        return self.maps[interval].within(self.visits[1:][interval].scan.grid, step=1 / 256)

    def report(self) -> str:
        rows, days = self.rows(), [self._days(0, n) for n in range(len(self.visits))]
        cards = [
            Card(
                number,
                site.places,
                site.radius,
                [lesion.voxels if lesion else None for lesion in site.lesions],
                [row for row in rows if row["id"] == number],
            )
            for number, site in enumerate(self.sites, 1)
        ]
        scans = [visit.scan.standard() for visit in self.visits]
        return lesions_report(
            scans, self.maps, cards, days, verdict=self.verdict, reasons=self.reasons, summary=self.summary()
        )

    def save(self, folder: PathLike, *, overwrite: bool = False, report: bool = True) -> Path:
        """Write the folder, whole or not at all."""
        with new_folder(Path(folder), overwrite, RECORD, FILES) as scratch:
            with self.clock.stage("write"), image_writer(scratch) as write:
                for n, interval in enumerate(self.intervals):
                    interval.registration.write_bare(scratch / f"intervals/{n + 1}")
                if self.verdict != "failed":
                    write_table(scratch / "lesions.csv", COLUMNS, self.rows())
                    write("jac_intensity", self.jac_intensity())
                    (scratch / "labels").mkdir()
                    for n in range(len(self.visits)):
                        write(f"labels/visit{n + 1}", self.labels(n))
                    for n in range(len(self.maps) - 1):
                        write(f"intervals/{n + 1}/jac_intensity", self.jac_intensity(n))
            if report:
                with self.clock.stage("report"):
                    (scratch / "report.html").write_text(self.report(), "utf-8")
            visits = [stored.Source.of(v.scan).record() | {"date": v.date and v.date.isoformat()} for v in self.visits]
            record = {"verdict": self.verdict, "reasons": self.reasons, "ordered": self.ordered_by, "visits": visits}
            options = self.intervals[0].registration.options
            stored.write_record(scratch / RECORD, record | {"options": options, "seconds": self.clock.rounded()})
        return Path(folder)
