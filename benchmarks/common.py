"""Where the data and the tools are, and pairs made from them."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
DATA, TOOLS = ROOT.parent / "shared/data", ROOT.parent / "shared/tools"
CHESTS = sorted((DATA / "chests").glob("*.nii.gz"))
SCRATCH = Path(os.environ.get("LUNGREG_SCRATCH", Path(tempfile.gettempdir()) / "lungreg-benchmarks"))


def tool(name, *arguments, python=sys.executable):
    """Run one of the shared tools, and return the last line that it prints."""
    command = [str(python), str(TOOLS / name), *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip().rpartition("\n")[2]


def load_points(path):
    return np.loadtxt(path, delimiter=",", skiprows=1)


def lungs_of(scan):
    return scan.parent / "lungs" / scan.name if scan.parent.name == "chests" else scan.parent / "lungs.nii.gz"


def breathed(scan, depth, noise=40):
    """The folder of a `breathe.py` pair, made once."""
    folder = SCRATCH / f"{scan.parent.name}_{scan.name.split('.')[0]}_{depth}_{noise}"
    if not (folder / "moving_points.csv").exists():
        tool("breathe.py", scan, lungs_of(scan), folder, "--depth", depth, "--noise", noise)
    return folder


def planning_ct():
    """The planning CT as NIfTI, with lungreg's mask beside it, since the tools read no DICOM."""
    import lungreg
    from lungreg.io.images import write_image

    scan = SCRATCH / "planning_ct/scan.nii.gz"
    if not lungs_of(scan).exists():
        scan.parent.mkdir(parents=True, exist_ok=True)
        write_image(scan, lungreg.read_scan(DATA / "planning_ct/ct"))
        lungreg.segment(scan, lungs_of(scan))
    return scan


def repositioned(scan, degrees, cone_beam, seed):
    """The folder of a `reposition.py` pair, made once."""
    name = "_".join(map(str, [scan.parent.name, scan.name.split(".")[0], *degrees, "cone" if cone_beam else "fan"]))
    if not (SCRATCH / name / "skin/moving_points.csv").exists():
        options = ["--degrees", *degrees, "--seed", seed, *(["--cone-beam"] if cone_beam else [])]
        tool("reposition.py", scan, lungs_of(scan), SCRATCH / name, *options)
    return SCRATCH / name


def tuning_pairs():
    """The folders of `thin_slices` with four COPD patients' real motion, made once."""
    scan, folders = DATA / "thin_slices/scan.nii.gz", {}
    for name in ("copd02", "copd03", "copd04", "copd05"):
        folders[name] = SCRATCH / f"tuning_{name}"
        if not (folders[name] / "moving_points.csv").exists():
            tool("transplant.py", scan, lungs_of(scan), DATA / f"real_motions/tune/{name}.csv", folders[name])
    return folders


def training_scans(scans=(*CHESTS, DATA / "thin_slices/scan.nii.gz")):
    """A folder of links to the nine scans that weights may learn from, or to some of them."""
    folder = SCRATCH / f"training_scans_{len(scans)}"
    folder.mkdir(parents=True, exist_ok=True)
    for scan in scans:
        if not (folder / scan.name).exists():
            (folder / scan.name).symlink_to(scan)
    return folder


def copd_vessels():
    """The folder of the pair that is painted from a real patient's vessels, made once."""
    if not (SCRATCH / "copd_vessels/moving_points.csv").exists():
        tool("render_vessels.py", SCRATCH / "copd_vessels")
    return SCRATCH / "copd_vessels"


def scored(field, points, inverse=None, masks=None):
    """`score.py`'s figures."""
    extra = [*(["--inverse", inverse] if inverse else []), *(["--masks", *masks] if masks else [])]
    return json.loads(tool("score.py", field, "--points", *points, *extra))


def pair_files(folder):
    """A pair's (scans, masks, points), each fixed and then moving."""
    return [
        [folder / f"{side}{ending}" for side in ("fixed", "moving")]
        for ending in (".nii.gz", "_mask.nii.gz", "_points.csv")
    ]


def reversed_pair(folder):
    """The same pair with its sides exchanged, as links."""
    other = SCRATCH / f"{folder.name}_reversed"
    other.mkdir(exist_ok=True)
    for files, links in zip(pair_files(folder), pair_files(other), strict=True):
        for file, link in zip(files, links[::-1], strict=True):
            if not link.exists():
                link.symlink_to(file)
    return other


def popi_pair():
    """Phases 60 and 10 in that same layout, with lungreg's masks, since the peers read no DICOM."""
    import lungreg
    from lungreg.io.images import write_image

    folder = SCRATCH / "popi_60_10"
    folder.mkdir(parents=True, exist_ok=True)
    for phase, (scan, mask, points) in zip(("60", "10"), zip(*pair_files(folder), strict=True), strict=True):
        if not points.exists():
            write_image(scan, lungreg.read_scan(DATA / "popi_4dct/dicom" / phase))
            lungreg.segment(scan, mask, overwrite=True)
            points.write_text((DATA / f"popi_4dct/points/{phase}.csv").read_text())
    return folder


def run_peer(name, folder, field):
    """The seconds of the peer's registration call. PEER_PYTHON names an environment that has the peer."""
    scans, masks, _ = pair_files(folder)
    python = os.environ.get("PEER_PYTHON", sys.executable)
    return json.loads(tool("run_peer.py", name, *scans, *masks, field, python=python))["seconds"]


def row(*cells):
    """One line of a Markdown table."""
    print(
        "| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )
