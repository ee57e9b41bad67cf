"""Faults that only a 4D-CT can have."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from lungreg.anatomy import Chest
from lungreg.carry.doses import bath_points
from lungreg.carry.evidence import near_lungs
from lungreg.carry.findings import MOST_FAR_FROM_LUNGS, refuse_far_from_lungs
from lungreg.errors import InputError
from lungreg.geometry import Image
from lungreg.io.datasets.phases import FourDCT
from lungreg.io.images import DicomImage
from lungreg.motion.doses import PhaseDoses
from lungreg.motion.targets import Target

MOST_UNSEEN = 0.02


def check_one_acquisition(phases: FourDCT) -> None:
    """The couch's shift between two acquisitions would pass for breathing.

    Some exports give every phase a study of its own, or a frame of reference. The other, and the grid, then vouch.
    """
    scans = {name: s for name, s in zip(phases.names, phases.scans, strict=True) if isinstance(s, DicomImage)}
    uids = {
        what: {name: str(scan.series.headers[0].get(keyword) or "") for name, scan in scans.items()}
        for what, keyword in (("study", "StudyInstanceUID"), ("frame of reference", "FrameOfReferenceUID"))
    }
    differing = [what for what in uids if len(set(uids[what].values())) > 1]
    if not differing:
        return
    of_phase, grids = uids[differing[-1]], [scan.grid for scan in scans.values()]
    counts = Counter(of_phase.values())
    if len(differing) == 1 and len(counts) == len(scans) and all(grid.matches(grids[0]) for grid in grids):
        return
    usual = max(of_phase, key=lambda name: counts[of_phase[name]])
    odd = next(name for name in of_phase if of_phase[name] != of_phase[usual])
    raise InputError(
        f"Phase {odd} has another {' and '.join(differing)} than phase {usual}, so they are not of one 4D-CT. "
        "Leave it out, or compare two acquisitions with lungreg register."
    )


def check_coverage(names: Sequence[str], chests: Sequence[Chest]) -> None:
    """A phase that lacks its end slices would pass for end-exhale, and cut a target short."""
    for other, chest in zip(names, chests, strict=True):
        lungs = chest.grid.index_to_world(2 * np.argwhere(chest.lungs[::2, ::2, ::2]))
        for name, phase in zip(names, chests, strict=True):
            unseen = 1 - phase.scan.grid.contains(lungs).mean()
            if unseen > MOST_UNSEEN:
                raise InputError(
                    f"Phase {name} does not reach {unseen:.0%} of the lungs of phase {other}: it is missing "
                    "slices, or belongs to another scan. Export it again, or leave it out."
                )


def check_near_lungs(chest: Chest, reference: int, target: Target | None, doses: PhaseDoses | None) -> None:
    """For `--region lungs`, whose fields drag the ribs and the spine along."""
    things = {"The target": target.points_in(reference)} if target else {}
    if doses:
        things["Much of the dose"] = bath_points(doses.doses[reference])
    region = near_lungs(Image(chest.lungs, chest.grid))
    refuse_far_from_lungs([name for name, at in things.items() if 1 - region.nearest(at).mean() > MOST_FAR_FROM_LUNGS])
