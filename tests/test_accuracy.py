"""The solver's accuracy, on real scans scored by SimpleITK and on the phantom."""

import numpy as np
import pytest
import SimpleITK as sitk
from helpers import ROTATION, data, gaps, points, score, shifted, spine_motion, to_sitk, tool

import lungreg
from lungreg.anatomy import Chest
from lungreg.geometry import Grid, Image
from lungreg.io.images import read_image
from lungreg.simulation.breathing import Breath, exhale

REGIONS = pytest.mark.parametrize("region", ["thorax", "lungs"])


def check(result, folder, marks, limit_mm):
    result.write_bare(folder / "out")
    figures = score(folder / "out", *marks)
    assert figures["tre_mean"] <= limit_mm and figures["folded_cells"] == 0 and figures["round_trip"] <= 0.1
    assert result.verdict == "ok" and result.quality.round_trip_mm <= 0.1


@REGIONS
def test_followup_pair(tmp_path, region):
    pair = data("followup_pair")
    result = lungreg.register(pair / "fixed.nii.gz", pair / "moving.nii.gz", region=region)
    check(result, tmp_path, (pair / "fixed_points.csv", pair / "moving_points.csv"), 1.45)


@REGIONS
def test_popi(tmp_path, region):
    popi = data("popi_4dct")
    result = lungreg.register(popi / "dicom/60", popi / "dicom/10", region=region)
    check(result, tmp_path, (popi / "points/60.csv", popi / "points/10.csv"), 1.6)
    spine = spine_motion(result.chests.fixed.scan, result.forward, result.chests.fixed.centre)
    assert spine < 1 if region == "thorax" else spine > 2


@pytest.mark.parametrize("name", ["QIN-LUNG-01-0007", "QIN-LSC-0088"])
def test_a_deep_noisy_breath(tmp_path, name):
    tool(
        "breathe.py",
        data(f"chests/{name}.nii.gz"),
        data(f"chests/lungs/{name}.nii.gz"),
        tmp_path,
        "--depth",
        0.27,
        "--noise",
        90,
    )
    result = lungreg.register(tmp_path / "fixed.nii.gz", tmp_path / "moving.nii.gz")
    check(result, tmp_path, (tmp_path / "fixed_points.csv", tmp_path / "moving_points.csv"), 0.8)


def test_far_sliding_keeps_the_lungs_right_and_drags_the_spine_little():
    scan, rng = lungreg.read_scan(data("chests/QIN-LSC-0088.nii.gz")), np.random.default_rng(0)
    breath = exhale(Chest.of(scan), Breath(diaphragm_mm=40, ribs=0.01), rng)
    result, (start, end) = lungreg.register(breath.scan, scan), breath.landmarks(300, rng)
    assert gaps(result.map_points(start), end).mean() < 0.7 and result.quality.dice > 0.98
    behind_the_aorta = result.chests.fixed.centre + np.array([0, 45, 0])
    extended = lungreg.register(breath.scan, scan, region="lungs")
    joined, dragged = (spine_motion(breath.scan, one.forward, behind_the_aorta) for one in (result, extended))
    assert joined < 0.4 * dragged and np.abs(result.rigid.shifts_mm).max() < 1.5
    chest = result.chests.fixed
    bones, confidence = (
        chest.grid.index_to_world(np.argwhere(chest.bones)),
        result.coarse_confidence.voxels[chest.bones],
    )
    misplaced = gaps(result.map_points(bones), breath.body_motion.map_points(bones)) > 8
    assert misplaced.sum() > 50 and (confidence[misplaced] < 0.35).mean() > 0.9


def turned(scan):
    return Image(scan.voxels, Grid.from_steps(scan.grid.shape, ROTATION @ scan.grid.steps, ROTATION @ scan.grid.origin))


@pytest.mark.parametrize("form", ["axes", "rotated", "a metre apart"])
def test_the_same_pair_in_another_form_gives_the_same_points(tmp_path, followup, form):
    scans, start = (
        [followup.chests.fixed.scan, followup.chests.moving.scan],
        points(data("followup_pair/fixed_points.csv")),
    )
    expected = followup.map_points(start)
    if form == "axes":
        for n, (axes, name) in enumerate([("SAR", "a.nrrd"), ("PIL", "b.mha")]):
            sitk.WriteImage(sitk.DICOMOrient(to_sitk(scans[n].voxels, scans[n].grid), axes), tmp_path / name)
            scans[n] = tmp_path / name
    elif form == "rotated":
        scans, start, expected = map(turned, scans), start @ ROTATION.T, expected @ ROTATION.T
    else:
        scans[1], expected = shifted(scans[1], [300, -600, 800]), expected + np.array([300, -600, 800])
    assert gaps(lungreg.register(*scans).map_points(start), expected).max() < 0.3


@pytest.mark.parametrize("trouble", ["contrast", "thick slices", "oblique slices", "cut off", "dense", "whole body"])
def test_unlike_scans_of_one_patient(followup, trouble):
    fixed, moving = followup.chests.fixed.scan, followup.chests.moving.scan
    hu, grid = moving.voxels.astype(np.float32), moving.grid
    if trouble == "contrast":
        hu += 0.25 * (hu + 700).clip(0, 800)
    elif trouble == "thick slices":
        hu, grid = (
            hu[:130].reshape(65, 2, *hu.shape[1:]).mean(1),
            grid.window([0.5, 0, 0], [65, *hu.shape[1:]], [2, 1, 1]),
        )
    elif trouble == "oblique slices":
        grid = turned(moving).grid.covering(grid.corners(), 1.6)
        hu = sitk.GetArrayFromImage(
            sitk.Resample(to_sitk(hu, moving.grid), to_sitk(np.zeros(grid.shape), grid), defaultPixelValue=-2048)
        )
    elif trouble == "cut off":
        hu, grid = hu[40:], grid.window([40, 0, 0], hu[40:].shape)
    elif trouble == "dense":
        hu += 0.35 * (-hu).clip(0, 1000) * followup.chests.moving.mask_on(grid).voxels
    else:
        hu = np.pad(hu, ((300, 100), (0, 0), (0, 0)), "edge")
        grid = grid.window([-300, 0, 0], hu.shape)
    start, end = (points(data(f"followup_pair/{side}_points.csv")) for side in ("fixed", "moving"))
    result = lungreg.register(fixed, Image(np.ascontiguousarray(hu), grid))
    assert gaps(result.map_points(start), end)[grid.contains(end)].mean() < 1.7 and result.verdict == "ok"


def test_own_masks_with_several_labels_on_another_grid():
    pair, masks = data("followup_pair"), {}
    for side in ("fixed", "moving"):
        mask = read_image(pair / f"{side}_mask.nii.gz")
        voxels = (mask.voxels * (1 + np.arange(len(mask.voxels))[:, None, None] // 30))[:, ::2, ::2]
        masks[f"{side}_mask"] = Image(voxels, mask.grid.window([0, 0, 0], voxels.shape, [1, 2, 2]))
    marks = {f"{side}_points": pair / f"{side}_points.csv" for side in ("fixed", "moving")}
    assert lungreg.register(pair / "fixed.nii.gz", pair / "moving.nii.gz", **masks, **marks).landmarks["mean_mm"] < 1.45


def test_a_scan_against_itself_does_not_move(scan):
    assert lungreg.register(scan, scan).forward.vectors.abs().max() < 0.05


@pytest.fixture(scope="module")
def copd_vessels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copd")
    tool("render_vessels.py", folder)
    return folder


@pytest.mark.parametrize(
    ("sides", "precise", "limit_mm"),
    [(("fixed", "moving"), False, 1.26), (("moving", "fixed"), False, 1.54), (("moving", "fixed"), True, 1.40)],
)
def test_a_real_copd_breath(copd_vessels, sides, precise, limit_mm):
    result = lungreg.register(*(copd_vessels / f"{side}.nii.gz" for side in sides), precise=precise)
    start, end = (points(copd_vessels / f"{side}_points.csv") for side in sides)
    assert gaps(result.map_points(start), end).mean() <= limit_mm
    assert result.verdict == "ok" and result.quality.folded_cells == 0


def test_cdidn_plus_alone_follows_a_real_copd_breath(copd_vessels):
    scans = copd_vessels / "fixed.nii.gz", copd_vessels / "moving.nii.gz"
    marks = {f"{side}_points": copd_vessels / f"{side}_points.csv" for side in ("fixed", "moving")}
    result = lungreg.register(*scans, network="cdidn_plus", refine=False, region="lungs", **marks)
    assert result.landmarks["mean_mm"] <= 1.7 and result.quality.folded_cells == 0


def test_a_poor_estimate_does_no_harm(copd_vessels):
    scans = copd_vessels / "fixed.nii.gz", copd_vessels / "moving.nii.gz"
    marks = {f"{side}_points": copd_vessels / f"{side}_points.csv" for side in ("fixed", "moving")}
    result = lungreg.register(*scans, network="dlung", region="lungs", **marks)
    assert result.landmarks["mean_mm"] <= 1.28 and result.network_share == 0
