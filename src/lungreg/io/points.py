"""Points files: CSV, elastix's, and 3D Slicer's markups. In memory they are always LPS millimetres."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from lungreg.errors import InputError
from lungreg.geometry import Grid
from lungreg.geometry.grid import Array, ras_to_lps
from lungreg.io.markups import is_ras, moved_markups, new_markups, read_markups, unplaced_in
from lungreg.io.tables import Table, column_key, find_table, parse_number, read_text, write_table

SUFFIXES = (".csv", ".tsv", ".txt", ".pts", ".fcsv", ".json")
WRITABLE = (".csv", ".fcsv", ".mrk.json")
_AXES = ("xyz", "lps", "ras")
_FCSV_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_SYSTEM = re.compile(r"^\W*(?:coordinate[ _]?system\s*[=:]\s*(\w+)|(RAS|LPS)\W*$)", re.IGNORECASE | re.MULTILINE)
_SYSTEM_COLUMNS = ("coordinate_system", "coordinatesystem", "space")
_OTHER_UNITS = re.compile(r"cm|m|(centi)?met(er|re)s?|in|inch(es)?|px|pixels?|vox(els?)?|index", re.IGNORECASE)
PointsLike = Any  # a path, or an (N, 3) array in LPS millimetres


@dataclass(frozen=True, eq=False)
class Points:
    """`rows` holds a table's other columns and `markups` a Slicer document, so that both can be written back."""

    lps: Array
    name: str = "the points"
    rows: list[dict[str, Any]] = field(default_factory=list)
    markups: dict[str, Any] | None = None
    unplaced: tuple[int, ...] = ()  # the numbers, from 1, of the file's points that have no position and are left out

    def labels(self) -> list[str]:
        rows = [{column_key(key): value for key, value in row.items()} for row in self.rows] or [{}] * len(self.lps)
        return [
            str(row.get("label") or row.get("name") or row.get("id") or n + 1).strip() for n, row in enumerate(rows)
        ]

    def check_inside(self, grid: Grid, scan: str) -> None:
        outside = np.flatnonzero(~grid.contains(self.lps))
        if len(outside):
            hint = "They fit as RAS: negate x and y" if grid.contains(ras_to_lps(self.lps)).all() else "Check the scan"
            raise InputError(
                f"{len(outside)} of {len(self.lps)} points in {self.name} lie outside {scan}, first point "
                f"{outside[0] + 1} at {self.lps[outside[0]].round(1).tolist()}. {hint}; points are LPS millimetres."
            )


def _from_markups(path: Path, text: str) -> Points:
    document, positions, labels = read_markups(path, text)
    rows = [{"x": 0, "y": 0, "z": 0, "label": label} for label in labels]
    return Points(positions, str(path), rows, document, unplaced_in(document))


def _says_ras(path: Path, text: str, otherwise: bool = False) -> bool:
    """Whether a title or a comment says that the coordinates are RAS."""
    system = _SYSTEM.search(text)
    return is_ras(system[1] or system[2], path) if system else otherwise


def _is_placed(table: Table, line: int) -> bool:
    """Slicer writes a point that was skipped, or not yet placed, with coordinates that mean nothing."""
    return table.text(line, "defined") != "0" and table.text(line, "positionstatus") not in ("0", "1", "3")


def _from_table(path: Path, text: str) -> Points | None:
    slicer = "# columns = " in text  # Slicer's files were RAS until they began to say which
    # Slicer writes two more cells than it names.
    table = find_table(path, re.sub(r"# columns = (.*)", r"\1,positionStatus,autoCreated", text), _AXES)
    if table is None:
        return None
    axes = next(axes for axes in _AXES if set(axes) <= set(table.headings))
    placed = {line: row for line, row in table.rows.items() if _is_placed(table, line)}
    unplaced = tuple(number for number, line in enumerate(table.rows, 1) if line not in placed)
    lps = np.array([[table.number(line, axis) for axis in axes] for line in placed]).reshape(-1, 3)
    ras = axes == "ras" or (axes == "xyz" and _says_ras(path, text, otherwise=slicer))
    if not ras and any(table.text(line, key).upper() == "RAS" for line in placed for key in _SYSTEM_COLUMNS):
        raise InputError(f"A column of {path} says RAS, but {','.join(axes)} are LPS. Name those columns r,a,s.")
    units = [table.text(line, key) for line in placed for key in ("unit", "units")]
    if unit := next(filter(_OTHER_UNITS.fullmatch, units), None):
        raise InputError(f'A column of {path} gives the unit "{unit}", but points are in millimetres. Convert them.')
    renamed = {table.headings[axis]: ours for axis, ours in zip(axes, "xyz", strict=True)}
    rows = [{renamed.get(name, name): cell for name, cell in row.items()} for row in placed.values()]
    if ras:  # they will be written in LPS
        stale = [table.headings[key] for key in _SYSTEM_COLUMNS if key in table.headings]
        rows = [row | {name: "LPS" for name in stale if row[name].strip().upper() == "RAS"} for row in rows]
    return Points(ras_to_lps(lps) if ras else lps, str(path), rows, unplaced=unplaced)


def _from_bare_numbers(path: Path, text: str, grid: Grid | None, first_index: int | None) -> Points:
    """elastix's input, transformix's output, or three numbers a line."""
    lines = [line.strip() for line in text.splitlines() if line.strip(" \t,;") and not line.startswith("#")]
    lines = re.findall(r"OutputPoint = \[(.*?)\]", text) or lines
    kind = lines.pop(0).lower() if lines and lines[0].lower() in ("point", "index") else None
    if kind and (not lines or lines.pop(0) != str(len(lines))):
        raise InputError(f"{path} does not hold the number of points that its second line states.")
    cells = [
        re.split(r"\s*;\s*" if ";" in line else r",?\s+" if len(line.split()) == 3 else r"\s*,\s*", line.strip())
        for line in lines
    ]
    if any(len(row) != 3 for row in cells) or (lines and not re.search(r"\d", lines[0])):
        raise InputError(f"{path} has no header line with the columns x, y and z, in millimetres. Add one.")
    values = np.array(
        [[parse_number(cell, f"{path}, point {n + 1}", ";" in text) for cell in row] for n, row in enumerate(cells)]
    )
    if (kind == "index" or first_index is not None) and grid is not None and values.size:
        return Points(grid.index_to_world(values[:, ::-1] - (first_index or 0)), str(path))
    if kind != "point" and values.size and values.min() >= 0 and (values == values.round()).all():
        raise InputError(f"{path} may hold voxel indices or millimetres. For millimetres, add the header x,y,z.")
    return Points(ras_to_lps(values) if values.size and _says_ras(path, text) else values, str(path))


def is_points(source: Any) -> bool:
    """Whether this is a points file or an array of points, as opposed to an image."""
    if isinstance(source, str | os.PathLike):
        return str(source).lower().endswith(SUFFIXES)
    return isinstance(source, np.ndarray | list | tuple | Points)


def read_points(source: PointsLike, grid: Grid | None = None, first_index: int | None = None) -> Points:
    """`grid` is the points' scan, which voxel indices need. With `first_index`, bare numbers are indices."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        text = read_text(path)
        if path.suffix.lower() == ".json":
            points = _from_markups(path, text)
        else:
            points = _from_table(path, text) or _from_bare_numbers(path, text, grid, first_index)
    else:
        points = source if isinstance(source, Points) else Points(np.atleast_2d(np.asarray(source, np.float64)))
    if not points.lps.size:
        raise InputError(f"{points.name} holds no points.")
    if points.lps.shape[1:] != (3,) or not np.isfinite(points.lps).all():
        raise InputError(f"{points.name} must be finite numbers, three to a point.")
    return points


def read_points_on(source: PointsLike, grid: Grid, scan: str, first_index: int | None = None) -> Points:
    """`read_points`, for points that must lie within a scan: `grid` is its own, and `scan` names it in messages."""
    points = read_points(source, grid, first_index)
    points.check_inside(grid, scan)
    return points


def check_paired(fixed: Points, moving: Points) -> None:
    """Points pair by their order, so refuse two files that show that their orders differ."""
    in_one = set(fixed.unplaced) ^ set(moving.unplaced)
    if in_one and len(fixed.lps) + len(fixed.unplaced) == len(moving.lps) + len(moving.unplaced):
        lacking, other = (fixed, moving) if min(in_one) in fixed.unplaced else (moving, fixed)
        raise InputError(
            f"Point {min(in_one)} is not placed in {lacking.name}, but is in {other.name}. "
            "Points pair by their order: place it in both, or in neither."
        )
    ours, theirs = fixed.labels(), moving.labels()
    if fixed.rows and moving.rows and ours != theirs and sorted(ours) == sorted(theirs):
        place = next(n for n, label in enumerate(ours) if label != theirs[n])
        raise InputError(
            f'Point {place + 1} is "{ours[place]}" in {fixed.name}, but "{theirs[place]}" in {moving.name}. '
            "Points pair by their order: sort both files alike."
        )


def _without_unplaced(points: Points) -> Points:
    """Less the points that are NaN. The lines then shift, so each point that has no label gets its number as one."""
    placed = np.flatnonzero(~np.isnan(points.lps[:, 0])).tolist()
    if len(placed) == len(points.lps):
        return points
    rows, labels = points.rows or [dict.fromkeys("xyz") for _ in points.lps], points.labels()
    if not {"label", "name", "id"} & set(map(column_key, rows[0])):
        rows = [row | {"label": label} for row, label in zip(rows, labels, strict=True)]
    return Points(points.lps[placed], points.name, [rows[n] for n in placed])


def write_points(path: Path, points: Points) -> None:
    """Points that are NaN are left out, or in Slicer's own document marked as missing."""
    name = path.name.lower()
    points = points if points.markups and name.endswith(".json") else _without_unplaced(points)
    if not name.endswith(WRITABLE):
        raise InputError(f"{path.name} must end in one of {', '.join(WRITABLE)}.")
    if name.endswith(".json"):
        document = (
            moved_markups(points.markups, points.lps) if points.markups else new_markups(points.lps, points.labels())
        )
        path.write_text(json.dumps(document, indent=2), "utf-8")
        return
    points = points if points.rows else replace(points, rows=[{} for _ in points.lps])
    rows = [row | dict(zip("xyz", at.tolist(), strict=True)) for row, at in zip(points.rows, points.lps, strict=True)]
    if name.endswith(".csv"):
        write_table(path, list(rows[0]), rows)
        return
    usual = {"ow": 0, "ox": 0, "oy": 0, "oz": 1, "vis": 1, "sel": 1, "lock": 0}
    rows = [
        usual | {"id": n + 1, "label": label} | row
        for n, (row, label) in enumerate(zip(rows, points.labels(), strict=True))
    ]
    write_table(path, _FCSV_COLUMNS.split(","), rows)
    preamble = "# Markups fiducial file version = 5.0\n# CoordinateSystem = LPS\n# columns = "
    path.write_text(preamble + path.read_text("utf-8"), "utf-8")
