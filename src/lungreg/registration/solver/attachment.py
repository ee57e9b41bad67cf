"""Letting the images decide which bones and lumps inside the cavity stay with the wall."""

from __future__ import annotations

import numpy as np
import torch

from lungreg.anatomy import Chest
from lungreg.anatomy.hounsfield import BONE_HU, DENSEST_LUNG_HU
from lungreg.geometry import Deformation
from lungreg.geometry import morphology as morph
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import blur, sample
from lungreg.pair import Pair

CLEARLY_BETTER = 0.6  # the wall's squared difference, over that of the cavity's contents
LEAST_SLIP_MM = 3.0  # under this it does not matter which of the two a lump follows
WALL_REACH_MM = 9.0  # the cavity ends this near to a pleura that lies against the wall
SPINE_REACH_MM = 25.0  # and this near to one that lies against a vertebra
CARRIED_OFF_MM = 10.0  # with less slip, a misplaced edge looks the same as a lump that is left behind
TISSUE_HU, LUNG_HU = -300, -600  # a voxel is mostly tissue above the first, and mostly air below the second
LUMP_WINDOW_MM, LUMP_SHARE = 3.0, 0.24  # a lump fills this much of the window, and the bulge of a rib less
BONE_WINDOW_MM = 6.0
RIB_SPACING_MM = 15.0  # a closing by this much joins neighbouring ribs into a wall
WINDOW_HU = (-700, 500)


def _landings(chests: Pair[Chest], mask: Array, *fields: Deformation) -> tuple[Array, Array, Array]:
    """For each voxel of the mask: where each field takes it, the HU there, and whether the moving scan holds all."""
    fixed, moving = chests
    points = fixed.grid.index_to_world(np.argwhere(mask))
    ends = np.stack([field.map_points(points) for field in fields])
    found = sample(moving.hu, moving.grid, moving.hu.new_tensor(ends).movedim(-1, 0)).numpy().clip(*WINDOW_HU)
    return ends, found, np.all([moving.coverage.contains(end) for end in ends], 0)


def _evidence(chests: Pair[Chest], mask: Array, wall: Deformation, contents: Deformation) -> tuple[Array, Array]:
    """For each voxel of the mask: above zero if the wall's field matches clearly better; and the slip in mm."""
    ends, found, seen = _landings(chests, mask, wall, contents)
    by_wall, by_contents = (found - chests.fixed.hu.numpy()[mask].clip(*WINDOW_HU)) ** 2
    return seen * (CLEARLY_BETTER * by_contents - by_wall), np.linalg.norm(ends[0] - ends[1], axis=1)


def _left_behind(chests: Pair[Chest], wall: Deformation, lungs: Deformation) -> Array:
    """Tissue that dents the lungs at the wall, which their field takes into air, and the wall's into tissue.

    This finds the fixed lumps that no shape gives away: small ones, and those that merge with the spine or a rib.
    """
    chest = chests.fixed
    box = morph.box_around(chest.closed_lungs, 4)
    near_wall = morph.dilate(~chest.cavity[box], SPINE_REACH_MM, chest.grid.spacing)
    left = np.zeros_like(chest.lungs)
    left[box] = chest.closed_lungs[box] & near_wall & (chest.hu.numpy()[box] > TISSUE_HU)
    if not left.any():
        return left
    ends, (by_wall, by_lungs), seen = _landings(chests, left, wall, lungs)
    is_carried_off = np.linalg.norm(ends[0] - ends[1], axis=1) > CARRIED_OFF_MM
    left[left] = seen & is_carried_off & (by_wall > TISSUE_HU) & (by_lungs < LUNG_HU)
    share = blur(torch.from_numpy(left[box]), chest.grid.crop(box), LUMP_WINDOW_MM).numpy()
    left[box] &= morph.dilate(share > LUMP_SHARE, 2 * LUMP_WINDOW_MM, chest.grid.spacing)
    return left


def _pleural_lumps(chest: Chest) -> Array:
    """What dents the lungs, and what is solid within them and too thick to be a vessel."""
    box = morph.box_around(chest.filled_lungs, 2)
    filled = chest.filled_lungs[box]
    solid = morph.grow(morph.shrink(chest.hu.numpy()[box] > DENSEST_LUNG_HU) & filled)
    labels, counts = morph.components(morph.grow(solid | (filled & ~chest.lungs[box])) & filled)
    pleura = ~morph.shrink(morph.shrink(filled))
    wall = pleura & morph.dilate(~chest.cavity[box], WALL_REACH_MM, chest.grid.spacing)
    at_pleura, at_wall = (np.bincount(labels[rim], minlength=len(counts)) for rim in (pleura, wall))
    touching = at_wall > 0.5 * at_pleura  # and not the hilum, the heart or the diaphragm
    lumps = np.zeros_like(chest.lungs)
    lumps[box] = (touching & (counts > 0))[labels]
    return lumps


def attached_lumps(chests: Pair[Chest], wall: Deformation, lungs: Deformation) -> tuple[Array, Array]:
    """The lumps at the wall that stay with the wall, and those that slide. Each is judged whole, with its edge."""
    lumps = _pleural_lumps(chests.fixed)
    staying, sliding = np.zeros_like(lumps), np.zeros_like(lumps)
    if lumps.any():
        labels, counts = morph.components(lumps)
        members = labels[lumps]
        evidence, slip_mm = (np.bincount(members, values) for values in _evidence(chests, lumps, wall, lungs))
        matters = slip_mm > LEAST_SLIP_MM * counts
        staying[lumps], sliding[lumps] = (matters & (evidence > 0))[members], (matters & (evidence < 0))[members]
    judged = morph.grow(morph.grow(staying | sliding))
    return staying | morph.grow(_left_behind(chests, wall, lungs) & ~judged), sliding


def still_bones(chests: Pair[Chest], wall: Deformation, viscera: Deformation) -> Array:
    """The part of the cavity that is really wall: the lowest ribs and the lumbar spine, but no contrast in a vessel."""
    chest = chests.fixed
    box = morph.box_around(chest.cavity, 2)
    grid, cavity, lungs = chest.grid.crop(box), chest.cavity[box], chest.filled_lungs[box]
    bright = chest.cavity & ~chest.filled_lungs & (chest.hu.numpy() > BONE_HU)
    evidence = np.zeros(grid.shape, np.float32)
    if bright.any():
        evidence[bright[box]] = _evidence(chests, bright, wall, viscera)[0]
    bones = bright[box] & (blur(torch.from_numpy(evidence), grid, BONE_WINDOW_MM).numpy() >= 0)  # unseen, it stays
    still = np.zeros_like(bright)
    still[box] = morph.close(morph.grow(bones) | ~cavity, RIB_SPACING_MM, grid.spacing) & cavity & ~lungs
    return still
