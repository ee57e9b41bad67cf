"""The papers' ablations, with equal steps and two seeds:  ablations.py [--steps N] [--spacing MM]

Each variant learns known fields, with Muon, from six `chests` and 14 patients' real motion. All samples are as a later
pass sees them, so that it must match the images and cannot learn the simulator's breath by heart. Four passes are
scored on `breathe.py` pairs of the other two chests, and on the tuning pairs. A stopped run goes on where it was. No
weights from here are shipped.
"""

import argparse
import json
import logging

import monai.bundle
import numpy as np
import torch
from common import CHESTS, DATA, ROOT, SCRATCH, breathed, pair_files, row, training_scans, tuning_pairs
from networks import zeroed

from lungreg.io.datasets.patients import ScanFile
from lungreg.networks.model import load_model
from lungreg.pair import SIDES
from lungreg.training.validation import PairEvaluator, read_case

BRAIN = {"initial_weights": str(DATA / "voxelmorph_brain/miccai2018_10_02_init1.h5")}
VARIANTS = {  # title: (bundle, overlay, overrides, the variant that it is compared with)
    "Dlung, from brain weights": ("dlung", "no_fine_tuning", BRAIN, None),
    "Dlung, from scratch": ("dlung", "no_fine_tuning", {}, "Dlung, from brain weights"),
    "Dlung, no SS": ("dlung", "dlung_no_ss", BRAIN, "Dlung, from brain weights"),
    "VoxelMorph": ("dlung", "voxelmorph", {}, "Dlung, from brain weights"),
    "CDIDN v4": ("cdidn", "no_fine_tuning", {}, None),
    "CDIDN v1": ("cdidn", "cdidn_v1", {}, "CDIDN v4"),
    "CDIDN v2": ("cdidn", "cdidn_v2", {}, "CDIDN v4"),
    "CDIDN v3": ("cdidn", "cdidn_v3", {}, "CDIDN v4"),
    "CDIDN v4, no vessel enhancement": ("cdidn", "cdidn_no_vessels", {}, "CDIDN v4"),
}
BATCH = 2  # torch's convolutions are slower on one small patch than on two


def read_cases(folders):
    return [
        [read_case({side: ScanFile(scans[n], points=points[n]) for n, side in enumerate(SIDES)})]
        for scans, _, points in map(pair_files, folders)
    ]


def scored(model, tests):
    parts = model.network, model.preprocessing, model.inferer
    return [PairEvaluator(torch.device("cpu"), cases, *parts).evaluate() for cases in tests]


def compared(errors, full):
    """The errors by seed, and whether their gap to the full method's is beyond the seeds' spread."""
    text = ", ".join(f"{error:.2f}" for error in errors)
    if full is None:
        return text
    gap, spread = np.mean(errors) - np.mean(full), max(np.ptp(errors), np.ptp(full))
    return f"{text}: {'inconclusive' if abs(gap) <= spread else 'worse' if gap > 0 else 'better'}"


def main(steps, spacing):
    work, breaths = SCRATCH / f"ablations_{steps}_{spacing:g}", [breathed(scan, 0.27, 90) for scan in CHESTS[6:]]
    tests = [read_cases(breaths), read_cases(tuning_pairs().values())]
    common = {"dataset_dir": str(training_scans(CHESTS[:6])), "motions": str(DATA / "real_motions/train")}
    common |= {"epochs": 1, "steps": BATCH * steps, "batch_size": BATCH, "breaths": 12}
    common |= {"learning_rate": 2e-3, "patch": [32, 32, 32], "preprocessing#spacing": [spacing] * 3, "finest": 1}
    common |= {"fold": "all", "val_pairs": 1, "workers": 0, "later_passes": 1, "validate#inferer#halvings": [0] * 4}
    errors = {}
    row("variant", "breaths, mm (each seed)", "tuning pairs, mm", "their Dice", "folded, %")
    for number, (title, (bundle, overlay, overrides, against)) in enumerate(VARIANTS.items()):
        overlays = "simulated", "known_fields", "real_motion", "muon", overlay
        files = [f"{ROOT}/bundles/{bundle}/configs/train.json", *(f"{ROOT}/configs/{name}.json" for name in overlays)]
        runs = []
        for seed in (0, 1):
            out = work / f"{number}_{seed}"
            if not (out / "scores.json").exists():
                monai.bundle.run("training", config_file=files, output_dir=str(out), seed=seed, **common, **overrides)
                (out / "scores.json").write_text(json.dumps(scored(load_model(out), tests)))
                logging.disable(logging.INFO)
            runs.append(json.loads((out / "scores.json").read_text()))
        errors[title] = np.array([[test["landmark_mm"] for test in run] for run in runs]).T
        dice, folded = (np.mean([tuning[key] for _, tuning in runs]) for key in ("dice", "folded_percent"))
        row(title, *map(compared, errors[title], errors.get(against, [None] * 2)), f"{dice:.3f}", f"{folded:.3f}")
    still = scored(zeroed(load_model(out)), tests)
    row("Output zeroed", *(test["landmark_mm"] for test in still), f"{still[1]['dice']:.3f}", "0")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--spacing", type=float, default=6.0)
    main(**vars(parser.parse_args()))
