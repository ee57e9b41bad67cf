"""What `apply` says of each thing that it carries, and the rigid match as an object of its own."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from helpers import ROOT, cli, data, dicom_errors, gaps, program, run, write_dose, write_series
from test_radiotherapy import area, circle, drawn

import lungreg
from lungreg.geometry import Deformation, Grid, Image
from lungreg.geometry.fitting import affine_about, rotation_about, transformed
from lungreg.io.dicom.objects import write_dicom
from lungreg.io.images import read_image, write_image
from lungreg.radiotherapy.rtstruct import Structure, partial_name, structure_set

TURN = affine_about(rotation_about(2, 4) @ rotation_about(0, -3), np.zeros(3), np.array([5.0, -3, 4]))
DOSE_GRID = Grid.from_itk((56, 40, 50), (5, 5, 5), (-137, -97, -122), np.eye(3))


def cylinder(number, name, x, radius, low, high):
    return Structure(number, name, None, [circle(x, radius, z) for z in np.arange(-127.5, 130, 3) if low < z < high])


def spot(centre, width_mm):
    return Image(
        60 * np.exp(-((gaps(np.moveaxis(DOSE_GRID.points().numpy(), 0, -1), centre) / width_mm) ** 2)), DOSE_GRID
    )


@pytest.fixture(scope="module")
def short(tmp_path_factory, phantom, scan):
    """A planning scan, and one that ends at z = -60 and has a round field of view with a radius of 125 mm."""
    folder, cut = tmp_path_factory.mktemp("short"), phantom.scan(2).crop(np.s_[23:87, 0:77, 0:103])
    x, y, _ = cut.grid.points().numpy()
    write_series(folder / "plan", scan)
    write_series(folder / "short", Image(np.where(np.hypot(x, y) < 125, cut.voxels, -2048), cut.grid))
    lungreg.register(folder / "plan", folder / "short").save(folder / "result", report=False)
    structures = [
        cylinder(1, "GTV", -66, 15, -30, 0),
        cylinder(2, "Lung_L", 60, 20, -90, -30),
        cylinder(3, "Liver", -60, 30, -125, -100),
        cylinder(4, "Rib", 124, 10, 0, 30),
        Structure(5, "Clip", None, [("POINT", np.array([[0.0, 0, -110]]))]),
    ]
    write_dicom(folder / "rs.dcm", structure_set(structures, lungreg.read_scan(folder / "plan").series, "a"))
    return folder


def test_structures_that_are_cut_short_or_missed_are_named(short, tmp_path, capsys):
    assert cli("apply", short / "result", short / "rs.dcm", "--to", "moving", "--out", tmp_path / "rs.dcm") == 0
    printed, after = capsys.readouterr().out, drawn(tmp_path / "rs.dcm")
    assert list(after) == ["GTV", "Lung~_L", "Rib~"] and not dicom_errors(tmp_path / "rs.dcm")
    assert "Liver: 7" in printed and printed.count("left out") == 2 and "Verdict: check" in printed
    assert np.hypot(*np.vstack(after["Rib~"].closed).T[:2]).max() < 126
    found = {one.name: one for one in lungreg.apply_checked(short / "result", short / "rs.dcm", to="moving").findings}
    assert found["GTV"].verdict == "ok" and found["GTV"].before_ml == pytest.approx(np.pi * 1.5**2 * 3, rel=0.01)
    assert found["GTV"].after_ml == pytest.approx(sum(map(area, after["GTV"].closed)) * 3 / 1000, rel=0.001)
    assert found["Lung_L"].unseen_share == pytest.approx(0.5, abs=0.06)
    with pytest.warns(UserWarning, match="Not carried whole: 4 of 5"):
        lungreg.apply(short / "result", short / "rs.dcm", to="moving")


@pytest.mark.parametrize(
    ("name", "partial"),
    [("Brain", "Brain~"), ("Lung_L", "Lung~_L"), ("A_Aorta", "A_Aorta~"), ("Lung_RUL", "Lung_RUL~"),
     ("SpinalCord_PRV05", "SpinalCord~_PRV05"), ("Heart^old", "Heart~^old"), ("Lung~_R", "Lung~_R")],
)  # fmt: skip
def test_partial_names(name, partial):
    assert partial_name(name) == partial


def test_labels_points_and_doses_are_judged_too(short, tmp_path, scan):
    x, y, z = scan.grid.points().numpy()
    labels = sum(n * (np.sqrt((x + 66) ** 2 + y**2 + (z - at) ** 2) < 14) for n, at in ((1, -15), (2, -60), (3, -110)))
    carried = lungreg.apply_checked(short / "result", Image(labels.astype(np.uint8), scan.grid), to="moving")
    assert [one.verdict for one in carried.findings] == ["ok", "check", "left out"]
    assert carried.findings[1].after_ml == pytest.approx((carried.value.voxels == 2).sum() * 0.027, abs=0.001)

    marks = [[-66, -15, -15], [-60, 0, -110], [60, 0, 20]]
    for name in ("p.csv", "p.mrk.json"):
        carried = lungreg.apply_checked(short / "result", marks, to="moving", out=tmp_path / name, trust_side=True)
    assert np.isnan(carried.value[:, 0]).tolist() == [False, True, False]
    assert [line.split(",")[3] for line in (tmp_path / "p.csv").read_text().split()] == ["label", "1", "3"]

    for height, verdict in ((20, "ok"), (-60, "check")):
        dose = write_dose(tmp_path / f"{height}.dcm", spot([-60, 0, height], 25))
        carried = lungreg.apply_checked(short / "result", dose, to="moving")
        assert {one.verdict for one in carried.findings} == {verdict} and f"({verdict})" in carried.value.DoseComment
    with pytest.raises(lungreg.InputError, match="Nothing is left"):
        dose = write_dose(tmp_path / "low.dcm", spot([-60, 0, -110], 15))
        lungreg.apply(short / "result", dose, to="moving", out=tmp_path / "out.dcm")


def test_a_slicer_point_that_is_missed_keeps_its_place_in_the_list(short, tmp_path):
    marks = [{"label": label, "position": [-60, 0, z]} for label, z in (("low", -110), ("high", 20))]
    (tmp_path / "a.mrk.json").write_text(json.dumps({"markups": [{"controlPoints": marks}]}))
    lungreg.apply_checked(short / "result", tmp_path / "a.mrk.json", to="moving", out=tmp_path / "b.mrk.json")
    low, high = json.loads((tmp_path / "b.mrk.json").read_text())["markups"][0]["controlPoints"]
    assert low == {"label": "low", "positionStatus": "missing"} and gaps(high["position"], [-60, 0, 20]) < 2


def test_a_structure_where_the_field_is_doubtful_is_not_ok(short, tmp_path):
    folder = shutil.copytree(short, tmp_path / "copy")
    confidence = read_image(folder / "result/confidence.nii.gz")
    confidence.voxels[confidence.grid.points()[0].numpy() < -66] *= 0.1
    write_image(folder / "result/confidence.nii.gz", confidence)
    gtv = lungreg.apply_checked(folder / "result", folder / "rs.dcm", to="moving").findings[0]
    assert gtv.verdict == "check" and gtv.doubtful_share == pytest.approx(0.5, abs=0.1)


def test_a_target_that_shrinks_is_noticed_and_can_be_moved_whole(short, scan):
    result = lungreg.register(short / "plan", short / "plan")
    nodes, centre = result.forward.grid, np.array([-66.0, 0, -15])
    squeeze = affine_about(0.9 * np.eye(3), centre, np.add(centre, [4, 0, 3]))
    fields = [Deformation.from_affine(matrix, nodes) for matrix in (squeeze, np.linalg.inv(squeeze))]
    result = replace(result, forward=fields[0], inverse=fields[1])
    deformed, whole = (
        lungreg.apply_checked(result, short / "rs.dcm", to="moving", rigid_structures=names) for names in ([], ["GTV"])
    )
    assert "Its volume changes by" in deformed.findings[0].reasons[0] and whole.findings[0].verdict == "ok"
    assert whole.findings[0].after_ml == pytest.approx(whole.findings[0].before_ml, rel=0.01)
    outline = np.reshape(whole.value.ROIContourSequence[0].ContourSequence[0].ContourData, (-1, 3))
    assert np.abs(gaps(outline[:, :2], [-62, 0]) - 15).max() < 0.3
    ball = Image((gaps(np.moveaxis(scan.grid.points().numpy(), 0, -1), centre) < 20) * np.uint8(7), scan.grid)
    (label,) = lungreg.apply_checked(result, ball, to="moving", rigid_structures=[7]).findings
    assert label.after_ml == pytest.approx(label.before_ml, rel=0.02)


def test_two_targets_that_no_rigid_move_fits_get_check(short):
    result, scan = lungreg.register(short / "plan", short / "plan"), lungreg.read_scan(short / "plan")
    apart = np.diag([1.1, 1, 1, 1])
    fields = [Deformation.from_affine(matrix, result.forward.grid) for matrix in (apart, np.linalg.inv(apart))]
    points = np.moveaxis(scan.grid.points().numpy(), 0, -1)
    both = Image(((gaps(points, [-60, 0, 0]) < 10) | (gaps(points, [60, 0, 0]) < 10)).astype(np.uint8), scan.grid)
    stretched = replace(result, forward=fields[0], inverse=fields[1])
    (finding,) = lungreg.apply_checked(stretched, both, to="moving", rigid_structures=[1]).findings
    assert finding.verdict == "check" and "it lies 6 mm from its tissue" in finding.reasons[0]


def test_a_result_of_the_lungs_alone_carries_nothing_far_from_them(short, tmp_path):
    result = lungreg.register(short / "plan", short / "plan", region="lungs")
    with pytest.raises(lungreg.InputError, match=r'^"Liver".*well outside the lungs'):
        lungreg.apply(result, short / "rs.dcm", to="moving")
    with pytest.raises(lungreg.InputError, match="well outside the lungs"):
        lungreg.apply(result, write_dose(tmp_path / "wide.dcm", spot([-60, 0, -60], 90)), to="moving")
    lungreg.apply(result, write_dose(tmp_path / "small.dcm", spot([-60, 0, 0], 20)), to="moving")
    forced = lungreg.apply_checked(result, short / "rs.dcm", to="moving", force=True).findings
    assert [one.verdict for one in forced[:3]] == ["ok", "ok", "check"]


@pytest.mark.parametrize(("name", "note"), [("result", "in the lungs alone"), ("motion/phases/00", "confidence map")])
def test_results_of_the_first_release_say_what_was_not_checked(name, note, tmp_path):
    folder = ROOT / "tests/format_1" / name
    carried = lungreg.apply_checked(folder, [[0.0, 62, 0]], to="moving")
    assert carried.verdict == "check" and note in " ".join(carried.notes[1:])
    lungreg.export(folder, tmp_path / "rigid.nii", format="dense", rigid=True)


def matrices(path):
    return {
        entry.FrameOfReferenceUID: np.reshape(
            entry.MatrixRegistrationSequence[0].MatrixSequence[0].FrameOfReferenceTransformationMatrix, (4, 4)
        )
        for entry in pydicom.dcmread(path).RegistrationSequence
    }


@pytest.mark.parametrize("options", [{"rigid": True}, {}])
def test_the_rigid_object_leads_the_way_that_plastimatchs_does(tmp_path, scan, options, capsys):
    nodes = scan.grid.covering(scan.grid.corners(), 20.0)
    turned = Deformation.from_affine(np.linalg.inv(TURN), nodes).warp(scan, scan.grid, outside=None)
    write_series(tmp_path / "a", scan)
    write_series(tmp_path / "b", turned, FrameOfReferenceUID="1.2.8")
    lungreg.register(tmp_path / "a", tmp_path / "b", **options).save(tmp_path / "r", report=False)
    asked = [] if options else ["--rigid"]
    assert cli("export", tmp_path / "r", "--format", "dicom", "--out", tmp_path / "reg.dcm", *asked) == 0
    assert "rigid match of the bones" in capsys.readouterr().out and not dicom_errors(tmp_path / "reg.dcm")
    # plastimatch writes this object but does not read it. It is given the truth as ITK has it: from fixed to moving.
    sitk.WriteTransform(sitk.AffineTransform(TURN[:3, :3].ravel(), TURN[:3, 3]), tmp_path / "turn.tfm")
    arguments = ["--input", tmp_path / "turn.tfm", "--fixed-rcs", tmp_path / "a", "--moving-rcs", tmp_path / "b"]
    run(program("plastimatch"), "xf-convert", *arguments, "--output-dicom", tmp_path / "theirs")
    ours, theirs = matrices(tmp_path / "reg.dcm"), matrices(next((tmp_path / "theirs").glob("sro*")))
    marks = np.array([[0.0, 62, 0], [100, 0, 50], [-100, -30, -60]])
    assert ours.keys() == theirs.keys() == {"1.2.3.5", "1.2.8"}
    assert max(gaps(transformed(ours[frame], marks), transformed(theirs[frame], marks)).max() for frame in ours) < 1
    assert gaps(transformed(ours["1.2.8"], transformed(TURN, marks)), marks).max() < 1


def test_real_structures_are_ok_after_a_turn(tmp_path):
    scan = lungreg.read_scan(data("planning_ct/ct"))
    turn = affine_about(TURN[:3, :3], scan.grid.centre, scan.grid.centre + 4)
    turned = Deformation.from_affine(turn, scan.grid.covering(scan.grid.corners(), 20.0)).warp(
        scan, scan.grid, outside=None
    )
    write_series(tmp_path, turned, PatientID="113_HM10395")
    found = lungreg.apply_checked(
        lungreg.register(data("planning_ct/ct"), tmp_path), data("planning_ct/rtstruct.dcm"), to="moving"
    )
    assert [one.verdict for one in found.findings] == ["ok"] * 4
