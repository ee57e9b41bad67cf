"""The middle of the one way through: align, network, refine, join."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from lungreg.errors import InputError
from lungreg.geometry import Deformation
from lungreg.runtime import side_by_side, use_device
from lungreg.segmentation import Chest
from lungreg.solver.align import align
from lungreg.solver.gauss_newton import with_prior
from lungreg.solver.pair import FIELD_MM, Subject, inverse_field, solve_lungs, whole_field

if TYPE_CHECKING:
    from lungreg.networks.model import Model

REGIONS = ("thorax", "lungs")


@dataclass(frozen=True)
class Method:
    """The options that every command built on `register` shares."""

    model: Model | None
    refine: bool
    region: str
    device: torch.device

    @classmethod
    def of(
        cls,
        network: str | os.PathLike[str] | Model | None = "none",
        refine: bool = True,
        region: str = "thorax",
        device: str | torch.device | None = None,
    ) -> Method:
        if region not in REGIONS:
            raise InputError(f'The region is "{region}"; expected {" or ".join(REGIONS)}.')
        chosen = use_device(device)
        if network in (None, "none"):
            return cls(None, refine, region, chosen)
        from lungreg.networks.model import Model, load_model

        return cls(network if isinstance(network, Model) else load_model(network), refine, region, chosen)

    def options(self) -> dict[str, Any]:
        network = "none" if self.model is None else self.model.name
        return {"network": network, "refine": self.refine, "region": self.region, "device": str(self.device)}

    def subject(self, chest: Chest) -> Subject:
        """The scan, with what this method will ask of it prepared."""
        subject = Subject(chest, self.device)
        _ = self.refine and subject.lungs, self.region == "thorax" and subject.body
        return subject

    def forward(self, fixed: Subject, moving: Subject, *, guess: Deformation | None = None) -> Deformation:
        """The field from fixed to moving. Without a network, the solver may start from a `guess`."""
        prior, estimate = align(fixed.chest, moving.chest), None
        if self.model is not None:
            estimate = self.model.estimate(fixed.chest, moving.chest, prior, self.device)
        elif guess is not None and self.refine:
            estimate = with_prior(guess.to(self.device), prior, -1)
        if self.refine:
            prior, lungs = solve_lungs(fixed, moving, prior, estimate)
        elif estimate is not None:
            lungs = with_prior(estimate, prior)
        else:
            lungs = Deformation.from_affine(
                prior, fixed.chest.grid.covering(fixed.chest.corners, FIELD_MM), self.device
            )
        return whole_field(fixed, moving, prior, lungs, self.region == "thorax")

    def fields(self, fixed: Chest, moving: Chest) -> tuple[Deformation, Deformation]:
        """Both fields, in the CPU's memory."""
        forward = self.forward(*side_by_side(self.subject, (fixed, moving)))
        return forward.to("cpu"), inverse_field(forward, fixed, moving).to("cpu")
