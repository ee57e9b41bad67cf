"""Bundles and overlays that release 0.1.0 wrote, in today's terms.

Their preprocessing was one object, and their engines were wired otherwise. What a user could choose carries over:
the network, the grid, the loss, the data and every plain setting. The wiring becomes that of the shipped bundles.
"""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from lungreg.errors import InputError
from lungreg.io.atomic import new_file
from lungreg.io.images import PathLike
from lungreg.io.shipped import shipped
from lungreg.io.tables import read_text

Config = dict[str, Any]

MOVED = {
    "lungreg.runtime import use_device": "lungreg.runtime.devices import use_device",
    "lungreg.networks.model import running_bundle": "lungreg.networks.workflow import running_bundle",
    "lungreg.training.breathing": "lungreg.simulation.breathing",
    "lungreg.training.samples.SimulatedPairs": "lungreg.training.simulated.SimulatedPairs",
    "lungreg.training.losses": "lungreg.networks.losses",
    "lungreg.training.trainer import claim_output": "lungreg.training.output import claim_output",
    "lungreg.training.trainer import join_processes": "lungreg.training.processes import join_processes",
}
CONFIG_SUFFIXES = (".json", ".yaml", ".yml")
KEPT_AS = ".before_upgrade"
PADDING_STEP, _VESSEL_STEP = 3, 6  # where `ResampleAndCropd` and CDIDN's `EnhanceVesselsd` stand
_ONE_PASS = {"halvings": [0]}  # so that an old bundle gives the results that it gave
_OLD_VESSEL_KEY = re.compile(r"^preprocessing(#|::)intensities(#|::)(?=sigmas|gamma)")


def _shipped(path: str) -> Config:
    return dict(json.loads(read_text(shipped("bundles") / path)))


def _renamed(text: str) -> str:
    for old, new in MOVED.items():
        text = text.replace(old, new)
    return text


def _preprocessing(old: Config) -> Config:
    """The steps that did what `PreparePair` did with these `intensities`."""
    vessels = dict(old["intensities"])
    target = vessels.pop("_target_", "")
    if not target.endswith(("CdidnIntensities", "DlungIntensities")):
        raise InputError(f"The intensities {target} are your own. Write them as steps; see docs/monai.md.")
    steps = _shipped(f"{'cdidn' if 'Cdidn' in target else 'dlung'}/configs/inference.json")["preprocessing"]
    steps["transforms"][PADDING_STEP]["outside_hu"] = None  # their weights learnt from a scan's repeated border
    if vessels:
        steps["transforms"][_VESSEL_STEP] |= vessels
    return steps | {key: old[key] for key in ("spacing", "size", "stride") if key in old}


def _dataset(old: Config, todays: Config) -> Config:
    """A training set, given its data and its steps as it now takes them."""
    own = {key: value for key, value in old.items() if key not in ("study", "prepare", "patch", "cache_dir")}
    if old["_target_"].endswith("SimulatedPairs"):
        wiring = {key: todays[key] for key in ("preprocessing", "transform")}
        return own | wiring | {"data": "$@study.training_scans()", "spacing": "@preprocessing#spacing"}
    return todays | own


def _rewired(old: Config, name: str, wiring: tuple[str, ...]) -> Config:
    """Today's config of that name, with all of the old one's entries but the wiring, and its further imports."""
    new = _shipped(f"{'dlung' if 'Dlung' in str(old.get('network_def')) else 'cdidn'}/configs/{name}.json")
    own_imports = [line for line in old.get("imports", []) if not line.endswith("import validation_cases")]
    imports = list(dict.fromkeys([*new["imports"], *own_imports]))
    starts = list(dict.fromkeys([*new["initialize"], *old.get("initialize", [])]))
    return (
        new
        | {key: value for key, value in old.items() if key not in wiring}
        | {"imports": imports, "initialize": starts}
    )


def _is_from(entry: Any, *names: str) -> bool:
    return isinstance(entry, dict) and str(entry.get("_target_")).endswith(names)


def migrated(config: Config) -> Config:
    """A bundle's config or an overlay in today's terms. One that is already comes back equal."""
    old = json.loads(_renamed(json.dumps(config)))
    new = old = {_OLD_VESSEL_KEY.sub(f"preprocessing#transforms#{_VESSEL_STEP}#", key): old[key] for key in old}
    if _is_from(old.get("preprocessing"), "PreparePair") and "intensities" in old["preprocessing"]:
        old["preprocessing"] = _preprocessing(old["preprocessing"])
    if _is_from(old.get("evaluator"), "ResultWriter"):
        new = _rewired(old, "inference", ("network", "dataset", "inferer", "evaluator"))
        new["inferer"] |= _ONE_PASS
        if old["dataset"]["data"] != [{"fixed": "@fixed", "moving": "@moving", "out": "@output_dir"}]:
            new["dataset"]["data"] = old["dataset"]["data"]
    if _is_from(old.get("train", {}).get("trainer"), "PairTrainer"):
        new = _rewired(old, "train", ("network", "train", "validate"))
        new["train"]["dataset"] = _dataset(old["train"]["dataset"], new["train"]["dataset"])
    for key in ("train#dataset", "train::dataset"):
        if _is_from(old.get(key), "RealPairs", "SimulatedPairs") and "study" in old[key]:
            new[key] = _dataset(old[key], _shipped("cdidn/configs/train.json")["train"]["dataset"])
    if "evaluating" in old and "validate#evaluator" in str(old["evaluating"]):
        new = _shipped("cdidn/configs/evaluate.json") | new
    return new


def _read(file: Path) -> Config:
    try:
        config = json.loads(read_text(file)) if file.suffix == ".json" else ConfigParser.load_config_file(file)
    except Exception as error:  # JSON and YAML each have their own
        raise InputError(f"{file} cannot be read as a config ({' '.join(str(error).split())}).") from error
    if not isinstance(config, dict):
        raise InputError(f"{file} is not a config: it holds no names with their values.")
    return config


def upgrade_bundle(bundle: PathLike) -> list[Path]:
    """Rewrite a bundle's configs, so that `python -m monai.bundle` runs them with this release.

    Each file that changes is also kept as it was, with `.before_upgrade` after its name.

    Args:
        bundle: A folder that training wrote, or one config file, such as an overlay of your own.

    Returns:
        The files that changed.
    """
    path = Path(bundle)
    files = [path] if path.is_file() else sorted(path.glob("configs/*"))
    configs = {file: _read(file) for file in files if file.suffix in CONFIG_SUFFIXES}
    if not configs:
        raise InputError(f"{path} is neither a bundle, with a folder of configs, nor a JSON or YAML config.")
    changed = {file: new for file, config in configs.items() if (new := migrated(config)) != config}
    for file, config in changed.items():
        earlier = file.with_name(file.name + KEPT_AS)
        if not earlier.exists() or earlier.read_bytes() != file.read_bytes():
            if earlier.exists():
                raise InputError(f"{earlier} is left from another upgrade. Rename or remove it.")
            with new_file(earlier, overwrite=False) as scratch:
                scratch.write_bytes(file.read_bytes())
        with new_file(file, overwrite=True) as scratch:
            ConfigParser.export_config_file(config, scratch, file.suffix[1:], indent=4)
    return list(changed)
