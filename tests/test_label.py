"""A real MONAI Label server on a folder, called over HTTP and through the Slicer plugin's client."""

import json
import shutil

import numpy as np
import pytest
import requests
import SimpleITK as sitk
from helpers import ROOT, data, dice
from label_servers import Slicer, halves, label_server, listens_on_loopback_alone
from requests_toolbelt import MultipartDecoder

import lungreg
from lungreg.geometry import Image
from lungreg.io.images import read_field, read_image, write_image
from lungreg.simulation.nodules import Nodule
from lungreg.simulation.phantom import Phantom

PHANTOM, OTHER = Phantom(2.5), Phantom(3.0, 5)
GONE, NEW, KEPT = np.array([[-85.0, 30, 40], [80.0, -30, -20], [75.0, 20, 50]])


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("studies")
    (folder / "labels/final").mkdir(parents=True)
    before, after = PHANTOM.scan(0), PHANTOM.scan(10)
    start, end = PHANTOM.landmarks(0, 10)
    kept_after = KEPT + (end - start)[np.linalg.norm(start - KEPT, axis=1).argmin()]
    for place, scan in ((GONE, before), (NEW, after), (KEPT, before), (kept_after, after)):
        Nodule(place, 14).plant(scan)
    scans = {"before": before, "after": after, "other": OTHER.scan(0), "other_later": OTHER.scan(8)}
    for name, image in (scans | {"labels/final/before": halves(PHANTOM.lungs(0), 3, 7)}).items():
        write_image(folder / f"{name}.nii.gz", image)
    if (ROOT.parent / "shared").is_dir():
        for name, study in (("fixed", "fixed"), ("moving", "moving"), ("moving_mask", "labels/final/moving")):
            shutil.copy(data(f"followup_pair/{name}.nii.gz"), folder / f"{study}.nii.gz")
    return folder


@pytest.fixture(scope="module")
def server(studies, tmp_path_factory):
    own = shutil.copytree(ROOT / "bundles/dlung", tmp_path_factory.mktemp("bundles") / "own")
    with label_server(studies, "--bundles", own) as address:
        yield address


@pytest.fixture
def slicer(server, tmp_path):
    return Slicer(server, tmp_path)


def ask(server, task, image, /, **params):
    return requests.post(
        f"{server}/infer/{task}", params={"image": image}, data={"params": json.dumps(params)}, timeout=120
    )


def answer(response, path):
    assert response.ok, response.text
    figures, file = MultipartDecoder.from_response(response).parts
    path.write_bytes(file.content)
    return json.loads(figures.text)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.name.endswith((".nii.gz", ".nrrd"))}


def test_slicer_sees_the_tasks_and_their_options(slicer):
    models = slicer.info["models"]
    assert {name: model["type"] for name, model in models.items()} == dict.fromkeys(
        ("saved_label", "propagate_label", "lung_segmentation", "lesion_change"), "segmentation"
    ) | {"track_lesion": "deepedit"}
    networks = models["propagate_label"]["config"]["network"]
    assert networks[:4] == ["none", "dlung", "cdidn", "cdidn_plus"] and networks[-1] == "own"


def test_slicer_shows_the_labels_of_two_patients_with_different_names(slicer):
    drawn = halves(OTHER.lungs(0), 1, 2).voxels
    slicer.open("other")
    slicer.segments |= {"rechte Lunge": drawn == 1, "Lunge ü": drawn == 2}
    slicer.submit()
    for study, moving, truth, names in (
        ("other_later", "other", OTHER.lungs(8), ["rechte Lunge", "Lunge ü"]),
        ("after", "before", PHANTOM.lungs(10), ["label 3", "label 7"]),
    ):
        slicer.open(study)
        assert slicer.shown() == []
        slicer.run("propagate_label", moving=moving)
        assert slicer.shown() == names
        for value, name in enumerate(names, 1):
            assert dice(slicer.segments[name], halves(truth, 1, 2).voxels == value) > 0.95


def test_slicer_reopens_a_labelled_study_with_its_label(slicer):
    slicer.open("before")
    assert slicer.shown() == ["label 3", "label 7"]
    assert np.array_equal(slicer.segments["label 7"], halves(PHANTOM.lungs(0), 3, 7).voxels == 7)


@pytest.mark.parametrize("task", ["propagate_label", "lesion_change"])
def test_slicers_default_registers_no_other_study(slicer, task):
    slicer.open("after")
    assert "Name the other study" in slicer.error(slicer.run, task)


def test_a_check_verdict_is_shown_before_its_label(slicer, studies):
    whole = read_image(studies / "after.nii.gz")
    depth, rows, columns = whole.grid.shape
    write_image(studies / "short.nii.gz", whole.crop([slice(0, size) for size in (int(0.7 * depth), rows, columns)]))
    for _ in range(2):  # having seen one warning does not turn off the next
        slicer.open("short")
        text = slicer.error(slicer.run, "propagate_label", moving="before")
        assert "verdict is check" in text and "label 7: The other scan does not reach" in text and slicer.shown() == []
        assert slicer.run("propagate_label", moving="before")["verdict"] == "check"
        assert slicer.shown() == ["label 3", "label 7"]


def test_slicer_shows_each_lesion_and_tracks_the_one_under_a_click(slicer):
    slicer.open("after")
    slicer.run("lesion_change", moving="before")
    assert slicer.shown() == ["new", "resolved", "stable"]
    stable = slicer.segments["stable"]
    click = np.argwhere(stable).mean(0).round()[::-1].tolist()
    (row,) = slicer.click("lungs", click, moving="before")["lesions"]
    assert slicer.shown() == ["stable"] and dice(slicer.segments["stable"], stable) > 0.9
    assert row["later_mm3"] == pytest.approx(np.pi / 6 * 14**3, rel=0.15)
    assert "outside" in slicer.error(slicer.click, "lungs", [-50, 0, 0], moving="before")
    assert "lies under the click" in slicer.error(slicer.click, "lungs", [1, 1, 1], moving="before")
    older_click = {"lungs": [click], "label": "my own segment", "moving": "before"}
    assert "No click came" in slicer.error(slicer.run, "track_lesion", **older_click)


def test_a_left_handed_scan_is_clicked_and_labelled_in_the_right_slice(slicer, server, studies, tmp_path):
    scan = read_image(studies / "after.nii.gz")
    write_image(studies / "dcm2niix.nii.gz", Image(scan.voxels[:, ::-1], scan.grid.reordered([0, 1, 2], [1])))
    file = sitk.ReadImage(studies / "dcm2niix.nii.gz")
    in_file = file.TransformPhysicalPointToIndex(NEW.tolist())
    slicer.open("dcm2niix")
    assert not slicer.was_reversed, "older versions of Slicer must count the slices alike"
    download = requests.get(f"{server}/datastore/image", params={"image": "dcm2niix"}, timeout=120)
    (tmp_path / "remote.nii.gz").write_bytes(download.content)
    assert sitk.ReadImage(tmp_path / "remote.nii.gz").GetDirection() == slicer.volume.GetDirection()

    (row,) = slicer.click("lungs", slicer.volume.TransformPhysicalPointToIndex(NEW.tolist()), moving="before")[
        "lesions"
    ]
    assert row["change"] == "new" and [row[f"later_{axis}"] for axis in "xyz"] == pytest.approx(NEW, abs=2)
    script = ask(server, "track_lesion", "dcm2niix", moving="before", foreground=[in_file])
    assert answer(script, tmp_path / "lesion.nii.gz")["lesions"] == [row]
    slicer.submit()
    saved = sitk.ReadImage(studies / "labels/final/dcm2niix.nrrd")
    assert saved.GetDirection() == file.GetDirection() and saved[in_file] > 0
    slicer.open("dcm2niix")
    assert slicer.shown() == ["new"]


def test_files_of_one_name_are_neither_mistaken_nor_lost(slicer, server, studies, tmp_path):
    labels, lungs = studies / "labels/final", halves(OTHER.lungs(0), 1, 2)
    shutil.copy(studies / "other.nii.gz", studies / "twin.nii.gz")
    write_image(elsewhere := tmp_path / "linked.nrrd", lungs)
    (labels / "twin.nrrd").symlink_to(elsewhere)
    slicer.open("twin")
    write_image(labels / "twin.nii.gz", OTHER.lungs(8))
    assert "Remove all but one" in slicer.error(slicer.run, "saved_label")
    earlier, linked = contents(studies), elsewhere.read_bytes()
    slicer.segments = {"lungs": lungs.voxels == 1}
    slicer.submit()
    assert elsewhere.read_bytes() == linked and set(earlier.values()) <= set(contents(studies).values())
    slicer.open("twin")
    assert slicer.shown() == ["lungs"]

    far = Image(lungs.voxels, lungs.grid.window([1000, 0, 0], lungs.grid.shape))
    write_image(tmp_path / "far.nrrd", far)
    assert "outside the study" in slicer.error(slicer.client.save_label, "twin", str(tmp_path / "far.nrrd"))
    for route in ("", "image", "label"):
        assert not requests.delete(f"{server}/datastore/{route}?id=twin&tag=final", timeout=120).ok
    write_image(studies / "twin.nrrd", OTHER.scan(8))
    assert "different scans of one name" in slicer.error(slicer.open, "twin")


def test_slicers_own_file_is_a_label_even_with_hundreds_of_segments(slicer, studies):
    shutil.copy(studies / "other.nii.gz", studies / "many.nii.gz")
    label = sitk.Image(sitk.ReadImage(studies / "many.nii.gz").GetSize(), sitk.sitkUInt16)
    label.CopyInformation(sitk.ReadImage(studies / "many.nii.gz"))
    for number in range(300):
        label[number % 20, number // 20, 0] = number + 1
        label.SetMetaData(f"Segment{number}_Name", f"nodule {number}")
        label.SetMetaData(f"Segment{number}_LabelValue", str(number + 1))
    sitk.WriteImage(label, studies / "labels/final/many.seg.nrrd")
    slicer.open("many")
    (studies / "labels/final/many.seg.nrrd").unlink()
    assert slicer.shown() == [f"nodule {number}" for number in range(300)] and slicer.segments["nodule 299"][0, 14, 19]


def test_a_browsers_address_bar_shows_the_values_that_scripts_get(server):
    typed = requests.get(f"{server}/info/", headers={"User-Agent": "Mozilla/5.0"}, timeout=120).json()
    assert typed["models"]["lesion_change"]["labels"]["new"] == 1


def test_a_scan_from_disk_is_run_and_submitted_and_nothing_is_lost(slicer, studies):
    slicer.open("before")
    slicer.submit()
    earlier = contents(studies)
    slicer.load(studies / "before.nii.gz", "before")
    slicer.run("lung_segmentation")
    assert slicer.shown() == ["lungs"] and contents(studies) == earlier
    slicer.run("saved_label")
    slicer.submit()
    now = contents(studies)
    assert set(earlier.values()) <= set(now.values()) and now[studies / "before.nii.gz"] in earlier.values()
    assert [path.name for path in studies.glob("**/before.n*") if "replaced" not in path.parts] == [
        "before.nii.gz",
        "before.nrrd",
    ]
    kept = [read_image(path).voxels for path in studies.glob("replaced/*/final/before.nii.gz")]
    assert len(kept) == 1 and np.array_equal(kept[0], halves(PHANTOM.lungs(0), 3, 7).voxels)

    slicer.load(studies / "other.nii.gz", "before")
    assert 'already called \\"before' in slicer.error(slicer.submit) and contents(studies) == now
    slicer.load(studies / "other.nii.gz", "third")
    slicer.run("lung_segmentation")
    slicer.submit()
    slicer.open("third")
    assert slicer.shown() == ["lungs"]


def test_an_upload_names_no_other_file(slicer, studies, tmp_path):
    sitk.WriteImage(sitk.ReadImage(studies / "other.nii.gz"), tmp_path / "apart.nhdr")
    apart, label, earlier = tmp_path / "apart.nrrd", tmp_path / "label.nrrd", contents(studies)
    apart.write_text((tmp_path / "apart.nhdr").read_text().replace("apart.raw", str(tmp_path / "apart.raw")))
    write_image(label, OTHER.lungs(0))
    client = slicer.client
    assert "its own voxels" in slicer.error(client.upload_image, str(apart), "apart")
    assert "its own voxels" in slicer.error(client.save_label, "other", str(apart))
    session = client.create_session(str(apart))["session_id"]
    assert "its own voxels" in slicer.error(client.infer, "lung_segmentation", "apart", {}, session_id=session)
    assert "cannot be the name" in slicer.error(client.upload_image, str(label), "../outside")
    assert "cannot be the name" in slicer.error(client.save_label, "other", str(label), "..")
    assert "no label map" in slicer.error(client.save_label, "other", str(studies / "other.nii.gz"))
    assert contents(studies) == earlier


@pytest.mark.parametrize(
    "options", [{}, {"network": "dlung", "refine": False}, {"network": "cdidn", "refine": False}, {"network": "own"}]
)
def test_a_real_mask_is_propagated(server, tmp_path, options):
    truth = read_image(data("followup_pair/fixed_mask.nii.gz"))
    response = ask(
        server, "propagate_label", "fixed", moving="moving", result_extension=".nrrd", result_dtype="uint16", **options
    )
    figures, label = answer(response, tmp_path / "a.nrrd"), read_image(tmp_path / "a.nrrd")
    assert (
        label.voxels.dtype == np.uint16
        and label.grid.matches(truth.grid)
        and dice(label.voxels > 0, truth.voxels) >= 0.96
    )
    assert figures["verdict"] != "failed"


def test_the_other_outputs_and_tasks(server, tmp_path):
    answer(ask(server, "lung_segmentation", "after"), tmp_path / "lungs.nii.gz")
    assert dice(read_image(tmp_path / "lungs.nii.gz").voxels, PHANTOM.lungs(10).voxels) > 0.97
    answer(ask(server, "propagate_label", "after", moving="before", output="field"), tmp_path / "field.nii.gz")
    start, end = PHANTOM.landmarks(10, 0)
    assert np.abs(read_field(tmp_path / "field.nii.gz").map_points(start) - end).mean() < 0.5
    answer(ask(server, "propagate_label", "after", moving="before", output="warped"), tmp_path / "warped.nii.gz")
    assert dice(lungreg.segment(tmp_path / "warped.nii.gz").voxels, PHANTOM.lungs(10).voxels) > 0.97


@pytest.mark.parametrize(
    ("image", "params", "cause"),
    [
        ("nobody", {"moving": "before"}, 'no study "nobody"'),
        ("after", {"moving": "../before"}, "no study"),
        (__file__, {"moving": "before"}, "no study"),
        ("after", {"moving": "before", "image": __file__}, "no study"),
        ("before", {"moving": "after"}, "no saved label"),
        ("before", {"moving": "before"}, "names the open study"),
        ("after", {}, "Name the other study"),
        ("after", {"moving": "before", "network": str(ROOT / "bundles/dlung")}, "expected one of"),
        ("other", {"moving": "before"}, "failed its checks"),
    ],
)
def test_refusals_say_why(server, image, params, cause):
    response = ask(server, "propagate_label", image, **params)
    assert response.status_code == 400 and cause in response.json()["detail"]


def test_other_sites_pages_are_refused(server):
    statuses = [
        requests.get(f"{server}/datastore/", headers=headers, timeout=120).status_code
        for headers in ({"Origin": "http://localhost:3000"}, {"Origin": "https://example.org"}, {"Host": "example.org"})
    ]
    assert statuses == [200, 403, 403]


def test_the_server_listens_on_loopback_alone(server):
    assert listens_on_loopback_alone(server)
