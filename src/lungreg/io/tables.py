"""CSV files as spreadsheets save them, and as spreadsheets will open them."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lungreg.errors import InputError

_GROUPED = re.compile(r"[+\u2212-]?[1-9]\d{0,2},\d{3}")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def read_text(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a file." if path.is_dir() else f"{path} does not exist.")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeError as error:
        raise InputError(f'{path} is not UTF-8 text. In a spreadsheet, save it as "CSV UTF-8".') from error
    if "\0" in text:
        raise InputError(f'{path} holds NUL characters, so it is not plain text. Save it as "CSV UTF-8".')
    return text


def column_key(heading: str) -> str:
    """A heading without its case, padding or a unit of millimetres: `X (mm)` is `x`."""
    return re.sub(r"[\s_-]+", "_", re.sub(r"[\s_]*[(\[]mm[)\]]$|[\s_]mm$", "", heading.strip().lower()))


@dataclass(frozen=True)
class Table:
    """`rows` maps each line's number to its cells, under the file's own headings."""

    path: Path
    headings: dict[str, str]  # from `column_key` to the heading as written
    rows: dict[int, dict[str, str]]
    decimal_comma: bool  # whether the file shows that its commas are decimal

    def text(self, line: int, key: str) -> str:
        return self.rows[line][self.headings[key]].strip() if key in self.headings else ""

    def number(self, line: int, key: str) -> float:
        return parse_number(self.text(line, key), f"{self.path}, line {line}, column {key}", self.decimal_comma)


def parse_number(text: str, where: str, decimal_comma: bool = False) -> float:
    """A decimal comma is as good as a point, unless it could be grouping thousands."""
    if _GROUPED.fullmatch(text) and not decimal_comma:
        raise InputError(
            f'{where}: the comma in "{text}" may be decimal or may group thousands. Use a point or nothing.'
        )
    plain = text.replace("\u2212", "-").replace(",", ".").removeprefix("'").removesuffix("mm").strip()
    if not _NUMBER.fullmatch(plain) or not math.isfinite(float(plain)):
        raise InputError(f'{where}: expected a number such as -12.5, but found "{text}".')
    return float(plain)


def find_table(path: Path, text: str, wanted: Iterable[Sequence[str]]) -> Table | None:
    """The table under the first line that has one of the wanted sets of columns, whatever its separator."""
    for columns in wanted:
        for separator in ",;\t| ":
            reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            try:
                for cells in reader:
                    if set(columns) <= {column_key(cell.lstrip("# ")) for cell in cells}:
                        return _table(path, separator, cells, [(reader.line_num, row) for row in reader])
            except csv.Error as error:
                raise InputError(f"{path}, line {reader.line_num}: {error}") from error
    return None


def _table(path: Path, separator: str, header: list[str], lines: list[tuple[int, list[str]]]) -> Table:
    names = [cell.lstrip("# ").strip() or f"column {number + 1}" for number, cell in enumerate(header)]
    keys = [column_key(name) for name in names]
    if len(set(keys)) < len(keys):
        raise InputError(f'{path} has the column "{max(keys, key=keys.count)}" twice. Rename or remove one.')
    rows = {}
    for line, cells in lines:
        if any(cell.strip() for cell in cells[len(names) :]):
            raise InputError(f"{path}, line {line}, has {len(cells)} cells under {len(names)} headings.")
        if cells and cells[0].strip().lower() in ("total", "sum", "mean", "average"):
            raise InputError(f'{path}, line {line}, is a "{cells[0]}" row, not data. Remove it.')
        comment = cells and cells[0].startswith("#") and not any(cell.strip() for cell in cells[1:])
        if any(cell.strip() for cell in cells) and not comment and cells != header:
            rows[line] = dict(zip(names, cells + [""] * len(names), strict=False))
    used = [
        name for name, cell in zip(names, header, strict=True) if cell.strip() or any(r[name] for r in rows.values())
    ]
    rows = {line: {name: row[name] for name in used} for line, row in rows.items()}
    commas = [cell for row in rows.values() for cell in row.values() if re.fullmatch(r"\W?\d+,\d+", cell)]
    decimal_comma = separator == ";" or not all(map(_GROUPED.fullmatch, commas))
    return Table(path, {column_key(name): name for name in used}, rows, decimal_comma)


def _cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return ""
    if isinstance(value, float):
        return repr(round(float(value), 4))
    text = str(value)
    formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text.strip().replace(",", "."))
    return f"'{text}" if formula else text


def write_table(path: Path, columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> None:
    """Unknown values are empty cells. Text that a spreadsheet would run as a formula gets a leading quote."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
