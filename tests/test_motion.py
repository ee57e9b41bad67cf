"""The motion model: finding the phases, and what is made of them."""

import csv
import json
import shutil

import nibabel as nib
import numpy as np
import pydicom
import pytest
import torch
from helpers import cli, data, dice, dicom_errors, gaps, points, spine_motion, write_dose, write_series
from scipy import ndimage
from test_radiotherapy import circle, plastimatch_image, plastimatch_masks

import lungreg
from lungreg.geometry import Grid, Image
from lungreg.geometry.sampling import sample
from lungreg.io.datasets.phase_names import is_summary
from lungreg.io.datasets.phases import read_phases
from lungreg.io.dicom.objects import write_dicom
from lungreg.io.images import read_image, write_image
from lungreg.motion.drawing import read_target
from lungreg.motion.targets import follow
from lungreg.radiotherapy.rtdose import dose_grid, whole_voxels
from lungreg.radiotherapy.rtstruct import Structure, drawn_on, structure_set
from lungreg.simulation.phantom import Phantom

DEPTHS = {"00": 0.0, "25": 9.0, "50": 18.0, "75": 10.0}
DOSE_GRID = Grid.from_itk((56, 40, 50), (5, 5, 5), (-137, -97, -122), np.eye(3))
SCANNER = {"Manufacturer": "Röntgen AG", "ManufacturerModelName": "Big Bore", "StationName": "CT2", "KVP": 120}


def popi_errors(model, percents=None):
    start = points(data(f"popi_4dct/points/{model.reference}.csv"))
    percents = percents or [int(name) for name in model.names if name != model.reference]
    return [
        gaps(model.deformation(p).map_points(start), points(data(f"popi_4dct/points/{p:02}.csv"))).mean()
        for p in percents
    ]


def test_popi_from_one_flat_shuffled_folder(tmp_path):
    files = sorted(data("popi_4dct/dicom").glob("*/*"))
    for number, file in zip(np.random.default_rng(0).permutation(len(files)), files, strict=True):
        shutil.copy(file, tmp_path / str(number))
    model = lungreg.model_motion(tmp_path)
    errors = popi_errors(model)
    assert model.names == [f"{n}0" for n in range(10)] and model.reference in ("60", "70") and model.verdict == "ok"
    assert np.mean(errors) <= 1.65 and max(errors) <= 1.9
    assert "banded" in model.ventilation.withheld()["jacobian"] and "density" in model.ventilation.withheld()
    assert max(spine_motion(model.scan, field, model.chest.centre) for field in model.fields) < 1


def test_a_phase_that_is_left_out_is_predicted():
    model = lungreg.model_motion(
        [folder for folder in data("popi_4dct/dicom").iterdir() if folder.name != "40"], region="lungs"
    )
    assert popi_errors(model, [40])[0] <= 1.8


@pytest.fixture(scope="module")
def small():
    return [Phantom(10.0).scan(depth) for depth in (0, 10, 20)]


@pytest.mark.parametrize(
    ("texts", "names"),
    [
        (["Gated, 0.0%A", "Gated, 30.0%A", "Gated, 60.0%A"], ["00", "30", "60"]),
        (["T=0%,PR=95% -> 5%", "T=10%", "TRIGGER_DELAY 50%"], ["00", "10", "50"]),
        (["20% In", "100% In", "60% Ex"], ["20In", "100In", "60Ex"]),
    ],
)
def test_labelled_series_are_ordered_and_the_rest_set_aside(tmp_path, small, texts, names):
    for number, (scan, text) in enumerate(zip(small, texts, strict=True)):
        write_series(tmp_path, scan, SeriesDescription=text, SeriesNumber=9 - number)
    for text in ("Average 0-90%", "T-MIP", "Free breathing"):
        write_series(tmp_path, small[0], SeriesDescription=text)
    write_series(tmp_path, Image(small[0].voxels[:1], small[0].grid), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    phases = read_phases(tmp_path)
    assert phases.names == names and len(phases.set_aside) == 4
    assert all((phase.voxels == scan.voxels).all() for phase, scan in zip(phases.scans, small, strict=True))


@pytest.mark.parametrize("form", ["comments", "temporal position", "instance numbers", "4D NIfTI", "files", "folders"])
def test_other_forms_of_a_4dct(tmp_path, small, form):
    source = tmp_path
    for n, scan in enumerate(small):
        if form == "4D NIfTI":
            source = tmp_path / "all.nii"
            nib.save(nib.Nifti1Image(np.stack([s.voxels.T for s in small], -1), scan.grid.to_ras()), source)
        elif form == "files":
            write_image(tmp_path / f"phase{8 + n}.nrrd", scan)
        elif form == "folders":
            write_series(tmp_path / f"breath {8 + n}", scan)
        else:
            tags = {
                "comments": {"ImageComments": f"{30 * n}%"},
                "temporal position": {"TemporalPositionIdentifier": n + 1},
            }
            numbered = lambda header, at, n=n: setattr(header, "InstanceNumber", 3 * at + n)  # noqa: E731
            edit = [numbered] if form == "instance numbers" else []
            write_series(tmp_path, scan, *edit, SeriesInstanceUID="1.2.6", **tags.get(form, {}))
    phases = read_phases(source)
    assert all((phase.voxels == scan.voxels).all() for phase, scan in zip(phases.scans, small, strict=True))


def test_a_phase_that_lacks_its_last_slices_is_refused(small):
    short = Image(small[1].voxels[10:], small[1].grid.window([10, 0, 0], small[1].voxels[10:].shape))
    with pytest.raises(lungreg.InputError, match=r"scan_01 does not reach .* missing slices"):
        lungreg.model_motion([small[0], short, small[2]])


@pytest.mark.parametrize(("phase", "level"), [(0, 13), (0, 20), (2, 24)])
def test_a_phase_with_a_sorting_artefact_stands_out(phase, level):
    scans = [lungreg.read_scan(data(f"popi_4dct/dicom/{name}")).standard() for name in ("10", "30", "60", "80")]
    scans[phase].voxels[level : level + 5] = scans[2 - phase].voxels[level : level + 5]
    model = lungreg.model_motion(scans, region="lungs", reference="scan_02")
    assert model.verdict == "check" and "the sorting of slices" in model.covers
    assert [pair.verdict for pair in model.pairs.values()] == (["check"] * 3 if phase else ["check", "ok", "ok"])
    assert f"of {'the reference' if phase else 'this phase'} show another part of the breath" in " ".join(model.reasons)


def test_a_target_that_is_gone_from_one_phase_is_named(phantom):
    scans = [phantom.scan(0), Phantom(3.0).scan(6), phantom.scan(12)]
    model = lungreg.model_motion(scans, target=phantom.tumour("free", 0), target_phase="scan_00", region="lungs")
    (reason,) = model.target_check.reasons
    assert model.verdict == "check" and "scan_01" in reason and "no longer matches the image" in reason


def test_a_tumour_on_the_wall_does_not_slide_with_the_lung(phantom):
    lump = gaps(np.moveaxis(phantom.grid.points().numpy(), 0, -1), [-110, 0, -50]) < 11
    drawn = Image((lump & phantom.lungs(0).voxels).view(np.uint8), phantom.grid)
    scans = [Image(np.where(drawn.voxels, 40, phantom.scan(depth).voxels), phantom.grid) for depth in (0, 10, 20)]
    target = lungreg.model_motion(scans, target=drawn, target_phase="scan_00").target
    assert target.mask(target.itv_depth(), phantom.grid).voxels.sum() < 1.25 * drawn.voxels.sum()


def test_with_all_phases_in_one_series_a_structure_still_names_its_own(tmp_path, small):
    for n, scan in enumerate(small):
        write_series(tmp_path / "ct", scan, SeriesInstanceUID="1.2.6", ImageComments=f"{30 * n}%")
    phases, structure = read_phases(tmp_path / "ct"), Structure(1, "GTV", None, [circle(-60, 14, 5)])
    write_dicom(tmp_path / "rs.dcm", structure_set([structure], phases.scans[1].series, "a"))
    assert read_target(tmp_path / "rs.dcm", None, None, phases).phase == 1
    with pytest.raises(lungreg.InputError, match="drawn on phase 30, not 60"):
        read_target(tmp_path / "rs.dcm", None, "60", phases)
    # However coarse the voxels, the ITV holds the outline as it was drawn.
    target = lungreg.model_motion(tmp_path / "ct", target=tmp_path / "rs.dcm", region="lungs").target
    assert sample(target.itv_depth(), target.grid, torch.tensor(structure.closed[0].T).float()).min() > 0.5


@pytest.fixture(scope="module")
def sliding():
    phantom = Phantom(2.0, tumours=True)
    scans = [phantom.scan(depth) for depth in DEPTHS.values()]
    return phantom, lungreg.model_motion(scans), read_phases(scans)


@pytest.mark.parametrize("name", ["free", "pleural", "diaphragmatic"])
@pytest.mark.parametrize("phase", [0, 2])
def test_the_itv_holds_the_target_and_little_more(sliding, name, phase):
    phantom, model, phases = sliding
    truth = [phantom.tumour(name, depth) for depth in DEPTHS.values()]
    inverse = [
        model.pairs[n].inverse if n in model.pairs else field
        for n, field in zip(model.names, model.fields, strict=True)
    ]
    target = follow(read_target(truth[phase], None, phases.names[phase], phases), model.fields, inverse, phantom.grid)
    itv = target.mask(target.itv_depth(), phantom.grid).voxels
    assert min(itv[mask.voxels > 0].mean() for mask in truth) >= 0.98
    assert itv.sum() <= 1.2 * np.any([mask.voxels for mask in truth], 0).sum()


def test_ventilation_follows_the_truth(sliding):
    phantom, model, _ = sliding
    lungs = ndimage.binary_erosion(phantom.lungs(18).voxels)
    truth = phantom.motion(18).jacobian().numpy()[lungs] - 1
    assert not model.ventilation.withheld()
    for found in model.ventilation.maps.values():
        values = found.on(phantom.grid).voxels[lungs]
        assert np.corrcoef(values, truth)[0, 1] > 0.9 and values.mean() == pytest.approx(truth.mean(), rel=0.25)


@pytest.fixture(scope="module")
def exported(tmp_path_factory, phantom):
    """A DICOM 4D-CT, a dose that rises towards the head for each phase, and their model's folder."""
    folder = tmp_path_factory.mktemp("4d")
    for name, depth in DEPTHS.items():
        write_series(folder / "ct", phantom.scan(depth), SeriesDescription=f"Gated, {int(name)}.0%", **SCANNER)
        write_dose(folder / f"dose{name}.dcm", Image(50 + 0.3 * DOSE_GRID.points()[2].numpy(), DOSE_GRID))
    write_image(folder / "gtv.nii.gz", phantom.tumour("free", 0))
    target = ["--target", folder / "gtv.nii.gz", "--target-phase", "0"]
    doses = ["--doses", *sorted(folder.glob("dose*")), "--weights", 4, 1, 2, 1]
    assert cli("motion", folder / "ct", "--out", folder / "model", *target, *doses) == 0
    return folder


def test_the_saved_model_is_periodic_and_predicts_between_phases(exported, phantom):
    record, model = json.loads((exported / "model/motion.json").read_text()), lungreg.load_motion(exported / "model")
    assert record["reference"] == "50" and {path.name for path in (exported / "model/phases").iterdir()} == {
        "00",
        "25",
        "75",
    }
    assert [p["lung_ml"] for p in record["phases"]] == pytest.approx(
        [phantom.lungs(d).voxels.sum() * 0.027 for d in DEPTHS.values()], rel=0.03
    )
    start, end = phantom.landmarks(18, 2.6)
    assert gaps(model.deformation(12.5).map_points(start), end).mean() < 1
    assert (model.deformation(112.5).vectors - model.deformation(-87.5).vectors).abs().max() < 1e-4
    lungs, truth = phantom.lungs(2.6).voxels, phantom.scan(2.6).voxels
    assert (
        np.abs(model.image(12.5).voxels - truth)[lungs].mean() < 0.5 * np.abs(model.scan.voxels - truth)[lungs].mean()
    )
    assert gaps(lungreg.apply(exported / "model/phases/00", start, to="moving"), phantom.landmarks(18, 0)[1]).mean() < 1


def test_maps_and_trajectory(exported, phantom):
    out, (start, end) = exported / "model", phantom.landmarks(18, 0)
    at = tuple(phantom.grid.world_to_index(start).round().astype(int).T)
    assert np.abs(read_image(out / "amplitude.nii.gz").voxels[at] - gaps(start, end)).mean() < 0.8
    middle = lungreg.read_scan(out / "mid_position_dicom")
    assert (middle.voxels == read_image(out / "mid_position.nii.gz").voxels).all() and middle.grid.matches(phantom.grid)
    header = middle.series.headers[0]
    assert {key: header.get(key) for key in SCANNER} == SCANNER and header.ImageType[0] == "DERIVED"
    assert header.ContributingEquipmentSequence[0].Manufacturer == "lungreg"
    misfit = [np.abs(middle.voxels - phantom.scan(depth).voxels).mean() for depth in (5, 9.25, 13)]
    assert np.argmin(misfit) == 1 and not dicom_errors(out / "mid_position_dicom/0001.dcm")
    centres = [
        phantom.grid.index_to_world(np.argwhere(phantom.tumour("free", d).voxels).mean(0)) for d in DEPTHS.values()
    ]
    assert gaps(np.loadtxt(out / "trajectory.csv", delimiter=",", skiprows=1, usecols=(2, 3, 4)), centres).max() < 1


def test_the_itv_as_an_rtstruct_is_the_mask_and_can_be_a_target(exported, tmp_path, scan):
    itv = read_image(exported / "model/itv.nii.gz")
    assert dice(plastimatch_masks(exported / "model/itv.dcm", scan, tmp_path)["ITV"].voxels, itv.voxels) > 0.99
    assert not dicom_errors(exported / "model/itv.dcm")
    drawing = read_target(exported / "model/itv.dcm", None, None, read_phases(exported / "ct"))
    assert drawing.phase == 2 and dice(drawing.lesions[0].depth(itv.grid.points()).numpy() > 0, itv.voxels) > 0.99


def test_the_mip_and_the_average_are_those_of_the_scans(exported, phantom, tmp_path):
    stack = np.stack([phantom.scan(depth).voxels for depth in DEPTHS.values()])
    for name, expected in (("mip", stack.max(0)), ("average", stack.mean(0))):
        folder = exported / f"model/{name}_dicom"
        for found in (read_image(exported / f"model/{name}.nii.gz"), plastimatch_image(folder, tmp_path)):
            assert found.grid.matches(phantom.grid) and np.abs(found.voxels - expected).max() <= 0.5
        assert not dicom_errors(folder / "0001.dcm") and is_summary(
            pydicom.dcmread(folder / "0001.dcm").SeriesDescription
        )


def test_the_target_lies_on_the_tumour_of_the_mid_position_ct(exported, phantom, tmp_path):
    out, middle = exported / "model", lungreg.read_scan(exported / "model/mid_position_dicom")
    mask = read_image(out / "mid_position_target.nii.gz").voxels
    assert dice(mask, phantom.tumour("free", 9.25).voxels) > 0.92 and middle.voxels[mask > 0].mean() > -150
    assert drawn_on(pydicom.dcmread(out / "mid_position_target.dcm"), middle.series)
    assert dice(plastimatch_masks(out / "mid_position_target.dcm", middle, tmp_path)["GTV"].voxels, mask) > 0.98
    assert not dicom_errors(out / "mid_position_target.dcm")


def test_two_lesions_a_gated_itv_and_one_dose_for_all(exported, phantom, tmp_path):
    truth = {name: [phantom.tumour(name, d).voxels for d in DEPTHS.values()] for name in ("free", "diaphragmatic")}
    write_image(tmp_path / "two.nii", Image(sum(masks[0] for masks in truth.values()), phantom.grid))
    options = ["--target", tmp_path / "two.nii", "--target-phase", 0, "--phases", "75-25", "--weights", 4, 1, 2, 1]
    assert cli("motion", exported / "ct", "--out", tmp_path / "m", *options, "--doses", exported / "dose00.dcm") == 0
    paths = np.loadtxt(tmp_path / "m/trajectory.csv", delimiter=",", skiprows=1, usecols=(2, 3, 4)).reshape(2, 4, 3)
    centres = np.array([[phantom.grid.index_to_world(np.argwhere(m).mean(0)) for m in each] for each in truth.values()])
    centres = centres if gaps(paths[0, 0], centres[0, 0]) < 5 else centres[::-1]
    assert gaps(paths, centres).max() < 1.2

    itv = read_image(tmp_path / "m/itv.nii.gz").voxels > 0
    union = np.any([masks[phase] for masks in truth.values() for phase in (3, 0, 1)], 0)
    assert (
        itv[union].mean() > 0.97 and itv.sum() < 1.2 * union.sum() and itv[truth["diaphragmatic"][2] > 0].mean() < 0.8
    )
    gated = np.max([phantom.scan(DEPTHS[name]).voxels for name in ("75", "00", "25")], 0)
    assert (read_image(tmp_path / "m/mip_gated.nii.gz").voxels == gated).all()

    rows = list(csv.DictReader((tmp_path / "m/gating.csv").read_text().splitlines()))
    (row,) = (row for row in rows if (row["label"], row["first"], row["last"]) == ("target 1", "75", "25"))
    assert len(rows) == 2 * 9 and float(row["duty_cycle_percent"]) == 75
    assert float(row["residual_mm"]) == pytest.approx(gaps(centres[0, 0], centres[0, 3]), abs=1)
    assert float(row["itv_ml"]) == json.loads((tmp_path / "m/motion.json").read_text())["target"]["itv_ml"]
    doses = [read_image(folder / "dose.nii.gz").voxels for folder in (tmp_path / "m", exported / "model")]
    assert np.abs(doses[0] - doses[1]).max() < 0.01


def test_a_gated_dose_is_over_the_chosen_phases(exported):
    model = lungreg.model_motion(exported / "ct", reference="00", phases="00", doses=exported / "dose00.dcm")
    given = dose_grid(pydicom.dcmread(exported / "dose00.dcm"))
    assert np.abs(model.dose.dose.voxels - given.voxels).max() < 0.01
    assert "The beam is taken to be off in phase 25, 50, 75." in model.notes()


def test_the_mean_dose_remembers_its_verdict_and_gaps_when_mapped_again(exported, tmp_path):
    mean, gaps_in_it = (
        pydicom.dcmread(exported / "model/dose.dcm"),
        read_image(exported / "model/dose_outside.nii.gz"),
    )
    assert (whole_voxels(mean).voxels == (gaps_in_it.voxels == 0)).all() and "(ok)" in mean.DoseComment
    mean.DoseComment = mean.DoseComment.replace("(ok)", "(check)")
    mean.PixelData = (mean.pixel_array // 2 * 2).tobytes()  # whole nowhere
    mean.save_as(tmp_path / "mean.dcm")
    phase = next((exported / "model/phases").iterdir())
    mapped = lungreg.apply_checked(phase, tmp_path / "mean.dcm", to="moving", out=tmp_path / "mapped.dcm").value
    assert "(check)" in mapped.DoseComment and not whole_voxels(pydicom.dcmread(tmp_path / "mapped.dcm")).voxels.any()


def test_a_gradient_dose_matches_its_formula(exported, phantom):
    dose = pydicom.dcmread(exported / "model/dose.dcm")
    start, *ends = phantom.landmarks(18, *DEPTHS.values())
    expected = 50 + 0.3 * np.average([end[:, 2] for end in ends], 0, [4, 1, 2, 1])
    found = ndimage.map_coordinates(dose.pixel_array * dose.DoseGridScaling, DOSE_GRID.world_to_index(start).T, order=1)
    assert np.abs(found / expected - 1).mean() < 0.01 < np.abs((50 + 0.3 * start[:, 2]) / expected - 1).mean()
    assert "direct dose mapping" in dose.DoseComment and not dicom_errors(exported / "model/dose.dcm")
    assert read_image(exported / "model/dose_outside.nii.gz").voxels[0].any()


def test_equal_doses_without_motion_return_that_dose(tmp_path):
    still, dose = (
        Phantom(6.0).scan(0),
        Image(np.random.default_rng(0).integers(0, 60, DOSE_GRID.shape) * 1.0, DOSE_GRID),
    )
    for n in range(10):
        write_series(tmp_path / "ct", still, SeriesDescription=f"{n}0%")
    model = lungreg.model_motion(tmp_path / "ct", doses=[write_dose(tmp_path / f"d{n}.dcm", dose) for n in range(10)])
    assert len(model.ventilation.withheld()) == 2
    assert np.abs(model.dose.dose.voxels - dose.voxels).max() < 0.3 and not model.dose.outside.voxels.any()


@pytest.mark.parametrize(
    ("tags", "cause"),
    [({"DoseUnits": "RELATIVE"}, "units"), ({"plan": "1.9"}, "plans"), ({"DoseSummationType": "BEAM"}, "whole plan")],
)
def test_doses_that_do_not_belong_together_are_refused(exported, tmp_path, tags, cause):
    odd = write_dose(tmp_path / "odd.dcm", Image(np.ones(DOSE_GRID.shape), DOSE_GRID), **tags)
    with pytest.raises(lungreg.InputError, match=cause):
        lungreg.model_motion(exported / "ct", doses=[*sorted(exported.glob("dose*"))[:3], odd])
