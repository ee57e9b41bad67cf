"""Time and peak memory of every command and interface:  speed.py [PART...]

Parts: peer, networks, stages, commands, interfaces, together, motion, huge, cohort, distance.
Run nothing else meanwhile.
LABEL_PYTHON names an environment with the extra `label`.
"""

import compileall
import json
import os
import shutil
import subprocess
import sys
import timeit

import numpy as np
import torch
from common import DATA, ROOT, SCRATCH, breathed, pair_files, row, run_peer
from scipy import ndimage

import lungreg
from lungreg.anatomy import Chest
from lungreg.geometry import Deformation, Image
from lungreg.geometry import morphology as morph
from lungreg.geometry.distance import gap
from lungreg.io.images import write_image
from lungreg.simulation.breathing import Breath, exhale
from lungreg.simulation.phantom import Phantom

FULL, OUT = DATA / "full_size/scan.nii.gz", SCRATCH / "speed"
NETWORKS = ("dlung", "cdidn", "cdidn_plus")
LUNGREG = [sys.executable, "-m", "lungreg"]
# A process of its own measures its child, whose peak would otherwise start from this one's memory.
MEASURE = (
    "import resource, subprocess, sys, time; start = time.perf_counter();"
    "assert subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL) in (0, 3);"
    "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6)"
)


def inputs():
    thin = breathed(DATA / "thin_slices/scan.nii.gz", 0.1)
    return {"small": DATA / "followup_pair", "full size": breathed(FULL, 0.12), "thin slices": thin}


def timed(*command):
    """Wall seconds and peak GB."""
    printed = subprocess.check_output([sys.executable, "-c", MEASURE, *map(str, command)], text=True)
    return tuple(map(float, printed.split()))


def both(*command):
    return "{:.1f} s, {:.1f} GB".format(*timed(*command))


def register(scans, *options, out=OUT / "pair"):
    shutil.rmtree(out, ignore_errors=True)
    wall, peak = timed(*LUNGREG, "register", *scans, "--out", out, *options)
    return json.loads((out / "result.json").read_text())["seconds"] | {"wall": wall, "GB": peak}


def peer():
    """`seconds.register` in fresh processes, the median of three, beside elastix's registration call."""
    row("input", "elastix-quick", "--region lungs", "default", "whole command", "--precise")
    for name, folder in list(inputs().items())[:2]:
        theirs, scans = run_peer("elastix-quick", folder, OUT / "elastix.nii"), pair_files(folder)[0]
        lungs, default = ([register(scans, "--region", region) for _ in range(3)] for region in ("lungs", "thorax"))
        precise = [register(scans, "--precise")]
        columns = (lungs, "register"), (default, "register"), (default, "wall"), (precise, "register")
        times = [np.median([run[key] for run in runs]) for runs, key in columns]
        row(name, f"{theirs:.1f} s", *(f"{ours:.2f} s ({theirs / ours:.1f}x)" for ours in times))


def networks():
    """`seconds.register` with `--norefine`, in a fresh process."""
    row("input", *NETWORKS)
    for name, folder in list(inputs().items())[:2]:
        scans = pair_files(folder)[0]
        row(name, *(register(scans, "--network", network, "--norefine")["register"] for network in NETWORKS))


def stages():
    for number, (name, folder) in enumerate(inputs().items()):
        seconds = register(pair_files(folder)[0])
        if not number:
            row("input", *seconds)
        row(name, *seconds.values())


def commands():
    row("input", "segment", "apply", "export", "track", "--help")
    for name, folder in inputs().items():
        scans = pair_files(folder)[0]
        register(scans, "--noreport")
        jobs = [
            ["segment", scans[0], "--out", OUT / "a.nii.gz"],
            ["apply", OUT / "pair", scans[1], "--to", "fixed", "--out", OUT / "a.nii.gz"],
            ["export", OUT / "pair", "--format", "dense", "--out", OUT / "a.nii.gz"],
            ["track", *scans, "--out", OUT / "track"],
        ]
        row(name, *(both(*LUNGREG, *job, "--overwrite") for job in jobs), f"{timed(*LUNGREG, '--help')[0]:.2f} s")


def interfaces():
    row("input", "Python, in memory", "Dlung bundle", "CDIDN bundle")
    for name, folder in inputs().items():
        scans = [lungreg.read_scan(path) for path in pair_files(folder)[0]]
        python = min(sum(lungreg.register(*scans).seconds.values()) for _ in range(2))
        run = [
            sys.executable,
            "-m",
            "monai.bundle",
            "run",
            "--dataset_dir",
            folder,
            "--output_dir",
            OUT / "bundle",
            "--overwrite",
            True,
        ]
        bundles = [
            both(*run, "--config_file", ROOT / f"bundles/{b}/configs/inference.json") for b in ("dlung", "cdidn")
        ]
        row(name, f"{python:.1f} s", *bundles)
    label_python = os.environ.get("LABEL_PYTHON", sys.executable)
    subprocess.run([label_python, ROOT / "benchmarks/label.py"], check=True)


def together():
    from concurrent.futures import ThreadPoolExecutor

    for name, folder in list(inputs().items())[:2]:
        scans = pair_files(folder)[0]
        alone = register(scans)
        with ThreadPoolExecutor(2) as pool:
            runs = list(pool.map(lambda n, scans=scans: register(scans, out=OUT / f"at_once{n}"), range(2)))
        row(name, *(f"{key}: {max(run[key] for run in runs) / alone[key]:.1f}x alone" for key in ("register", "wall")))


def ten_phases():
    folder = SCRATCH / "ten_phases"
    if not (folder / "90.nii.gz").exists():
        folder.mkdir(exist_ok=True)
        chest = Chest.of(lungreg.read_scan(FULL))
        deepest = exhale(chest, Breath(diaphragm_mm=20), np.random.default_rng(0)).lung_motion
        for phase in range(10):
            field = Deformation(deepest.vectors * float(np.sin(np.pi * phase / 10)) ** 2, deepest.grid)
            scan = field.warp(chest.scan, chest.scan.grid, outside=None)
            noise = (20 * torch.randn(scan.grid.shape)).short().numpy()
            write_image(folder / f"{phase}0.nii.gz", Image(scan.voxels + noise, scan.grid))
    return folder


def motion():
    folder = ten_phases()
    one = register([folder / "50.nii.gz", folder / "00.nii.gz"])
    wall, peak = timed(*LUNGREG, "motion", folder, "--out", OUT / "motion", "--overwrite")
    row("ten phases", f"{wall:.1f} s, {peak:.1f} GB", f"{wall / one['wall']:.1f}x one pair's {one['wall']:.1f} s")
    print(json.loads((OUT / "motion/motion.json").read_text())["seconds"], one)


def huge():
    """The full-size pair in 0.2 mm slices."""
    folder, scans = inputs()["full size"], [SCRATCH / f"huge_{side}.nii.gz" for side in ("fixed", "moving")]
    for source, target in zip(pair_files(folder)[0], scans, strict=True):
        if not target.exists():
            scan = lungreg.read_scan(source)
            grid = scan.grid.window([-0.45, 0, 0], [1400, 512, 512], [0.1, 1, 1])
            write_image(target, Image(scan.voxels[:140].repeat(10, 0), grid))
    usual, large = register(pair_files(folder)[0]), register(scans)
    row(
        "512 x 512 x 1400",
        f"{large['wall']:.1f} s, {large['GB']:.1f} GB",
        f"{large['wall'] / usual['wall']:.1f}x full size",
    )
    print(large)


def cohort():
    Phantom(4.0).write(OUT / "cohort", {"a": 15, "b": 0})
    for count in (10, 100):
        (OUT / "cohort/pairs.csv").write_text(
            "id,fixed,moving\n" + "".join(f"{n},a.nii.gz,b.nii.gz\n" for n in range(count))
        )
        wall, peak = timed(*LUNGREG, "batch", OUT / "cohort/pairs.csv", "--out", OUT / "cohort/out", "--overwrite")
        row(f"batch of {count}", f"{wall:.0f} s, {peak:.2f} GB")


def distance():
    """lungreg's distance from the lungs, beside scipy's exact one."""
    chest = Chest.of(lungreg.read_scan(FULL))
    lungs, spacing = chest.lungs[morph.box_around(chest.lungs, 18)], chest.grid.spacing
    calls = (lambda: gap(lungs, 48, chest.grid)), (lambda: ndimage.distance_transform_edt(~lungs, spacing))
    row("lungreg, scipy", *(f"{1000 * min(timeit.repeat(call, number=1)):.0f} ms" for call in calls))


if __name__ == "__main__":
    compileall.compile_dir(ROOT / "src", quiet=1)  # as pip does when it installs a package
    OUT.mkdir(parents=True, exist_ok=True)
    parts = [peer, networks, stages, commands, interfaces, together, motion, huge, cohort, distance]
    for part in parts:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
