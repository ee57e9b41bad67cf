"""What the planes show on top of a scan: coloured layers, and outlines."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lungreg.geometry import Deformation, Grid, Image
from lungreg.geometry import morphology as morph
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import resample
from lungreg.report.volumes import Scale, Volume

MOST_LAYER_VOXELS = 6e5
MOST_CHANGE_VOXELS = 6e6  # a nodule is small, and the map is zero nearly everywhere
MOST_DOSE_VOXELS = 5e6  # a whole chest at 2 mm; on a coarser grid, a steep dose reads several Gy out
MOST_OUTLINE_VOXELS = 4e5
FINEST_OUTLINE_MM = 1.0
OUTLINE_SCALE = Scale.linear(-1, 1, 15)  # in the outline's own voxels; an odd count, so that no code means zero
OUTLINE_COLOURS = ("#ffd400", "#ff7a1a", "#4dd2ff", "#8cff66", "#ff66c4", "#c299ff", "#ff4d4d", "#33e6b8")

Stop = tuple[float, int, int, int, float]  # a value, and its red, green, blue and opacity
_RED, _AMBER, _GREEN, _BLUE, _WHITE = (215, 25, 28), (253, 200, 60), (26, 150, 65), (33, 102, 220), (255, 255, 255)
DEEP_BREATH = ((0.5, *_BLUE, 0.8), (1, *_WHITE, 0.3), (2, *_AMBER, 0.7), (3.5, *_RED, 0.8))  # for a Jacobian


@dataclass(frozen=True, eq=False)
class Layer:
    """Values in colour, which runs evenly between the `stops`. `note` tells the reader what they mean."""

    name: str
    volume: Volume
    stops: tuple[Stop, ...]
    note: str
    unit: str = ""
    decimals: int = 2

    def colours(self, values: Array) -> Array:
        """Red, green, blue and opacity, shaped (..., 4); clear where there is no value."""
        at, *channels = np.transpose(self.stops)
        return np.nan_to_num(np.stack([np.interp(values, at, channel) for channel in channels], -1))


@dataclass(frozen=True, eq=False)
class Outline:
    """The edge of where `volume` is positive. `colour` is as in CSS."""

    name: str
    volume: Volume
    colour: str = OUTLINE_COLOURS[0]
    is_shown: bool = True  # until the reader says otherwise

    @classmethod
    def of_depth(
        cls,
        name: str,
        depth: Callable[[Tensor], Tensor],
        around: Grid,
        colour: str,
        most_voxels: float = MOST_OUTLINE_VOXELS,
    ) -> Outline:
        """`depth` gives how many mm inside each LPS point (3, ...) is. The solid lies within the grid `around`."""
        extent_mm = around.spacing * around.shape
        voxel_mm = max(FINEST_OUTLINE_MM, float(np.cbrt(extent_mm.prod() / most_voxels)))
        tight = around.covering(around.corners(), voxel_mm)
        grid = tight.window([-2] * 3, np.add(tight.shape, 4))
        return cls(name, Volume.of(depth(grid.points()).numpy() / voxel_mm, grid, OUTLINE_SCALE), colour)

    @classmethod
    def of_mask(cls, name: str, mask: Image, colour: str = OUTLINE_COLOURS[0]) -> Outline:
        """From a mask that is not empty, or from shares between 0 and 1."""
        part = mask.crop(morph.box_around(mask.voxels > 0))
        share = np.pad(part.voxels.astype(np.float32).clip(max=1), 1)
        share, grid = thinned(share, part.grid.window([-1] * 3, share.shape), MOST_OUTLINE_VOXELS)
        return cls(name, Volume.of(2 * share - 1, grid, OUTLINE_SCALE), colour)


def thinned(values: Array, grid: Grid, most_voxels: float) -> tuple[Array, Grid]:
    """Values (..., D, H, W), on a coarser grid if theirs has more than this many voxels."""
    if np.prod(grid.shape) <= most_voxels:
        return values, grid
    voxel_mm = np.cbrt((grid.spacing * grid.shape).prod() / most_voxels)
    coarse = grid.covering(grid.corners(), np.maximum(grid.spacing, voxel_mm))
    return resample(torch.from_numpy(np.ascontiguousarray(values)), grid, coarse).numpy(), coarse


def skipped(image: Image, most_voxels: float) -> Image:
    """`thinned`, by leaving voxels out."""
    strides = np.ones(3, int)
    while np.prod(image.grid.shape / strides) > most_voxels:
        strides[np.argmin(strides * image.grid.spacing)] += 1
    values = image.voxels[:: strides[0], :: strides[1], :: strides[2]]
    return Image(values, image.grid.window([0, 0, 0], values.shape, strides))


def confidence_layer(confidence: Image, most_voxels: float = MOST_LAYER_VOXELS) -> Layer:
    part = confidence.crop(morph.box_around(confidence.voxels > 0)) if confidence.voxels.any() else confidence
    # Voxels are skipped, not averaged: 0 says that nothing was checked, and must not pass for doubt.
    some = skipped(part, most_voxels)
    return Layer(
        "Confidence",
        Volume.of(np.where(some.voxels > 0, some.voxels, np.nan), some.grid, Scale.linear(0, 1, 25)),
        ((0, *_RED, 0.65), (0.4, *_AMBER, 0.45), (0.8, *_GREEN, 0.35), (1, *_GREEN, 0.35)),
        "Do not trust the field where it is red. Where there is no colour, it was not checked.",
    )


def jacobian_layer(field: Deformation, inside: Image, note: str, most_voxels: float = MOST_LAYER_VOXELS) -> Layer:
    """Shown where the mask `inside` is. The `note` says what is divided by what."""
    values, grid = thinned(field.jacobian().numpy(), field.grid, most_voxels)
    shown = resample(torch.from_numpy(inside.voxels), inside.grid, grid).numpy() > 0.5
    return Layer(
        "Jacobian",
        Volume.of(np.where(morph.grow(shown), values, np.nan), grid, Scale((1, 201, 255), (0, 2, 7.4))),
        ((0.5, *_BLUE, 0.8), (1, *_WHITE, 0.1), (2, *_RED, 0.8)),
        f"Jacobian determinant: {note} Red expands, and blue shrinks.",
    )


def change_layer(change: Image, count: int) -> Layer:
    """From a change map of lesions, which is one of `count` on its page."""
    values, grid = thinned(change.voxels, change.grid, MOST_CHANGE_VOXELS / count)
    return Layer(
        "Change",
        Volume.of(values, grid, Scale.linear(-1, 1, 20)),
        ((-1, *_BLUE, 0.8), (0, *_BLUE, 0), (0, *_RED, 0), (1, *_RED, 0.8)),
        "The change map, which has no unit: red is growth, and blue is shrinkage.",
        decimals=1,
    )


def dose_layer(dose: Image, unit: str = "Gy", name: str = "Dose") -> Layer:
    """A colour wash from a tenth of the highest dose up."""
    values, grid = thinned(dose.voxels, dose.grid, MOST_DOSE_VOXELS)
    peak = max(float(np.nanmax(dose.voxels)), 1e-6)
    coarser = f" It is shown in voxels of {grid.spacing.max():.1f} mm, coarser than its own." * (grid is not dose.grid)
    shares = {0.09: (*_BLUE, 0), 0.1: (*_BLUE, 0.35), 0.4: (*_GREEN, 0.4), 0.7: (*_AMBER, 0.45), 1: (*_RED, 0.5)}
    return Layer(
        name,
        Volume.of(values, grid, Scale.linear(0, peak, 1000)),
        tuple((share * peak, *colour) for share, colour in shares.items()),
        f"Under a tenth of the highest dose there is no colour.{coarser}",
        unit,
        decimals=1 if peak >= 10 else 2,
    )
