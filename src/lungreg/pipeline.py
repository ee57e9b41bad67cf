"""The one way through: read, segment, align, network, refine, check."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lungreg.errors import InputError
from lungreg.geometry import Deformation, Image
from lungreg.geometry.grid import Array
from lungreg.io.atomic import check_file, new_file
from lungreg.io.images import ImageLike, PathLike, check_writable, write_image
from lungreg.io.points import PointsLike, read_points
from lungreg.io.scans import read_mask, read_scan
from lungreg.method import Method
from lungreg.quality.measures import landmark_errors, measure
from lungreg.quality.verdict import judge
from lungreg.results.registration import Registration
from lungreg.results.stored import Source
from lungreg.runtime import Clock, side_by_side
from lungreg.segmentation import Chest


@dataclass(frozen=True)
class Side:
    """One scan of a pair, with the user's mask and landmarks if there are any."""

    scan: Image
    mask: Image | None = None
    points: Array | None = None

    @classmethod
    def read(
        cls,
        scan: ImageLike,
        mask: ImageLike = None,
        points: PointsLike = None,
        series: str | int | None = None,
        hu_offset: float = 0,
    ) -> Side:
        image = read_scan(scan, series=series, hu_offset=hu_offset)
        landmarks = None if points is None else read_points(points, image.grid)
        if landmarks is not None:
            landmarks.check_inside(image.grid, image.name)
        return cls(image, None if mask is None else read_mask(mask), None if landmarks is None else landmarks.lps)


def segment(
    scan: ImageLike,
    out: PathLike | None = None,
    *,
    series: str | int | None = None,
    hu_offset: float = 0,
    overwrite: bool = False,
) -> Image:
    """The lung mask on the scan's own grid, which is also written to `out` if that is given."""
    if out is not None:
        check_writable(Path(out))
        check_file(Path(out), overwrite)
    image = read_scan(scan, series=series, hu_offset=hu_offset)
    mask = Chest.of(image).mask_on(image.grid)
    if out is not None:
        with new_file(Path(out), overwrite) as scratch:
            write_image(scratch, mask)
    return mask


def register(
    fixed: ImageLike,
    moving: ImageLike,
    *,
    network: Any = "none",
    refine: bool = True,
    region: str = "thorax",
    device: str | torch.device | None = None,
    fixed_mask: ImageLike = None,
    moving_mask: ImageLike = None,
    fixed_points: PointsLike = None,
    moving_points: PointsLike = None,
    fixed_series: str | int | None = None,
    moving_series: str | int | None = None,
    hu_offset: float = 0,
    fixed_hu_offset: float | None = None,
    moving_hu_offset: float | None = None,
) -> Registration:
    """Register two chest CTs, given as paths, scans, MetaTensors or ITK images. Nothing is written.

    The options are those of `lungreg register`; see docs/register.md. Look at the result's `verdict`.
    """
    clock = Clock()
    with clock.stage("startup"):
        method = Method.of(network, refine, region, device)
    offsets = [hu_offset if own is None else own for own in (fixed_hu_offset, moving_hu_offset)]
    with clock.stage("read"), ThreadPoolExecutor(2) as pool:
        arguments = (
            (fixed, moving),
            (fixed_mask, moving_mask),
            (fixed_points, moving_points),
            (fixed_series, moving_series),
        )
        fixed_side, moving_side = pool.map(Side.read, *arguments, offsets)
    return register_sides(fixed_side, moving_side, method, clock)


def register_sides(fixed: Side, moving: Side, method: Method, clock: Clock) -> Registration:
    """`register`, from scans that have been read."""
    counts = [0 if side.points is None else len(side.points) for side in (fixed, moving)]
    if counts[0] != counts[1]:
        raise InputError(f"Landmarks come in pairs, but there are {counts[0]} fixed and {counts[1]} moving points.")
    with clock.stage("register"):
        fixed_chest, moving_chest = side_by_side(lambda side: Chest.of(side.scan, side.mask), (fixed, moving))
        forward, inverse = method.fields(fixed_chest, moving_chest)
    masks = {f"{name}_mask": side.mask and side.mask.name for name, side in (("fixed", fixed), ("moving", moving))}
    with clock.stage("check"):
        scans, chests = (fixed.scan, moving.scan), (fixed_chest, moving_chest)
        result = checked(scans, chests, (forward, inverse), method.options() | masks, clock)
        return replace(result, landmarks=_landmark_figures(forward, fixed.points, moving.points))


def checked(
    scans: Sequence[Image],
    chests: Sequence[Chest],
    fields: Sequence[Deformation],
    options: dict[str, Any],
    clock: Clock,
) -> Registration:
    """Measure and judge a pair of fields. Each argument holds the fixed side, then the moving one."""
    (fixed, moving), (forward, inverse) = chests, fields
    quality, confidence = measure(fixed, moving, forward, inverse)
    sources, (verdict, reasons) = [Source.of(scan) for scan in scans], judge(quality)
    if reasons and not options["refine"]:
        reasons.append("Refinement was off, which may be the whole cause.")
    return Registration(
        sources[0],
        sources[1],
        forward,
        inverse,
        verdict,
        reasons,
        fixed,
        moving,
        quality,
        confidence,
        options,
        None,
        clock,
    )


def _landmark_figures(forward: Deformation, start: Array | None, end: Array | None) -> dict[str, Any] | None:
    if start is None or end is None:
        return None
    errors, before = landmark_errors(forward, start, end), np.linalg.norm(end - start, axis=1)
    figures = {"mean_mm": errors.mean(), "sd_mm": errors.std(), "max_mm": errors.max(), "before_mm": before.mean()}
    return {name: round(float(value), 4) for name, value in figures.items()} | {"errors_mm": errors.round(3).tolist()}
