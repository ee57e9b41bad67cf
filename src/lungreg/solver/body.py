"""Registering the body around the lungs, and joining the two fields across the sliding pleura."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lungreg.geometry import Deformation, Grid
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import apply_matrix, blur
from lungreg.segmentation import Chest
from lungreg.segmentation import morphology as morph
from lungreg.solver.gauss_newton import Anchor, Level, best_start, solve_levels, with_prior
from lungreg.solver.texture import Texture

BONE_LEVELS = [Level(28, 4, 6, bending=0.6, diffusion=0.002), Level(24, 4, 4, bending=0.6, diffusion=0.002)]
LEVELS = [Level(18, 3, 6, bending=0.05, diffusion=0.003)]
BONE_HU = 170
CONTACT = 0.03  # how firmly soft tissue follows the lungs across the pleura
RIGIDITY = 0.03  # how firmly it stays with the bones
CLING_MM = 4.0  # this near to the lungs, all moves with them
MAKE_WAY = 2.5  # times the greatest slip
JOIN_MM, REACH_MM = 4.0, 48.0
SHEAR_WIDTH = 0.25  # of the slip


def _springs(chest: Chest, lungs: Deformation, bone: Texture, skeleton: Deformation) -> Anchor:
    """Soft tissue is tied to the bones, and to the lungs along the pleura's normal alone, so that they slide."""
    grid = bone.grid.covering(bone.grid.corners(), 9.0)
    solid = blur(torch.from_numpy(chest.carried).to(lungs.vectors.device), chest.grid, 5.0, grid)
    normal = apply_matrix(np.linalg.inv(grid.steps).T, torch.stack(torch.gradient(solid)))
    contact = CONTACT * normal[:, None] * normal / (normal.square().sum(0).sqrt() + 1e-6)
    tie = RIGIDITY * blur(bone.region, bone.region_grid, 3.0, grid)
    force = (contact * lungs.on(grid).vectors).sum(1) + tie * skeleton.on(grid).vectors
    contact.diagonal().add_(tie[..., None])
    return Anchor(grid, contact, force)


def _still_ribs(chest: Chest, lungs: Deformation, prior: Array) -> Array:
    """The prior for a chest wall that does not follow the diaphragm: no stretch, and pinned at the apex."""
    up = chest.grid.direction[:, 0]
    top = chest.box[0].stop - max(2, round(30 / chest.grid.spacing[0]))
    apex = chest.grid.index_to_world(np.argwhere(chest.lungs[max(top, 0) :])[::5] + np.array([max(top, 0), 0, 0]))
    affine = prior.copy()
    affine[:3, :3] += np.outer(up - prior[:3, :3] @ up, up)
    affine[:3, 3] = lungs.map_points(apex).mean(0) - affine[:3, :3] @ apex.mean(0)
    return affine


def solve_body(chest: Chest, fixed: Texture, moving: Texture, lungs: Deformation, prior: Array) -> Deformation:
    """The bones first, from ribs that stay or ribs that go with the lungs, whichever fits; then soft tissue."""
    bone = replace(fixed, region=fixed.region * (fixed.hu > BONE_HU))
    starts = [(_still_ribs(chest, lungs, prior), None), (prior, with_prior(lungs, prior, -1))]
    if np.abs(starts[0][0] - prior)[:3, :3].max() < 0.04:  # the two hardly differ
        del starts[1]
    has_bones = bone.region.sum() * bone.grid.voxel_ml > 10
    prior, residual = best_start(bone if has_bones else fixed, moving, starts, BONE_LEVELS)
    springs = _springs(chest, lungs, bone, with_prior(residual, prior))
    return with_prior(solve_levels(fixed, moving, prior, residual, LEVELS, springs), prior)


def join(chest: Chest, lungs: Deformation, body: Deformation, grid: Grid) -> tuple[Deformation, Tensor]:
    """The lungs' field in and just around them, fading into the body's. Also gives the lungs' nodes.

    A fold-free field cannot tear, so the further the lungs slide, the wider the layer that shears.
    """
    spacing = chest.grid.spacing
    box = morph.box_around(chest.carried, REACH_MM / spacing + 2)
    outside = torch.from_numpy(morph.distance(chest.carried[box], REACH_MM, spacing)).to(lungs.vectors.device)
    distance = blur(outside, chest.grid.crop(box), 1.5, grid)
    still = body.on(grid).vectors
    slip = lungs.on(grid).vectors - still
    width = (SHEAR_WIDTH * slip.square().sum(0).sqrt_()).clamp_(JOIN_MM, REACH_MM - 2 * CLING_MM)
    weight = (1 - (distance - CLING_MM) / width).clamp_(0, 1)
    # What lies beneath the lungs must make way for them, so there the weight fades slowly.
    lungs_nodes = distance < CLING_MM
    fade = grid.spacing[0] / (MAKE_WAY * (slip.square().sum(0) * lungs_nodes).max().sqrt() + JOIN_MM)
    ramp = fade * torch.arange(grid.shape[0], device=weight.device)[:, None, None]
    weight = (weight - ramp).flip(0).cummax(0).values.flip(0) + ramp
    return Deformation(still.addcmul(slip, weight), grid), lungs_nodes
