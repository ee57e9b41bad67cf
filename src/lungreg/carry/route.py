"""One direction of a result, and carrying images along it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from lungreg.anatomy.hounsfield import AIR_HU
from lungreg.errors import InputError
from lungreg.geometry import Deformation, Image
from lungreg.geometry.fitting import fit_rigid
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import sample
from lungreg.io.label_maps import BELOW_ANY_LABEL
from lungreg.io.sources import Source
from lungreg.pair import SIDES
from lungreg.registration.rigid import rigid_fields
from lungreg.registration.stored import Fields


@dataclass(frozen=True)
class Route:
    """One direction of a result. Points follow `outward`; images are pulled along `backward`."""

    source: Source
    target: Source
    outward: Deformation
    backward: Deformation
    source_side: str
    target_side: str

    @classmethod
    def to(cls, side: str, result: Fields) -> Route:
        if side not in SIDES:
            raise InputError(f'--to is "{side}"; expected fixed or moving.')
        if side == "fixed":
            return cls(result.moving, result.fixed, result.inverse, result.forward, "moving", side)
        return cls(result.fixed, result.moving, result.forward, result.inverse, "fixed", side)

    def volume_ratios(self, points: Array) -> Array:
        """By how much the tissue at these points of its source swells on the way."""
        near = self.outward.crop(self.outward.grid.box(self.outward.grid.covering(points).corners()))
        return np.asarray(sample(near.jacobian(), near.grid, near.vectors.new_tensor(points.T)).numpy())

    def rigid_at(self, points: Array) -> Route:
        """The turn and shift that come nearest to this route at these points of its source."""
        matrix = fit_rigid(points, self.outward.map_points(points))
        outward, backward = rigid_fields(matrix, self.source.grid, self.target.grid)
        return replace(self, outward=outward, backward=backward)

    def wrong_side(self, finding: str, advice: str = "") -> InputError:
        """The error for input that belongs to the scan that it was to be carried onto."""
        return InputError(f"{finding}; to carry it from there, use --to {self.source_side}. {advice}".strip())

    def image(self, image: Image, labels: bool) -> Image:
        index = self.source.grid.world_to_index(image.grid.corners())
        if (index.max(0) < 0).any() or (index.min(0) > self.source.grid.shape).any():
            raise InputError(f"{image.name} lies outside the {self.source_side} scan, so it cannot be carried from it.")
        is_ct = not labels and np.nanmin(image.voxels) < BELOW_ANY_LABEL
        return self.backward.warp(image, self.target.grid, labels=labels, outside=AIR_HU if is_ct else 0)
