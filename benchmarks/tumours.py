"""Tracking real tumours whose change is simulated:  tumours.py design|held_back|central... [--marks none outline point]

`design` holds the four tumours on which the method was made, and `held_back` the two that it was first tried on.
"""

import argparse
from dataclasses import dataclass

import numpy as np
from common import DATA, SCRATCH, row, tool

import lungreg
from lungreg.anatomy import Chest
from lungreg.anatomy.masses import with_masses
from lungreg.geometry import Image
from lungreg.io.images import read_image, write_image
from lungreg.lesions.classes import CHANGED
from lungreg.lesions.marks import read_marks
from lungreg.lesions.visits import read_visits

SETS = {
    "design": ["QIN-LSC-0014", "QIN-LSC-0028", "QIN-LSC-0055", "QIN-LSC-0088"],
    "held_back": ["QIN-LSC-0049", "QIN-LUNG-01-0007"],
    "central": ["planning_ct"],
}
# Erasing a tumour is the same with and without --push, so it is run once and counted twice.
CHANGES = [(0, False), *((ratio, push) for ratio in (0.5, 1, 1.6) for push in (False, True))]


@dataclass
class Outcome:
    """One tracking of one tumour. `dice` has a figure for each visit that holds it."""

    is_right: bool
    is_named: bool  # right, unassessed or among the other changes
    false_changes: int
    false_others: int
    dice: list
    ratio_error: float | None


def originals(name):
    """The scan, its lungs and its tumour, as files."""
    if name != "planning_ct":
        return [DATA / "chests" / folder / f"{name}.nii.gz" for folder in ("", "lungs", "tumours")]
    files = [SCRATCH / f"planning_{part}.nii.gz" for part in ("scan", "lungs", "tumour")]
    if not files[2].exists():
        SCRATCH.mkdir(parents=True, exist_ok=True)
        visits = read_visits([DATA / "planning_ct/ct"] * 2, None, None, None, 0, False)
        marks = read_marks(DATA / "planning_ct/rtstruct.dcm", 1, ["Tumor_c40"], visits, False)
        scan, voxels = visits.scans[0], np.zeros(visits.scans[0].grid.shape, np.uint8)
        for mark in marks:
            voxels[scan.grid.box(mark.drawn.grid.corners())] |= mark.drawn.voxels
        write_image(files[0], scan)
        lungreg.segment(scan, files[1], overwrite=True)
        write_image(files[2], Image(voxels, scan.grid))
    return files


def revisited(name, ratio, push):
    """The folder of a `revisit.py` visit, made once."""
    folder = SCRATCH / f"revisit_{name}_{ratio}_{'push' if push else 'spread'}"
    if not (folder / "tumour.nii.gz").exists():
        tool("revisit.py", *originals(name), folder, "--ratio", ratio, *["--push"] * push)
    return folder


def point_in(tumour):
    """The voxel of the outline that is nearest to its centre."""
    index = np.argwhere(tumour.voxels > 0)
    return tumour.grid.index_to_world(
        index[np.linalg.norm((index - index.mean(0)) * tumour.grid.spacing, axis=1).argmin()]
    )


def score(tracking, tumours, ratio):
    """`tumours` are the true outlines at the two visits, and `ratio` the later volume over the earlier."""
    truth = {0: "resolved", np.inf: "new", 1: "stable"}.get(ratio, "grown" if ratio > 1 else "shrunk")
    masks, rows = [tumour.voxels > 0 for tumour in tumours], tracking.rows()
    labels = [tracking.labels(visit).voxels for visit in (0, 1)]
    hits = np.bincount(np.concatenate([label[mask] for label, mask in zip(labels, masks, strict=True)]))
    number = hits[1:].argmax() + 1 if hits[1:].any() else -1
    match = next((one for one in rows if one["id"] == number), {"change": "missed"})
    dice = [
        2 * (label[mask] == number).sum() / (mask.sum() + (label == number).sum())
        for label, mask in zip(labels, masks, strict=True)
        if mask.any()
    ]
    largest = max(tumours, key=lambda tumour: tumour.voxels.sum())
    reach_mm = 20 + np.cbrt(largest.voxels.sum() * largest.grid.spacing.prod())
    others = tracking.other_rows()
    near = [one for one in others if np.linalg.norm([one[axis] for axis in "xyz"] - point_in(largest)) < reach_mm]
    is_measured = match.get("earlier_mm3") and match.get("later_mm3") and 0 < ratio < np.inf
    return Outcome(
        is_right=match["change"] == truth,
        is_named=match["change"] in (truth, "unassessed") or bool(near),
        false_changes=sum(one["change"] in CHANGED for one in rows if one is not match or one["change"] != truth),
        false_others=sum(one["change"] != "unassessed" for one in others if one not in near),
        dice=dice,
        ratio_error=match["later_mm3"] / match["earlier_mm3"] / ratio - 1 if is_measured else None,
    )


def outcomes(name, marks, changes=CHANGES, orders=(1, -1), verbose=False):
    """Marks are on the earlier visit, or on the later for a new tumour."""
    scan, _, tumour = originals(name)
    first = lungreg.read_scan(scan), read_image(tumour)
    for ratio, push in changes:
        folder = revisited(name, ratio, push)
        second = lungreg.read_scan(folder / "scan.nii.gz"), read_image(folder / "tumour.nii.gz")
        for order in orders:
            scans, tumours = zip(*[first, second][::order], strict=True)
            visit = 0 if tumours[0].voxels.any() else 1
            lesions = {"none": None, "outline": tumours[visit], "point": point_in(tumours[visit])}[marks]
            tracking = lungreg.track_lesions(scans, lesions=lesions, lesions_visit=visit + 1)
            outcome = score(tracking, tumours, ratio**order if ratio or order > 0 else np.inf)
            if verbose:
                print(name, ratio, push, order, tracking.verdict, tracking.summary(), outcome, flush=True)
            yield from [outcome] * (1 if ratio else 2)


def summarise(title, found):
    errors = np.abs([one.ratio_error for one in found if one.ratio_error is not None] or [np.nan])
    row(
        title,
        f"{sum(one.is_right for one in found)}/{len(found)}",
        sum(not one.is_named for one in found),
        f"{sum(one.false_changes for one in found)}; {sum(one.false_others for one in found)}",
        float(np.mean([dice for one in found for dice in one.dice])),
        f"{errors.mean():.1%} ({errors.max():.1%})",
        f"{(errors <= 0.12).sum()}/{len(errors)}",
    )


def in_the_lung_mask(name, ratios=(1, 5)):
    """The tumour's share in the lungs, without and with their masses: as it is, and spread to a larger volume."""
    for ratio in ratios:
        folder = ratio != 1 and revisited(name, ratio, False)
        scan, tumour = (folder / "scan.nii.gz", folder / "tumour.nii.gz") if folder else originals(name)[::2]
        chest, tumour = Chest.of(lungreg.read_scan(scan)), read_image(tumour)
        masks = chest.lungs, with_masses(chest.lungs, chest.hu.numpy(), chest.grid)
        on_scan = (Image(mask.astype(np.float32), chest.grid).within(tumour.grid, above=0.5) for mask in masks)
        shares = (float(mask.voxels[tumour.voxels > 0].mean()) for mask in on_scan)
        row(name, f"{tumour.voxels.sum() * tumour.grid.voxel_ml:.0f} ml", *shares)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", choices=SETS)
    parser.add_argument("--marks", nargs="+", default=["none", "outline", "point"])
    parser.add_argument("--verbose", action="store_true")
    parser.add_argument("--lung-mask", action="store_true", help="only measure how much of each tumour that holds")
    arguments = parser.parse_args()
    if arguments.lung_mask:
        for name in (name for chosen in arguments.sets for name in SETS[chosen]):
            in_the_lung_mask(name, (1,) if name == "planning_ct" else (1, 5))
        raise SystemExit
    row("Set", "Right class", "Wrong or silent", "False changes; others", "Dice", "Ratio's error (worst)", "Within 12%")
    for chosen in arguments.sets:
        for kind in arguments.marks:
            found = [one for name in SETS[chosen] for one in outcomes(name, kind, verbose=arguments.verbose)]
            summarise(f"{chosen}, {kind}", found)
