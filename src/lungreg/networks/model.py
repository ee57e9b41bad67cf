"""A network with its preprocessing, as a bundle defines them."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import torch
from monai.bundle import ConfigParser
from torch import nn

from lungreg.errors import InputError
from lungreg.geometry import Deformation
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import apply_matrix
from lungreg.io.datasets import shipped
from lungreg.io.images import PathLike
from lungreg.networks.weights import load_weights
from lungreg.segmentation import Chest
from lungreg.transforms import PreparePair

SHIPPED = ("dlung", "cdidn")
CONFIG, WEIGHTS = "configs/inference.json", "models/model.pt"


def bundle_folder(name: PathLike) -> Path:
    return shipped("bundles") / str(name) if name in SHIPPED else Path(name).resolve()


def running_bundle() -> str:
    """The bundle whose config `monai.bundle run` was given, which MONAI puts second on the path."""
    return sys.path[1] if Path(sys.path[1], CONFIG).is_file() else "."


@dataclass(frozen=True, eq=False)
class Model:
    network: nn.Module
    prepare: PreparePair
    name: str = "in memory"

    def estimate(self, fixed: Chest, moving: Chest, alignment: Array, device: torch.device) -> Deformation:
        """What the network adds to the affine `alignment`."""
        pair, grid = self.prepare(fixed, moving, alignment, device)
        with torch.no_grad():
            shift = self.network.to(device).eval()(pair[None])[0]
        return Deformation(apply_matrix(alignment[:3, :3] @ grid.steps, shift), grid)


@lru_cache(maxsize=32)
def _load(root: Path, name: str, stamps: tuple[int, ...]) -> Model:
    try:
        parser = ConfigParser()
        parser.read_config(root / CONFIG)
        network, prepare = (parser.get_parsed_content(key) for key in ("network_def", "preprocessing"))
    except Exception as error:  # a config can fail in any way that Python can
        raise InputError(f"{root / CONFIG} cannot be used ({str(error).splitlines()[0]})") from error
    if not isinstance(prepare, PreparePair):
        raise InputError(f"{root} is a bundle, but not one of lungreg's: its preprocessing is not a PreparePair.")
    return Model(load_weights(network, root / WEIGHTS), prepare, name)


def load_model(name: PathLike) -> Model:
    """A shipped network by name, or a bundle's folder. It is loaded once, until its files change."""
    root = bundle_folder(name)
    files = [root / CONFIG, root / WEIGHTS]
    if not all(file.is_file() for file in files):
        raise InputError(f'The network "{name}" is not none, dlung, cdidn or a folder with {CONFIG} and {WEIGHTS}.')
    return _load(root, str(name), tuple(file.stat().st_mtime_ns for file in files))
