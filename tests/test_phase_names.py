"""Which series are the phases, by what scanners call them."""

import shutil

import numpy as np
import pydicom
import pytest
from helpers import save_dicom, write_series
from hypothesis import given, settings
from hypothesis import strategies as st

from lungreg import InputError
from lungreg.geometry import Image
from lungreg.io.datasets.phase_series import choose_phases
from lungreg.io.datasets.phases import read_phases
from lungreg.io.dicom.objects import item
from lungreg.io.dicom.series import Series
from lungreg.simulation.phantom import Phantom

FORMS = [
    "{}%", "{}.0%", "{},0 %", "Gated, {}.0%A", "T={}%", "TRIGGER_DELAY {}%", "Thorax 2.0 Br40 - {}%", "Thorax 3 - {}%",
    "4D ASIR 40% T={}%", "4D ASIR 40% {}%", "4D {}% ASIR 40%", "40% ASiR-V {}%", "4D ASIR 40% - {}%",
    "T={0}%,PR=44% -> 54%", "P4^P113^S303^I103{0}, Gated, {0}.0%B", "Resp 3.0 B30f {}% iMAR", "Lung 80% mA {}%",
    "Cine T={}%", "T={0}%,PR={0}% - 64%",
]  # fmt: skip
OTHERS = [
    "Chest 40% ASIR", "ASIR-V 50% Chest", "Chest 70% contrast", "Free breathing", "Average 0-90%", "0% - 90%", "T-MIP",
    "AverageIntensity 0%", "MaximumIntensity", "AvgIP(10)", "UnTagged 0%", "Ave-IP", "Thorax 2.0 Br40 0 - 75 %",
    "90%-10%",
]  # fmt: skip
PERCENTS = st.lists(st.sampled_from(range(0, 100, 5)), min_size=3, max_size=10, unique=True)


def described(texts):
    def slices(number, text):
        return [item(SeriesDescription=text, SeriesNumber=number, ImagePositionPatient=[0, 0, z]) for z in range(3)]

    return [Series(slices(*one)) for one in enumerate(texts, 1)]


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.sampled_from(FORMS), PERCENTS, st.lists(st.sampled_from(OTHERS), unique=True), st.randoms())
def test_each_phase_is_found_and_nothing_else(form, percents, others, random):
    expected = {form.format(percent): f"{percent:02}" for percent in percents}
    texts, aside = [*expected, *others], []
    random.shuffle(texts)
    assert {p.series.description: p.label for p in choose_phases(described(texts), [], aside)} == expected
    assert len(aside) == len(others)


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.sampled_from(FORMS), PERCENTS, st.sampled_from([" O-MAR", " eFoV", " Bl57"]), st.booleans())
def test_two_reconstructions_are_listed_and_either_can_be_picked(form, percents, ending, second):
    sets = [[form.format(percent) + end for percent in percents] for end in ("", ending)]
    found = described(sets[0] + sets[1])
    with pytest.raises(InputError, match=r"2 4D-CTs or reconstructions: .* series 1 .*--series"):
        choose_phases(found, [], [])
    assert [p.series.description for p in choose_phases(found, [str(1 + second * len(percents))], [])] == sets[second]


@pytest.mark.parametrize(
    ("texts", "wanted", "numbers"),
    [
        (["Br40 0%", "Br40 50%", "Br60 0%", "Br60 50%"], ["Br60"], "34"),
        (["0%", "50%", "0%", "50%"], ["1"], "12"),
        (["0% (inhale)", "20%", "40%", "60% (end exhale)"], [], "1234"),
        (["T=0%", "T=50%", "T=50% iMAR"], [], "12"),
        (["0%", "20%", "50% redone"], ["1", "2", "3"], "123"),
    ],
)
def test_what_is_picked(texts, wanted, numbers):
    assert sorted(phase.series.number for phase in choose_phases(described(texts), wanted, [])) == list(numbers)


@pytest.fixture(scope="module")
def small():
    return [Phantom(12.0).scan(depth) for depth in (0, 8, 16, 9)]


def test_a_series_of_all_phases_is_split_and_raw_cine_is_not(tmp_path, small):
    for n, scan in enumerate(small):
        tags = {"SeriesDescription": "Thorax 2.0 Br40 0 - 75 %", "AcquisitionNumber": n}
        paths = write_series(tmp_path, scan, SeriesInstanceUID="1.2.6", **tags)
        write_series(
            tmp_path, Image(scan.voxels[n:] + n, scan.grid), SeriesInstanceUID="1.2.7", SeriesDescription="Cine"
        )
    again = pydicom.dcmread(shutil.copy(paths[3], tmp_path / "again"))
    again.SOPInstanceUID = "1.2.8"
    save_dicom(again, tmp_path / "again")
    phases = read_phases(tmp_path)
    assert phases.names == ["00", "25", "50", "75"] and "raw cine" in phases.set_aside[0]
    assert all(np.array_equal(phase.voxels, scan.voxels) for phase, scan in zip(phases.scans, small, strict=True))


@pytest.mark.parametrize(
    ("texts", "names"),
    [
        (["0% Inhale", "20%", "50% Exhale", "70%"], "00 20 50 70"),
        (["0% In", "10% Ex", "50% Ex", "70% In", "90% In"], "00 10 50 70 90"),
        (["In 0%", "In 50%", "In 100%", "Ex 75%", "Ex 25%"], "00In 50In 100In 75Ex 25Ex"),
        (["0%", "Inhale 50%", "100%", "Exhale 50%"], "00In 50In 100In 50Ex"),
        (["CT_0_In", "CT_20", "CT_50_Ex", "CT_70"], "flat_00 flat_20 flat_50 flat_70"),
        (["4D 2.0 T00", "4D 2.0 T20", "4D 2.0 T50"], "flat_00 flat_20 flat_50"),
    ],
)
def test_phases_come_in_the_order_of_the_breath_and_a_free_breathing_scan_is_none(tmp_path, small, texts, names):
    for number, text in enumerate([*texts, "Free breathing insp 40% ASIR"]):
        write_series(tmp_path / "flat", small[0], SeriesDescription=text, SeriesNumber=20 - number)
    phases = read_phases(tmp_path / "flat")
    assert phases.names == names.split() and [scan.series.description for scan in phases.scans] == texts
    assert len(phases.set_aside) == 1


def test_no_phase_is_dropped_in_silence(tmp_path, small):
    for folder, text in (("4d/00", "0%"), ("4d/30", "30%"), ("elsewhere", "60% Exhale")):
        write_series(tmp_path / folder, small[0], SeriesDescription=text)
    (tmp_path / "4d/60").symlink_to(tmp_path / "elsewhere")
    phases = read_phases(tmp_path / "4d")
    assert phases.names == ["00", "30", "60"] and phases.index("60Ex") == phases.index(60) == 2
    (tmp_path / "4d/80").mkdir()
    with pytest.raises(InputError, match="80 holds no DICOM"):
        read_phases(sorted((tmp_path / "4d").iterdir()))
