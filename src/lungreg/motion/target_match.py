"""Whether a carried target still lies on what was drawn, in each phase."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lungreg.anatomy import Chest
from lungreg.anatomy.hounsfield import AIR_HU
from lungreg.carry.findings import MOST_DOUBTFUL
from lungreg.geometry import Deformation, Grid, Image
from lungreg.geometry import morphology as morph
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import blur, sample
from lungreg.motion.drawing import Drawing, Lesion
from lungreg.registration.checks.confidence import LOW_CONFIDENCE
from lungreg.registration.result import Registration

AROUND_MM = 4.0
SAMPLE_MM, MOST_SAMPLES, BLUR_MM = 1.2, 100_000, 1.0
LEAST_CONTRAST_HU = 200.0
DENSEST_HU = 60  # bone and contrast count as soft tissue
LEAST_FREE_EDGE = 0.1  # of the rim around a target must be darker than it, or its place cannot be seen
SLIP_MM, SLIP_VOXELS = 2.5, 0.6  # a mismatch beyond both is a fault
LOST_SHARE = 0.5  # and so is losing this much of a target, which may be too small to slip that far
GOOD_SLIP_MM = 0.5  # nothing else is tried where the field matches this well
CLEARLY_BETTER = 0.6  # the mismatch of the target moved whole, over that along the field
SEARCH_STEPS_MM = (2.0, 2.0, 1.0, 1.0, 0.5, 0.25)
_MOVES = np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])


@dataclass(frozen=True)
class Match:
    """Of one phase. `slip_mm` is the shift of a ball of the target's volume that would mismatch as much.

    `lost` is the share of the target that is no longer dense. With a `shift_mm` it was moved whole, by that much.
    """

    slip_mm: float
    lost: float
    shift_mm: list[float] | None = None

    def fault(self, limit_mm: float) -> str:
        if self.lost > LOST_SHARE:
            return f"no longer matches the image: {self.lost:.0%} of what was drawn is gone"
        return f"no longer matches the image: it is about {self.slip_mm:.0f} mm out" * (self.slip_mm > limit_mm)


class _Template:
    """What is dense in and around the target, on the phase that it was drawn on."""

    def __init__(self, inside: Tensor, grid: Grid, chest: Chest) -> None:
        self.inside, self.grid, self.points = inside, grid, grid.points()
        self.around = torch.from_numpy(morph.dilate(inside.numpy(), AROUND_MM, grid.spacing))
        hu = self._hu(self._near(chest, self.points), self.points)
        self.dense, self.dark = (
            float(hu[inside].quantile(0.75)),
            float(hu[self.around & ~inside].quantile(LEAST_FREE_EDGE)),
        )
        self.stands_out = self.dense - self.dark >= LEAST_CONTRAST_HU
        self.drawn = self._solid(hu)
        radius_mm = np.cbrt(float(inside.sum()) * grid.spacing.prod() * 3 / (4 * np.pi))
        self.slip_per_voxel = float(grid.spacing.prod() / (2 * np.pi * radius_mm**2))

    @staticmethod
    def _near(chest: Chest, points: Tensor) -> Image:
        sparse = points[:, ::3, ::3, ::3].flatten(1).T.numpy()
        reach = (sum(SEARCH_STEPS_MM) + AROUND_MM) * chest.grid.direction.sum(1)
        part = chest.scan.crop(chest.scan.grid.box(np.vstack([sparse - reach, sparse + reach])))
        return Image(part.voxels.astype(np.float32).clip(AIR_HU, DENSEST_HU), part.grid)

    def _hu(self, scan: Image, points: Tensor) -> Tensor:
        return blur(sample(torch.from_numpy(scan.voxels), scan.grid, points), self.grid, BLUR_MM)

    def _solid(self, hu: Tensor) -> Tensor:
        """From 0 to 1 over the middle half of the contrast, so that neither noise nor the lung's density counts."""
        return ((hu - self.dark) / max(self.dense - self.dark, 1) * 2 - 0.5).clamp_(0, 1)

    def _match(self, scan: Image, points: Tensor, shift_mm: Array | None = None) -> Match:
        solid = self._solid(self._hu(scan, points))
        slip_mm = float((solid - self.drawn)[self.around].abs().sum()) * self.slip_per_voxel
        lost = max(0.0, 1 - float(solid[self.inside].sum() / self.drawn[self.inside].sum()))
        return Match(round(slip_mm, 3), round(lost, 3), None if shift_mm is None else shift_mm.round(2).tolist())

    def match(self, chest: Chest, field: Deformation) -> Match:
        """A fold-free field smears the edge of a lump past which lung slides. Moved whole, that may match better."""
        led = field.destinations(self.grid)
        scan = self._near(chest, led)
        along_field = self._match(scan, led)
        if along_field.slip_mm < GOOD_SLIP_MM:
            return along_field

        def moved_by(shift_mm: Array) -> Match:
            return self._match(scan, self.points + self.points.new_tensor(shift_mm).view(3, 1, 1, 1), shift_mm)

        whole = moved_by((led - self.points)[:, self.inside].median(1).values.double().numpy())
        for step_mm in SEARCH_STEPS_MM:
            whole = min(map(moved_by, np.array(whole.shift_mm) + step_mm * _MOVES), key=lambda match: match.slip_mm)
        return whole if whole.slip_mm < CLEARLY_BETTER * along_field.slip_mm else along_field


@dataclass(frozen=True)
class TargetCheck:
    """`matches` holds, by label, one for each phase; or None for a point, and a lesion that does not stand out."""

    matches: dict[str, list[Match] | None]
    reasons: list[str]

    def covers(self) -> str:
        if all(self.matches.values()):
            return "the target's match with each phase's image"
        plain = ", ".join(f'"{label}"' for label, match in self.matches.items() if match is None)
        return f"the target, but only by the confidence map where the images show no outline ({plain})"

    def shifts(self) -> dict[tuple[int, int], list[float]]:
        """By lesion and phase, where it is to be moved whole."""
        return {
            (number, phase): match.shift_mm
            for number, matches in enumerate(self.matches.values())
            for phase, match in enumerate(matches or [])
            if match.shift_mm
        }


def _as_mask(lesion: Lesion, scan: Grid) -> tuple[Tensor, Grid]:
    """On a small grid with room around it."""
    margin = (AROUND_MM + 2 * BLUR_MM) * scan.direction.sum(1)
    corners = np.vstack([lesion.corners - margin, lesion.corners + margin])
    grid = scan.covering(corners, max(SAMPLE_MM, np.cbrt(np.ptp(corners, axis=0).prod() / MOST_SAMPLES)))
    return lesion.depth(grid.points()) > 0, grid


def _doubtful_phases(in_reference: Array, pairs: dict[int, Registration]) -> dict[int, str]:
    return {
        phase: "lies where the field is doubtful, or was not checked"
        for phase, pair in pairs.items()
        if (pair.coarse_confidence.nearest(in_reference) < LOW_CONFIDENCE).mean() > MOST_DOUBTFUL
    }


def check_target(
    drawing: Drawing,
    names: Sequence[str],
    forward: Sequence[Deformation],
    inverse: Sequence[Deformation],
    chests: Sequence[Chest],
    pairs: dict[int, Registration],
) -> TargetCheck:
    """A solid that stands out is judged by its own image, and all else by each phase's confidence map."""
    drawn_on, home = chests[drawing.phase], inverse[drawing.phase]

    limit_mm = max(SLIP_MM, SLIP_VOXELS * float(drawn_on.scan.grid.spacing.mean()))

    def check(number: int) -> tuple[list[Match] | None, dict[int, str]]:
        inside, grid = _as_mask(drawing.lesions[number], drawn_on.grid) if drawing.lesions else (None, drawn_on.grid)
        if inside is None or not inside.any():
            return None, _doubtful_phases(home.map_points(drawing.points[[number]]), pairs)
        template, to_reference = _Template(inside, grid, drawn_on), home.on(grid)
        if not template.stands_out:
            return None, _doubtful_phases(to_reference.destinations(grid)[:, inside].T.numpy(), pairs)
        matches = [
            Match(0, 0) if phase == drawing.phase else template.match(chest, to_reference.then(field))
            for phase, (chest, field) in enumerate(zip(chests, forward, strict=True))
        ]
        return matches, {phase: match.fault(limit_mm) for phase, match in enumerate(matches)}

    found = dict(zip(drawing.labels, map(check, range(len(drawing.labels))), strict=True))
    reasons = [
        f'Phase {names[phase]}: The carried target "{label}" {fault}.'
        for label, (_, faults) in found.items()
        for phase, fault in faults.items()
        if fault
    ]
    return TargetCheck({label: matches for label, (matches, _) in found.items()}, reasons)
