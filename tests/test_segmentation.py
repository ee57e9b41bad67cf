import numpy as np
import pytest
from helpers import data, dice
from scipy import ndimage

import lungreg
from lungreg.anatomy import Chest
from lungreg.geometry import Image
from lungreg.io.images import read_image

CHESTS = ["LSC-0003", "LSC-0009", "LSC-0014", "LSC-0028", "LSC-0049", "LSC-0055", "LSC-0088", "LUNG-01-0007"]
REAL = [(f"chests/QIN-{name}.nii.gz", f"chests/lungs/QIN-{name}.nii.gz") for name in CHESTS]
REAL += [(f"{name}/scan.nii.gz", f"{name}/lungs.nii.gz") for name in ("full_size", "thin_slices")]
REAL += [(f"followup_pair/{side}.nii.gz", f"followup_pair/{side}_mask.nii.gz") for side in ("fixed", "moving")]


@pytest.mark.parametrize(("scan", "mask"), REAL)
def test_real_lungs_are_found(scan, mask):
    assert dice(lungreg.segment(data(scan)).voxels, read_image(data(mask)).voxels) > 0.96


def ball(grid, centre, radius):
    return np.linalg.norm(np.moveaxis(grid.points().numpy(), 0, -1) - centre, axis=-1) < radius


def test_the_trachea_and_bowel_gas_are_left_out(phantom, scan):
    gas = ball(scan.grid, (60, 0, -112), 18)
    mask = lungreg.segment(Image(np.where(gas, -1000, scan.voxels).astype(np.int16), scan.grid)).voxels
    assert dice(mask, phantom.lungs(0).voxels) > 0.97
    assert not mask[gas].any() and not mask[ball(scan.grid, (0, -5, 70), 8)].any()


def test_a_real_trachea_is_left_out():
    chest = Chest.of(lungreg.read_scan(data("thin_slices/scan.nii.gz")))
    top = chest.box[0].stop - 12
    labels, count = ndimage.label(ndimage.binary_opening(chest.hu[top].numpy() < -800))
    middles = np.array(ndimage.center_of_mass(labels > 0, labels, range(1, count + 1)))
    trachea = labels == 1 + np.linalg.norm(middles - chest.grid.world_to_index(chest.centre)[1:], axis=1).argmin()
    assert 1 < trachea.sum() * chest.grid.spacing[1:].prod() / 100 < 6 and not chest.lungs[top][trachea].any()


@pytest.mark.parametrize("trouble", ["noise", "consolidation", "padding", "cut", "one lung"])
def test_troubled_lungs_are_found(trouble):
    scan = lungreg.read_scan(data("chests/QIN-LSC-0088.nii.gz"))
    truth, hu, rng = lungreg.segment(scan).voxels > 0, scan.voxels.astype(np.float32), np.random.default_rng(0)
    _, y, x = np.indices(hu.shape) - np.argwhere(truth).mean(0)[:, None, None, None]
    if trouble == "noise":
        hu += rng.normal(0, 220, hu.shape)
    elif trouble == "consolidation":
        patches = ndimage.gaussian_filter(rng.normal(size=hu.shape), (1.5, 3, 3))
        hu[truth] = np.maximum(hu + 280 + 120 * patches / patches.std(), hu)[truth].clip(max=60)
    else:
        gone = {"padding": np.hypot(x, y) > 85, "cut": np.abs(x) > 70, "one lung": truth & (x > 0)}[trouble]
        hu[gone], truth = {"padding": -3024, "cut": -1024, "one lung": 30}[trouble], truth & ~gone
    assert dice(lungreg.segment(Image(hu, scan.grid)).voxels, truth) > 0.92


def test_tumours_on_the_pleura_move_with_the_lungs(phantom, scan):
    chest = Chest.of(scan)
    for name in phantom.tumours:
        assert chest.filled_lungs[phantom.tumour(name, 0).voxels > 0].mean() > 0.75


def test_a_scan_without_lungs_is_refused(scan):
    with pytest.raises(lungreg.InputError, match="No lungs"):
        lungreg.segment(
            Image(scan.voxels[:7], scan.grid.crop(np.s_[0:7, 0 : scan.grid.shape[1], 0 : scan.grid.shape[2]]))
        )


def test_trapped_air_in_the_recesses_is_no_airway():
    scan = lungreg.read_scan(data("chests/QIN-LSC-0028.nii.gz"))
    lungs, height = lungreg.segment(scan).voxels > 0, np.indices(scan.grid.shape)[0]
    bases = lungs & (scan.voxels < -500) & (height < np.quantile(height[lungs], 0.1))
    exhaled = np.where(bases, -900, scan.voxels + 120 * lungs).astype(np.int16)
    assert lungreg.segment(Image(exhaled, scan.grid)).voxels[bases].mean() > 0.97
