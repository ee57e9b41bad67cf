"""The verdict on each thing that is carried: a structure, a label, a part of a dose, or a point."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from lungreg.carry.evidence import Evidence
from lungreg.carry.route import Route
from lungreg.errors import InputError
from lungreg.geometry.grid import Array
from lungreg.registration.checks.confidence import LOW_CONFIDENCE
from lungreg.registration.checks.verdict import worst

LEFT_OUT = "left out"
MOST_PROBES = 20_000  # points of one thing, which give a share to a third of a percent
CUT_SHORT = 0.01  # of its volume
MOST_DOUBTFUL = 0.2  # as for bone and soft tissue in the verdict
MOST_UNCHECKED = 0.2
MOST_FAR_FROM_LUNGS = 0.2
VOLUME_CHANGE, LEAST_CHANGE_ML = 0.1, 0.2  # less than either comes of cutting a solid on other slices
MOST_STRAY_MM = 3.0  # of what is moved rigidly, from where the field takes it, on average
LUNG_ML, LUNG_SHARE = 300.0, 0.8  # what is this large and this much lung changes its volume by breathing


@dataclass(frozen=True)
class Finding:
    """`verdict` is `ok`, `check` or `left out`. Shares are of the volume, and a point has no volumes.

    `unseen_share` lands beyond the other scan. Of the rest, `doubtful_share` has a low confidence, and
    `unchecked_share` has none. `renamed` is the new name of a structure that was cut short.
    """

    name: str
    verdict: str
    reasons: list[str]
    before_ml: float | None
    after_ml: float | None
    unseen_share: float
    doubtful_share: float
    unchecked_share: float
    renamed: str | None = None

    def __str__(self) -> str:
        name = f"{self.name}, now {self.renamed}" if self.renamed else self.name
        volumes = "" if self.before_ml is None else f"{self.before_ml:.2f} ml to {self.after_ml:.2f} ml, "
        return " ".join([f"{name}: {volumes}{self.verdict}.", *self.reasons])


@dataclass(frozen=True)
class Carried:
    """What `apply_checked` returns. `value` is what `apply` returns, and `treated` says how it was carried.

    `verdict` is the registration's own, or `check` if that is `ok` and a finding is not. `notes` holds the
    registration's reasons, and what could not be checked.
    """

    value: Any = field(repr=False)
    treated: str
    findings: list[Finding]
    verdict: str
    notes: list[str]


@dataclass(frozen=True, eq=False)
class Probes:
    """Points of a thing on its way along a route. `depth_mm` is how far inside the other scan each one lands.

    `stray_mm` is how far that is from where the field leads, if the thing is moved rigidly.
    """

    in_fixed: Array
    depth_mm: Array
    confidence: Array
    stray_mm: Array
    weights: Array

    @classmethod
    def along(cls, route: Route, evidence: Evidence, start: Array, end: Array | None = None) -> Probes:
        """`end` is where the points (N, 3) are taken, if not where the field leads."""
        led = route.outward.map_points(start)
        in_fixed = start if route.source_side == "fixed" else led
        end = led if end is None else end
        landing = torch.from_numpy(end.T).float()
        depth_mm = evidence.coverage(route.target_side).depth(landing).numpy()
        confidence = evidence.confidence.nearest(in_fixed) if evidence.confidence else np.zeros(len(start))
        return cls(in_fixed, depth_mm, confidence, np.linalg.norm(end - led, axis=1), np.ones(len(start)))

    def __getitem__(self, chosen: Any) -> Probes:
        return Probes(*(values[chosen] for values in vars(self).values()))

    def mean(self, values: Array) -> float:
        """Over the volume. Of a mask, that is its share."""
        return float(np.average(values, weights=self.weights)) if len(values) else 0.0

    @property
    def unseen_share(self) -> float:
        return self.mean(self.depth_mm < 0)

    def far_share(self, evidence: Evidence) -> float:
        """How much lies where a field of the lungs alone means nothing."""
        region = evidence.registered_region
        return 0.0 if region is None else self.mean((region.nearest(self.in_fixed) == 0) & (self.depth_mm >= 0))


def evenly(count: int, most: int = MOST_PROBES) -> Array:
    """Up to `most` of that many places. The golden ratio keeps them out of step with any lattice."""
    if count <= most:
        return np.arange(count)
    return np.sort((np.arange(most) * (np.sqrt(5) - 1) / 2 % 1 * count).astype(int))


def refuse_far_from_lungs(names: Sequence[str], advice: str = "") -> None:
    if names:
        raise InputError(
            f"{', '.join(names)}: well outside the lungs, which are all that --region lungs registers. "
            f"Register again without that option{advice}."
        )


def _changed_volume(probes: Probes, evidence: Evidence, before_ml: float, after_ml: float) -> list[str]:
    expected_ml = before_ml * (1 - probes.unseen_share)
    if abs(after_ml - expected_ml) <= max(VOLUME_CHANGE * expected_ml, LEAST_CHANGE_ML):
        return []
    if before_ml > LUNG_ML and evidence.fixed_lungs:
        seen = probes[probes.depth_mm >= 0]
        if seen.mean(evidence.in_lungs("fixed", seen.in_fixed)) > LUNG_SHARE:
            return []
    part = "Its volume" if probes.unseen_share < CUT_SHORT else "The volume of the rest"
    return [f"{part} changes by {after_ml / max(expected_ml, 1e-6) - 1:+.0%}."]


def judge(
    name: str, probes: Probes, evidence: Evidence, volumes_ml: tuple[float, float] | None = None, kept: bool = True
) -> Finding:
    """`volumes_ml` are those before and after, and `kept` says whether any of it is in the output."""
    unseen, seen = probes.unseen_share, probes[probes.depth_mm >= 0]
    unchecked = seen.mean(seen.confidence == 0)
    doubtful = seen.mean((seen.confidence > 0) & (seen.confidence < LOW_CONFIDENCE))
    before_ml, after_ml = (None, None) if volumes_ml is None else (round(ml, 3) for ml in volumes_ml)
    figures = before_ml, after_ml, round(unseen, 3), round(doubtful, 3), round(unchecked, 3)
    if not kept:
        cause = "The other scan does not reach it." if unseen > 0.5 else "It falls between the other scan's voxels."
        return Finding(name, LEFT_OUT, [cause], *figures)

    def part(share: float) -> str:
        return "it" if share == 1 else f"{share:.0%} of it"

    reasons = []
    if unseen >= CUT_SHORT:
        reasons.append(f"The other scan does not reach {part(unseen)}.")
    if doubtful > MOST_DOUBTFUL:
        reasons.append(f"The field is doubtful in {part(doubtful)}.")
    if (far := probes.far_share(evidence)) > MOST_FAR_FROM_LUNGS:
        reasons.append(f"Only the lungs were registered, and {part(far)} lies well outside them.")
    elif unchecked > MOST_UNCHECKED:
        reasons.append(f"The field was not checked in {part(unchecked)}.")
    if (stray_mm := probes.mean(probes.stray_mm)) > MOST_STRAY_MM:
        reasons.append(f"Moved rigidly, it lies {stray_mm:.0f} mm from its tissue on average.")
    if volumes_ml:
        reasons += _changed_volume(probes, evidence, *volumes_ml)
    return Finding(name, "check" if reasons else "ok", reasons, *figures)


def overall_verdict(of_registration: str, findings: Sequence[Finding]) -> str:
    return worst([of_registration, *("check" for finding in findings if finding.verdict != "ok")])
