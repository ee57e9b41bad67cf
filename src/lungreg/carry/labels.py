"""Carrying a label map along a registration."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lungreg.carry.evidence import Evidence
from lungreg.carry.findings import MOST_PROBES, Finding, Probes, evenly, judge
from lungreg.carry.route import Route
from lungreg.errors import InputError
from lungreg.geometry import Image
from lungreg.geometry.grid import Array

_PROBES_IN_ALL, _LEAST_PROBES = 1_000_000, 10


def _members(image: Image) -> dict[str, tuple[float, int, Array]]:
    """By each label's name: its value, its count of voxels, and the LPS points of some of them."""
    places = np.flatnonzero(image.voxels)
    values = image.voxels.ravel()[places]
    order = np.argsort(values, kind="stable")
    rising = values[order]
    starts = np.flatnonzero(np.r_[True, rising[1:] != rising[:-1]])[: len(places)]
    most = int(np.clip(_PROBES_IN_ALL / max(len(starts), 1), _LEAST_PROBES, MOST_PROBES))
    members = {}
    for start, count in zip(starts.tolist(), np.diff(starts, append=len(places)).tolist(), strict=True):
        voxels = np.unravel_index(places[order[start + evenly(count, most)]], image.grid.shape)
        value = rising[start].item()
        members[f"{value:.12g}"] = value, count, image.grid.index_to_world(np.column_stack(voxels))
    return members


def carry_labels(image: Image, route: Route, evidence: Evidence, rigid: Sequence[str]) -> tuple[Image, list[Finding]]:
    """The labels whose values are named in `rigid` are moved without being deformed, and lie over the others."""
    members, carried = _members(image), route.image(image, labels=True)
    if unknown := [name for name in rigid if name not in members]:
        raise InputError(f'{image.name} has no label "{unknown[0]}". Name a label by its value, such as 1.')
    if not members:
        return carried, []
    landings = {name: route.outward.map_points(members[name][2]) for name in members}
    for name in rigid:
        value, _, points = members[name]
        rigidly = route.rigid_at(points)
        landings[name] = rigidly.outward.map_points(points)
        carried.voxels[carried.voxels == value] = 0
        carried.voxels[rigidly.image(image, labels=True).voxels == value] = value
    np.multiply(carried.voxels, evidence.measured_voxels(route.target_side, carried.grid), out=carried.voxels)

    starts = np.vstack([points for _, _, points in members.values()])
    probes, first, findings = Probes.along(route, evidence, starts, np.vstack([*landings.values()])), 0, []
    counts = dict(zip(*np.unique(carried.voxels[carried.voxels != 0], return_counts=True), strict=True))
    for name, (value, count, points) in members.items():
        volumes_ml = count * image.grid.voxel_ml, int(counts.get(value, 0)) * carried.grid.voxel_ml
        own = probes[first : first + len(points)]
        findings.append(judge(f"Label {name}", own, evidence, volumes_ml, kept=value in counts))
        first += len(points)
    return carried, findings
