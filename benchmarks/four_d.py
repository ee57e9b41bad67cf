"""What `motion` catches, and what it should leave alone:  four_d.py [PART...]

Parts: slabs, tumours, ventilation. The scans are real. The faults, the breaths and the tumours are simulated.
"""

import itertools
import runpy
import sys
from dataclasses import replace

import numpy as np
import SimpleITK as sitk
import torch
from common import CHESTS, DATA, TOOLS, breathed, lungs_of, pair_files, row
from sliding import SLIDE, place_on_the_wall, ribs_of, with_tumour

import lungreg
from lungreg.anatomy import Chest
from lungreg.geometry import Image
from lungreg.geometry import morphology as morph
from lungreg.io.datasets.phases import read_phases
from lungreg.io.images import read_image
from lungreg.motion.sorting import OUT_OF_STEP, out_of_step
from lungreg.simulation.breathing import exhale

RADIUS_MM = 10.0  # of the tumours


def slabs():
    """30 mm of each phase of `popi_4dct` is taken from the opposite one, with fresh noise, at eight heights."""
    chests = [Chest.of(scan) for scan in read_phases(DATA / "popi_4dct/dicom").scans]
    reference = min(chests, key=lambda chest: chest.lung_ml)
    row("untouched", float(out_of_step(reference, chests)[1].max()), f"against {OUT_OF_STEP}")
    for phase, chest in enumerate(chests):
        caught = 0
        for level in range(4, 34, 4):
            hu, slab = chest.hu.clone(), slice(level, level + 5)
            hu[slab] = chests[phase - 5].hu[slab] + 10 * torch.randn(hu[slab].shape)
            lags = out_of_step(reference, [replace(chest, hu=hu) if one is chest else one for one in chests])[1].max(0)
            caught += lags.argmax() == phase and lags.max() > OUT_OF_STEP
        row(f"{phase}0", f"{caught} of 8")


def ball(grid, centre):
    return ((grid.points() - torch.tensor(centre).float().view(3, 1, 1, 1)).norm(dim=0) < RADIUS_MM).numpy()


def sliding_phases(scan, seed):
    """Four phases, with 20 mm of sliding, and the true masks in each of a sliding and of a fixed tumour."""
    chest = Chest.of(scan)
    loose, fixed = (place_on_the_wall(chest, side, RADIUS_MM) for side in (-1, 1))
    grid = chest.scan.grid
    lungs, still = chest.mask_on(grid).voxels > 0, morph.grow(ribs_of(chest)) & (chest.scan.voxels > -100)
    inhaled = replace(chest, scan=with_tumour(chest.scan, loose, RADIUS_MM))
    drawn = Image((ball(grid, loose) & lungs).astype(np.float32), grid)
    scans, masks = [], {"sliding": [], "fixed": []}
    for share in (0, 0.55, 1, 0.45):
        depth = replace(SLIDE, diaphragm_mm=share * SLIDE.diaphragm_mm, noise_hu=0)
        breath = exhale(inhaled, depth, np.random.default_rng(seed))
        noise = np.random.default_rng(len(scans)).normal(0, SLIDE.noise_hu, grid.shape)
        scans.append(
            with_tumour(Image(np.where(still, chest.scan.voxels, breath.scan.voxels) + noise, grid), fixed, RADIUS_MM)
        )
        masks["sliding"].append(breath.lung_motion.warp(drawn, grid).voxels > 0.5)
        masks["fixed"].append(ball(grid, fixed) & lungs)
    return scans, masks


def tumours(numbers=(0, 2, 6)):
    row("scan", "tumour", "true motion", "found", "ITV over the true union", "of the union held", "slip", "verdict")
    for number in numbers:
        scans, masks = sliding_phases(lungreg.read_scan(CHESTS[number]), number)
        grid = scans[0].grid
        for name, truth in masks.items():
            model = lungreg.model_motion(scans, target=Image(truth[0].view(np.uint8), grid), target_phase="scan_00")
            itv, union = model.target.mask(model.target.itv_depth(), grid).voxels > 0, np.any(truth, 0)
            heights = [grid.index_to_world(np.argwhere(mask).mean(0))[2] for mask in truth]
            motions = float(np.ptp(heights)), float(np.ptp(model.target.positions[:, 0, 2]))
            slip_mm = max(match.slip_mm for match in model.target_check.matches["target"])
            shares = float(itv.sum() / union.sum()), float(itv[union].mean())
            row(CHESTS[number].name[:-7], name, *motions, *shares, slip_mm, model.verdict)


def coarsened(scan):
    voxels, grid = scan.binned(5.4, (-1024, 2000))
    return Image(voxels.numpy(), grid)


def ventilation():
    """Against the true Jacobian of `breathe.py`, which set none of the limits, smoothed over 6 mm. And `popi_4dct`."""
    row("scan", "depth", "voxels", "gain", "between the maps", "banding", "negative", "Jacobian", "density", "withheld")

    def figures(found):
        return found.gain, found.correlation, found.banding, found.negative_share

    for number, depth in itertools.product((0, 6), (0.02, 0.06, 0.12)):
        scans = [lungreg.read_scan(path) for path in pair_files(breathed(CHESTS[number], depth, 25))[0]]
        mask = sitk.DICOMOrient(sitk.ReadImage(lungs_of(CHESTS[number])) > 0, "LPS")
        field = runpy.run_path(TOOLS / "breathe.py")["exhale_field"](mask, depth, np.random.default_rng(0))
        truth = read_image(sitk.SmoothingRecursiveGaussian(sitk.DisplacementFieldJacobianDeterminant(field), 6))
        for name, phases in {"its own": scans, "5 mm": list(map(coarsened, scans))}.items():
            model = lungreg.model_motion(phases, reference="scan_00")
            found, grid, lungs = model.ventilation, model.chest.grid, model.chest.lungs
            true = truth.on(grid).voxels[lungs]
            matches = [np.corrcoef(one.on(grid).voxels[lungs], true)[0, 1] for one in found.maps.values()]
            row(CHESTS[number].name[:-7], depth, name, *figures(found), *matches, ", ".join(found.withheld()))
    found = lungreg.model_motion(DATA / "popi_4dct/dicom").ventilation
    row("popi_4dct", "", "5 mm", *figures(found), "", "", ", ".join(found.withheld()))


if __name__ == "__main__":
    for part in (slabs, tumours, ventilation):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
