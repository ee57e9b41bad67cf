"""A point or a target through the breath: trajectory, range, contours and ITV."""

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
from lungreg.geometry import Deformation, Grid, Image
from lungreg.geometry.contours import Solid
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import sample
from lungreg.io import points as point_files
from lungreg.io.dicom_objects import read_object
from lungreg.io.images import DicomImage
from lungreg.io.phases import Phase
from lungreg.io.rtstruct import drawn_on, read_structures
from lungreg.io.scans import read_mask
from lungreg.results.radiotherapy import slice_points
from lungreg.segmentation import morphology as morph

ITV_MARGIN_MM = 0.7  # for the registration's error, as far as that fits within a voxel


@dataclass(frozen=True)
class Drawing:
    """Points or a solid on one phase. `share` gives how much of a voxel at each LPS point is target."""

    phase: int
    points: Array
    labels: list[str]
    share: Callable[[Tensor], Tensor] | None = None
    corners: Array | None = None


@dataclass(frozen=True, eq=False)
class Target:
    """`positions` is (phases, points, 3); a solid has one point, its centre. `shares` lie on `grid`."""

    labels: list[str]
    positions: Array
    shares: list[Tensor] = field(default_factory=list, repr=False)
    grid: Grid | None = None

    def ranges_mm(self) -> dict[str, dict[str, float]]:
        spans = np.ptp(self.positions, axis=0).round(2).tolist()
        return {label: dict(zip("xyz", span, strict=True)) for label, span in zip(self.labels, spans, strict=True)}

    def _mask(self, share: Tensor, least: float, grid: Grid) -> Image:
        assert self.grid is not None
        box, voxels = grid.box(self.grid.corners()), np.zeros(grid.shape, np.uint8)
        voxels[box] = Image(share.numpy(), self.grid).on(grid.crop(box)).voxels > least
        return Image(voxels, grid)

    def mask(self, phase: int, grid: Grid) -> Image:
        return self._mask(self.shares[phase], 0.5, grid)

    def itv(self, grid: Grid) -> Image:
        return self._mask(torch.stack(self.shares).amax(0), max(0.5 - ITV_MARGIN_MM / grid.spacing.mean(), 0.1), grid)


def phase_named(phases: Sequence[Phase], name: str | int) -> int:
    names, text = [phase.name for phase in phases], str(name).removesuffix("%")
    for candidate in (text, text.zfill(2)):
        if candidate in names:
            return names.index(candidate)
    raise InputError(f'There is no phase "{name}"; the phases are {", ".join(names)}.')


def _from_mask(mask: Image, phase: int) -> Drawing:
    box = morph.box_around(mask.voxels)
    grid = mask.grid.crop(box)
    padded = torch.from_numpy(np.pad(mask.voxels[box], 1)).float()
    centre = grid.index_to_world(np.argwhere(mask.voxels[box]).mean(0, keepdims=True))
    return Drawing(
        phase, centre, ["target"], partial(sample, padded, grid.window([-1] * 3, padded.shape)), grid.corners()
    )


def _from_structure(dataset: Any, wanted: str | None, phases: Sequence[Phase], named: int | None) -> Drawing:
    series = {n: phase.scan.series for n, phase in enumerate(phases) if isinstance(phase.scan, DicomImage)}
    drawn = [n for n, one in series.items() if drawn_on(dataset, one) and named in (None, n)]
    if not drawn:
        where = "any phase's series" if named is None else f"phase {phases[named].name}"
        raise InputError(f"{dataset.filename} does not reference {where}. An RTSTRUCT needs the 4D-CT as DICOM.")
    if len(drawn) > 1:
        raise InputError("All phases share one series, so say which the structure was drawn on with --target-phase.")
    structures = [one for one in read_structures(dataset) if one.contours]
    chosen = [one for one in structures if wanted in (None, one.name)]
    if len(chosen) != 1:
        raise InputError(
            f"Pick one structure of {dataset.filename} with --structure: {', '.join(s.name for s in structures)}."
        )
    structure, scan = chosen[0], phases[drawn[0]].scan.grid
    if not structure.closed:
        return Drawing(
            drawn[0], np.vstack([points for _, points in structure.contours]).mean(0, keepdims=True), [structure.name]
        )
    grid = scan.covering(np.vstack(structure.closed))
    solid = Solid.of(structure.closed, scan, slice_points(series[drawn[0]]))
    inside = solid.depth(grid.points()).numpy() > 0
    if not inside.any():
        raise InputError(f'The structure "{structure.name}" is smaller than a voxel. Follow it with --point.')
    drawing = _from_mask(Image(inside, grid), drawn[0])
    return Drawing(drawing.phase, drawing.points, [structure.name], drawing.share, drawing.corners)


def read_target(source: Any, structure: str | None, phase: str | int | None, phases: Sequence[Phase]) -> Drawing:
    named = None if phase is None else phase_named(phases, phase)
    path = Path(source) if isinstance(source, str | Path) else None
    if path and (dataset := read_object(path, ("RTSTRUCT",))):
        return _from_structure(dataset, structure, phases, named)
    if named is None:
        names = ", ".join(one.name for one in phases)
        raise InputError(f"Say which phase the target was drawn on with --target-phase: {names}.")
    scan = phases[named].scan
    if point_files.is_points(source):
        points = point_files.read_points(source, scan.grid)
        labels = points.labels()
        unique = len(set(labels)) == len(labels)
        drawing = Drawing(named, points.lps, labels if unique else [f"{n} {text}" for n, text in enumerate(labels, 1)])
    else:
        drawing = _from_mask(read_mask(source), named)
    point_files.Points(drawing.points, "the target").check_inside(scan.grid, f"phase {phases[named].name}")
    return drawing


def follow(drawing: Drawing, forward: Sequence[Deformation], inverse: Sequence[Deformation], scan: Grid) -> Target:
    """Carry the drawing to the reference, and from there to every phase."""
    home = inverse[drawing.phase]
    if drawing.share is None or drawing.corners is None:
        positions = np.stack([field.map_points(home.map_points(drawing.points)) for field in forward])
        positions[drawing.phase] = drawing.points
        return Target(drawing.labels, positions)
    reach = np.vstack([field.map_points(home.map_points(drawing.corners)) for field in forward])
    tight = scan.covering(reach)
    margin = np.ceil(10 / scan.spacing)
    grid = tight.window(-margin, tight.shape + 2 * margin)
    shares = []
    for phase, back in enumerate(inverse):
        points = back.destinations(grid)
        points += sample(forward[drawing.phase].vectors, forward[drawing.phase].grid, points)
        shares.append(drawing.share(grid.points() if phase == drawing.phase else points))
    centres = [((grid.points() * share).sum((1, 2, 3)) / share.sum()).numpy() for share in shares]
    return Target(drawing.labels, np.array(centres, float)[:, None], shares, grid)
