"""The networks' figures:  networks.py accuracy|impedance|phases|overfit|steps|speed...

`overfit` trains throwaway networks on a `breathe.py` pair; nothing of them is kept.
"""

import copy
import resource
import sys
import time
from dataclasses import replace
from functools import cache

import monai
import numpy as np
import torch
from common import (
    DATA,
    ROOT,
    SCRATCH,
    breathed,
    copd_vessels,
    load_points,
    pair_files,
    popi_pair,
    row,
    training_scans,
    tuning_pairs,
)
from skimage.filters import frangi

import lungreg
from lungreg.cohort import scores
from lungreg.networks.model import SHIPPED, Model, load_model
from lungreg.networks.passes import PassesInferer
from lungreg.training.flows import Flows
from lungreg.transforms.frangi import frangi_three_planes

PAPERS = ("dlung", "cdidn")


def zeroed(model):
    network = copy.deepcopy(model.network)
    network.register_forward_hook(lambda module, inputs, flow: 0 * flow)
    return replace(model, network=network)


def one_pass(model):
    return replace(model, inferer=PassesInferer([0]))


@cache
def _scans(folder):
    return [lungreg.read_scan(scan) for scan in pair_files(folder)[0]]


def registered(folder, **options):
    points = pair_files(folder)[2]
    return lungreg.register(*_scans(folder), fixed_points=points[0], moving_points=points[1], **options)


def methods(names):
    """Each way to use each network, as `register`'s options. "none" stands for the two baselines."""
    for name in names:
        if name == "none":
            yield "aligned only", {"network": "none", "refine": False}
            yield "solver alone", {"network": "none"}
            continue
        if name in PAPERS:
            yield f"{name}, one pass", {"network": one_pass(load_model(name)), "refine": False}
        yield f"{name} --norefine", {"network": name, "refine": False}
        yield f"{name}, refined", {"network": name}


def accuracy(names=("none", *SHIPPED)):
    pairs = {**tuning_pairs(), "copd_vessels": copd_vessels(), "followup_pair": DATA / "followup_pair"}
    pairs |= {"popi_4dct": popi_pair(), "full_size": breathed(DATA / "full_size/scan.nii.gz", 0.27, 90)}
    row("method", *pairs, "tuning mean", "folded cells", "verdicts")
    for title, options in methods(names):
        results = [registered(folder, region="lungs", **options) for folder in pairs.values()]
        errors, folds = [r.landmarks["mean_mm"] for r in results], sum(r.quality.folded_cells for r in results)
        cells = (f"{error:.3f}" for error in [*errors, np.mean(errors[:4])])
        row(title, *cells, folds, " ".join(r.verdict for r in results))
        if options.get("refine", True) and options["network"] != "none":
            row("the network's share", *(r.network_share for r in results))


def voxelmorph():
    """The shipped Dlung without its sampling and its integration, trained briefly to do without them."""
    out = SCRATCH / "voxelmorph"
    overlays = [
        f"{ROOT}/configs/{name}.json" for name in ("simulated", "known_fields", "real_motion", "muon", "voxelmorph")
    ]
    options = {"dataset_dir": str(training_scans()), "motions": str(DATA / "real_motions/train"), "fold": "all"}
    options |= {"epochs": 1, "steps": 400, "breaths": 9, "finest": 1, "strength": [0, 2], "learning_rate": 2e-4}
    options |= {"validate#inferer#halvings": load_model("dlung").inferer.halvings, "later_passes": 0.35}
    options |= {"initial_weights": f"{ROOT}/bundles/dlung/models/model.pt", "mixed_precision": True, "workers": 0}
    files = [f"{ROOT}/bundles/dlung/configs/train.json", *overlays]
    monai.bundle.run("training", config_file=files, output_dir=str(out), val_pairs=1, **options)
    return load_model(out)


def impedance():
    """CDIDN's three measures as `lungreg evaluate` gives them, on one chest, from a shallow breath to the deepest."""
    pairs = [breathed(DATA / "thin_slices/scan.nii.gz", 0.08), *tuning_pairs().values()]
    models = {"voxelmorph": voxelmorph()} | {name: load_model(name) for name in SHIPPED}
    models = {f"{name}, one pass": one_pass(models[name]) for name in ("voxelmorph", *PAPERS)} | models
    for title, model in models.items():
        marks = [registered(folder, network=model, refine=False, region="lungs").landmarks for folder in pairs]
        rows = [
            {
                "points": len(m["errors_mm"]),
                "before_mm": m["before_mm"],
                "error_mm": m["mean_mm"],
                "error_sd": m["sd_mm"],
            }
            | dict.fromkeys(("before_sd", "snapped_mm", "snapped_sd"), 0)
            for m in marks
        ]
        row(title, *(m["mean_mm"] for m in marks), *scores.impedance(rows).values())
    row("before", *(m["before_mm"] for m in marks))


def _errors(model, percents):
    start = load_points(DATA / f"popi_4dct/points/{model.reference}.csv")
    ends = [load_points(DATA / f"popi_4dct/points/{percent:02}.csv") for percent in percents]
    return [
        np.linalg.norm(model.deformation(p).map_points(start) - end, axis=1).mean()
        for p, end in zip(percents, ends, strict=True)
    ]


def phases():
    """The motion model of `popi_4dct`: error and Dice by phase, and each phase predicted without its scan."""
    folders = sorted((DATA / "popi_4dct/dicom").iterdir())
    networks = {
        "default": "none",
        "dlung": "dlung",
        "output zeroed": zeroed(load_model("dlung")),
    }
    for title, network in networks.items():
        model = lungreg.model_motion(folders, network=network, refine=network == "none")
        errors = _errors(model, [int(name) for name in model.pairs])
        row(f"{title}, mm", *errors, float(np.mean(errors)))
        row(f"{title}, Dice", *(f"{pair.quality.dice:.3f}" for pair in model.pairs.values()), model.verdict)
    errors = [
        _errors(
            lungreg.model_motion([f for f in folders if f.name != name], reference=model.reference, region="lungs"),
            [int(name)],
        )[0]
        for name in model.pairs
    ]
    row("left out, mm", *errors, float(np.mean(errors)))


def from_config(name, *overlays, **overrides):
    parser = monai.bundle.ConfigParser()
    parser.read_config([ROOT / f"bundles/{name}/configs/train.json", *(ROOT / f"configs/{o}.json" for o in overlays)])
    parser.update(overrides)
    return [parser.get_parsed_content(key) for key in ("network_def", "preprocessing", "loss")]


def step(flows, loss, pair, optimizer):
    optimizer.zero_grad()
    value = loss(flows(pair), pair)
    value.backward()
    optimizer.step()
    return value.item()


def overfit():
    folder = breathed(DATA / "chests/QIN-LSC-0088.nii.gz", 0.3)
    scans = dict(zip(("fixed", "moving"), pair_files(folder)[0], strict=True))
    for name, rate, steps in (("dlung", 1e-3, 200), ("cdidn", 6e-4, 200)):
        torch.manual_seed(0)
        network, prepare, loss = from_config(name)
        pair, flows = prepare(scans)["image"].as_tensor()[None], Flows(network, mixed_precision=True)
        optimizer = torch.optim.Adam(network.parameters(), rate)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, rate, total_steps=steps, pct_start=0.15, cycle_momentum=False
        )
        for _ in range(steps):
            step(flows, loss, pair, optimizer)
            schedule.step()
        model = Model(network, prepare)
        before, after = (
            registered(folder, network=m, refine=False).landmarks["mean_mm"] for m in (zeroed(model), model)
        )
        row(name, f"{steps} steps", before, after, f"{1 - after / before:.0%} removed")


def steps():
    """One training step, after one to warm up at the default patch; the peak is the process's so far."""
    for paper in (False, True):
        for name in PAPERS:
            network, prepare, loss = from_config(name, *[f"{name}_paper"] * paper)
            pair, flows = torch.rand(1, 2, *(prepare.size if paper else (64, 64, 64))), Flows(network)
            for _ in range(2 - paper):
                start = time.perf_counter()
                step(flows, loss, pair, torch.optim.Adam(network.parameters()))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            row(name, tuple(pair.shape[2:]), f"{time.perf_counter() - start:.2f} s", f"{peak:.1f} GB")


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


@torch.no_grad()
def speed():
    pair, ours, theirs = (
        torch.rand(1, 2, 160, 192, 224),
        load_model("dlung").network.eval(),
        monai.networks.nets.VoxelMorph().eval(),
    )
    times = seconds(lambda: ours(pair)), seconds(lambda: theirs(*pair.chunk(2, 1)))
    row("Dlung, MONAI's VoxelMorph", *times, f"{times[1] / times[0]:.0f}x")
    volume = lungreg.read_scan(DATA / "thin_slices/scan.nii.gz").voxels[100:196, :224, :288].astype(np.float32)
    slices = [one for axis in range(3) for one in np.moveaxis(volume, axis, 0)]
    times = (
        seconds(lambda: frangi_three_planes(torch.from_numpy(volume), (1, 2), 60)),
        seconds(lambda: [frangi(one, (1, 2), gamma=60, black_ridges=False) for one in slices]),
    )
    row("Frangi, scikit-image's", *times, f"{times[1] / times[0]:.0f}x")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, impedance, phases, overfit, steps, speed)}
    for name in sys.argv[1:]:
        parts[name]()
