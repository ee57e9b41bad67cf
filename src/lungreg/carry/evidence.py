"""What a result knows of each place: whether both scans hold it, and how well the field was confirmed there."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from lungreg.geometry import Coverage, Grid, Image
from lungreg.geometry import morphology as morph
from lungreg.geometry.grid import Array
from lungreg.io.images import read_image
from lungreg.io.records import own_record
from lungreg.pair import SIDES
from lungreg.registration.result import Registration
from lungreg.registration.stored import RECORD, Fields

NEAR_LUNGS_MM = 15.0  # holds a margin around a tumour at the pleura
_MASK_MM = 3.0


def near_lungs(lungs: Image) -> Image:
    """The lungs, the lumps that dent them and `NEAR_LUNGS_MM` more, as a coarse mask."""
    share, grid = Image((lungs.voxels > 0).view(np.uint8), lungs.grid).binned(_MASK_MM, (0, 1))
    closed = morph.close(share.numpy() > 0.5, NEAR_LUNGS_MM, grid.spacing)
    return Image(morph.dilate(closed, NEAR_LUNGS_MM, grid.spacing), grid)


@dataclass(frozen=True, eq=False)
class Evidence:
    """Of a result in memory, or of the folder that it was read from. Each file is read when it is first needed."""

    fields: Fields

    def _file(self, name: str, in_motion_model: str = "") -> Path | None:
        if self.fields.folder is None:
            return None
        paths, phases = [self.fields.folder / name], self.fields.folder.resolve().parent
        if in_motion_model and phases.name == "phases":
            paths.append(phases.with_name(in_motion_model))
        return next((path for path in paths if path.is_file()), None)

    @cached_property
    def confidence(self) -> Image | None:
        """On the fixed scan. The phases of the first release's motion models have none."""
        if isinstance(self.fields, Registration):
            return self.fields.coarse_confidence
        path = self._file("confidence.nii.gz")
        return read_image(path) if path else None

    @cached_property
    def fixed_lungs(self) -> Image | None:
        return self._lungs("fixed", "reference_lungs.nii.gz")

    @cached_property
    def moving_lungs(self) -> Image | None:
        return self._lungs("moving")

    def _lungs(self, side: str, in_motion_model: str = "") -> Image | None:
        if isinstance(self.fields, Registration):
            chest = self.fields.chests[SIDES.index(side)]
            return Image(chest.lungs, chest.grid)
        path = self._file(f"{side}_lungs.nii.gz", in_motion_model)
        return read_image(path) if path else None

    def in_lungs(self, side: str, points: Array) -> Array:
        """Which points of one scan lie in its lungs. It needs `fixed_lungs`."""
        assert self.fixed_lungs is not None
        if side == "moving" and self.moving_lungs:
            return self.moving_lungs.nearest(points) > 0
        return self.fixed_lungs.nearest(points if side == "fixed" else self.fields.inverse.map_points(points)) > 0

    @cached_property
    def registered_region(self) -> Image | None:
        """After `--region lungs`, the part of the fixed scan in which the field means something. Otherwise None."""
        if self.fields.checked != "lungs" or not self._is_of_lungs_alone() or self.fixed_lungs is None:
            return None
        return near_lungs(self.fixed_lungs)

    def _is_of_lungs_alone(self) -> bool:
        """The first release checked just the lungs whatever it registered, so there its options tell."""
        if self.fields.coverages:
            return True
        paths = [self._file(RECORD), self._file("motion.json", "motion.json")]
        records = [own_record(path) or {} for path in paths if path]
        return any(record.get("options", {}).get("region") == "lungs" for record in records)

    def coverage(self, side: str) -> Coverage:
        """The space that one scan measured; its whole box, if the result does not say."""
        number = SIDES.index(side)
        scan = (self.fields.fixed, self.fields.moving)[number]
        return self.fields.coverages[number] if self.fields.coverages else Coverage(scan.grid.standard())

    def measured_voxels(self, side: str, grid: Grid) -> Array:
        """Which voxels of that scan's own grid it measured."""
        coverage, standard = self.coverage(side), grid.standard()
        in_slices = np.zeros((standard.shape[0], 1, 1), bool)
        in_slices[standard.box(coverage.grid.corners())[0]] = True
        return Image(in_slices & coverage.in_slice(standard, 0), standard).ordered_like(grid).voxels

    def limits(self) -> list[str]:
        """What this result cannot tell, in words."""
        limits = []
        if self.confidence is None:
            limits.append("This result comes without a confidence map, so the match was not checked place by place.")
        elif self.fields.checked == "lungs":
            limits.append("This result was checked in the lungs alone.")
        if self.fields.coverages is None:
            limits.append("It does not record a round field of view, so only a scan's ends and sides were minded.")
        return limits
