"""Volumes as a page holds them: small whole numbers, compressed. `viewer/volumes.js` reads them."""

from __future__ import annotations

import base64
import io
import itertools
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import PIL.Image
import torch
from isal import isal_zlib
from torch import Tensor

from lungreg.geometry import Grid, Image
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import covered, sample

SHEET_ROWS = 4096  # of one JPEG; every browser's canvas holds that many
LARGEST_MEAN_STEP = 4  # for the mean of a JPEG's block, so that a region keeps its value however coarse the rest is


@dataclass(frozen=True)
class Scale:
    """Each of `codes` stands for one of `values`, and those between in proportion. Code 0 means no value."""

    codes: tuple[int, ...]
    values: tuple[float, ...]

    @classmethod
    def linear(cls, low: float, high: float, steps: int = 254) -> Scale:
        return cls((1, 1 + steps), (float(low), float(high)))

    @cached_property
    def table(self) -> Array:
        """Each code's value."""
        return np.interp(np.arange(self.codes[-1] + 1), self.codes, self.values, left=np.nan).astype(np.float32)

    @cached_property
    def _codes_of_int16(self) -> Array:
        return self.encode(np.arange(1 << 16, dtype=np.uint16).view(np.int16).astype(np.float32))

    def encode(self, values: Array) -> Array:
        """The nearest codes, with 0 for NaN."""
        if values.dtype == np.int16:  # a table is many times as fast, a slice at a time
            codes = np.empty(values.shape, self._codes_of_int16.dtype)
            for source, target in zip(values.view(np.uint16), codes, strict=True):
                self._codes_of_int16.take(source, out=target, mode="wrap")
            return codes
        nearest = np.nan_to_num(np.interp(values, self.values, self.codes) + 0.5, copy=False)
        return np.asarray(nearest, np.uint8 if self.codes[-1] < 256 else np.uint16)


@dataclass(frozen=True, eq=False)
class Volume:
    """`reach` is how many voxels beyond the outermost centres the border's values hold. Labels are never blended."""

    codes: Array = field(repr=False)
    grid: Grid
    scale: Scale
    reach: float = 0.5
    is_labels: bool = False

    @classmethod
    def of(cls, values: Array, grid: Grid, scale: Scale) -> Volume:
        return cls(scale.encode(values), grid, scale)

    def at(self, points: Tensor) -> Tensor:
        """Linear interpolation at LPS points (3, ...); NaN beyond the grid, and beside a voxel without a value."""
        flat = points.flatten(1)
        if self.is_labels:
            codes = Image(self.codes, self.grid).nearest(flat.T.numpy())
            return torch.from_numpy(self.scale.table[codes]).view(points.shape[1:])
        voxel_mm = self.grid.spacing.max()
        ends = zip(flat.amin(1).numpy() - voxel_mm, flat.amax(1).numpy() + voxel_mm, strict=True)
        box = self.grid.box(list(itertools.product(*ends)))
        values = sample(torch.from_numpy(self.scale.table.take(self.codes[box])), self.grid.crop(box), points)
        reached = self.grid.window([0.5 - self.reach] * 3, np.add(self.grid.shape, 2 * self.reach - 1))
        return values.masked_fill_(~covered(reached, points), torch.nan)

    def description(self) -> dict[str, Any]:
        return {
            "shape": self.grid.shape,
            "toIndex": np.linalg.inv(self.grid.affine)[:3].ravel().tolist(),
            "scale": {"codes": self.scale.codes, "values": self.scale.values},
            "reach": self.reach,
            "isLabels": self.is_labels,
            "bytes": self.codes.itemsize,
        }

    def as_differences(self) -> list[str]:
        """Without loss: the differences along each row, deflated, in base64."""
        differences = np.diff(self.codes, prepend=np.zeros_like(self.codes[..., :1]))
        return [base64.b64encode(isal_zlib.compress(differences.tobytes(), 1)).decode()]

    def as_jpegs(self, step: int) -> list[str]:
        """To about a third of a `step`: all slices' rows below one another, cut into sheets, in base64."""
        rows = self.codes.reshape(-1, self.grid.shape[2])
        sheets = [rows[start : start + SHEET_ROWS] for start in range(0, len(rows), SHEET_ROWS)]
        return [base64.b64encode(as_jpeg(sheet, step)).decode() for sheet in sheets]


def as_jpeg(codes: Array, step: int) -> bytes:
    """Every frequency gets the same step, which keeps the values best; JPEG's own tables please the eye instead."""
    buffer = io.BytesIO()
    PIL.Image.fromarray(codes).save(buffer, "jpeg", qtables=[[min(step, LARGEST_MEAN_STEP), *[step] * 63]])
    return buffer.getvalue()
