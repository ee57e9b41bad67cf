"""Tracking in real scans: tumours whose change is simulated, painted opacities, and pairs in which nothing changed."""

import sys

import numpy as np
import pytest
from helpers import ROOT, data
from scipy import ndimage

import lungreg
from lungreg.anatomy import Chest
from lungreg.geometry import Image
from lungreg.lesions.change import fine_lungs
from lungreg.lesions.classes import CHANGED
from lungreg.lesions.search import lesions_in
from lungreg.simulation.nodules import Nodule

sys.path.append(str(ROOT / "benchmarks"))
import common
import scenes
import tumours

APART = np.array([0, 8.5, 0])


@pytest.fixture(autouse=True)
def _scratch(monkeypatch, tmp_path_factory):
    data()
    for module in (common, tumours):
        monkeypatch.setattr(module, "SCRATCH", tmp_path_factory.getbasetemp() / "simulated")


@pytest.mark.parametrize(
    ("name", "marks", "ratio", "push"),
    [("QIN-LSC-0014", "none", 1.6, True), ("QIN-LSC-0088", "point", 0.5, True), ("planning_ct", "outline", 0.5, True)],
)
def test_a_real_tumour_gets_its_class_and_its_ratio(name, marks, ratio, push):
    (outcome,) = tumours.outcomes(name, marks, [(ratio, push)], orders=[1])
    assert outcome.is_right and not outcome.false_changes
    assert min(outcome.dice) > 0.8 and abs(outcome.ratio_error) < 0.12


def test_new_masses_on_the_hilum_and_on_the_pleura_are_new():
    tracking = scenes.masses(scenes.SCANS[-1], side=-1)
    assert sorted(row["change"] for row in tracking.rows()) == ["new", "new", "stable"]
    new = sorted(row["later_mm3"] for row in tracking.rows() if row["change"] == "new")
    assert new == pytest.approx([5_200, 30_000], rel=0.2)
    assert not tracking.other_rows()


def test_merged_lesions_count_once_and_a_swallowed_one_has_not_grown():
    scans, places = scenes.open_lung(scenes.SCANS[-1], 24)
    for scan, (right, left), pair_mm, single_mm in zip(scans, places, (12, 24), (12, 40), strict=True):
        for nodule in (Nodule(right, single_mm), *(Nodule(left + way * APART, pair_mm) for way in (-1, 1))):
            nodule.plant(scan)
    tracking = lungreg.track_lesions(scans, region="lungs")
    rows = [row for row in tracking.rows() if row["change"] != "stable"]
    assert [row["change"] for row in rows] == ["unassessed"] * 3 and "swallowed" in rows[0]["note"]
    assert sum(row.get("later_mm3", 0) for row in rows[1:]) == pytest.approx(13_600, rel=0.15)


def test_nothing_of_two_millilitres_changes_in_silence():
    assert scenes.patches(scenes.pair_of(scenes.SCANS[-1])) == (0, 6)


def test_a_lung_that_has_shrunk_as_a_whole_is_lost_volume():
    scans, lost_ml = scenes.with_a_shrunken_lung(scenes.SCANS[-1])
    (row,) = (row for row in lungreg.track_lesions(scans).other_rows() if row["looks_like"] == "volume")
    assert (row["change"], row["side"]) == ("lost", "right") and row["ml"] == pytest.approx(lost_ml, rel=0.25)


@pytest.mark.parametrize("path", ["popi_4dct/dicom/00", "popi_4dct/dicom/10", "thin_slices/scan.nii.gz"])
def test_the_tumour_is_found_and_no_hilum_or_artery(path):
    chest = Chest.of(lungreg.read_scan(data() / path))
    (lesion,) = lesions_in(chest, fine_lungs(chest))
    assert lesion.centre[0] < -80  # each has one, far out in the right lung


def test_a_mark_on_a_vessel_is_no_stable_lesion():
    scans = [data() / "popi_4dct/dicom" / phase for phase in ("00", "10")]
    tumour, vessel = lungreg.track_lesions(scans, lesions=[[-85, 82, -9], [-60, 79, -73]], region="lungs").rows()
    assert (tumour["change"], vessel["change"]) == ("stable", "unassessed") and "vessel" in vessel["note"]


@pytest.mark.parametrize(("kind", "change"), [("consolidation", "denser"), ("effusion", "lost"), ("rind", "denser")])
def test_what_is_no_lesion_is_accounted_for(kind, change):
    scans, painted_ml = scenes.with_opacity(scenes.SCANS[-1], kind)
    tracking = lungreg.track_lesions(scans)
    largest = tracking.other_rows()[0]
    looks_like = "consolidation" if kind == "rind" else kind
    assert (largest["change"], largest["side"], largest["looks_like"]) == (change, "right", looks_like)
    assert sum(row["ml"] for row in tracking.other_rows()) == pytest.approx(painted_ml, rel=0.2)
    assert [row["change"] for row in tracking.rows()] == ["stable"]


@pytest.mark.parametrize(
    "name", ["cone_beam_pair", "popi_4dct 10 and 60", "followup_pair in 5 mm slices", "followup_pair in 10 mm slices"]
)
def test_no_change_is_claimed_where_there_is_none(name):
    tracking = lungreg.track_lesions(next(scans for title, scans in scenes.null_pairs() if title == name))
    assert tracking.verdict != "failed" and np.isfinite(tracking.jac_intensity().voxels).all()
    assert not [row for row in tracking.rows() if row["change"] in CHANGED]
    assert all(row["change"] == "unassessed" and row["note"] for row in tracking.other_rows())


def test_ground_glass_that_is_only_more_blurred_has_not_grown():
    scan = lungreg.read_scan(scenes.SCANS[0]).standard()
    blurred = Image(ndimage.gaussian_filter(scan.voxels, (0.6, 0.8, 0.8), output=np.float32), scan.grid)
    (row,) = lungreg.track_lesions([scan, blurred], lesions=[-132, -109, 256], region="lungs").rows()
    assert row["later_mm3"] > 1.25 * row["earlier_mm3"] and row["change"] == "unassessed"
