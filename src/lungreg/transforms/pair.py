"""The steps that need both scans. Their `keys` are the fixed scan's, then the moving scan's.

Each scan keeps an affine into its own scanner's space throughout. Once both are resampled, voxels of the same
index correspond, and so the two affines hold the alignment whatever a later step crops, pads or flips.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import Compose, MapTransform
from torch import Tensor

from lungreg.anatomy import Chest
from lungreg.anatomy.hounsfield import AIR_HU
from lungreg.errors import InputError
from lungreg.geometry import Grid, Image
from lungreg.geometry import morphology as morph
from lungreg.geometry.grid import Array
from lungreg.geometry.moments import Moments
from lungreg.geometry.sampling import blur, covered, resample
from lungreg.pair import SIDES, Pair
from lungreg.runtime.switches import switch
from lungreg.runtime.threads import side_by_side
from lungreg.transforms.array import grown_size
from lungreg.transforms.dictionary import CHEST, LUNGS
from lungreg.transforms.tensors import grid_of, image_of, like, on_grid, plain

IMAGE, ALIGNMENT, GIVEN_ALIGNMENT, DEVICE = "image", "alignment", "given_alignment", "device"
MARGIN_MM = 6.0  # around the lungs, so that the network sees the pleura from both sides
WINDOW_HU = (-1024, 700)  # both papers' windows lie within it; bone and padding would bleed into the lungs
BINS_A_VOXEL = 1.6  # a scan is first averaged in blocks, which stay this much finer than the network's voxels
DEEP_BREATH = 0.1  # the logarithm of the alignment's change of volume
MUCH_UNSEEN = 0.03  # of the lungs. Less may be the alignment's own error
BLUR_VOXELS = 0.4  # against aliasing


class _BothScans(MapTransform):
    def __init__(self, keys: KeysCollection = SIDES) -> None:
        super().__init__(keys)
        if len(self.keys) != 2:
            raise InputError(f"{type(self).__name__} takes two keys, fixed and then moving, but got {self.keys}.")

    def lungs(self, data: Mapping[Hashable, Any], margin: int = 0) -> Pair[Image]:
        """Each scan's mask in standard orientation, cut down to the lungs' box and a margin of voxels."""
        found = []
        for name in (f"{key}{LUNGS}" for key in self.keys):
            mask = image_of(data[name]).standard() if name in data else None
            if mask is None or not (inside := mask.voxels > 0.5).any():
                raise InputError(f"{type(self).__name__} needs a lung mask in {name}, as SegmentLungsd gives.")
            found.append(mask.crop(morph.box_around(inside, margin)))
        return Pair(*found)


class AlignLungsd(_BothScans):
    """Adds `alignment`, the affine from fixed to moving in LPS millimetres that matches the lungs' centres and spreads.

    A `given_alignment` in the data is taken instead.
    """

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        if GIVEN_ALIGNMENT in data:
            return {**data, ALIGNMENT: np.asarray(data[GIVEN_ALIGNMENT], np.float64)}
        masks = self.lungs(data)
        fixed, moving = (Moments.of(torch.from_numpy(mask.voxels).float(), mask.grid) for mask in masks)
        return {**data, ALIGNMENT: fixed.affine_to(moving, masks.fixed.grid.direction)}


def _resampled(scan: Image, grid: Grid, outside_hu: float | None, device: torch.device | str) -> Tensor:
    hu, source = scan.binned(grid.spacing.min() / BINS_A_VOXEL, WINDOW_HU, around=grid.corners())
    sigma = BLUR_VOXELS * np.sqrt(np.maximum(grid.spacing**2 - source.spacing**2, 0))
    if source.is_parallel_to(grid):
        hu = blur(hu.to(device), source, sigma, grid)
    else:
        hu = resample(blur(hu.to(device), source, sigma), source, grid)
    if outside_hu is not None:
        hu.masked_fill_(~covered(scan.grid, grid.points(device)), outside_hu)
    return hu


class ResampleAndCropd(_BothScans):
    """Brings both scans in HU, and their masks, through the `alignment` onto one grid that is centred on the lungs.

    It is one step so that nothing is interpolated twice, and no time goes on what is cropped away. The work
    goes on the data's `device`, if it names one.

    Args:
        spacing: Millimetres along superior, posterior and left.
        size: The least number of voxels along each. The grid grows to hold both scans' lungs.
        stride: Each side is a multiple of it.
        outside_hu: What lies beyond a scan: air, or with None the scan's own border.
        coarsen_to: The grid's voxels grow to this share of the coarser scan's, each taken as a cube of its volume,
            so that a network does not match the steps between large voxels.
    """

    def __init__(
        self,
        keys: KeysCollection = SIDES,
        spacing: Sequence[float] = (3.0, 3.0, 3.0),
        size: Sequence[int] = (32, 32, 32),
        stride: int = 16,
        outside_hu: float | None = AIR_HU,
        coarsen_to: float = 0.0,
    ) -> None:
        super().__init__(keys)
        if np.shape(spacing) != (3,) or not all(isinstance(mm, Real) and 0 < float(mm) < np.inf for mm in spacing):
            raise InputError(f"The spacing is {spacing}; expected three numbers of millimetres above zero.")
        self.spacing, self.size, self.stride = spacing, size, stride
        self.outside_hu, self.coarsen_to = outside_hu, coarsen_to

    def _spacing(self, data: Mapping[Hashable, Any]) -> Array:
        coarsest = max(grid_of(data[key]).spacing.prod() for key in self.keys)
        return np.multiply(self.spacing, max(1, self.coarsen_to * np.cbrt(coarsest / np.prod(self.spacing))))

    def _grid(self, boxes: Pair[Image], alignment: Array, spacing: Array) -> Grid:
        aligned = Grid(boxes.moving.grid.shape, np.linalg.solve(alignment, boxes.moving.grid.affine))
        tight = boxes.fixed.grid.covering(np.vstack([boxes.fixed.grid.corners(), aligned.corners()]), spacing)
        shape = grown_size(tight.shape + 2 * MARGIN_MM / tight.spacing, self.size, self.stride)
        return tight.window((tight.shape - shape) / 2, shape)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        alignment = np.asarray(data.get(ALIGNMENT, np.eye(4)))
        in_fixed = self._grid(self.lungs(data), alignment, self._spacing(data))
        grids, masks = (in_fixed, Grid(in_fixed.shape, alignment @ in_fixed.affine)), self.lungs(data, margin=2)

        def resampled(side: int) -> dict[Hashable, MetaTensor]:
            key, grid = self.keys[side], grids[side]
            hu = _resampled(image_of(data[key]).standard(), grid, self.outside_hu, data.get(DEVICE, data[key].device))
            lungs = masks[side].within(grid, above=0.5).voxels
            return {key: on_grid(hu, grid, data[key].meta), f"{key}{LUNGS}": on_grid(lungs, grid)}

        fixed, moving = side_by_side(resampled, (0, 1))
        return {**data, **fixed, **moving}


class ShareViewd(_BothScans):
    """After `ResampleAndCropd`: where a scan misses much of the lungs, both masks keep only what both scans saw.

    A network would otherwise pull the view's edge out to the other scan's pleura. After a deep breath the masks stay
    whole, since the alignment then misplaces that edge. It needs the chests that a registration has found.
    """

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        chests = [data[name] for key in self.keys if (name := f"{key}{CHEST}") in data]
        if len(chests) < 2 or abs(np.log(np.linalg.det(data[ALIGNMENT]))) > DEEP_BREATH:
            return dict(data)
        masks = {f"{key}{LUNGS}": data[f"{key}{LUNGS}"] for key in self.keys}
        fixed, moving = (
            chest.coverage.clear_of_rim(grid_of(mask).points())
            for chest, mask in zip(chests, masks.values(), strict=True)
        )
        shared: dict[Hashable, Any] = {name: like(plain(mask) * (fixed & moving), mask) for name, mask in masks.items()}
        kept = min(float(shared[name].sum() / masks[name].sum()) for name in masks)
        return {**data, **shared} if kept < 1 - MUCH_UNSEEN else dict(data)


class StackPaird(_BothScans):
    """Adds `image`, a network's input: the channels moving and fixed, placed in the fixed scan's space."""

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        fixed, moving = (data[key] for key in self.keys)
        if fixed.shape != moving.shape:
            shapes = f"{tuple(fixed.shape)} and {tuple(moving.shape)}"
            raise InputError(f"The scans have the shapes {shapes}. ResampleAndCropd brings them onto one grid.")
        # After `set_track_meta(False)`, MONAI's own steps drop the scans' affines, but the masks still have theirs.
        placed = [data[key if isinstance(data[key], MetaTensor) else f"{key}{LUNGS}"] for key in self.keys]
        in_fixed, in_moving = map(grid_of, placed)
        image = on_grid(torch.cat([plain(moving), plain(fixed)]).float(), in_fixed, placed[0].meta)
        return {**data, IMAGE: image, ALIGNMENT: in_moving.affine @ np.linalg.inv(in_fixed.affine)}


class PreparePair(Compose):
    """A `Compose` that also holds its grid's `spacing`, `size` and `stride`, for its steps and overlays to refer to.

    With `fit_alignment`, a registration gives the steps an alignment that is fitted to the images wherever the lungs'
    centres and spreads may mislead, as when a scan cuts them off.
    """

    def __init__(
        self,
        transforms: Sequence[Callable[..., Any]] | None = None,
        spacing: Sequence[float] = (3.0, 3.0, 3.0),
        size: Sequence[int] = (32, 32, 32),
        stride: int = 16,
        fit_alignment: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(transforms, **options)
        self.spacing, self.size, self.stride = spacing, size, stride
        self.fit_alignment = switch("fit_alignment", fit_alignment)


def fits_alignment(preprocessing: Any) -> bool:
    return isinstance(preprocessing, PreparePair) and preprocessing.fit_alignment


def cause_of(error: BaseException) -> BaseException:
    """What a transform or a config raised. MONAI wraps that in a RuntimeError for each level above it."""
    return cause_of(error.__cause__) if type(error) is RuntimeError and error.__cause__ else error


def _calibrated(chest: Chest) -> Image:
    """The scan in true HU, which a cone-beam scan's own values are not."""
    if chest.calibration is None:
        return chest.scan
    hu, grid = chest.binned(0, WINDOW_HU, around=chest.scan.grid.corners())
    return Image(hu.numpy(), grid, chest.scan.name)


def prepare_chests(preprocessing: Callable[..., Any], chests: Pair[Chest], **given: Any) -> dict[Hashable, Any]:
    """Run a bundle's steps on scans that are read and segmented already, which they then do not do again."""
    data: dict[str, Any] = {}
    for side, chest in zip(SIDES, chests, strict=True):
        data |= {side: _calibrated(chest), f"{side}{CHEST}": chest}
    try:
        prepared = dict(preprocessing(data | given))
    except RuntimeError as error:
        raise cause_of(error) from None
    if not {IMAGE, ALIGNMENT} <= set(prepared):
        raise InputError("The bundle's preprocessing gives no image with its alignment. End it with StackPaird.")
    return prepared
