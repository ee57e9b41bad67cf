"""The page for lung function."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from lungreg.anatomy import Chest
from lungreg.geometry import Deformation, Image
from lungreg.pair import Pair
from lungreg.report.cover import Cover
from lungreg.report.layers import Layer, jacobian_layer
from lungreg.report.page import render
from lungreg.report.pair import through_a_lung
from lungreg.report.scans import shown_scans
from lungreg.report.scene import Frame, Place, Scene
from lungreg.report.stills import Still, cuts_through
from lungreg.report.volumes import Scale, Volume

# Green, yellow and red are the map's colours in the literature.
KEY = {
    "normal": ("Normal", (26, 150, 65)),
    "fsad": ("Small-airways disease (fSAD)", (255, 221, 51)),
    "emphysema": ("Emphysema", (215, 25, 28)),
    "unclassified": ("Unclassified", (190, 120, 235)),
    "unsettled": ("Unsettled: the field is doubtful", (70, 140, 255)),
    "unseen": ("Not in both scans", (200, 200, 200)),
}
VIEWS = {"fixed": "Expiration", "moving": "Inspiration", "overlay": "Overlay", "both": "Side by side"}
OPACITY = 0.55
MOST_MAP_VOXELS = 4e6


def _map_layer(prm: Image, labels: dict[str, int]) -> Layer:
    """The viewer interpolates, so it gets just the three classes that have an order."""
    strides = np.ones(3, int)
    while np.prod(prm.grid.shape / strides) > MOST_MAP_VOXELS:
        strides[np.argmin(strides * prm.grid.spacing)] += 1
    some = prm.voxels[:: strides[0], :: strides[1], :: strides[2]]
    shown = {labels[name]: KEY[name][1] for name in ("normal", "fsad", "emphysema")}
    low, high = min(shown), max(shown)
    return Layer(
        "Response map",
        Volume(some * (some <= high), prm.grid.window([0, 0, 0], some.shape, strides), Scale((low, high), (low, high))),
        tuple(
            (float(np.clip(at + side, low, high)), *rgb, OPACITY) for at, rgb in shown.items() for side in (-0.49, 0.49)
        ),
        "Green (1) is normal, yellow (2) fSAD and red (3) emphysema. Other lung has no colour here.",
        decimals=0,
    )


def _with_map(still: Still, prm: Image, labels: dict[str, int]) -> Still:
    """Every class, by the nearest voxel."""
    colours = np.zeros((max(labels.values()) + 1, 4))
    for name, label in labels.items():
        colours[label] = *KEY[name][1], OPACITY
    index = prm.grid.world_to_index(still.cut.points().permute(1, 2, 0).numpy()).round().astype(int)
    inside = np.asarray(((index >= 0) & (index < prm.grid.shape)).all(-1))
    shown = colours[prm.voxels[tuple(np.moveaxis(index * inside[..., None], -1, 0))] * inside]
    return replace(still, pixels=still.pixels + shown[..., 3:] * (shown[..., :3] - still.pixels))


def function_report(chests: Pair[Chest], forward: Deformation, prm: Image, cover: Cover, /, **record: Any) -> str:
    """The expiration is the fixed scan, and `record` is what `function.json` holds."""
    named = {"Expiration": chests.fixed, "Inspiration": chests.moving}
    expiration, inspiration = shown_scans({**named})
    swelling = jacobian_layer(
        forward, Image(chests.fixed.lungs, chests.fixed.grid), "local volume, inspiration over expiration."
    )
    layers = [_map_layer(prm, record["labels"]), swelling]
    start = Place("", through_a_lung(chests.fixed), "fixed", layer=layers[0].name)
    frame = Frame(expiration, inspiration, forward, layers, shift=chests.moving.centre - chests.fixed.centre)
    plain = [Still.of(cut, expiration.at(cut.points())) for cut in cuts_through(expiration, start.point)]
    return render(
        "function.html",
        cover,
        cover.identities({name: chest.source for name, chest in named.items()}),
        Scene([frame], start, VIEWS),
        key=[(title, f"rgb{rgb}") for title, rgb in KEY.values()],
        map_stills=[_with_map(still, prm, record["labels"]) for still in plain],
        swelling=swelling,
        swelling_stills=[still.with_layer(swelling) for still in plain],
        **record,
    )
