"""The one way through: segment, align, network, refine, join, invert, check.

Every command, bundle and task reads its scans, calls `segment_all` and `register_runs`, and saves what they give.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from tqdm import tqdm

from lungreg.anatomy import Chest
from lungreg.geometry import Deformation, Image, SplitField
from lungreg.pair import Pair
from lungreg.registration.checks.body import dragged_bones
from lungreg.registration.checks.doubts import largest_doubts
from lungreg.registration.checks.measures import measure
from lungreg.registration.checks.verdict import coverage_in_words, judge
from lungreg.registration.fields import FORWARD_MM, forward_grid, inverse_field, lung_nodes
from lungreg.registration.guides import steered
from lungreg.registration.inputs import Inputs
from lungreg.registration.options import Options
from lungreg.registration.result import Registration
from lungreg.registration.rigid import rigid_match
from lungreg.registration.solver.align import align, candidate_alignments
from lungreg.registration.solver.body import body_pyramid, solve_body
from lungreg.registration.solver.join import join
from lungreg.registration.solver.lost_lung import with_shared_lungs
from lungreg.registration.solver.lungs import (
    finished_lungs,
    fitted_alignment,
    lung_pyramid,
    rough_lungs,
    rough_lungs_from,
)
from lungreg.registration.solver.pyramid import Pyramid
from lungreg.runtime.clock import Clock
from lungreg.runtime.devices import explaining_full_device
from lungreg.runtime.precision import full_precision
from lungreg.runtime.threads import side_by_side, together

Revision = Callable[[list[Deformation]], list[Deformation]]


@dataclass(frozen=True)
class _Forward:
    """The field from fixed to moving, and the network's own estimate and the wall's own field, all on the CPU."""

    field: Deformation
    estimate: Deformation | None
    network_share: float | None
    wall: Deformation | None


def register_pair(
    inputs: Inputs, options: Options, clock: Clock, rigid: bool = False, chests: Sequence[Chest] | None = None
) -> Registration:
    """Register two scans that have been read, and score their landmarks.

    `rigid` keeps only the bones' match. `chests` are the scans, if they are already segmented.
    """
    fixed, moving = chests or segment_all(inputs.scans, inputs.masks, clock)
    guides = inputs.guides
    steer = (lambda fields: [steered(fields[0], guides)]) if guides else None
    (result,) = register_runs(fixed, [[moving]], options, clock, revise=steer)
    if guides:
        result = replace(result, options=result.options | {"guides": np.stack(guides, 1).round(3).tolist()})
    with clock.stage("check"):
        result = result.as_rigid() if rigid else result
        return result.scored_at(inputs.landmarks) if inputs.landmarks else result


def segment_all(scans: Sequence[Image], masks: Sequence[Image | None], clock: Clock) -> list[Chest]:
    """Each scan with its lungs: the user's mask where there is one."""
    with clock.stage("register"):
        return side_by_side(lambda given: Chest.of(*given), zip(scans, masks, strict=True))


@full_precision
def register_runs(
    fixed: Chest, runs: Sequence[Sequence[Chest]], options: Options, clock: Clock, revise: Revision | None = None
) -> list[Registration]:
    """Register moving scans to a fixed one.

    Args:
        runs: The moving scans. Within a run, each starts from the field of the one before it, as phases can.
        revise: May change all the forward fields together, before they are inverted and checked.

    Returns:
        A result for each moving scan, run after run.
    """
    pairs = [Pair(fixed, moving) for moving in chain(*runs)]
    with clock.stage("register"), explaining_full_device():
        found = _forward_fields(fixed, runs, options)
        fields = [one.field for one in found]
        fields = revise(fields) if revise else fields
        inverses = side_by_side(
            lambda n: inverse_field(fields[n].to(options.torch_device), pairs[n]).to("cpu"), range(len(pairs))
        )

    def check(n: int) -> Registration:
        return _checked(pairs[n], found[n], Pair(fields[n], inverses[n]), options, clock)

    with clock.stage("check"):
        return side_by_side(check, range(len(pairs)))


def _pyramids(chest: Chest, options: Options) -> dict[str, Pyramid]:
    """What the solver will compare, by part."""
    pyramids = {}
    if options.refine:
        pyramids["lungs"] = lung_pyramid(chest, options.torch_device, options.precise)
    if options.region == "thorax":
        pyramids["body"] = body_pyramid(chest, options.torch_device)
    return pyramids


def _forward_fields(fixed: Chest, runs: Sequence[Sequence[Chest]], options: Options) -> list[_Forward]:
    # The first scans are prepared side by side; the others in their turn, so that few pyramids exist at once.
    first = [fixed, *(run[0] for run in runs)]
    prepared = dict(zip(first, side_by_side(lambda chest: _pyramids(chest, options), first), strict=True))
    of_fixed, count = prepared.pop(fixed), sum(map(len, runs))

    def along(run: Sequence[Chest]) -> list[_Forward]:
        found: list[_Forward] = []
        for moving in run:
            of_moving = prepared.pop(moving, None) or _pyramids(moving, options)
            shared = with_shared_lungs(Pair(fixed, moving))
            of_shared = of_fixed if shared is fixed else _pyramids(shared, options)
            pyramids = {part: Pair(of_shared[part], of_moving[part]) for part in of_fixed}
            found.append(_forward_field(Pair(shared, moving), pyramids, options, found[-1].field if found else None))
            progress.update()
        return found

    with tqdm(desc="scans", total=count, disable=None if count > 1 else True, leave=False) as progress:
        return list(chain(*side_by_side(along, runs)))


def _network_share(chest: Chest, aligned: SplitField, estimate: SplitField, final: SplitField) -> float:
    """How much of the lungs' way from the alignment to the final field the estimate had gone, from 0 to 1."""
    start, guess, end = (field.whole().map_points(chest.lung_points) for field in (aligned, estimate, final))
    left_mm, whole_mm = (np.linalg.norm(end - points, axis=1).mean() for points in (guess, start))
    return round(float(np.clip(1 - left_mm / (whole_mm + 1e-6), 0, 1)), 3)


def _forward_field(
    chests: Pair[Chest], pyramids: dict[str, Pair[Pyramid]], options: Options, neighbour: Deformation | None
) -> _Forward:
    """Align, run the network, refine, and join the lungs to the body without folds."""
    fixed, device = chests.fixed, options.torch_device
    affine = align(*chests)
    aligned = SplitField.of_affine(affine, fixed.grid.covering(fixed.corners, FORWARD_MM), device)

    estimate = None
    if model := options.model:
        estimate = model.estimate(chests, fitted_alignment(chests, device) if model.fits_alignment else affine)
    rough, from_estimate = estimate or aligned, True
    if options.refine and neighbour and not estimate and not candidate_alignments(*chests):
        rough = rough_lungs_from(pyramids["lungs"], SplitField.of(neighbour.to(device), affine))
    elif options.refine:
        rough, from_estimate = rough_lungs(chests, pyramids["lungs"], aligned, estimate)

    def finish_lungs() -> SplitField:
        return finished_lungs(pyramids["lungs"], rough, options.precise) if options.refine else rough

    wall = None
    if options.region == "thorax":
        lungs, (wall, viscera) = together(
            finish_lungs, lambda: solve_body(fixed, pyramids["body"], rough, options.precise)
        )
        grid = forward_grid(fixed, lungs.grid, options.precise)
        field = join(chests, grid, lungs=lungs.whole(), viscera=viscera, wall=wall)
    else:
        lungs = finish_lungs()
        grid = forward_grid(fixed, lungs.grid, options.precise)
        field = lungs.whole().on(grid).unfolded(hold=lung_nodes(fixed, grid, lungs.residual))
    share = None if estimate is None else from_estimate * _network_share(fixed, aligned, estimate, lungs)
    return _Forward(field.to("cpu"), estimate.whole().to("cpu") if estimate else None, share, wall and wall.to("cpu"))


def _checked(
    chests: Pair[Chest], found: _Forward, fields: Pair[Deformation], options: Options, clock: Clock
) -> Registration:
    """`fields` are the forward one, as it may have been revised, and its inverse."""
    (forward, inverse), whole_body = fields, options.region == "thorax"
    dragged = dragged_bones(chests.fixed, found.field, found.wall) if found.wall else None
    quality, confidence = measure(chests, forward, inverse, whole_body, dragged)
    doubts = largest_doubts(chests.fixed, confidence)
    verdict, reasons = judge(quality, doubts, options.refine)
    return Registration(
        fixed=chests.fixed.source,
        moving=chests.moving.source,
        forward=forward,
        inverse=inverse,
        verdict=verdict,
        reasons=reasons,
        covers=coverage_in_words(quality),
        checked="body" if whole_body else "lungs",
        coverages=Pair(*(chest.coverage for chest in chests)),
        rigid=rigid_match(chests, found.wall or forward, on_bones=whole_body),
        doubts=doubts,
        estimate=found.estimate,
        wall=found.wall,
        network_share=found.network_share,
        chests=chests,
        quality=quality,
        coarse_confidence=confidence,
        options=options.record() | {"fixed_mask": chests.fixed.has_own_mask, "moving_mask": chests.moving.has_own_mask},
        clock=clock,
    )
