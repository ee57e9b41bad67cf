"""The table: a row of figures for each region."""

from __future__ import annotations

from typing import Any

import numpy as np

from lungreg.anatomy.hounsfield import EMPHYSEMA_HU, TRAPPED_AIR_HU
from lungreg.function.lungs import Lungs
from lungreg.function.response import CLASSES, UNSEEN, UNSETTLED
from lungreg.geometry import Image
from lungreg.geometry.grid import Array
from lungreg.pair import Pair
from lungreg.runtime.threads import together

TABLE = "function.csv"
COLUMNS = (
    *("region", "inspiration_ml", "expiration_ml", "laa950_percent", "laa856_percent", "perc15_hu"),
    *("inspiration_mean_hu", "expiration_mean_hu", "mean_density_ratio"),
    *(f"prm_{name}_percent" for name in CLASSES),
    *("doubtful_percent", "unsettled_percent", "unseen_percent", "jacobian_mean", "jacobian_sd", "anisotropy_mean"),
    *(f"inspired_{name}_percent" for name in CLASSES),
)
Row = dict[str, Any]


def _percent(chosen: Array) -> float:
    return float(100 * np.count_nonzero(chosen) / len(chosen))


def _inspired(hu: Array) -> Row:
    return {
        "laa950_percent": _percent(hu < EMPHYSEMA_HU),
        "perc15_hu": float(np.percentile(hu, 15)),
        "inspiration_mean_hu": float(hu.mean(dtype=np.float64)),
    }


def _expired(hu: Array) -> Row:
    return {"laa856_percent": _percent(hu < TRAPPED_AIR_HU), "expiration_mean_hu": float(hu.mean(dtype=np.float64))}


def _matched(labels: Array, doubtful: Array, jacobian: Array, anisotropy: Array) -> Row:
    """The classes are counted wherever they are settled, and the strain only where the field is trusted."""
    apart = {"doubtful": doubtful, "unsettled": labels == UNSETTLED, "unseen": labels == UNSEEN}
    row = {f"{name}_percent": _percent(chosen) for name, chosen in apart.items()}
    classed = labels < UNSETTLED
    if classed.any():
        for prefix, weights in (("prm", None), ("inspired", jacobian[classed])):
            volumes = np.bincount(labels[classed], weights, UNSETTLED)
            row |= {f"{prefix}_{name}_percent": float(100 * volumes[n] / volumes.sum()) for name, n in CLASSES.items()}
    trusted = classed & ~doubtful
    if trusted.any():
        row["jacobian_mean"], row["jacobian_sd"] = float(jacobian[trusted].mean()), float(jacobian[trusted].std())
        row["anisotropy_mean"] = float(anisotropy[trusted].mean())
    return row


def region_rows(
    lungs: Pair[Lungs], lobes: list[int], prm: Array, doubtful: Array, strain: tuple[Image, Image]
) -> list[Row]:
    """A figure that a region has no voxels for is None."""
    expiration, inspiration = lungs

    def of_inspiration() -> dict[str, Row]:
        hu, ml = inspiration.hu[inspiration.inside], inspiration.grid.voxel_ml
        parts = {name: hu[chosen] for name, chosen in inspiration.regions(lobes).items()}
        return {
            name: {"inspiration_ml": len(part) * ml} | (_inspired(part) if len(part) else {})
            for name, part in parts.items()
        }

    def of_expiration() -> dict[str, Row]:
        volumes = expiration.hu, prm, doubtful, *(image.on(expiration.grid).voxels for image in strain)
        values, rows = [volume[expiration.inside] for volume in volumes], {}
        for name, chosen in expiration.regions(lobes).items():
            hu, *matched = (one[chosen] for one in values)
            rows[name] = {"expiration_ml": len(hu) * expiration.grid.voxel_ml}
            rows[name] |= _expired(hu) | _matched(*matched) if len(hu) else {}
        return rows

    inspired, expired = together(of_inspiration, of_expiration)
    rows = [dict.fromkeys(COLUMNS) | {"region": name} | inspired[name] | expired[name] for name in inspired]
    for row in rows:
        if row["inspiration_mean_hu"] and row["expiration_mean_hu"] is not None:
            row["mean_density_ratio"] = row["expiration_mean_hu"] / row["inspiration_mean_hu"]
    return rows
