"""Random transforms that make a fresh training sample from a prepared pair, at little cost. They work in voxels."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.transforms import Randomizable, Transform
from scipy.spatial.transform import Rotation
from torch import Tensor

from lungreg.errors import InputError
from lungreg.geometry import Grid
from lungreg.geometry.sampling import apply_matrix, blur, resample, sample
from lungreg.io.images import PathLike
from lungreg.simulation.breathing import smooth_noise
from lungreg.simulation.measured import blended_motion, read_motions
from lungreg.training.samples import LABEL
from lungreg.transforms.pair import IMAGE
from lungreg.transforms.tensors import plain

NODE_VOXELS = 3  # the added motion is worked out on nodes this far apart
SHIFT_VOXELS, STRETCH = 0.6, 0.02  # the spreads of the alignment's error, for a motion of strength 1
RIPPLES = ((32, 0.35), (13, 0.12))  # wavelength and greatest size in voxels: what 100 landmarks are too few to show
LEFT_OVER = (0.3, 3.0)  # what a pass leaves to the next: at most these factors on the motion and on the ripples
PAINT_TOLERANCE = 0.05  # a voxel this near to the painted value is taken as partly painted
BLUR_VOXELS, UNEVEN_VOXELS = 0.9, 14  # a scanner's greatest blur, and the distance over which its effects vary
GAP_SPREADS = (1.1, 2.6)  # paint covers the lung where smooth noise passes a level in this range: up to 2% of it


def _voxels(volume: Tensor) -> Grid:
    return Grid(tuple(volume.shape[-3:]), np.eye(4))


class RandRealMotiond(Randomizable, Transform):
    """Cuts a patch from a sample with a known field, and moves its fixed image by real patients' motion as well.

    Args:
        motions: A folder of CSV files, each with the columns x, y, z, other_x, other_y and other_z.
        patch: Its size in voxels, or None for the whole sample.
        strength: The range of the factor on the motion. Patients with COPD move about twice as far as most.
        later_passes: The share of samples that are as a later pass sees them: warped, with a little motion left.
        turn_degrees: The spread of a turn about each axis, for a motion of strength 1. The alignment finds none.
    """

    def __init__(
        self,
        motions: PathLike,
        patch: Sequence[int] | None = None,
        strength: Sequence[float] = (0.0, 2.4),
        later_passes: float = 0.0,
        turn_degrees: float = 0.0,
    ) -> None:
        self.motions, self.patch = read_motions(motions), patch
        self.strength, self.later_passes, self.turn_degrees = strength, later_passes, turn_degrees

    def _motion(self, nodes: Grid, weight: Tensor, is_later: bool, rng: np.random.Generator) -> Tensor:
        lungs = NODE_VOXELS * (weight[::NODE_VOXELS, ::NODE_VOXELS, ::NODE_VOXELS] > 0.5).nonzero().float()
        points, centre = nodes.points(), lungs.mean(0)
        shift, stretch = (
            torch.from_numpy(rng.normal(0, size, (3, 1, 1, 1))).float() for size in (SHIFT_VOXELS, STRETCH)
        )
        motion = blended_motion(self.motions, points, centre, lungs.std(0), rng)
        offsets = points - centre.view(3, 1, 1, 1)
        motion += shift + stretch * offsets
        if self.turn_degrees:
            turn = Rotation.from_rotvec(rng.normal(0, self.turn_degrees, 3), degrees=True)
            motion += apply_matrix(turn.as_matrix() - np.eye(3), offsets)
        ripples = sum(rng.uniform(0, size) * smooth_noise(nodes, 3, wavelength, rng) for wavelength, size in RIPPLES)
        if is_later:
            return rng.uniform() * (LEFT_OVER[0] * motion + LEFT_OVER[1] * ripples)
        weakest, strongest = self.strength
        return rng.uniform(weakest, strongest) * (motion + ripples)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        if LABEL not in data:
            raise InputError(
                "Real motion is added to a known field, but the sample has no label. See configs/simulated.json."
            )
        rng, image, label = np.random.default_rng(self.R.randint(2**31)), plain(data[IMAGE]), plain(data[LABEL])
        whole = _voxels(image)
        size = np.array(self.patch or whole.shape)
        spare = whole.shape - size
        patch = whole.window(rng.integers(np.minimum(spare, 0), np.maximum(spare, 0) + 1), size)
        nodes = patch.covering(patch.corners(), NODE_VOXELS)
        is_later = rng.random() < self.later_passes
        motion = resample(self._motion(nodes, label[3], is_later, rng), nodes, patch)
        fixed, field, weight = sample(torch.cat([image[1:], label]), whole, patch.points() + motion).split([1, 3, 1])
        if is_later:
            moving, field = sample(image[:1], whole, patch.points() + resample(label[:3], whole, patch)), 0 * field
        else:
            moving = resample(image[:1], whole, patch)
        return {**data, IMAGE: torch.cat([moving, fixed]), LABEL: torch.cat([field + motion, weight])}


class RandScannerd(Randomizable, Transform):
    """Gives each of a sample's two images its own uneven blur, density, noise, specks and gaps in the mask.

    Args:
        painted: The value that the preprocessing paints around the lungs, which stays as it is.
        noise: The greatest spread of each effect, in the image's unit.
    """

    def __init__(self, painted: float, noise: float) -> None:
        self.painted, self.noise = painted, noise

    def _scanned(self, image: Tensor, rng: np.random.Generator) -> Tensor:
        grid = _voxels(image)
        nodes, halves = (grid.covering(grid.corners(), step) for step in (UNEVEN_VOXELS / 2, 2))
        uneven = resample(torch.from_numpy(rng.standard_normal((3, *nodes.shape), np.float32)), nodes, grid)
        change = (blur(image, grid, BLUR_VOXELS) - image) * (rng.uniform(-0.1, 0.6) + rng.uniform(0, 0.4) * uneven[0])
        change += self.noise * (rng.uniform(-1, 2) + rng.uniform(0, 1) * uneven[1])
        blotches = torch.from_numpy(rng.standard_normal(halves.shape, np.float32))
        blotches = rng.uniform(0, 1) * blotches + rng.uniform(0, 4) * (blotches - 1.5).clamp(min=0)
        change += self.noise * resample(blotches, halves, grid)
        change += self.noise * rng.uniform(0, 2.5) * torch.from_numpy(rng.random(grid.shape, np.float32) - 0.5)
        image = (image + change * ((image - self.painted).abs() / PAINT_TOLERANCE).clamp(max=1)).clamp(0, 1)
        return image.masked_fill_(uneven[2] > rng.uniform(*GAP_SPREADS), self.painted)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        rng = np.random.default_rng(self.R.randint(2**31))
        return {**data, IMAGE: torch.stack([self._scanned(image, rng) for image in plain(data[IMAGE])])}
