"""Adapting the shipped weights to a site, by the solver's fields or by each paper's loss:  teacher.py [NETWORK...]

The site's pairs are `transplant.py` pairs of six chests, and training sees none of their landmarks. The tuning pairs
score it, with motions that are new to all the weights. A stopped run goes on where it was.
No weights from here are shipped.
"""

import logging
import sys
import time

import monai.bundle
import numpy as np
from common import CHESTS, DATA, ROOT, SCRATCH, lungs_of, row, tool, tuning_pairs
from networks import PAPERS, one_pass, registered

from lungreg.networks.model import SHIPPED, load_model

WORK = SCRATCH / "teacher"
PATIENTS = 6
STEPS = {"dlung": 120, "cdidn": 60, "cdidn_plus": 60}


def site():
    """The folder of training patients."""
    motions = np.random.default_rng(0).permutation(sorted((DATA / "real_motions/train").glob("*.csv")))
    for number, (scan, motion) in enumerate(zip(CHESTS[:PATIENTS], motions, strict=False)):
        folder = WORK / f"pairs/{number}"
        if not (folder / "moving_points.csv").exists():
            tool("transplant.py", scan, lungs_of(scan), motion, folder)
        if not (patient := WORK / f"patients/{number}").exists():
            patient.mkdir(parents=True)
            for name in ("fixed.nii.gz", "moving.nii.gz"):
                (patient / name).symlink_to(folder / name)
    return WORK / "patients"


def errors(bundle):
    options = {"network": one_pass(load_model(bundle)), "refine": False, "region": "lungs"}
    pairs = [*tuning_pairs().values(), DATA / "followup_pair"]
    *tuning, real = (registered(folder, **options).landmarks["mean_mm"] for folder in pairs)
    return float(np.mean(tuning)), real


def main(names):
    row("method", "seconds", "tuning pairs", "followup_pair")
    common = {"dataset_dir": str(site()), "fold": "all", "pairing": "all", "epochs": 1, "val_pairs": 1}
    common |= {"mixed_precision": True, "workers": 0}
    for name in names:
        row(f"{name}, as shipped", "", *errors(name))
        common["train#dataset#repeats"] = STEPS[name] // (2 * PATIENTS)
        methods = {"loss": []} if name in PAPERS else {}
        for method, overlays in (methods | {"teacher": [f"{ROOT}/configs/teacher.json"]}).items():
            files = [f"{ROOT}/bundles/{name}/configs/train.json", *overlays]
            out, start = WORK / f"{name}_{method}", time.process_time()
            monai.bundle.run("training", config_file=files, output_dir=str(out), **common)
            logging.disable(logging.INFO)
            row(f"{name}, {method}", f"{time.process_time() - start:.0f}", *errors(out))


if __name__ == "__main__":
    main(sys.argv[1:] or SHIPPED)
