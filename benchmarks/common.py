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
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()[-1]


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


def scored(field, points, inverse=None, masks=None):
    """`score.py`'s figures."""
    extra = [*(["--inverse", inverse] if inverse else []), *(["--masks", *masks] if masks else [])]
    return json.loads(tool("score.py", field, "--points", *points, *extra))
