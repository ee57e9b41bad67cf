"""Carrying an RTSTRUCT along a registration."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from pydicom import Dataset
from torch import Tensor

from lungreg.carry.evidence import Evidence
from lungreg.carry.findings import (
    CUT_SHORT,
    LEFT_OUT,
    MOST_FAR_FROM_LUNGS,
    MOST_PROBES,
    Finding,
    Probes,
    judge,
    refuse_far_from_lungs,
)
from lungreg.carry.route import Route
from lungreg.errors import InputError
from lungreg.geometry.grid import Array, Grid
from lungreg.io.dicom.series import Series
from lungreg.io.dicom.slices import slice_points
from lungreg.radiotherapy.contours import outlines
from lungreg.radiotherapy.rtstruct import (
    CLOSED,
    CLOSED_KINDS,
    Structure,
    drawn_on,
    partial_name,
    read_structures,
    structure_set,
)
from lungreg.radiotherapy.slicing import cut, onto_one_slice, volume_ml
from lungreg.radiotherapy.solids import Solid, UnclearContours

THINNER_SLICES = 0.75  # on slices under this share of its own thickness, a single contour needs more than one


def _widest_outlines(solid: Solid) -> list[Array]:
    """Each part's outline in the plane where it is widest."""
    found = []
    for stack in solid.stacks:
        widest = int((stack.distances > 0).sum((1, 2)).argmax())
        plane = stack.plane.window([stack.heights[widest], 0, 0], [1, *stack.plane.shape[1:]])
        found += outlines(stack.distances[widest].numpy(), plane)
    return found


@dataclass(frozen=True)
class _Carrier:
    """What the structures of one set share."""

    route: Route
    evidence: Evidence
    source: Series
    target: Series

    def _closed(self, structure: Structure, solid: Solid, route: Route, true_ml: float) -> list[Array]:
        grid, coverage = route.target.grid, self.evidence.coverage(route.target_side)

        def depth(plane: Grid) -> Tensor:
            return torch.minimum(solid.depth(route.backward.destinations(plane)), coverage.depth(plane.points()))

        fits_one_slice = grid.spacing[0] > THINNER_SLICES * solid.stacks[0].thickness[0]
        moved = route.outward.map_points(np.vstack(structure.closed))
        is_whole = coverage.contains(moved).all()
        if not (solid.planes == 1 and solid.is_on_slices and fits_one_slice and is_whole):
            reach_mm = max(stack.thickness.max() for stack in solid.stacks)
            contours = cut(depth, moved, grid, self.target, reach_mm, true_ml if is_whole else None)
            if contours or not is_whole:
                return [points for _, points in contours]
        # A structure on one slice, or too thin for any slice to cut, stays whole on the nearest one.
        if abs(solid.stacks[0].plane.direction[:, 0] @ grid.direction[:, 0]) < np.sqrt(0.5):
            raise UnclearContours(f'The structure "{structure.name}" falls between the slices of the other scan.')
        whole = [route.outward.map_points(points) for points in _widest_outlines(solid) or structure.closed[:1]]
        return [points for _, points in onto_one_slice(whole, grid, self.target)]

    def _open(self, structure: Structure, route: Route) -> list[tuple[str, Array]]:
        """Points and open lines, as far as the other scan reaches."""
        coverage, carried = self.evidence.coverage(route.target_side), []
        for kind, points in structure.contours:
            moved = points[:0] if kind in CLOSED_KINDS else route.outward.map_points(points)
            if len(moved) and (seen := coverage.contains(moved)).any():
                carried.append((kind if kind == "POINT" else "OPEN_NONPLANAR", moved[seen]))
        return carried

    def carry(self, structure: Structure, rigidly: bool) -> tuple[Structure, Finding, Probes]:
        solid = Solid.of(structure, self.route.source.grid, slice_points(self.source)) if structure.closed else None
        points, point_ml = solid.sampled(MOST_PROBES) if solid else (np.empty((0, 3)), np.empty(0))
        before_ml = float(point_ml.sum())
        if not len(points):
            points = np.vstack([points for _, points in structure.contours])
            point_ml = np.ones(len(points))
        route = self.route.rigid_at(points) if rigidly else self.route
        probes = Probes.along(self.route, self.evidence, points, route.outward.map_points(points))
        probes = replace(probes, weights=point_ml)

        true_ml = float(point_ml @ route.volume_ratios(points))
        closed = self._closed(structure, solid, route, true_ml) if solid else []
        contours = [(CLOSED, points) for points in closed] + self._open(structure, route)
        volumes_ml = (before_ml, volume_ml(closed, route.target.grid, self.target)) if solid else None
        finding = judge(structure.name, probes, self.evidence, volumes_ml, kept=bool(contours))
        name = structure.name
        if contours and probes.unseen_share >= CUT_SHORT:
            name = partial_name(name)
            finding = replace(finding, renamed=name if name != structure.name else None)
        how = f"{'Moved rigidly' if rigidly else 'Deformed'} by lungreg: {finding.verdict}."
        description = " ".join([how, *finding.reasons])
        return replace(structure, name=name, contours=contours, description=description), finding, probes


def carry_structures(
    dataset: Dataset,
    route: Route,
    evidence: Evidence,
    source: Series,
    target: Series,
    *,
    skipped: Sequence[str],
    rigid: Sequence[str],
    force: bool,
) -> tuple[Dataset, list[Finding]]:
    """The structure set on the series `target`, and a finding for each structure that has contours.

    Those named in `skipped` are left out, and those in `rigid` are moved without being deformed.
    """
    if not drawn_on(dataset, source):
        hint = f"; it is the {route.target_side} scan's, so use --to {route.source_side}" * drawn_on(dataset, target)
        raise InputError(f"{dataset.filename} does not reference the {route.source_side} scan's series {source}{hint}.")
    structures = read_structures(dataset)
    names = [one.name for one in structures]
    if unknown := [name for name in (*skipped, *rigid) if name not in names]:
        raise InputError(f'{dataset.filename} has no structure "{unknown[0]}", only: {", ".join(names)}.')
    carrier = _Carrier(route, evidence, source, target)
    carried, findings, unclear, far = [], [], [], []
    for structure in (one for one in structures if one.name not in skipped):
        if not structure.contours:
            carried.append(structure)
            continue
        try:
            moved, finding, probes = carrier.carry(structure, structure.name in rigid)
        except UnclearContours as error:
            unclear.append(str(error))
            continue
        findings.append(finding)
        if finding.verdict != LEFT_OUT:
            carried.append(moved)
            far += [f'"{structure.name}"'] * (probes.far_share(evidence) > MOST_FAR_FROM_LUNGS)
    if unclear:
        raise InputError(f"{' '.join(unclear)} To carry the others, name these after --skip-structures.")
    if not force:
        refuse_far_from_lungs(far, ", or name these after --skip-structures")
    return structure_set(carried, target, str(dataset.get("StructureSetLabel") or "lungreg"), dataset), findings
