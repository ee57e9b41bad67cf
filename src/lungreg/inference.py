"""What a bundle's inference config is wired from. Each pair ends in the folder that `lungreg register` writes."""

from __future__ import annotations

import logging
import time
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Events
from monai.data import Dataset
from monai.engines import IterationEvents, SupervisedEvaluator
from monai.transforms import Identity, Transform
from torch import nn

from lungreg.anatomy import Chest
from lungreg.cohort.rows import read_rows
from lungreg.errors import InputError
from lungreg.geometry import Deformation, SplitField
from lungreg.geometry.grid import Array
from lungreg.io.atomic import check_folder
from lungreg.io.tables import parse_number
from lungreg.networks.model import Model
from lungreg.pair import SIDES, Pair
from lungreg.registration.inputs import Inputs
from lungreg.registration.options import Options
from lungreg.registration.pipeline import register_runs, segment_all
from lungreg.registration.solver.lungs import fitted_alignment
from lungreg.registration.stored import RECORD
from lungreg.runtime.clock import Clock
from lungreg.runtime.precision import full_precision
from lungreg.runtime.switches import switch
from lungreg.transforms.dictionary import CHEST
from lungreg.transforms.fields import FIELD
from lungreg.transforms.pair import DEVICE, GIVEN_ALIGNMENT, IMAGE, cause_of, fits_alignment, prepare_chests
from lungreg.transforms.tensors import field_of, plain

FAILED_STATUS = 3  # as `lungreg register` exits
OUT, ERROR, RESULT, CLOCK, LANDMARKS = "out", "error", "result", "clock", "landmarks"
_ENDINGS = ("", "_mask", "_points", "_series", "_hu_offset")
_ITEM_KEYS = (*(f"{side}{ending}" for ending in _ENDINGS for side in SIDES), "hu_offset", "same_patient", OUT)
log = logging.getLogger(__name__)


def listed_pairs(table: str, output_dir: str) -> list[dict[str, Any]]:
    """An item for each row of the CSV that `lungreg batch` takes, with a folder in `output_dir` for each id."""
    return [
        {name: text for name, text in cells.items() if text} | {OUT: Path(str(output_dir), row)}
        for row, cells in read_rows(Path(str(table))).items()
    ]


def _read(item: Mapping[str, Any]) -> Inputs:
    if wrong := [key for key in item if key not in _ITEM_KEYS] or [key for key in (*SIDES, OUT) if key not in item]:
        raise InputError(
            f"A pair needs fixed, moving and out, and may have {', '.join(_ITEM_KEYS[2:-1])}: see {wrong[0]}."
        )

    def both(ending: str) -> Pair[Any]:
        """fire reads a folder named 50 as a number."""
        values = [item.get(f"{side}{ending}") for side in SIDES]
        return Pair(*(str(value) if isinstance(value, int | float) else value for value in values))

    offsets = [str(item.get("hu_offset", 0)) if own is None else own for own in both("_hu_offset")]
    return Inputs.read(
        both(""),
        masks=both("_mask"),
        points=both("_points"),
        series=both("_series"),
        hu_offsets=Pair(*(parse_number(offset, "hu_offset") for offset in offsets)),
        same_patient=switch("same_patient", item.get("same_patient")),
    )


class PairDataset(Dataset):
    """Items that name `fixed`, `moving` and the folder `out`, and perhaps more of `lungreg.register`'s inputs.

    An item that cannot be prepared comes back with its `error`, so that the loader goes on to the next. `defaults`,
    such as `hu_offset`, serve each item that has none of its own.
    """

    def __init__(
        self, data: list[dict[str, Any]], transform: Any, overwrite: bool = False, device: Any = "cpu", **defaults: Any
    ) -> None:
        super().__init__(data, transform)
        self.overwrite, self.device, self.defaults = switch("overwrite", overwrite), device, defaults

    def _transform(self, index: int) -> dict[Hashable, Any]:
        item, clock = self.defaults | self.data[index], Clock()
        out = Path(str(item.get(OUT)))
        try:
            check_folder(out, self.overwrite, RECORD)
            with clock.stage("read"):
                inputs = _read(item)
            chests = Pair(*segment_all(inputs.scans, inputs.masks, clock))
            with clock.stage("register"):
                given = {DEVICE: self.device}
                if fits_alignment(self.transform):
                    given[GIVEN_ALIGNMENT] = fitted_alignment(chests, torch.device(self.device))
                prepared = prepare_chests(self.transform, chests, **given)
        except Exception as error:
            return {OUT: out, ERROR: error}
        return prepared | {OUT: out, CLOCK: clock, LANDMARKS: inputs.landmarks}


def one_pair(items: list[dict[Hashable, Any]]) -> dict[Hashable, Any]:
    """The loader's `collate_fn`. Pairs differ in size, so a batch is one pair."""
    if len(items) != 1:
        raise InputError(f"The loader's batch_size is {len(items)}; pairs differ in size, so it must be 1.")
    return items[0]


@dataclass(frozen=True, eq=False)
class _Predicted(Model):
    """A model whose network has run already."""

    prediction: Deformation = field(kw_only=True)

    def on(self, device: torch.device) -> Model:
        return replace(self, prediction=self.prediction.to(device))

    def estimate(self, chests: Pair[Chest], affine: Array) -> SplitField:
        return SplitField.of(self.prediction, affine)


class CompleteRegistrationd(Transform):
    """Adds `result`, as `lungreg.register` returns it: the `field` refined, without folds, inverted and checked.

    `name` stands for the network in the record. The other options are `refine`, `region` and `device`.
    """

    def __init__(self, name: str, **options: Any) -> None:
        options |= {key: switch(key, options[key]) for key in ("refine", "precise") if key in options}
        Options.checked(network=None, **options)
        self.name, self.options = str(name), options

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        model = _Predicted(nn.Identity(), Identity(), name=self.name, prediction=field_of(data[FIELD]))
        fixed, moving = (data[f"{side}{CHEST}"] for side in SIDES)
        (result,) = register_runs(fixed, [[moving]], Options(network=model, **self.options), data[CLOCK])
        return {**data, RESULT: result.scored_at(data[LANDMARKS]) if data[LANDMARKS] else result}


class SaveResultd(Transform):
    """Writes the `result` into the folder `out`, on the grids of the user's own scans."""

    def __init__(self, report: bool = True, overwrite: bool = False) -> None:
        self.report, self.overwrite = switch("report", report), switch("overwrite", overwrite)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        data[RESULT].save(data[OUT], overwrite=self.overwrite, report=self.report)
        return dict(data)


def _network_input(batch: dict[Hashable, Any], device: torch.device, non_blocking: bool) -> tuple[Any, None]:
    return plain(batch[IMAGE])[None].to(device, non_blocking=non_blocking), None


class InferenceEvaluator(SupervisedEvaluator):
    """MONAI's evaluator, but a pair that fails stops no other: its output is then its `error`."""

    def __init__(self, postprocessing: Transform, **options: Any) -> None:
        super().__init__(prepare_batch=_network_input, postprocessing=postprocessing, decollate=False, **options)
        self.add_event_handler(IterationEvents.FORWARD_COMPLETED, self._after_network)

    def _after_network(self) -> None:
        self.state.batch[CLOCK].seconds["register"] += time.perf_counter() - self._started
        self.state.output[IMAGE] = self.state.batch[IMAGE]  # with its affine, for the postprocessing

    @full_precision
    def _iteration(self, engine: Any, batchdata: Any) -> dict[Any, Any]:
        if ERROR in batchdata:
            return {ERROR: batchdata[ERROR]}
        self._started = time.perf_counter()
        try:
            return super()._iteration(engine, batchdata)
        except Exception as error:
            return {ERROR: cause_of(error)}


class VerdictHandler:
    """Logs each pair's verdict. After the last pair, it raises if any had an error, or exits with 3 if any failed."""

    def attach(self, engine: Any) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._note)
        engine.add_event_handler(Events.COMPLETED, self._conclude)

    def _start(self) -> None:
        self.errors: list[tuple[Path, Exception]] = []
        self.any_failed = False

    def _note(self, engine: Any) -> None:
        out, output = engine.state.batch[OUT], engine.state.output
        if ERROR in output:
            error = output[ERROR]
            log.error("%s: not registered. %s", out, error if isinstance(error, InputError) else repr(error))
            if isinstance(error, InputError):
                error = InputError(str(error))  # without its traceback, which holds on to the scans
            self.errors.append((out, error))
        elif RESULT in output:
            log.info("%s: %s. %s", out, output[RESULT].verdict, " ".join(output[RESULT].reasons))
            self.any_failed |= output[RESULT].verdict == "failed"

    def _conclude(self, engine: Any) -> None:
        if self.errors:
            out, first = next((one for one in self.errors if not isinstance(one[1], InputError)), self.errors[0])
            if engine.state.iteration == 1 or not isinstance(first, InputError):
                raise first
            raise InputError(
                f"{len(self.errors)} of {engine.state.iteration} pairs were not registered. {out}: {first}"
            )
        if self.any_failed:
            raise SystemExit(FAILED_STATUS)
