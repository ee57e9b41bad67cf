"""A network with its preprocessing and its inferer, as a bundle defines them."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser
from monai.inferers import Inferer, SimpleInferer
from torch import nn

from lungreg.anatomy import Chest
from lungreg.errors import InputError
from lungreg.geometry import SplitField
from lungreg.geometry.grid import Array
from lungreg.io.images import PathLike
from lungreg.io.shipped import shipped
from lungreg.io.tables import read_text
from lungreg.networks.migration import migrated
from lungreg.networks.weights import load_weights
from lungreg.networks.workflow import CONFIG, WEIGHTS
from lungreg.pair import Pair
from lungreg.transforms.fields import predicted_field
from lungreg.transforms.pair import IMAGE, cause_of, fits_alignment, prepare_chests
from lungreg.transforms.tensors import plain

SHIPPED = ("dlung", "cdidn", "cdidn_plus")
_PARTS = ("network_def", "preprocessing", "inferer")


def bundle_folder(name: PathLike) -> Path:
    return shipped("bundles") / str(name) if name in SHIPPED else Path(name).resolve()


@dataclass(frozen=True, eq=False)
class Model:
    """`preprocessing` makes the network's `image` from `{"fixed": path, "moving": path}`, and `inferer` runs it."""

    network: nn.Module
    preprocessing: Callable[..., Any]
    inferer: Inferer = field(default_factory=SimpleInferer)
    name: str = "in memory"

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    @property
    def fits_alignment(self) -> bool:
        return fits_alignment(self.preprocessing)

    def on(self, device: torch.device) -> Model:
        """This model if it is on the device already, and otherwise a copy: its owner's network is never moved."""
        if self.device == torch.empty(0, device=device).device:  # "cuda" alone means the current one
            return self
        return replace(self, network=copy.deepcopy(self.network).to(device))

    def estimate(self, chests: Pair[Chest], affine: Array) -> SplitField:
        """The network's field from fixed to moving, once the `affine` has aligned the two."""
        prepared = prepare_chests(self.preprocessing, chests, given_alignment=affine, device=self.device)
        with torch.no_grad():
            shift = self.inferer(plain(prepared[IMAGE])[None].to(self.device), self.network.eval())
        return SplitField.of(predicted_field(prepared, shift).whole(), affine)


@lru_cache(maxsize=32)
def _load(root: Path, stamps: tuple[int, ...]) -> Model:
    try:
        parser = ConfigParser(migrated(json.loads(read_text(root / CONFIG))) | {"bundle_root": str(root)})
        with torch.random.fork_rng(devices=[]):  # building a network draws its first weights
            network, preprocessing, inferer = map(parser.get_parsed_content, _PARTS)
    except Exception as error:  # a config can fail in any way that Python can
        cause = (str(cause_of(error)) or "no reason given").splitlines()[0]
        raise InputError(f"{root / CONFIG} cannot be used ({cause})") from error
    if "lungreg." not in json.dumps(parser.get()):
        raise InputError(f"{root} is a bundle, but not one of lungreg's: it names none of lungreg's transforms.")
    return Model(load_weights(network.float(), root / WEIGHTS), preprocessing, inferer)


def load_model(name: PathLike) -> Model:
    """A network with its preprocessing, on the CPU. The caller gets a copy of its own, to move, change or train.

    Args:
        name: "dlung", "cdidn", "cdidn_plus", or a bundle's folder. A bundle's config is code: load only
            those that you trust.

    Example:
        >>> model = load_model("cdidn")
        >>> image = model.preprocessing({"fixed": "exhale.nii.gz", "moving": "inhale.nii.gz"})["image"]
        >>> shift = model.network.eval()(image[None])
    """
    root = bundle_folder(name)
    files = [root / CONFIG, root / WEIGHTS]
    if not all(file.is_file() for file in files):
        known = ", ".join(SHIPPED)
        raise InputError(f'The network "{name}" is not none, {known} or a folder with {CONFIG} and {WEIGHTS}.')
    model = _load(root, tuple(file.stat().st_mtime_ns for file in files))
    return replace(copy.deepcopy(model), name=str(name))
