"""`measure_function`: from two scans to the map and its figures."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lungreg.function.checks import BREATHS, breath_faults, check_calibrated, exhaled_share, scan_faults
from lungreg.function.dense import with_dense_lung
from lungreg.function.figures import region_rows
from lungreg.function.lobes import is_on_expiration, read_lobes, with_lobes
from lungreg.function.lungs import Lungs
from lungreg.function.response import response_map
from lungreg.function.result import LungFunction
from lungreg.function.strain import strain_maps
from lungreg.io.images import ImageLike
from lungreg.io.scans import OffsetError
from lungreg.pair import Pair
from lungreg.registration.checks.verdict import worst
from lungreg.registration.inputs import Inputs
from lungreg.registration.options import Options
from lungreg.registration.pipeline import register_pair, segment_all
from lungreg.runtime.clock import Clock
from lungreg.runtime.precision import full_precision
from lungreg.runtime.threads import together

# Nothing outside the lungs is measured, and a field that slides along the ribs would show as strain at the pleura.
DEFAULTS = {"region": "lungs"}


@contextmanager
def _naming_our_options() -> Iterator[None]:
    try:
        yield
    except OffsetError as error:
        raise OffsetError(
            str(error).replace("--fixed-", "--expiration-").replace("--moving-", "--inspiration-")
        ) from None


def measure_function(
    inspiration: ImageLike,
    expiration: ImageLike,
    *,
    lobes: ImageLike = None,
    inspiration_mask: ImageLike = None,
    expiration_mask: ImageLike = None,
    inspiration_series: str | int | None = None,
    expiration_series: str | int | None = None,
    hu_offset: float = 0,
    inspiration_hu_offset: float | None = None,
    expiration_hu_offset: float | None = None,
    same_patient: bool = False,
    **options: Any,
) -> LungFunction:
    """Volumes, densities, the parametric response map and the strain of one breath. Nothing is written.

    Args:
        inspiration, expiration: Chest CTs, each a path, the result of `read_scan`, a MetaTensor or an ITK image.
        lobes: A label map of either scan. Each label gets a row of figures.
        inspiration_mask, expiration_mask: Your own lung masks, on any grid.
        inspiration_series, expiration_series: Which DICOM series, by number, UID or part of its description.
        hu_offset, inspiration_hu_offset, expiration_hu_offset: Hounsfield units to add to both scans, or to one.
        same_patient: Whether to accept DICOM scans whose patient IDs differ.
        options: `network`, `refine`, `precise` and `device`, as for `register`.

    Example:
        >>> function = lungreg.measure_function("inhale.nii.gz", "exhale.nii.gz")
        >>> function.verdict, function.regions["left"]["prm_fsad_percent"]
    """
    clock = Clock()
    with clock.stage("startup"):
        chosen = Options.checked(**DEFAULTS | options)
    offsets = (hu_offset if own is None else own for own in (expiration_hu_offset, inspiration_hu_offset))
    with clock.stage("read"), _naming_our_options():
        inputs = Inputs.read(
            Pair(expiration, inspiration),
            masks=Pair(expiration_mask, inspiration_mask),
            points=Pair(None, None),
            series=Pair(expiration_series, inspiration_series),
            hu_offsets=Pair(*offsets),
            same_patient=same_patient,
        )
    return function_of(inputs, lobes, chosen, clock)


@full_precision
def function_of(inputs: Inputs, lobes: ImageLike, options: Options, clock: Clock) -> LungFunction:
    """From scans that have been read, with the expiration as the fixed one."""
    with clock.stage("read"):
        lobe_map, lobe_labels = (None, []) if lobes is None else read_lobes(lobes)
    expiration, inspiration = segment_all(inputs.scans, inputs.masks, clock)
    with clock.stage("register"):
        chests = Pair(with_dense_lung(expiration), inspiration)
    with clock.stage("check"):
        check_calibrated(chests)
        on_expiration = lobe_map is not None and is_on_expiration(lobe_map, chests)
    registration = register_pair(inputs, options, clock, chests=chests)
    with clock.stage("check"):
        inspired, strain, expired, faults = together(
            lambda: Lungs.of(chests.moving, inputs.masks.moving),
            lambda: strain_maps(registration.forward, chests.fixed),
            lambda: Lungs.of(chests.fixed, inputs.masks.fixed),
            lambda: list(scan_faults(inputs.scans, chests)),
        )
        exhaled = exhaled_share(strain[0], chests.fixed, registration.coarse_confidence)
        if registration.verdict != "failed":  # or the field says nothing about the breath
            faults = [*breath_faults(exhaled), *faults]
        lungs = Pair(expired, inspired)
        if lobe_map is not None:
            lungs = with_lobes(lungs, lobe_map, on_expiration, Pair(registration.forward, registration.inverse))
        labels, doubtful = response_map(lungs, registration)
        rows = region_rows(lungs, lobe_labels, labels, doubtful, strain)
    return LungFunction(
        regions={row["region"]: row for row in rows},
        verdict=worst([registration.verdict, *(verdict for verdict, _ in faults)]),
        reasons=[*registration.reasons, *(reason for _, reason in faults)],
        exhaled=exhaled,
        lobes_on=None if lobe_map is None else BREATHS[not on_expiration],
        registration=registration,
        lungs=lungs,
        labels=labels,
        strain=strain,
        clock=clock,
    )
