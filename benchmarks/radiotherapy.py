"""Time and peak memory of the radiotherapy outputs, on `planning_ct`:  radiotherapy.py [PART...]

Parts: prepare, commands, motion. The second scan, the phases, the doses and the PET are simulated. The structure set
is the real one, with the body and the lungs added. Run nothing else meanwhile.
"""

import shutil
import sys

import numpy as np
import pydicom
import torch
from common import DATA, ROOT, SCRATCH, row
from speed import LUNGREG, both

import lungreg
from lungreg.anatomy import Chest
from lungreg.geometry import Deformation, Image
from lungreg.geometry.sampling import resample
from lungreg.io.dicom.objects import write_dicom
from lungreg.radiotherapy.rtstruct import Structure, read_structures, structure_set
from lungreg.radiotherapy.slicing import cut
from lungreg.simulation.breathing import Breath, exhale

sys.path.append(str(ROOT / "tests"))
from helpers import write_dose, write_series
from test_series import write_pet

HERE = SCRATCH / "radiotherapy"


def prepare():
    shutil.rmtree(HERE, ignore_errors=True)  # new series would join those of an earlier run
    chest = Chest.of(lungreg.read_scan(DATA / "planning_ct/ct"))
    breath = exhale(chest, Breath(diaphragm_mm=15), np.random.default_rng(0))
    for phase in range(10):
        depth = float(np.sin(np.pi * phase / 10)) ** 2
        field = Deformation(breath.lung_motion.vectors * depth, breath.lung_motion.grid)
        scan = field.warp(chest.scan, chest.scan.grid, outside=None)
        noisy = Image(scan.voxels + (15 * torch.randn(scan.grid.shape)).short().numpy(), scan.grid)
        write_series(HERE / f"4dct/{phase}0", noisy, SeriesDescription=f"{phase}0%")
    write_series(HERE / "repeat", breath.scan)

    series = lungreg.read_scan(HERE / "4dct/00").series
    structures = read_structures(pydicom.dcmread(DATA / "planning_ct/rtstruct.dcm"))
    for name, mask in (("Body", chest.body), ("Lungs", chest.lungs)):
        depth = torch.from_numpy(mask).float() - 0.5
        contours = cut(lambda plane, d=depth: resample(d, chest.grid, plane), chest.grid.corners(), chest.grid, series)
        structures.append(Structure(90 + len(structures), name, None, contours))
    write_dicom(HERE / "rs.dcm", structure_set(structures, series, "timing"))

    centre, grid = np.vstack(structures[0].closed).mean(0), chest.grid.covering(chest.grid.corners(), 2.5)
    distance = (grid.points() - torch.tensor(centre).float().view(3, 1, 1, 1)).norm(dim=0).numpy()
    for name, gray, plan in (("old", 66, "1.2.3.8"), ("new", 30, "1.2.3.9")):
        write_dose(HERE / f"{name}.dcm", Image(gray / (1 + (distance / 50) ** 4), grid), plan=plan)
    write_pet(HERE / "pet", Image(2000 + 30_000 / (1 + (distance / 25) ** 6), grid))
    for side, point in (("fixed", centre), ("moving", centre + 4)):
        np.savetxt(HERE / f"{side}.csv", [point], delimiter=",", header="x,y,z", comments="")


def run(name, *arguments):
    row(name, both(*LUNGREG, *arguments, "--overwrite"))


def commands():
    result, pair = HERE / "result", ["register", HERE / "4dct/00", HERE / "repeat"]
    run("guides", *pair, "--out", result, *(f"--{side}-guides={HERE}/{side}.csv" for side in ("fixed", "moving")))
    run("register", *pair, "--out", result)
    run("rigid object", "export", result, "--format", "dicom", "--rigid", "--out", HERE / "reg.dcm")
    for source, out in (("rs.dcm", "rs2.dcm"), ("old.dcm", "old2.dcm"), ("4dct/00", "ct2"), ("pet", "pet2")):
        run(f"apply {source}", "apply", result, HERE / source, "--to", "moving", "--out", HERE / out)
    sums = ["dose", HERE / "new.dcm", HERE / "old2.dcm", "--fractions", 5, 33, "--alpha-beta", 3, "--out", HERE / "sum"]
    run("dose", *sums)
    run("dose with histograms and CT", *sums, "--structures", HERE / "rs2.dcm", "--scan", HERE / "repeat")


def motion():
    target = ["--target", HERE / "rs.dcm", "--structure", "Tumor_c40", "LN_c40", "--doses", HERE / "old.dcm"]
    run("one pair", "register", HERE / "4dct/50", HERE / "4dct/00", "--out", HERE / "pair")
    run("motion", "motion", HERE / "4dct", "--out", HERE / "plain")
    run("motion with all outputs", "motion", HERE / "4dct", "--out", HERE / "model", *target, "--phases", "30-70")


if __name__ == "__main__":
    for part in (prepare, commands, motion):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
