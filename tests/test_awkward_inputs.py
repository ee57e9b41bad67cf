"""Real scans, exported in awkward ways by `tools/awkward_inputs.py`."""

import numpy as np
import pydicom
import pytest
from helpers import data, gaps, points, tool
from scipy import ndimage
from test_radiotherapy import area

import lungreg
from lungreg.io.datasets.phases import read_phases
from lungreg.radiotherapy.rtstruct import read_structures

pytestmark = pytest.mark.skipif(pydicom.__version__ < "3", reason="the tool that writes the inputs needs pydicom 3")
CARRIED_ML = {"plain": 65, "dense": 65, "doubled": 65, "sparse": 65, "overlapping": 86, "sagittal": 56}


def phase(name):
    return data(f"popi_4dct/dicom/{name}")


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    tool("awkward_inputs.py", folder)
    return folder


def test_padded_ends_give_what_cropped_ones_do(awkward):
    pair = data("followup_pair")
    result = lungreg.register(pair / "fixed.nii.gz", awkward / "padded.nii.gz")
    start, end = (points(pair / f"{side}_points.csv") for side in ("fixed", "moving"))
    slices = result.moving.grid.world_to_index(end)[:, 0]
    kept = (slices > 60) & (slices < result.moving.grid.shape[0] - 21)
    assert result.verdict == "ok" and gaps(result.map_points(start), end)[kept].mean() < 1.3


def test_carried_contours_keep_their_volumes(awkward):
    result = lungreg.register(phase("10"), phase("60"))
    carried = lungreg.apply(result, awkward / "contours.dcm", to="moving")
    volumes = {one.name: sum(map(area, one.closed)) * 6 / 1000 for one in read_structures(carried)}
    assert {name: volumes[name] for name in CARRIED_ML} == pytest.approx(CARRIED_ML, rel=0.1)
    # The lung shrinks there, so the exact truth is a count of the fine voxels that lead back into the cylinder.
    grid = result.moving.grid.covering([[-110, -60, -70], [-20, 30, 40]], 1.0)
    x, y, z = result.inverse.destinations(grid).numpy()
    inside = (np.abs(x + 66) < 22.5) & (np.hypot(y + 15, z + 15) < 20)
    assert volumes["sagittal"] == pytest.approx(inside.sum() * grid.voxel_ml, rel=0.015)


def test_the_itv_is_the_same_however_the_target_is_drawn(awkward):
    scans, volumes = [lungreg.read_scan(phase(name)) for name in ("10", "60")], []
    for name in ("plain", "dense", "doubled", "sparse"):
        target = lungreg.model_motion(scans, target=awkward / "contours.dcm", structure=name, region="lungs").target
        volumes.append(target.volume_ml(target.itv_depth()))
    assert volumes[0] > 68 and volumes == pytest.approx([volumes[0]] * 4, rel=0.03)


@pytest.mark.parametrize("name", ["reference_image", "sent_twice"])
def test_strays_in_a_series_change_nothing(awkward, name):
    found, clean = lungreg.read_scan(awkward / name), lungreg.read_scan(phase("60"))
    assert np.array_equal(found.voxels, clean.voxels) and found.grid.matches(clean.grid)


def test_rounded_cosines_register(awkward):
    assert lungreg.register(phase("10"), awkward / "rounded_cosines", region="lungs").verdict == "ok"


@pytest.mark.parametrize("form", ["dash", "asir", "range", "helical"])
def test_phase_names(awkward, form):
    assert read_phases(awkward / "phase_names" / form).names == ["00", "30", "60"]


def test_small_labels_stay_in_their_places(awkward, followup):
    carried = lungreg.apply(followup, awkward / "small_labels.nii.gz", to="fixed")
    boxes = ndimage.find_objects(carried.voxels)
    assert len(boxes) == 51 and max(side.stop - side.start for box in boxes for side in box) <= 6
    centres = [carried.grid.crop(box).centre for box in boxes]
    assert np.median(gaps(centres, points(data("followup_pair/fixed_points.csv")))) < 2.5
