"""The target as the user drew it on one phase: points, a mask or structures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lungreg.errors import InputError
from lungreg.geometry import Grid, Image
from lungreg.geometry import morphology as morph
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import sample
from lungreg.io import points as point_files
from lungreg.io.datasets.phases import FourDCT
from lungreg.io.dicom.objects import read_object
from lungreg.io.dicom.slices import slice_points
from lungreg.io.images import DicomImage
from lungreg.io.scans import read_mask
from lungreg.radiotherapy.rtstruct import Structure, drawn_on, read_structures
from lungreg.radiotherapy.solids import Solid

APART_MM, PART_GRID_MM = 2.5, 1.25  # lesions are separate if they stay so when each grows by the first
MOST_LESIONS = 30  # a target with more is followed as one
MOST_VOXELS = 3e6  # of any grid about a target


@dataclass(frozen=True)
class Lesion:
    """One connected solid. `depth` gives how many mm inside it each LPS point is, near its edge."""

    depth: Callable[[Tensor], Tensor]
    corners: Array


@dataclass(frozen=True)
class Drawing:
    """Points on one phase; or `lesions`, of which they are then the centres."""

    phase: int
    points: Array
    labels: list[str]
    lesions: list[Lesion] = field(default_factory=list)


def _only_within(region: Tensor, grid: Grid, depth: Callable[[Tensor], Tensor], floor: float, points: Tensor) -> Tensor:
    return torch.where(sample(region, grid, points) > 0.5, depth(points), floor)


def _separate(name: str, whole: Lesion, scan: Grid, phase: int) -> Drawing:
    """The solid's separate parts, numbered from the largest."""
    margin = 3 * APART_MM * scan.direction.sum(1)
    corners = np.vstack([whole.corners - margin, whole.corners + margin])
    grid = scan.covering(corners, max(PART_GRID_MM, np.cbrt(np.ptp(corners, axis=0).prod() / MOST_VOXELS)))
    depth = whole.depth(grid.points()).numpy()
    numbers, counts = morph.components(morph.dilate(depth > 0, APART_MM, grid.spacing))
    if not 2 < len(counts) <= MOST_LESIONS + 1:
        centre = grid.index_to_world(np.argwhere(depth > 0)) if len(counts) > 1 else whole.corners
        return Drawing(phase, centre.mean(0, keepdims=True), [name], [whole])
    centres, lesions = [], []
    for number in np.argsort(-counts, kind="stable")[:-1]:
        box = morph.box_around(numbers == number, 1)
        region, part = numbers[box] == number, grid.crop(box)
        within = partial(_only_within, torch.from_numpy(region).float(), part, whole.depth, float(depth.min()))
        centres.append(part.index_to_world(np.argwhere(region & (depth[box] > 0)).mean(0)))
        lesions.append(Lesion(within, part.corners()))
    return Drawing(phase, np.array(centres), [f"{name} {n + 1}" for n in range(len(lesions))], lesions)


def _from_mask(mask: Image, phase: int) -> Drawing:
    box = morph.box_around(mask.voxels)
    grid = mask.grid.crop(box)
    depth = (torch.from_numpy(np.pad(mask.voxels[box], 1)).float() - 0.5) * float(grid.spacing.mean())
    whole = Lesion(partial(sample, depth, grid.window([-1] * 3, depth.shape)), grid.corners())
    return _separate("target", whole, grid, phase)


def _from_structure(structure: Structure, scan: DicomImage, phase: int) -> Drawing:
    if not structure.closed:
        centre = np.vstack([points for _, points in structure.contours]).mean(0, keepdims=True)
        return Drawing(phase, centre, [structure.name])
    solid = Solid.of(structure, scan.grid, slice_points(scan.series))
    whole = Lesion(solid.depth, scan.grid.covering(np.vstack(structure.closed)).corners())
    return _separate(structure.name, whole, scan.grid, phase)


def _from_structures(dataset: Any, wanted: Sequence[str], phases: FourDCT, named: int | None) -> Drawing:
    series = {n: scan.series for n, scan in enumerate(phases.scans) if isinstance(scan, DicomImage)}
    if not series:
        raise InputError("An RTSTRUCT as the target needs the 4D-CT as DICOM. Give a mask instead.")
    drawn = [n for n, one in series.items() if drawn_on(dataset, one)]
    if not drawn:
        raise InputError(
            f"{dataset.filename} references none of the phases. A contour on the average or on another CT already "
            "holds some of the motion: draw the target on one phase."
        )
    if named is not None and named not in drawn:
        raise InputError(f"{dataset.filename} was drawn on phase {phases.names[drawn[0]]}, not {phases.names[named]}.")
    drawn = drawn if named is None else [named]
    if len(drawn) > 1:
        raise InputError("All phases share one series, so say which the structure was drawn on with --target-phase.")
    structures = [one for one in read_structures(dataset) if one.contours]
    chosen = [one for one in structures if not wanted or one.name in wanted]
    if len(chosen) != max(len(set(wanted)), 1):
        raise InputError(
            f"Pick one structure of {dataset.filename} with --structure: {', '.join(s.name for s in structures)}."
        )
    if len({bool(one.closed) for one in chosen}) > 1:
        raise InputError("Follow either outlines or points, not both at once.")
    scan = phases.scans[drawn[0]]
    assert isinstance(scan, DicomImage)
    each = [_from_structure(one, scan, drawn[0]) for one in chosen]
    labels, lesions = [label for one in each for label in one.labels], [part for one in each for part in one.lesions]
    return Drawing(drawn[0], np.vstack([one.points for one in each]), labels, lesions)


def read_target(
    source: Any,
    structure: str | Sequence[str] | None,
    phase: str | int | None,
    phases: FourDCT,
    same_patient: bool = False,
) -> Drawing:
    named = None if phase is None else phases.index(phase)
    path = Path(source) if isinstance(source, str | Path) else None
    if path and (dataset := read_object(path, ("RTSTRUCT",))):
        phases.check_patient([(str(path), dataset)], same_patient)
        return _from_structures(dataset, [structure] if isinstance(structure, str) else structure or [], phases, named)
    if named is None:
        names = ", ".join(phases.names)
        raise InputError(f"Say which phase the target was drawn on with --target-phase: {names}.")
    scan = phases.scans[named]
    if point_files.is_points(source):
        points = point_files.read_points(source, scan.grid)
        labels = points.labels()
        unique = len(set(labels)) == len(labels)
        drawing = Drawing(named, points.lps, labels if unique else [f"{n} {text}" for n, text in enumerate(labels, 1)])
    else:
        drawing = _from_mask(read_mask(source), named)
    point_files.Points(drawing.points, "the target").check_inside(scan.grid, f"phase {phases.names[named]}")
    return drawing
