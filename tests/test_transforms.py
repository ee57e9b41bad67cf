"""The papers' preprocessing, and simulated breathing."""

import math
from types import SimpleNamespace

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import torch
from helpers import OBLIQUE, dice, to_sitk
from monai.data import list_data_collate
from monai.networks.blocks import Warp
from monai.transforms import Compose, Flip, Invertd, LoadImage, LoadImaged, Orientationd, ScaleIntensityRanged, Spacingd
from scipy import ndimage
from scipy.cluster.vq import kmeans2
from skimage.filters import frangi

import lungreg
from lungreg import read_scan, transforms
from lungreg.anatomy import Chest
from lungreg.anatomy.field_of_view import Coverage
from lungreg.geometry import Grid, Image
from lungreg.io.images import read_image
from lungreg.networks.model import load_model
from lungreg.registration.solver.align import align
from lungreg.simulation.breathing import Breath, exhale
from lungreg.training.transforms import RandBreathingd
from lungreg.transforms import papers, to_ddf, to_metatensor
from lungreg.transforms.frangi import frangi_three_planes
from lungreg.transforms.tensors import on_grid


@pytest.fixture(scope="module")
def loaded(pair):
    load = Compose([LoadImaged("ct", ensure_channel_first=True), Orientationd("ct", "IAL")])
    return load({"ct": pair / "moving.nii.gz"})


def test_a_lazy_transforms_pending_work_is_done_before_loading(loaded):
    lazy, eager = (Spacingd("ct", (7.0, 6.0, 5.0), lazy=lazy)(loaded) for lazy in (True, False))
    found, expected = (transforms.LoadScand("ct")(data)["ct"] for data in (lazy, eager))
    assert torch.allclose(found.affine, expected.affine) and torch.allclose(found, expected, atol=0.01)
    assert lazy["ct"].pending_operations


def test_frangi_is_scikit_images(scan):
    volume = scan.voxels[30:50, 20:44, 10:40].astype(float)
    planes = [
        np.stack([frangi(one, (1, 2), gamma=60, black_ridges=False) for one in np.moveaxis(volume, axis, 0)], axis)
        for axis in range(3)
    ]
    ours = frangi_three_planes(torch.tensor(volume).float(), (1, 2), 60).numpy()
    assert ours.max() > 0.5 and (np.abs(ours - np.max(planes, 0)) < 1e-3).mean() > 0.9995


def test_equation_1():
    hu, vesselness = torch.tensor([-800.0, -799, -500, -500, 0]), torch.tensor([1, 0, 1, 0.5, 0.2])
    expected = [-800, -799, 700, -500 + 1200 * math.log((math.e - 1) / 2 + 1), 700 * math.log((math.e - 1) / 5 + 1)]
    assert papers.enhance(hu, vesselness).tolist() == pytest.approx(expected, abs=1e-3)


def test_two_clusters_are_k_means(scan):
    values = scan.voxels[::2, ::2, ::2].clip(-1000, 700).astype(float).ravel()
    centres, _ = kmeans2(values, np.array([-1000.0, 700]), 30, minit="matrix")
    assert papers.two_cluster_threshold(scan.voxels[::2, ::2, ::2]) == pytest.approx(centres.mean(), abs=1)


def test_regions_under_300_voxels_of_a_slice_are_dropped():
    hu = np.zeros((3, 60, 60))
    hu[:, 2:22, 2:17], hu[:, 30:53, 30:43] = -900, -900  # 300 and 299
    mask = papers.cluster_lungs(hu, np.array([2.5, 1, 1]), np.ones(hu.shape, bool))
    assert mask[:, 2:22, 2:17].all() and mask.sum() == 900


@pytest.mark.parametrize("name", ["SegmentLungsd", "ThresholdLungsd", "ClusterLungsd"])
def test_masks_keep_their_geometry(loaded, phantom, name):
    mask = getattr(transforms, name)("ct")(loaded)["ct_lungs"]
    assert torch.equal(mask.affine, loaded["ct"].affine)
    assert dice(read_image(mask).standard().voxels, phantom.lungs(0).voxels) > 0.95


def test_a_crop_grows_to_hold_the_lungs_and_can_be_undone(loaded):
    chain = Compose([
        Spacingd("ct", (4.0, 4.0, 4.0)),
        transforms.ThresholdLungsd("ct"),
        transforms.CropToLungsd(["ct", "ct_lungs"], "ct_lungs", size=(96, 16, 16), value=0),
        ScaleIntensityRanged("ct", -1000, 400, 0, 1, clip=True),
    ])  # fmt: skip
    cropped, whole = chain(loaded), Compose(chain.transforms[:2])(loaded)
    assert cropped["ct"].shape == (1, 96, 48, 64) and cropped["ct_lungs"].sum() == whole["ct_lungs"].sum()
    back = Invertd("ct_lungs", chain, orig_keys="ct")(cropped)["ct_lungs"]
    assert torch.allclose(back.affine, loaded["ct"].affine)
    assert dice(back.numpy(), transforms.SegmentLungs()(loaded["ct"]).numpy()) > 0.95


def test_vessels_are_brightened_and_lung_is_not(loaded):
    hu, enhanced = loaded["ct"], transforms.EnhanceVesselsd("ct")(loaded)["ct"]
    gain = (enhanced - (hu.clamp(-1000, 700) + 1000) / 1700).numpy()
    assert torch.equal(enhanced.affine, hu.affine) and np.abs(gain[hu <= -800]).max() < 1e-6
    assert gain[(hu > -700) & (hu < -300)].mean() > 0.1


def test_a_crop_pads_ct_with_air_and_a_mask_with_zero(loaded):
    segmented = transforms.SegmentLungsd("ct")(loaded)
    cropped = transforms.CropToLungsd(["ct", "ct_lungs"], "ct_lungs", size=(160, 160, 160))(segmented)
    assert (cropped["ct"][0, 0] == -1000).all() and (cropped["ct_lungs"][0, 0] == 0).all()


@pytest.fixture(scope="module")
def scans(pair):
    return {side: pair / f"{side}.nii.gz" for side in ("fixed", "moving")}


def test_a_prepared_pair_holds_both_lungs_whole_and_collates(scans):
    batch = list_data_collate([load_model("cdidn").preprocessing(scans)] * 2)
    pair, lung_ml = batch["image"][0].as_tensor(), Chest.of(read_scan(scans["fixed"])).lung_ml
    assert not any(n % 16 for n in pair.shape[1:]) and (pair > 0).sum() == (pair[:, 1:-1, 1:-1, 1:-1] > 0).sum()
    assert (pair[1] > 0).sum() * 0.027 == pytest.approx(lung_ml, rel=0.05)


def test_the_steps_defaults_are_what_the_weights_expect(scans):
    keys = ["fixed", "moving"]
    steps = [transforms.LoadScand(keys), transforms.SegmentLungsd(keys, coarse=True), transforms.AlignLungsd()]
    steps += [transforms.ResampleAndCropd(), transforms.ClusterLungsd(keys), transforms.KeepLungsd(keys)]
    by_hand = Compose([*steps, transforms.EnhanceVesselsd(keys), transforms.StackPaird()])(scans)
    assert torch.allclose(by_hand["image"], load_model("cdidn").preprocessing(scans)["image"], atol=1e-6)
    assert np.allclose(by_hand["alignment"], align(*(Chest.of(read_scan(scans[key])) for key in keys)), atol=1e-4)


@pytest.mark.parametrize("spacing", [3, [3, 3], [3, 0, 3], [3, math.nan, 3], ["3", 3, 3]])
def test_a_bad_spacing_is_named(spacing):
    with pytest.raises(lungreg.InputError, match="three numbers"):
        transforms.ResampleAndCropd(spacing=spacing)


@pytest.mark.parametrize(("voxel_mm", "expected_mm"), [((8, 4, 2), 3.0), ((9, 1, 1), 2.0)])
def test_the_grid_grows_only_with_voxels_that_are_coarse_on_the_whole(voxel_mm, expected_mm):
    ones = np.ones((8, 8, 8), np.float32)
    grids = {"fixed": Grid(ones.shape, np.eye(4)), "moving": Grid(ones.shape, np.diag([*voxel_mm, 1.0]))}
    given = {key + end: to_metatensor(Image(ones, grids[key])) for key in grids for end in ("", "_lungs")}
    found = transforms.ResampleAndCropd(spacing=(2, 2, 2), coarsen_to=0.75)(given)["fixed"]
    assert found.pixdim.tolist() == pytest.approx([expected_mm] * 3)


@pytest.mark.parametrize(("radius_mm", "stretch", "is_cut"), [(30, 1, True), (80, 1, False), (30, 1.3, False)])
def test_both_masks_lose_what_lies_beyond_a_cone_beams_view(radius_mm, stretch, is_cut):
    grid = Grid((4, 101, 101), np.eye(4))
    lungs = np.pad(np.ones((4, 61, 61), np.uint8), [(0, 0), (20, 20), (20, 20)])
    given = {f"{key}_lungs": on_grid(lungs, grid) for key in ("fixed", "moving")}
    views = {"fixed": Coverage(grid, radius_mm=radius_mm), "moving": Coverage(grid)}
    given |= {f"{key}_chest": SimpleNamespace(coverage=view) for key, view in views.items()}
    found = transforms.ShareViewd()(given | {"alignment": np.diag([1, 1, stretch, 1])})
    for key in views:
        assert (found[f"{key}_lungs"][0, 1, 50, 50], found[f"{key}_lungs"][0, 1, 22, 22]) == (1, not is_cut)


def test_resampling_is_itks_and_pads_with_air(scans):
    keys = ["fixed", "moving"]
    ramp = Image(np.indices(OBLIQUE.shape, np.float32).sum(0) * 10, OBLIQUE)
    lungs = Image(np.pad(np.ones((5, 8, 9), np.uint8), [(3, 3), (3, 3), (4, 4)]), OBLIQUE)
    given = {key: to_metatensor(ramp) for key in keys} | {f"{key}_lungs": to_metatensor(lungs) for key in keys}
    shift = np.eye(4)
    shift[:3, 3] = 2, -1, 1
    found = read_image(
        transforms.ResampleAndCropd(spacing=(1, 1, 1), size=(64,) * 3)(given | {"alignment": shift})["moving"]
    )
    expected = sitk.GetArrayFromImage(
        sitk.Resample(to_sitk(ramp.voxels, OBLIQUE), to_sitk(found.voxels, found.grid), defaultPixelValue=-1000)
    )
    assert (expected == -1000).mean() > 0.5 and (np.abs(found.voxels - expected) < 0.1).mean() > 0.99


@pytest.mark.parametrize("axes", ["RAS", "IAL"])
def test_a_field_returns_to_the_users_grid_and_agrees_with_register(scans, axes):
    keys, model = ["fixed", "moving"], load_model("dlung")
    given = Compose([LoadImaged(keys, ensure_channel_first=True), Orientationd(keys, axes)])(scans)
    prepared = model.preprocessing(given)
    prepared |= {"pred": model.inferer(prepared["image"][None], model.network.eval())[0], "scan": given["moving"]}
    done = Compose([transforms.RestoreFieldd(), transforms.WarpScand("scan")])(prepared)
    assert done["field"].shape[1:] == given["fixed"].shape[1:]
    assert torch.allclose(done["field"].affine, given["fixed"].affine)
    assert torch.allclose(done["scan_warped"].affine, given["fixed"].affine)

    result = lungreg.register(*scans.values(), network="dlung", refine=False)
    lungs = transforms.SegmentLungs()(given["fixed"])[0] > 0
    assert (done["field"] - to_metatensor(result.estimate, on=given["fixed"]))[:, lungs].abs().max() < 0.01
    by_monai = Warp()(given["moving"][None], to_ddf(done["field"], given["moving"])[None])[0]
    assert (by_monai - done["scan_warped"])[:, lungs].abs().max() < 1


def test_results_convert_to_what_monai_would_load(result, pair):
    stored, load = lungreg.load_result(result), LoadImage(ensure_channel_first=True)
    for ours, file in ((read_image(result / "warped.nii.gz"), "warped.nii.gz"), (stored.forward, "field.nii.gz")):
        theirs = nibabel.load(result / file)
        voxels = theirs.get_fdata().reshape(*theirs.shape[:3], -1).transpose(3, 0, 1, 2)
        assert np.allclose(to_metatensor(ours), voxels) and np.allclose(
            to_metatensor(ours).affine, theirs.affine, atol=1e-4
        )
    fixed, moving = load(pair / "fixed.nii.gz"), load(pair / "moving.nii.gz")
    moving = Flip(0)(moving)  # on another grid
    warped = Warp()(moving[None], to_ddf(to_metatensor(stored.forward, on=fixed), moving)[None])[0]
    assert (warped - load(result / "warped.nii.gz"))[transforms.SegmentLungs()(fixed) > 0].abs().max() < 2


def test_in_a_simulated_breath_lungs_slide_and_grow_denser(scan):
    chest = Chest.of(scan)
    result = exhale(chest, Breath(diaphragm_mm=25, ribs=0, ripple_mm=0, noise_hu=0), np.random.default_rng(0))
    ribs = (scan.voxels > 400) & ~ndimage.binary_dilation(chest.filled_lungs, iterations=2)
    assert np.abs(result.scan.voxels - scan.voxels)[ribs].mean() < 10
    assert result.lungs.voxels.sum() < 0.93 * chest.lungs.sum()
    assert np.median(result.scan.voxels[result.lungs.voxels]) > np.median(scan.voxels[chest.lungs]) + 8


def test_the_breathing_transform_is_seeded_and_its_field_true(loaded):
    breathe = RandBreathingd("ct", Breath(diaphragm_mm=20, noise_hu=0))
    first, again = (breathe.set_random_state(3)(loaded) for _ in range(2))
    assert torch.equal(first["ct_exhaled"], again["ct_exhaled"]) and not torch.equal(
        first["ct_exhaled"], breathe(loaded)["ct_exhaled"]
    )
    warped = Warp()(loaded["ct"][None], to_ddf(first["ct_field"])[None])[0]
    lungs = transforms.SegmentLungs()(first["ct_exhaled"]) > 0
    before, after = (np.corrcoef(scan[lungs], first["ct_exhaled"][lungs])[0, 1] for scan in (loaded["ct"], warped))
    assert after > 0.9 > before
