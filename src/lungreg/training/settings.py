"""What makes a run that run. A checkpoint is resumed only if none of it has changed."""

from __future__ import annotations

import ast
import logging
from pathlib import Path
from typing import Any

from torch import nn

from lungreg.errors import InputError
from lungreg.io.written import digest
from lungreg.networks.migration import PADDING_STEP, migrated
from lungreg.networks.workflow import WEIGHTS, frozen
from lungreg.training.bundles import definition
from lungreg.training.processes import process_count
from lungreg.training.study import Study, content_mark, mark, scan_file

# The config's entries that decide what is learnt, the plainest first, since a refusal names the first few.
_DECISIVE = (
    "learning_rate", "final_rate", "batch_size", "seed", "patch", "pairing", "loss", "max_gradient", "optimizer",
    "lr_scheduler", "train#flows", "train#inferer", "train#dataset", "train#dataloader#batch_size",
)  # fmt: skip
# What they refer to that may change between two sittings, or that is compared by other means.
_FREE = ("total_steps", "work_dir", "device", "network", "optimizer", "study", "preprocessing")
# Release 0.1.0 had no such setting, and its runs go on with whichever padding their command now gives.
_PADDING = f"preprocessing#transforms#{PADDING_STEP}#outside_hu"
log = logging.getLogger(__name__)


def run_settings(
    network: nn.Module, study: Study, dataset: Any, weights: str | None, output_dir: str
) -> dict[str, Any]:
    """The running config's settings, as a checkpoint stores them. No patient's name or path is among them."""
    settings = definition(network) | {name: frozen(name, _FREE) for name in _DECISIVE}
    for derived in ("data", "recipe"):
        settings["train#dataset"].pop(derived, None)
    scans = [scan for item in dataset.data for scan in (item.values() if isinstance(item, dict) else [item])]
    marks = {scan: content_mark(scan_file(scan)) for scan in set(scans)}
    settings |= {"patients": mark([patient.name for patient in study.training]), "samples": len(dataset)}
    settings |= {"scans": mark([marks[scan] for scan in scans]), "processes": process_count()}
    # A trained bundle's config starts from that bundle's weights, so naming the run's own is no change.
    if not weights or Path(str(weights)).resolve() != Path(str(output_dir), WEIGHTS).resolve():
        settings["initial_weights"] = digest(Path(str(weights)))[:12] if weights else "none"
    return settings


def _of_first_release(text: str) -> dict[str, Any]:
    described, (pairing, patch, *names), samples, batch_size, seed = ast.literal_eval(text)
    data = {"pairing": pairing, "patch": patch and list(patch), "patients": mark(names), "samples": samples}
    return migrated(described) | data | {"batch_size": batch_size, "seed": seed}


def _differences(name: str, before: Any, now: Any) -> list[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        return [line for key in before | now for line in _differences(f"{name}#{key}", before.get(key), now.get(key))]
    if isinstance(before, list) and isinstance(now, list) and len(before) == len(now) and dict in map(type, now):
        return _differences(name, dict(enumerate(before)), dict(enumerate(now)))
    if isinstance(before, str) and isinstance(now, str):  # MONAI writes either in a reference
        before, now = before.replace("::", "#"), now.replace("::", "#")
    return [] if before == now else [f"{name} was {before!s:.60} and is now {now!s:.60}"]


def check_unchanged(saved: dict[str, Any] | str, settings: dict[str, Any], output: Path) -> None:
    """Refuse, by name, each setting that differs from the checkpoint's."""
    excused: tuple[str, ...] = ()
    if isinstance(saved, str):
        log.warning("This checkpoint is from release 0.1.0, which did not record the loss, the rates or the start.")
        saved, excused = _of_first_release(saved), (_PADDING,)
    changes = [line for name in saved if name in settings for line in _differences(name, saved[name], settings[name])]
    if changes := [line for line in changes if not line.startswith(excused)]:
        listed = "; ".join(changes[:3])
        raise InputError(f"{output} holds a run with other data or settings: {listed}. Name a new output_dir.")
