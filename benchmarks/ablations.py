"""The papers' ablations, with equal steps and two seeds:  ablations.py [--steps N] [--spacing MM]

Each variant learns by its paper's own loss, with Muon, from the eight `chests` and 14 patients' real motion. It is
scored, with one pass, on the tuning pairs, whose chest and motions it has not seen. A stopped run goes on where it
was. No weights from here are shipped.
"""

import argparse
import json
import logging

import monai.bundle
import numpy as np
import torch
from common import CHESTS, DATA, ROOT, SCRATCH, pair_files, row, training_scans, tuning_pairs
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


def scored(model, cases):
    return PairEvaluator(torch.device("cpu"), cases, model.network, model.preprocessing, model.inferer).evaluate()


def tuning_cases():
    for scans, _, points in map(pair_files, tuning_pairs().values()):
        yield [read_case({side: ScanFile(scans[n], points=points[n]) for n, side in enumerate(SIDES)})]


def main(steps, spacing):
    work, cases = SCRATCH / f"ablations_{steps}_{spacing:g}", list(tuning_cases())
    common = {"dataset_dir": str(training_scans(CHESTS)), "fold": "all", "motions": str(DATA / "real_motions/train")}
    common |= {"epochs": 1, "steps": steps, "breaths": 16, "strength": [0, 2], "val_pairs": 1, "workers": 0}
    common |= {"learning_rate": 2e-3, "patch": [32, 32, 32], "preprocessing#spacing": [spacing] * 3}
    errors = {}
    row("variant", "landmarks, mm (each seed)", "Dice", "folded, %", "against the full method")
    for number, (title, (bundle, overlay, overrides, against)) in enumerate(VARIANTS.items()):
        files = [
            f"{ROOT}/bundles/{bundle}/configs/train.json",
            *(f"{ROOT}/configs/{n}.json" for n in ("simulated", "real_motion", "muon", overlay)),
        ]
        runs = []
        for seed in (0, 1):
            out = work / f"{number}_{seed}"
            if not (out / "scores.json").exists():
                monai.bundle.run("training", config_file=files, output_dir=str(out), seed=seed, **common, **overrides)
                (out / "scores.json").write_text(json.dumps(scored(load_model(out), cases)))
                logging.disable(logging.INFO)
            runs.append(json.loads((out / "scores.json").read_text()))
        errors[title], verdict = [run["landmark_mm"] for run in runs], ""
        if against:
            gap, spread = (
                np.mean(errors[title]) - np.mean(errors[against]),
                max(np.ptp(errors[t]) for t in (title, against)),
            )
            verdict = f"{gap:+.2f} mm, {'inconclusive' if abs(gap) <= spread else 'worse' if gap > 0 else 'better'}"
        dice, folded = (np.mean([run[key] for run in runs]) for key in ("dice", "folded_percent"))
        row(title, ", ".join(f"{error:.2f}" for error in errors[title]), f"{dice:.3f}", f"{folded:.3f}", verdict)
    still = scored(zeroed(load_model(out)), cases)
    row("Output zeroed", still["landmark_mm"], f"{still['dice']:.3f}", "0", "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=700)
    parser.add_argument("--spacing", type=float, default=6.0)
    main(**vars(parser.parse_args()))
