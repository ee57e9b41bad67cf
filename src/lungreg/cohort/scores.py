"""The figures that the papers report for one pair, and for a set of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lungreg.geometry import Deformation, Grid, Image
from lungreg.geometry.grid import Array


def landmark_scores(forward: Deformation, start: Array, end: Array, moving: Grid) -> dict[str, Any]:
    """Plain, and with each mapped point snapped to the moving scan's nearest voxel."""
    mapped = np.where(forward.grid.contains(start)[:, None], forward.map_points(start), start)  # as ITK maps
    snapped = moving.index_to_world(moving.world_to_index(mapped).round())
    scores: dict[str, Any] = {"points": len(start)}
    for name, points in (("before", start), ("error", mapped), ("snapped", snapped)):
        errors = np.linalg.norm(points - end, axis=1)
        scores |= {f"{name}_mm": float(errors.mean()), f"{name}_sd": float(errors.std())}
    return scores


def mask_scores(forward: Deformation, fixed: Image, moving: Image) -> dict[str, Any]:
    """Lung Dice, and the share of the lungs' nodes with a Jacobian of zero or less."""
    warped = forward.warp(moving, fixed.grid, labels=True).voxels
    on_field = Deformation(0 * forward.vectors, forward.grid).warp(fixed, forward.grid, labels=True).voxels > 0
    return {
        "dice": 2
        * np.count_nonzero(warped * fixed.voxels)
        / (np.count_nonzero(warped) + np.count_nonzero(fixed.voxels)),
        "folded_percent": 100 * float((forward.jacobian().numpy()[on_field] <= 0).mean()),
    }


def overall(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Each figure's mean over the cases; each deviation is that of all their landmarks together."""
    total: dict[str, Any] = {"case": "mean"}
    for name in ("before_mm", "error_mm", "snapped_mm", "dice", "folded_percent", "folded_cells", "seconds"):
        if values := [row[name] for row in rows if name in row]:
            total[name] = float(np.mean(values))
    marked = [row for row in rows if "points" in row]
    for name in ("before", "error", "snapped") if marked else ():
        counts, means, spreads = np.array([[row["points"], row[f"{name}_mm"], row[f"{name}_sd"]] for row in marked]).T
        about = means - np.average(means, weights=counts)
        total[f"{name}_sd"] = float(np.sqrt(np.average(spreads**2 + about**2, weights=counts)))
    return total


def impedance(rows: Sequence[dict[str, Any]]) -> dict[str, float]:
    """CDIDN's three measures (section 4.2.2), in mm; less is better."""
    marked = sorted((row for row in rows if "points" in row), key=lambda row: row["before_mm"])
    if len(marked) < 2:
        return {}
    return {
        "largest_less_smallest_motion": marked[-1]["error_mm"] - marked[0]["error_mm"],
        "deviation_within_cases": float(np.mean([row["error_sd"] for row in marked])),
        "deviation_over_all_cases": overall(marked)["error_sd"],
    }
