"""What `register` returns, and the folder that it saves."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from lungreg.anatomy import Chest
from lungreg.anatomy.hounsfield import AIR_HU
from lungreg.errors import InputError
from lungreg.geometry import Deformation, Image
from lungreg.geometry.grid import Array
from lungreg.io.images import ImageWriter, write_image, write_in_steps
from lungreg.pair import SIDES, Pair
from lungreg.registration.checks.doubts import Doubt, largest_doubts
from lungreg.registration.checks.landmarks import landmark_figures
from lungreg.registration.checks.measures import Quality
from lungreg.registration.checks.verdict import coverage_in_words, judge, table
from lungreg.registration.rigid import RigidMatch, rigid_confidence, rigid_fields
from lungreg.registration.saving import Savable
from lungreg.registration.stored import RECORD, Fields
from lungreg.report.cover import PLAIN, Cover
from lungreg.report.pair import Registered, pair_report
from lungreg.runtime.clock import Clock
from lungreg.runtime.threads import together

JACOBIAN_STEP, CONFIDENCE_STEP = 1 / 1024, 1 / 128


@dataclass(frozen=True, eq=False, kw_only=True)
class Registration(Fields, Savable):
    """A registered pair with its checks.

    `landmarks` holds the errors, if points were given, and `estimate` the network's own field, if one ran.
    `network_share` is how much of the lungs' motion beyond their alignment came from it: 0 if the solver set it aside.
    `wall` is the chest wall's own field, before it was joined to the lungs'.
    """

    RECORD: ClassVar[str] = RECORD
    FILES: ClassVar[tuple[str, ...]] = (
        *(f"{name}.nii.gz" for name in ("field", "inverse_field", "warped", "jacobian", "confidence")),
        *("fixed_lungs.nii.gz", "moving_lungs.nii.gz", RECORD, "report.html"),
    )

    rigid: RigidMatch
    chests: Pair[Chest] = field(repr=False)
    quality: Quality
    coarse_confidence: Image = field(repr=False)
    doubts: list[Doubt]
    options: dict[str, Any]
    clock: Clock = field(repr=False)
    landmarks: dict[str, Any] | None = field(default=None, repr=False)
    landmark_points: Pair[Array] | None = field(default=None, repr=False)
    estimate: Deformation | None = field(default=None, repr=False)
    network_share: float | None = None
    wall: Deformation | None = field(default=None, repr=False)

    def map_points(self, fixed_points: Array) -> Array:
        """Where points of the fixed scan lie in the moving one. Both are (N, 3), in LPS millimetres."""
        return self.forward.map_points(fixed_points)

    def warped(self) -> Image:
        """The moving scan on the fixed scan's own grid, in HU; air where the moving scan does not reach."""
        return self.forward.warp(self.chests.moving.scan, self.fixed.grid, outside=AIR_HU)

    def _coarse_jacobian(self) -> Image:
        return Image(self.forward.jacobian().numpy(), self.forward.grid)

    def jacobian(self) -> Image:
        """The local volume ratio, moving over fixed, on the fixed scan's own grid."""
        return self._coarse_jacobian().on(self.fixed.grid, JACOBIAN_STEP)

    def confidence(self) -> Image:
        """From 0, do not trust the field here, to 1, on the fixed scan's own grid; 0 where nothing was checked."""
        return self.coarse_confidence.within(self.fixed.grid, CONFIDENCE_STEP)

    def _judged_anew(self, quality: Quality, **changes: Any) -> Registration:
        changed = replace(self, quality=quality, covers=coverage_in_words(quality), **changes)
        verdict, reasons = judge(quality, changed.doubts, self.options["refine"])
        return replace(changed, verdict=verdict, reasons=reasons)

    def scored_at(self, landmarks: Pair[Array]) -> Registration:
        """With the errors at these points, which then count towards the verdict."""
        figures = landmark_figures(self.forward, landmarks)
        quality = replace(self.quality, landmark_mm=figures["mean_mm"])
        return self._judged_anew(quality, landmarks=figures, landmark_points=landmarks)

    def as_rigid(self) -> Registration:
        """With the rigid match of the bones in place of both fields."""
        bones_were_checked = self.quality.doubtful_spine is not None or self.quality.doubtful_bone is not None
        if self.rigid.fitted_to != "bones" or not bones_were_checked:
            raise InputError(
                "A rigid match is made on the bones, and the two scans share too little bone. Drop --rigid."
            )
        forward, inverse = rigid_fields(self.rigid.matrix, self.fixed.grid, self.moving.grid)
        confidence = rigid_confidence(self.coarse_confidence, self.forward, forward)
        return self._judged_anew(
            replace(self.quality, rigid_mm=self.rigid.residual_mm),
            forward=forward,
            inverse=inverse,
            is_rigid=True,
            coarse_confidence=confidence,
            doubts=largest_doubts(self.chests.fixed, confidence, within=self.chests.fixed.bones),
        )

    def record(self) -> dict[str, Any]:
        return super().record() | {
            "options": self.options,
            "quality": asdict(self.quality),
            "doubts": list(map(asdict, self.doubts)),
            "landmarks": self.landmarks,
            "network_share": self.network_share,
        }

    def report(self, cover: Cover = PLAIN) -> str:
        return pair_report(
            Registered(self.chests, self.forward, self.inverse, self.coarse_confidence),
            cover,
            verdict=self.verdict,
            reasons=self.reasons,
            covers=self.covers,
            doubts=self.doubts,
            rigid=self.rigid,
            quality=self.quality,
            table=table(self.quality),
            landmarks=self.landmarks,
            landmark_points=self.landmark_points,
        )

    def write_files(self, folder: Path, write: ImageWriter) -> None:
        grid = self.fixed.grid

        def write_map(name: str, image: Image, step: float, dtype: type) -> None:
            write_in_steps(folder / f"{name}.nii.gz", image, grid, step, dtype)

        def write_masks() -> None:
            for side, chest in zip(SIDES, self.chests, strict=True):
                write_image(folder / f"{side}_lungs.nii.gz", chest.whole_mask_on(chest.source.grid))

        write("warped", self.warped())
        together(
            lambda: write_map("jacobian", self._coarse_jacobian(), JACOBIAN_STEP, np.int16),
            lambda: write_map("confidence", self.coarse_confidence, CONFIDENCE_STEP, np.uint8),
            write_masks,
            lambda: self.write_fields(folder),
        )
