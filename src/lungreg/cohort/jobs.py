"""One row of a cohort's CSV: what it asks for, whether it is done, and doing it."""

from __future__ import annotations

import hashlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lungreg import __version__
from lungreg.cohort.rows import INDEX, LOBES, as_named, paths_of
from lungreg.errors import InputError
from lungreg.function.measure import function_of
from lungreg.function.result import LungFunction
from lungreg.io.atomic import check_folder
from lungreg.io.datasets.patients import stamp
from lungreg.io.records import read_record
from lungreg.io.tables import parse_number
from lungreg.pair import SIDES, Pair
from lungreg.registration.inputs import Inputs
from lungreg.registration.options import Options
from lungreg.registration.pipeline import register_pair
from lungreg.registration.stored import RECORD
from lungreg.report.cover import Cover
from lungreg.runtime.clock import Clock


@dataclass(frozen=True)
class Job:
    """Everything here can travel to a worker. `key` changes whenever an input, an option or lungreg does."""

    id: str
    cells: dict[str, str]
    folder: Path
    options: dict[str, Any]
    hu_offset: float
    report: bool
    overwrite: bool
    same_patient: bool

    @property
    def is_breath(self) -> bool:
        """Whether the row asks for lung function."""
        return LOBES in self.cells

    @property
    def marker(self) -> str:
        return LungFunction.RECORD if self.is_breath else RECORD

    def key(self) -> str:
        network = Path(self.options.get("network", ""))
        files = list(map(Path, paths_of(self.cells).values()))
        files += [network / "configs", network / "models"] if network.is_absolute() else []
        options = asdict(Options(**self.options)) | {"device": None}
        state = self.cells, [stamp(path) for path in files], sorted(options.items()), self.hu_offset + 0.0, self.report
        return hashlib.sha256(repr((__version__, state)).encode()).hexdigest()

    def record(self) -> dict[str, Any]:
        try:
            return read_record(self.folder / self.marker)
        except InputError:
            return {}

    def is_done(self) -> bool:
        record = self.record()
        whole = all((self.folder / name).exists() for name in record.get("files", []))
        return not self.overwrite and record.get("batch_key") == self.key() and whole

    def _cells(self, ending: str) -> Pair[str | None]:
        return Pair(*(self.cells[f"{side}{ending}"] or None for side in SIDES))

    def _hu_offset(self, column: str) -> float:
        text = self.cells[column]
        return parse_number(text, as_named(column, self.is_breath)) if text else self.hu_offset

    def read(self) -> tuple[str, Inputs, Clock]:
        check_folder(self.folder, self.overwrite or "batch_key" in self.record(), self.marker)
        for side in SIDES:
            if not self.cells[side]:
                raise InputError(f"The row's {as_named(side, self.is_breath)} cell is empty.")
        key, clock = self.key(), Clock(shown=False)
        with clock.stage("read"):
            inputs = Inputs.read(
                self._cells(""),
                masks=self._cells("_mask"),
                points=self._cells("_points"),
                series=self._cells("_series"),
                hu_offsets=Pair(*(self._hu_offset(f"{side}_hu_offset") for side in SIDES)),
                same_patient=self.same_patient,
            ).guided_by(self._cells("_guides"))
        return key, inputs, clock

    def run(self, reading: Any = None) -> str | None:
        """The cause, if the row could not be registered. `reading` is a future of `read`."""
        try:
            key, inputs, clock = reading.result() if reading else self.read()
            with clock.stage("startup"):
                options = Options.checked(**self.options)
            report = self.report and Cover(self.id, cohort_page=f"../{INDEX}")
            result = (
                function_of(inputs, self.cells[LOBES] or None, options, clock)
                if self.is_breath
                else register_pair(inputs, options, clock)
            )
            result.save(self.folder, overwrite=True, report=report, batch_key=key)
        except Exception as error:  # one bad row stops no other
            return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        return None
