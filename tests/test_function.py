"""Lung function, against NumPy, scipy, formulas and a phantom with known disease."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from helpers import OBLIQUE, ROTATION, cli, data, to_sitk, write_series
from scipy import ndimage

import lungreg
from lungreg.anatomy import Chest
from lungreg.function.checks import breath_faults, scan_faults
from lungreg.function.figures import region_rows
from lungreg.function.lobes import is_on_expiration, read_lobes
from lungreg.function.lungs import Lungs, nearest_on
from lungreg.function.response import LABELS, UNSETTLED, median_is_under, response_map
from lungreg.function.strain import anisotropy
from lungreg.geometry import Deformation, Grid, Image
from lungreg.io.images import write_image
from lungreg.pair import Pair
from lungreg.report.function import _map_layer

DEPTHS = {"inspiration": 0, "expiration": 44}
PARENCHYMA_HU = {"inspiration": [-870, -900, -985], "expiration": [-760, -895, -965]}  # normal, fSAD, emphysema


def tissue(phantom, depth):
    """Where each voxel lies at full inhalation, and its disease: 0, 1 or 2."""
    x, y, z = phantom.to_inhaled(phantom.grid.points(), depth).numpy()
    return (x, y, z), np.select([(x < 0) & (z > 20), (x > 0) & (z < 0)], [2, 1])


def lobes_at(phantom, depth):
    (x, _, z), _ = tissue(phantom, depth)
    return Image(np.where(x > 0, 300, np.where(z > 20, 10, 11)) * phantom.lungs(depth).voxels, phantom.grid)


def voxels(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def table(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def breath(phantom, tmp_path_factory):
    """A folder with both scans, the expiration stored upside down, and the inspiration's lobes."""
    folder = tmp_path_factory.mktemp("breath")
    for name, depth in DEPTHS.items():
        hu, lungs = phantom.scan(depth, noise_hu=0).voxels, phantom.lungs(depth).voxels
        level = np.take(PARENCHYMA_HU[name], tissue(phantom, depth)[1])
        usual = ndimage.percentile_filter(hu, 40, (3, 3, 3))
        hu = np.where(lungs & (usual < -500), level + np.maximum(hu - usual - 15, 0), hu)
        scan = Image((hu + np.random.default_rng(depth).normal(0, 20, hu.shape)).astype(np.int16), phantom.grid)
        flipped = phantom.grid.reordered([0, 1, 2], [0] if depth else [])
        write_image(folder / f"{name}.nii.gz", scan.ordered_like(flipped))
    write_image(folder / "lobes.nii.gz", Image(lobes_at(phantom, 0).voxels.astype(np.float32), phantom.grid))
    return folder


@pytest.fixture(scope="module")
def measured(breath):
    function = lungreg.measure_function(*(breath / f"{name}.nii.gz" for name in DEPTHS), lobes=breath / "lobes.nii.gz")
    function.save(breath / "out")
    return function


def test_the_shares_are_those_that_were_planted(measured, phantom):
    truth = tissue(phantom, DEPTHS["expiration"])[1][phantom.lungs(DEPTHS["expiration"]).voxels]
    rows = measured.regions
    for number, name in enumerate(("normal", "fsad", "emphysema")):
        assert rows["both"][f"prm_{name}_percent"] == pytest.approx(100 * np.mean(truth == number), abs=3)
    assert rows["left"]["prm_emphysema_percent"] < 1 < 20 < rows["right"]["prm_emphysema_percent"]
    assert rows["10"]["prm_emphysema_percent"] > 80 and rows["11"]["prm_normal_percent"] > 90
    volumes = [phantom.lungs(depth).voxels.sum() for depth in DEPTHS.values()]
    assert rows["both"]["jacobian_mean"] == pytest.approx(volumes[0] / volumes[1], abs=0.03)
    assert measured.verdict == "ok"


def test_the_table_equals_a_plain_count_of_the_files(measured, breath):
    rows = table(breath / "out/function.csv")
    assert [row["region"] for row in rows] == ["both", "left", "right", "10", "11", "300"]

    def region(name, row):
        sides, lobes = (voxels(breath / f"out/{name}_{part}.nii.gz") for part in ("lungs", "lobes"))
        named = {"both": sides > 0, "right": sides == 1, "left": sides == 2}
        return named[row["region"]] if row["region"] in named else lobes == int(row["region"])

    for row in rows:
        into, out = (voxels(breath / f"{name}.nii.gz")[region(name, row)] for name in DEPTHS)
        prm = voxels(breath / "out/prm.nii.gz")[region("expiration", row)]
        expected = {
            "inspiration_ml": into.size * 0.027, "expiration_ml": out.size * 0.027,
            "laa950_percent": 100 * np.mean(into < -950), "laa856_percent": 100 * np.mean(out < -856),
            "perc15_hu": np.percentile(into, 15), "mean_density_ratio": out.mean() / into.mean(),
            "prm_fsad_percent": 100 * np.mean(prm[prm < 5] == 2), "unsettled_percent": 100 * np.mean(prm == 5),
        }  # fmt: skip
        assert {name: float(row[name]) for name in expected} == pytest.approx(expected, abs=1e-3)
    assert lungreg.load_result(breath / "out/registration").verdict == "ok"


def test_the_filter_is_a_median_of_the_lung_alone():
    hu = np.random.default_rng(0).normal(-940, 40, (7, 8, 9))
    inside = np.indices(hu.shape).sum(0) > 6

    def upper_median(values):
        values = np.sort(values[np.isfinite(values)])
        return values[len(values) // 2] if len(values) else 0

    median = ndimage.generic_filter(np.where(inside, hu, np.nan), upper_median, 3, mode="constant", cval=np.nan)
    assert (median_is_under(hu, inside, -950) == (median < -950)).all()


def test_anisotropy_follows_the_principal_stretches_on_any_grid():
    for stretches, expected in (([1.3, 1.3, 1.3], 0), ([1.0, 1.5, 1.2], np.hypot(0.25, 0.2))):
        affine = np.eye(4)
        affine[:3, :3] = ROTATION @ ROTATION @ np.diag(stretches) @ ROTATION.T
        found = anisotropy(Deformation.from_affine(affine, OBLIQUE), np.ones(OBLIQUE.shape, bool))
        assert found == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "grid", [OBLIQUE.window([-2.33, 1.13, -3.23], [20, 9, 30], 0.7), OBLIQUE.reordered([2, 0, 1], [1])]
)
def test_labels_are_looked_up_as_itk_does(grid):
    labels = np.random.default_rng(0).integers(1, 9, OBLIQUE.shape, np.uint8)
    like = to_sitk(np.zeros(grid.shape, np.uint8), grid)
    expected = sitk.Resample(to_sitk(labels, OBLIQUE), like, sitk.Transform(), sitk.sitkNearestNeighbor)
    assert (nearest_on(Image(labels, OBLIQUE), grid) == sitk.GetArrayFromImage(expected)).all()


def test_lungs_that_touch_are_parted_at_the_pleura_and_the_trachea_is_left_out(phantom, scan):
    x, y, z = phantom.grid.points().numpy()
    bridge = (np.abs(x) < 30) & (np.abs(y + 50) < 14) & (np.abs(z) < 40)
    hu = np.where(bridge, np.where(np.abs(x - 10.5) < 2, -600, -890), scan.voxels).astype(np.int16)
    lungs = Lungs.of(Chest.of(Image(hu, scan.grid)), None)
    sides = lungs.on_scan(lungs.sides).voxels
    assert ndimage.label(sides > 0)[1] == 1
    assert np.mean(sides[bridge & (x < 8)] == 1) > 0.9 and np.mean(sides[bridge & (x > 13)] == 2) > 0.9
    assert not (sides[x < -30] == 2).any() and not (sides[x > 30] == 1).any()
    assert not sides[(np.hypot(x, y + 5) < 8) & (z > 20)].any()


@pytest.mark.parametrize(("sign", "side"), [(1, 2), (-1, 1)])
def test_one_lung_is_given_its_side(phantom, scan, sign, side):
    gone = ndimage.binary_dilation(phantom.lungs(0).voxels) & (sign * phantom.grid.points()[0].numpy() < 0)
    chest = Chest.of(Image(np.where(gone, np.int16(30), scan.voxels), scan.grid))
    assert set(np.unique(Lungs.of(chest, None).sides)) == {0, side}


def test_the_users_mask_is_taken_voxel_for_voxel(phantom, scan):
    mask = Image(phantom.lungs(0).voxels & (scan.voxels < -700), scan.grid)
    lungs = Lungs.of(Chest.of(scan, mask), mask)
    assert (lungs.on_scan(lungs.inside).voxels == mask.voxels).all()


def with_doubts(measured, doubted, lungs):
    """The map and the rows, if the field were doubtful at the points that `doubted` picks."""
    confidence = measured.registration.coarse_confidence
    confidence = Image(np.where(doubted(*confidence.grid.points().numpy()), 0.1, 1), confidence.grid)
    labels, doubtful = response_map(lungs, replace(measured.registration, coarse_confidence=confidence))
    return labels, {row["region"]: row for row in region_rows(lungs, [], labels, doubtful, measured.strain)}


def test_doubt_in_plain_emphysema_leaves_its_share_but_not_its_strain(measured):
    _, rows = with_doubts(measured, lambda x, y, z: (x < 0) & (z > 0), measured.lungs)
    _, trusting = with_doubts(measured, lambda x, y, z: z > 1000, measured.lungs)
    assert rows["right"]["doubtful_percent"] > 40 and rows["left"] == trusting["left"]
    assert rows["both"]["prm_emphysema_percent"] == pytest.approx(trusting["both"]["prm_emphysema_percent"], abs=1.5)
    right = with_doubts(measured, lambda x, y, z: x < 0, measured.lungs)[1]["right"]
    assert right["doubtful_percent"] == 100 and right["jacobian_mean"] is right["anisotropy_mean"] is None


def test_doubt_in_patchy_emphysema_is_counted_apart(measured):
    expiration, inspiration = measured.lungs
    stripes = np.where(np.indices(inspiration.hu.shape)[1] % 4 < 2, -990, -880)
    labels, rows = with_doubts(measured, lambda x, y, z: x > 0, Pair(expiration, replace(inspiration, hu=stripes)))
    assert rows["left"]["unsettled_percent"] > 90 and not (labels[expiration.sides == 1] == UNSETTLED).any()


def test_the_rim_takes_the_class_of_the_lung_beneath(measured):
    def dark_with_grey_rim(lungs):
        return replace(lungs, hu=np.where(ndimage.binary_erosion(lungs.inside), -980, -700))

    _, rows = with_doubts(measured, lambda x, y, z: z > 1000, Pair(*map(dark_with_grey_rim, measured.lungs)))
    assert rows["both"]["prm_emphysema_percent"] > 97


@pytest.mark.parametrize("label", [11, 300])  # the phantom's upper pleura lies still, so lobe 10 fits both scans
@pytest.mark.parametrize("drawn_on", DEPTHS)
def test_a_single_lobe_is_known_by_its_outline(measured, phantom, drawn_on, label):
    lobe = Image(lobes_at(phantom, DEPTHS[drawn_on]).voxels == label, phantom.grid)
    assert is_on_expiration(read_lobes(lobe)[0], measured.registration.chests) == (drawn_on == "expiration")


def test_lobes_may_be_of_either_scan_but_of_no_other(measured, phantom, scan):
    chests = measured.registration.chests
    assert measured.lobes_on == "inspiration"
    assert is_on_expiration(read_lobes(lobes_at(phantom, DEPTHS["expiration"]))[0], chests)
    with pytest.raises(lungreg.InputError, match="lies in the lungs"):
        is_on_expiration(read_lobes(Image(scan.voxels > -300, scan.grid))[0], chests)
    for values, cause in ((scan.voxels, "no map of lobes"), (0 * scan.voxels, "is empty")):
        with pytest.raises(lungreg.InputError, match=cause):
            read_lobes(Image(values, scan.grid))


def test_the_wrong_order_is_refused_and_no_breath_fails(breath, tmp_path, capsys):
    into, out = (breath / f"{name}.nii.gz" for name in DEPTHS)
    assert cli("function", out, into, "--out", tmp_path / "a") == 2
    assert "wrong order" in capsys.readouterr().err and not (tmp_path / "a").exists()
    assert cli("function", into, out, "--out", tmp_path / "a", "--expiration-hu-offset", 1024) == 2
    assert "--expiration-hu-offset" in capsys.readouterr().err
    assert cli("function", into, into, "--out", tmp_path / "b", "--noreport") == 3
    assert "hardly any breath" in json.loads((tmp_path / "b/function.json").read_text())["reasons"][0]
    assert [verdict for verdict, _ in breath_faults(0.1)] == ["check"] and not list(breath_faults(0.2))


def test_scans_that_cannot_be_compared_are_named(scan, phantom, tmp_path):
    def reasons(*scans):
        return " ".join(reason for _, reason in scan_faults(Pair(*scans), Pair(*map(Chest.of, scans))))

    write_series(tmp_path / "a", scan, ConvolutionKernel="B31f", KVP=120)
    write_series(tmp_path / "b", scan, ConvolutionKernel=["I70f", "2"], KVP="120.0", SliceThickness=5)
    soft, sharp = (lungreg.read_scan(tmp_path / name) for name in "ab")
    assert not reasons(soft, soft) and not reasons(soft, scan)
    found = reasons(soft, sharp)
    assert "kernels are I70f 2 and B31f" in found and "slices are 5 and 3 mm" in found and "voltage" not in found
    thick = Image(scan.voxels[::2], scan.grid.window([0, 0, 0], scan.voxels[::2].shape, [2, 1, 1]))
    sagittal = thick.ordered_like(thick.grid.reordered([2, 1, 0], []))
    assert "Slices of 6 mm" in reasons(sagittal, sagittal) and "comparable" not in reasons(thick, sagittal)
    assert "noise" in reasons(scan, phantom.scan(0, noise_hu=55))
    assert "run off the inspiration" in reasons(scan, scan.crop(np.s_[30:87, 0:77, 0:103]))


def test_the_report_shows_the_map(measured, breath, chromium):
    chromium.open(breath / "out/report.html")
    assert f"{measured.regions['both']['prm_fsad_percent']:.1f}" in chromium.text("#matched")
    assert "Response map" in chromium.text("output[name=figures]")


def test_the_viewers_map_blends_no_classes():
    labels = np.tile(np.uint8([1, 3, 6, 1]), (2, 2, 1))
    prm = Image(labels, Grid(labels.shape, np.eye(4)))
    shown = _map_layer(prm, LABELS).volume.at(prm.grid.window([0, 0, 0.1], [1, 1, 12], 0.25).points())
    assert shown.flatten().tolist() == [1, 1, 3, 3, 3, 3, 6, 6, 6, 6, 1, 1]


def test_the_strain_of_a_known_stretch():
    scan = lungreg.read_scan(data("chests/QIN-LSC-0088.nii.gz"))
    stretches = np.array([1.25, 1.1, 1.0])
    squeezed = Image(scan.voxels, scan.grid.window([0, 0, 0], scan.grid.shape, 1 / stretches))
    both = lungreg.measure_function(scan, squeezed).regions["both"]
    assert both["jacobian_mean"] == pytest.approx(stretches.prod(), abs=0.01)
    assert both["anisotropy_mean"] == pytest.approx(np.hypot(1.25 / 1.1 - 1, 0.1), abs=0.01)


def test_lung_that_a_deep_breath_out_leaves_dense_is_still_counted():
    scan = lungreg.read_scan(data("chests/QIN-LSC-0088.nii.gz"))
    lungs, back = lungreg.segment(scan).voxels > 0, np.indices(scan.grid.shape)[1]
    gravity = (back - back[lungs].min()) / np.ptp(back[lungs])
    hu = scan.voxels + lungs * (200 + 450 * gravity**2) * np.clip(scan.voxels / -850, 0, 1)
    squeezed = Image(hu.astype(np.int16), scan.grid.window([0, 0, 0], scan.grid.shape, [0.7, 0.9, 1]))
    both = lungreg.measure_function(scan, squeezed).regions["both"]
    assert both["inspiration_ml"] == pytest.approx(lungs.sum() * scan.grid.voxel_ml, rel=0.01)
    assert both["expiration_ml"] / both["inspiration_ml"] == pytest.approx(0.63, rel=0.06)
    assert both["jacobian_mean"] == pytest.approx(1 / 0.63, rel=0.06)


def test_a_real_quiet_breath():
    function = lungreg.measure_function(*(data(f"popi_4dct/dicom/{phase}") for phase in (10, 60)))
    both, left, right = function.regions.values()
    assert function.verdict == "check" and "shallow" in " ".join(function.reasons)
    assert both["jacobian_mean"] == pytest.approx(both["inspiration_ml"] / both["expiration_ml"], abs=0.03)
    assert 0.7 < left["inspiration_ml"] / right["inspiration_ml"] < 1


def test_a_cohort_gets_one_table_and_resumes(measured, breath, tmp_path):
    into, out = (breath / f"{name}.nii.gz" for name in DEPTHS)
    pairs, folder = tmp_path / "pairs.csv", tmp_path / "cohort"
    pairs.write_text(f"ID;Inspiration;Expiration;Lobes\np1;{into};{out};{breath}/lobes.nii.gz\np2;{into};;\n")
    assert cli("batch", pairs, "--out", folder) == 2
    error, *rows = table(folder / "function.csv")
    assert (error["id"], error["verdict"], error["laa950_percent"]) == ("p2", "error", "")
    assert [row["region"] for row in rows] == list(measured.regions)
    for row, expected in zip(rows, measured.regions.values(), strict=True):
        assert float(row["prm_fsad_percent"]) == pytest.approx(expected["prm_fsad_percent"], abs=0.1)
    page = (folder / "index.html").read_text()
    assert "expiration cell is empty" in page and f"{float(rows[0]['prm_fsad_percent']):.1f}" in page
    written = (folder / "p1/prm.nii.gz").stat().st_mtime_ns
    lungreg.batch(pairs, folder)
    assert (folder / "p1/prm.nii.gz").stat().st_mtime_ns == written


@pytest.mark.parametrize(("column", "meant"), [("lobe_mask", "lobes"), ("expiration_masks", "expiration_mask")])
def test_a_cohorts_misspelt_column_is_refused(tmp_path, column, meant):
    (tmp_path / "pairs.csv").write_text(f"id,inspiration,expiration,{column}\np1,a.nii,b.nii,c.nii\n")
    with pytest.raises(lungreg.InputError, match=f"Name it {meant},"):
        lungreg.batch(tmp_path / "pairs.csv", tmp_path / "out")
