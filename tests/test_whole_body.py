"""A patient who lies differently, a cone beam, and ribs that stay while the lungs slide."""

import json
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from helpers import cli, data, gaps

import lungreg
from lungreg.anatomy import Chest
from lungreg.geometry import Deformation, Image, folds
from lungreg.geometry import morphology as morph
from lungreg.geometry.sampling import blur
from lungreg.io.images import read_image, write_image
from lungreg.registration.checks.doubts import largest_doubts
from lungreg.registration.checks.measures import measure
from lungreg.registration.checks.verdict import judge
from lungreg.simulation.breathing import Breath, exhale
from lungreg.simulation.phantom import Phantom

CHEST = "chests/QIN-LSC-0088.nii.gz"
ANGLES, SHIFTS = (9, -10, 8), (7, -5, 11)


def mapped(transform, points):
    return np.array([transform.TransformPoint(point) for point in points.tolist()])


@pytest.fixture(scope="module")
def turned():
    """ITK turns a real scan. Gives the turned scan, the original's chest, and the true transform."""
    original, chest = sitk.ReadImage(data(CHEST)), Chest.of(lungreg.read_scan(data(CHEST)))
    transform = sitk.Euler3DTransform(chest.centre.tolist(), *np.radians(ANGLES), SHIFTS)
    hu = sitk.GetArrayFromImage(sitk.Resample(original, transform, sitk.sitkLinear, -1000, sitk.sitkFloat32, True))
    hu += np.random.default_rng(0).normal(0, 15, hu.shape)
    return Image(hu.astype(np.int16), chest.source.grid), chest, transform


@pytest.fixture(scope="module")
def registered(turned):
    return lungreg.register(turned[0], turned[1].scan)


def errors(result, transform):
    """The mean in lung, bone, soft tissue and skin, where both scans reach."""
    chest, moving = result.chests
    parts = chest.lungs, chest.bones, chest.body & ~chest.lungs, chest.body & ~morph.shrink(chest.body)
    means = []
    for start in map(chest.points_in, parts):
        end = mapped(transform, start)
        seen = moving.scan.grid.contains(end + 10) & moving.scan.grid.contains(end - 10)
        means.append(gaps(result.map_points(start), end)[seen].mean())
    return np.array(means)


def test_a_turned_patient_is_matched_in_every_part(registered, turned):
    assert (errors(registered, turned[2]) < [0.4, 0.6, 0.8, 1.2]).all()
    assert registered.verdict == "ok" and registered.covers.startswith("lungs, bone, soft tissue and skin")
    chest, confidence = registered.chests.fixed, registered.coarse_confidence.voxels
    assert (
        np.median(confidence[chest.spine]) > 0.7
        and not confidence[~morph.dilate(chest.body, 9, chest.grid.spacing)].any()
    )


@pytest.mark.parametrize(("gain", "offset", "padding"), [(0.8, 0, -1000), (1, -220, -2000), (0.85, 0, 0)])
@pytest.mark.parametrize("is_fixed", [True, False])
def test_a_short_dark_cone_beam_whose_field_cuts_a_lung(turned, gain, offset, padding, is_fixed):
    scan, chest, transform = turned[0].standard(), *turned[1:]
    x, y, z = scan.grid.points().numpy() - chest.centre[:, None, None, None]
    hu = (scan.voxels + 1000) * (gain + 0.0004 * y) - 1000 + offset + np.random.default_rng(1).normal(0, 45, x.shape)
    hu[np.hypot(x + 50, y) > 125] = padding
    cone_beam = Image(hu.astype(np.int16), scan.grid).crop(morph.box_around(np.abs(z) < 75))
    result = lungreg.register(*(cone_beam, chest.scan)[:: 1 if is_fixed else -1])
    assert result.verdict == "ok" and "% of the lung" in result.covers
    own = result.chests[0 if is_fixed else 1]
    for part, limit in ((own.lungs, 0.7), (own.bones, 1.0)):
        start = own.points_in(part)
        end = mapped(transform, start)
        assert (gaps(result.map_points(start), end) if is_fixed else gaps(result.map_points(end), start)).mean() < limit


def test_real_cone_beams_of_one_day_agree():
    result = lungreg.register(*(data(f"cone_beam_pair/{side}.nii.gz") for side in ("fixed", "moving")))
    assert result.verdict == "ok" and result.chests.fixed.lung_ml == pytest.approx(result.chests.moving.lung_ml, 0.12)


def spoilt(result, mask, shift):
    """The verdict and the doubts, once the field has been moved by `shift` mm in the mask, but not in the lungs."""
    chest, field = result.chests.fixed, result.forward
    mask = mask & ~morph.dilate(chest.lungs, 6, chest.grid.spacing)
    share = (2 * blur(torch.from_numpy(mask), chest.grid, 2.0, field.grid)).clamp(max=1)
    field = Deformation(field.vectors + share * torch.tensor(shift)[:, None, None, None], field.grid)
    quality, confidence = measure(result.chests, field, result.inverse)
    doubts = largest_doubts(chest, confidence)
    return *judge(replace(quality, folded_cells=0), doubts), doubts


SHIFTS_OF_8_MM = [(8, 0, 0), (0, -8, 0), (0, 0, 8), (0, 0, -8)]


@pytest.mark.parametrize("shift", SHIFTS_OF_8_MM)
@pytest.mark.parametrize("which", ["registered", "followup"])
def test_a_misplaced_spine_is_never_ok(request, which, shift):
    result = request.getfixturevalue(which)
    chest = result.chests.fixed
    verdict, reasons, doubts = spoilt(result, morph.dilate(chest.spine, 6, chest.grid.spacing), shift)
    assert verdict != "ok" and "of the spine" in " ".join(reasons)
    assert any(doubt.part == "spine" and "posterior" in doubt.where for doubt in doubts)


@pytest.mark.parametrize("shift", SHIFTS_OF_8_MM)
@pytest.mark.parametrize("which", ["registered", "followup"])
def test_misplaced_skin_is_never_ok(request, which, shift):
    result = request.getfixturevalue(which)
    chest = result.chests.fixed
    verdict, reasons, _ = spoilt(result, ~morph.erode(chest.body, 12, chest.grid.spacing), shift)
    assert verdict != "ok" and "skin" in " ".join(reasons)


def test_the_couch_values_are_itks(turned, tmp_path, capsys):
    scan, chest, transform = turned
    write_image(tmp_path / "turned.nii.gz", scan)
    assert cli("register", tmp_path / "turned.nii.gz", data(CHEST), "--rigid", "--out", tmp_path / "out") == 0
    assert "pitch 9.0, yaw -10.0, roll 8.0" in capsys.readouterr().out
    record = json.loads((tmp_path / "out/result.json").read_text())
    rigid, points = record["rigid"], chest.points_in(chest.body)
    assert record["verdict"] == "ok" and record["covers"].startswith("the bones alone")
    by_values = sitk.Euler3DTransform(rigid["centre_mm"], *np.radians(rigid["angles_degrees"]), rigid["shifts_mm"])
    by_matrix = points @ np.array(rigid["matrix"])[:3, :3].T + np.array(rigid["matrix"])[:3, 3]
    by_field = sitk.DisplacementFieldTransform(sitk.ReadImage(tmp_path / "out/field.nii.gz", sitk.sitkVectorFloat64))
    assert gaps(by_matrix, mapped(transform, points)).max() < 0.5
    assert gaps(by_matrix, mapped(by_values, points)).max() < 0.01
    assert gaps(by_matrix, mapped(by_field, points)).max() < 0.01


def test_a_rigid_match_needs_bones(turned):
    scans = [Image(scan.voxels.clip(max=100), scan.grid) for scan in (turned[0], turned[1].scan)]
    with pytest.raises(lungreg.InputError, match="too little bone"):
        lungreg.register(*scans, rigid=True)


def test_landmarks_count_in_the_verdict(phantom):
    scans, (start, end) = (phantom.scan(20), phantom.scan(0)), phantom.landmarks(20, 0)
    good, bad = (lungreg.register(*scans, fixed_points=start, moving_points=np.add(end, [0, 0, mm])) for mm in (0, 11))
    assert (good.verdict, bad.verdict) == ("ok", "failed") and "Your landmarks are 1" in bad.reasons[0]
    assert torch.allclose(good.forward.vectors, bad.forward.vectors, atol=1e-3)


def test_padded_ends_are_as_good_as_cropped_ones(phantom):
    exhaled, (start, end) = phantom.scan(20), phantom.landmarks(20, 0)
    z = exhaled.grid.points()[2].numpy()
    padded = Image(np.where((z > -45) & (z < 75), exhaled.voxels, -1024).astype(np.int16), exhaled.grid)
    result, inside = lungreg.register(phantom.scan(0), padded), (start[:, 2] > -40) & (start[:, 2] < 70)
    assert result.verdict == "ok" and gaps(result.map_points(end), start)[inside].mean() < 0.5
    assert result.warped().voxels.shape == exhaled.voxels.shape


@pytest.mark.parametrize(("radius_mm", "x"), [(10, -111.0), (6, -116.0)])
def test_ribs_stay_and_each_tumour_goes_with_what_it_grows_on(radius_mm, x):
    phantom = Phantom(2.0, tumours=True)
    points, centre = phantom.grid.points(), torch.tensor([x, 0, -30])[:, None, None, None]
    on_the_wall = ((points - centre).norm(dim=0) < radius_mm).numpy() & phantom.lungs(20).voxels
    scans = [Image(np.where(on_the_wall, 40, phantom.scan(mm).voxels).astype(np.int16), phantom.grid) for mm in (20, 0)]
    result = lungreg.register(*scans)

    def places(mask):
        return phantom.grid.index_to_world(np.argwhere(mask))

    ribs = places((scans[0].voxels > 250) & (points[0].abs() > 35).numpy() & (points[1] < 100).numpy())
    fixed, sliding = places(on_the_wall), places(phantom.tumour("pleural", 20).voxels)
    assert result.quality.folded_cells == 0 and (gaps(result.map_points(ribs), ribs) < 3).mean() > 0.95
    assert gaps(result.map_points(fixed), fixed).mean() < 2
    assert gaps(result.map_points(sliding), phantom.motion(20).map_points(sliding)).mean() < 2


def test_a_tumour_that_grows_on_the_spine_stays_with_it():
    chest = Chest.of(lungreg.read_scan(data("chests/QIN-LSC-0003.nii.gz")))
    slide = Breath(diaphragm_mm=22, ribs=0, ripple_mm=0.3, noise_hu=15)
    breath, grid = exhale(chest, slide, np.random.default_rng(0)), chest.scan.grid
    ball = gaps(np.moveaxis(grid.points().numpy(), 0, -1), [40, -63, 232]) < 10
    result = lungreg.register(*(Image(np.where(ball, 30, scan.voxels), grid) for scan in (breath.scan, chest.scan)))
    inside = grid.index_to_world(np.argwhere(ball & (chest.scan.voxels < -500)))
    assert gaps(breath.lung_motion.map_points(inside), inside).mean() > 15
    assert gaps(result.map_points(inside), inside).mean() < 2


def test_a_solid_board_is_not_the_patient(turned):
    chest = turned[1]
    y = chest.scan.grid.points()[1].numpy()
    back = chest.points_in(chest.body, 100_000)[:, 1].max()
    board = (y > back - 4) & (y < back + 14) & (chest.scan.voxels < -300)
    on_board = Chest.of(Image(np.where(board, 100, chest.scan.voxels).astype(np.int16), chest.scan.grid))
    assert board.sum() * chest.scan.grid.voxel_ml > 1000
    assert (on_board.body != chest.body).sum() * chest.grid.voxel_ml < 700  # the strip that it touches


def test_a_hopeless_field_is_given_up_and_keeps_its_folds(turned, monkeypatch):
    treated, project = [], folds._Mesh.project
    monkeypatch.setattr(folds._Mesh, "project", lambda mesh, cells: treated.append(len(cells)) or project(mesh, cells))
    grid = turned[1].grid.window([0, 0, 0], (30, 30, 30))
    mirrored = Deformation.from_affine(np.diag([-1.0, 1, 1, 1]), grid)
    assert mirrored.unfolded().folded_cells() > 1000 and sum(treated) < 500_000


@pytest.mark.parametrize(("name", "least"), [("QIN-LSC-0049", 0.6), ("QIN-LUNG-01-0007", 0.6)])
def test_the_users_mask_holds_a_large_tumour(name, least):
    mask = lungreg.segment(data(f"chests/{name}.nii.gz")).voxels
    assert mask[read_image(data(f"chests/tumours/{name}.nii.gz")).voxels > 0].mean() > least


def test_a_lung_that_has_collapsed_leaves_the_other_right(turned):
    scan, chest, transform = turned
    left = (chest.mask_on(chest.scan.grid).voxels > 0) & (chest.scan.grid.points()[0].numpy() > chest.centre[0] + 12)
    collapsed = np.where(morph.grow(morph.grow(left)), chest.scan.voxels.clip(min=20), chest.scan.voxels)
    result = lungreg.register(scan, Image(collapsed, chest.scan.grid))
    start = result.chests.fixed.lung_points
    end = mapped(transform, start)
    assert gaps(result.map_points(start), end)[end[:, 0] < chest.centre[0] - 20].mean() < 0.7
    assert result.verdict != "ok" and result.quality.folded_cells == 0 and "left" in result.doubts[0].where
