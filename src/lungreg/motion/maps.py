"""Maps of the breath: amplitude, the mid-position CT, the MIP and the average."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lungreg.anatomy import Chest
from lungreg.geometry import Grid, Image
from lungreg.geometry import morphology as morph
from lungreg.geometry.grid import Array
from lungreg.motion.cycle import Cycle
from lungreg.motion.targets import Target
from lungreg.runtime.threads import side_by_side

MID_NODE_MM = 2.0


def amplitude(cycle: Cycle) -> Image:
    """The greatest distance between any two of a point's positions, in mm."""
    widest = torch.zeros_like(cycle.fields[0].vectors[0])
    for a, b in itertools.combinations(cycle.fields, 2):
        torch.maximum(widest, (a.vectors - b.vectors).square_().sum(0), out=widest)
    return Image(widest.sqrt().numpy(), cycle.fields[0].grid)


def mid_position(cycle: Cycle, reference: Chest, chests: Sequence[Chest]) -> Image:
    """The time-weighted mean of all phases, each moved to the mean position, on the reference's grid."""
    to_reference = cycle.mean().inverse(cycle.fields[0].grid)
    body = reference.grid.crop(morph.box_around(reference.body, 2))
    box = cycle.scan.grid.box(body.corners())
    grid = cycle.scan.grid.crop(box)
    phases = list(zip(cycle.shares().astype(np.float32), cycle.fields, chests, strict=True))

    def weighted_sum(first: int) -> Array:
        total = np.zeros(grid.shape, np.float32)
        for share, forward, chest in phases[first::2]:
            total += share * to_reference.then(forward).warp(chest.scan, grid, outside=None).voxels
        return total

    total = np.add(*side_by_side(weighted_sum, (0, 1)))
    voxels = cycle.scan.voxels.copy()
    voxels[box] = total.round()
    return Image(voxels, cycle.scan.grid)


def mid_position_depth(cycle: Cycle, target: Target) -> Tensor:
    """The target as the mid-position CT shows it, on the target's grid: made of the phases' in the same way."""
    to_reference = cycle.mean().inverse(target.grid.covering(target.grid.corners(), MID_NODE_MM))
    phases = zip(cycle.shares().tolist(), cycle.fields, target.depths, strict=True)
    pulled = [share * to_reference.then(field).pull(depth, target.grid, target.grid) for share, field, depth in phases]
    return torch.stack(pulled).sum(0)


def projections(scans: Sequence[Image], grid: Grid) -> tuple[Image, Image]:
    """The highest and the mean HU over the scans as they are. Beyond a scan, its border stands in."""
    volumes = [scan.voxels if scan.grid.matches(grid) else scan.on(grid).voxels for scan in scans]
    highest, mean = np.empty((2, *grid.shape), np.int16)
    for run, _ in grid.slabs():
        stack = np.stack([volume[run] for volume in volumes])
        highest[run], mean[run] = stack.max(0).round(), stack.mean(0, np.float32).round()
    return Image(highest, grid), Image(mean, grid)
