"""Points files as people and programs save them."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import OBLIQUE

from lungreg import InputError
from lungreg.io.points import check_paired, read_points, write_points

LPS = np.array([[1.5, -2.25, 30], [-4, 5.5, -6]])


def markups(system, sign):
    placed = [{"label": "a", "position": (point * [sign, sign, 1]).tolist()} for point in LPS]
    unplaced = {"label": "later", "position": [0, 0, 0], "positionStatus": "undefined"}
    return json.dumps(
        {"markups": [{"type": "Fiducial", "coordinateSystem": system, "controlPoints": [*placed, unplaced]}]}
    )


FORMS = {
    "plain.csv": "x,y,z\n1.5,-2.25,30\n-4,5.5,-6\n",
    "excel.csv": "\ufeffsep=;\r\nLandmarks;;;\r\n\r\nName;Z (mm); Y (mm) ;X (mm);\r\n"
    "a;30;-2,25;1,5;\r\n;;;;\r\nb;-6;5,5;\u22124;\r\n",
    "quoted.csv": '"x","y","z"\n"1,5","-2,25","3e1"\n"-4","+5.5","-6"',
    "tabs.tsv": "x\ty\tz\n1.5\t-2.25\t30\n-4\t5.5\t-6\n",
    "slicer_table.csv": "label,r,a,s,defined\na,-1.5,2.25,30,1\nb,4,-5.5,-6,1\n",
    "elastix.txt": "point\n2\n1.5 -2.25 30\n-4 5.5 -6\n",
    "bare.pts": "1.5\t-2.25\t30\n-4\t5.5\t-6\n",
    "outputpoints.txt": "".join(
        f"Point\t0\t; InputPoint = [ 0 0 0 ]\t; OutputPoint = [ {x} {y} {z} ]\n" for x, y, z in LPS
    ),
    "old.fcsv": "# CoordinateSystem = 0\n# columns = id,x,y,z,label\n1,-1.5,2.25,30,a\n2,4,-5.5,-6,b\n",
    "new.fcsv": "# CoordinateSystem = LPS\n# columns = id,x,y,z,label\n1,1.5,-2.25,30,a,2,0\n2,-4,5.5,-6,b,2,0\n",
    "lps.mrk.json": markups("LPS", 1),
    "ras.mrk.json": markups("RAS", -1),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_points_and_can_be_written(tmp_path, name):
    (tmp_path / name).write_bytes(FORMS[name].encode())
    found = read_points(tmp_path / name)
    assert found.lps == pytest.approx(LPS)
    for suffix in (".csv", ".fcsv", ".mrk.json"):
        write_points(tmp_path / f"again{suffix}", found)
        again = read_points(tmp_path / f"again{suffix}")
        assert again.lps == pytest.approx(LPS) and again.labels() == found.labels()


def test_elastix_indices_count_from_zero_along_x_first(tmp_path):
    (tmp_path / "a.txt").write_text("index\n1\n7 5 3\n")
    assert read_points(tmp_path / "a.txt", OBLIQUE).lps[0] == pytest.approx(OBLIQUE.index_to_world([3, 5, 7]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y,z\n1,2,three\n", 'line 2, column z.*"three"'),
        ("x,y,z\n1,2,nan\n", "line 2"),
        ("x,y,z\n1,2\n", "line 2"),
        ("x,y,z\n1,5,2,5,3,5\n", "6 cells under 3"),
        ("x,y,z,x\n1,2,3,4\n", "twice"),
        ("x (cm),y (cm),z (cm)\n1,2,3\n", "millimetres"),
        ('x,y,z\n1.5,2,"-1,253"\n', "may group thousands"),
        ("name,x,y,z\na,1,2,3\nTotal,1,2,3\n", 'line 3, is a "Total" row'),
        ("x,y,z\n", "no points"),
        ("10 20 30\n", "voxel indices or millimetres"),
        ("point\n3\n1 2 3\n", "number of points"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_points(tmp_path / "a.csv")


def test_other_columns_stay_and_stay_text(tmp_path):
    (tmp_path / "a.csv").write_text('note,x,y,z,code\n"=1+1",1,2,-3,007\n', "utf-8")
    write_points(tmp_path / "b.csv", read_points(tmp_path / "a.csv"))
    assert list(csv.reader((tmp_path / "b.csv").read_text().splitlines())) == [
        ["note", *"xyz", "code"],
        ["'=1+1", "1.0", "2.0", "-3.0", "007"],
    ]


@pytest.mark.parametrize("with_control_point", [True, False])
def test_a_box_or_plane_follows_its_points_and_is_turned_to_lps(tmp_path, with_control_point):
    frame = [0, -1, 0, 1, 1, 0, 0, 2, 0, 0, 1, 3, 0, 0, 0, 1]
    box = {"coordinateSystem": "RAS", "center": [1, 2, 3], "size": [4, 5, 6], "baseToNode": frame}
    box |= {
        "orientation": [0, -1, 0, 1, 0, 0, 0, 0, 1],
        "controlPoints": [{"position": [1, 2, 3]}] * with_control_point,
    }
    (tmp_path / "a.mrk.json").write_text(json.dumps({"markups": [box]}))
    found = read_points(tmp_path / "a.mrk.json")
    write_points(tmp_path / "b.mrk.json", replace(found, lps=found.lps + 10))
    (moved,) = json.loads((tmp_path / "b.mrk.json").read_text())["markups"]
    assert (moved["coordinateSystem"], moved["center"], moved["size"]) == ("LPS", [9, 8, 13], [4, 5, 6])
    assert moved["orientation"] == [0, 1, 0, -1, 0, 0, 0, 0, 1] and moved["baseToNode"][3::4] == [9, 8, 13, 1]


def slicers(path, labels, skipped):
    """The points (1.5, 2, n) in one of Slicer's three forms, with the label `skipped` not placed."""
    rows = [(label, n, label != skipped) for n, label in enumerate(labels)]
    status = {True: "defined", False: "missing"}
    marks = [{"label": label, "position": [1.5, 2, n], "positionStatus": status[placed]} for label, n, placed in rows]
    texts = {
        ".json": [json.dumps({"markups": [{"coordinateUnits": ["mm", "UCUM", "millimeter"], "controlPoints": marks}]})],
        ".csv": ["label,l,p,s,defined", *(f"{label},1.5,2,{n},{placed:d}" for label, n, placed in rows)],
        ".fcsv": [
            "# CoordinateSystem = LPS\n# columns = id,x,y,z,label",
            *(f"{n},1.5,2,{n},{label},{3 - placed},0" for label, n, placed in rows),
        ],
    }
    path.write_text("\n".join(texts[path.suffix]))
    return read_points(path)


@pytest.mark.parametrize("suffix", [".json", ".csv", ".fcsv"])
def test_unplaced_points_are_left_out_and_shift_no_pair(tmp_path, suffix):
    fixed, other = slicers(tmp_path / f"fixed{suffix}", "ABC", "B"), tmp_path / f"moving{suffix}"
    assert fixed.lps.tolist() == [[1.5, 2, 0], [1.5, 2, 2]] and fixed.labels() == ["A", "C"]
    check_paired(fixed, slicers(other, "XYZ", "Y"))
    check_paired(fixed, slicers(other, "AC", None))
    with pytest.raises(InputError, match=r"Point 2 is not placed in \S*fixed"):
        check_paired(fixed, slicers(other, "XYZ", "Z"))
    with pytest.raises(InputError, match=r'Point 1 is "A" in .* but "C" in'):
        check_paired(fixed, slicers(other, "CA", None))


@pytest.mark.parametrize("text", ["# CoordinateSystem = RAS\n1.5 2 3", "# RAS\n1.5 2 3", "RAS,,\nx,y,z\n1.5,2,3"])
def test_a_file_that_says_ras_is_ras(tmp_path, text):
    (tmp_path / "p.csv").write_text(text)
    assert read_points(tmp_path / "p.csv").lps.tolist() == [[-1.5, -2, 3]]


def test_a_column_that_says_ras_must_agree_with_the_headings(tmp_path):
    (tmp_path / "p.csv").write_text("x,y,z,Coordinate system\n1.5,2,3,RAS")
    with pytest.raises(InputError, match="Name those columns r,a,s"):
        read_points(tmp_path / "p.csv")
    (tmp_path / "p.csv").write_text("r,a,s,Coordinate system\n1.5,2,3,RAS")
    write_points(tmp_path / "q.csv", read_points(tmp_path / "p.csv"))
    assert read_points(tmp_path / "q.csv").lps.tolist() == [[-1.5, -2, 3]]


@pytest.mark.parametrize("unit", ["cm", "Voxels", "m"])
def test_a_column_that_names_another_unit_is_refused(tmp_path, unit):
    (tmp_path / "p.csv").write_text(f"x,y,z,Unit\n1.5,2,3,mm\n4,5,6,{unit}")
    with pytest.raises(InputError, match=f'unit "{unit}"'):
        read_points(tmp_path / "p.csv")
    (tmp_path / "p.csv").write_text("x,y,z,dose,unit\n1.5,2,3,60,Gy")
    assert read_points(tmp_path / "p.csv").lps.tolist() == [[1.5, 2, 3]]


def test_an_unknown_status_drops_no_point(tmp_path):
    marks = [{"position": [1, 2, 3], "positionStatus": status} for status in ("defined", "Defined")]
    (tmp_path / "p.mrk.json").write_text(json.dumps({"markups": [{"controlPoints": marks}]}))
    with pytest.raises(InputError, match='positionStatus "Defined"'):
        read_points(tmp_path / "p.mrk.json")
