"""What `register` returns, and the folder that it saves."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from lungreg.geometry import Image
from lungreg.geometry.grid import Array
from lungreg.io.atomic import new_folder
from lungreg.io.images import PathLike, image_writer
from lungreg.quality.measures import Quality
from lungreg.quality.verdict import table
from lungreg.report.pair import pair_report
from lungreg.results.stored import RECORD, Fields, write_record
from lungreg.runtime import Clock
from lungreg.segmentation import Chest

AIR_HU = -1000
FILES = (
    *(f"{name}.nii.gz" for name in ("field", "inverse_field", "warped", "jacobian", "confidence")),
    *(f"{side}_lungs.nii.gz" for side in ("fixed", "moving")),
    RECORD,
    "report.html",
)


@dataclass(frozen=True, eq=False)
class Registration(Fields):
    """A registered pair with its checks. `landmarks` holds the errors, if points were given."""

    fixed_chest: Chest = field(repr=False)
    moving_chest: Chest = field(repr=False)
    quality: Quality
    coarse_confidence: Image = field(repr=False)
    options: dict[str, Any]
    landmarks: dict[str, Any] | None = field(repr=False)
    clock: Clock = field(repr=False)

    @property
    def seconds(self) -> dict[str, float]:
        return self.clock.seconds

    def map_points(self, fixed_points: Array) -> Array:
        """Where points of the fixed scan, shaped (N, 3), lie in the moving one."""
        return self.forward.map_points(fixed_points)

    def warped(self) -> Image:
        """The moving scan on the fixed scan's own grid; air where the moving scan does not reach."""
        return self.forward.warp(self.moving_chest.scan, self.fixed.grid, outside=AIR_HU)

    def jacobian(self) -> Image:
        """The local volume ratio, moving over fixed, on the fixed scan's own grid."""
        return Image(self.forward.jacobian().numpy(), self.forward.grid).on(self.fixed.grid, step=1 / 1024)

    def confidence(self) -> Image:
        """From 0, do not trust the field here, to 1, on the fixed scan's own grid; 0 outside the lungs."""
        return self.coarse_confidence.within(self.fixed.grid, step=1 / 128)

    def record(self) -> dict[str, Any]:
        return super().record() | {
            "options": self.options,
            "quality": asdict(self.quality),
            "landmarks": self.landmarks,
        }

    def report(self) -> str:
        errors = self.landmarks["errors_mm"] if self.landmarks else []
        return pair_report(
            self.fixed_chest,
            self.moving_chest,
            self.forward,
            self.coarse_confidence,
            verdict=self.verdict,
            reasons=self.reasons,
            quality=self.quality,
            table=table(self.quality),
            landmarks=self.landmarks,
            worst_points=sorted(((error, n + 1) for n, error in enumerate(errors)), reverse=True)[:10],
        )

    def save(self, folder: PathLike, *, overwrite: bool = False, report: bool = True, **notes: Any) -> Path:
        """Write the result folder, whole or not at all. `notes` are added to `result.json`."""
        with new_folder(Path(folder), overwrite, RECORD, FILES) as scratch:
            self.write(scratch, report, **notes)
        return Path(folder)

    def write(self, folder: Path, report: bool, **notes: Any) -> None:
        with self.clock.stage("write"), image_writer(folder) as write:
            write("warped", self.warped())
            write("jacobian", self.jacobian())
            write("confidence", self.confidence())
            write("fixed_lungs", self.fixed_chest.mask_on(self.fixed.grid))
            write("moving_lungs", self.moving_chest.mask_on(self.moving.grid))
            self.write_fields(folder)
        if report:
            with self.clock.stage("report"):
                (folder / "report.html").write_text(self.report(), "utf-8")
        files = [name for name in FILES if (folder / name).exists()]
        write_record(folder / RECORD, self.record() | {"seconds": self.clock.rounded(), "files": files} | notes)
