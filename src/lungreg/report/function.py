"""The page for lung function."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from lungreg.anatomy import Chest
from lungreg.geometry import Deformation, Image
from lungreg.pair import Pair
from lungreg.report.cover import Cover
from lungreg.report.layers import DEEP_BREATH, Layer, jacobian_layer, skipped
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
    some, ends = skipped(prm, MOST_MAP_VOXELS), (min(labels.values()), max(labels.values()))
    return Layer(
        "Response map",
        Volume(some.voxels, some.grid, Scale(ends, ends), is_labels=True),
        tuple(
            (float(np.clip(label + side, *ends)), *KEY[name][1], OPACITY)
            for name, label in labels.items()
            for side in (-0.49, 0.49)
        ),
        "1 is normal, 2 fSAD, 3 emphysema, 4 unclassified, 5 unsettled, and 6 not in both scans.",
        decimals=0,
    )


def function_report(chests: Pair[Chest], forward: Deformation, prm: Image, cover: Cover, /, **record: Any) -> str:
    """The expiration is the fixed scan, and `record` is what `function.json` holds."""
    named = {"Expiration": chests.fixed, "Inspiration": chests.moving}
    expiration, inspiration = shown_scans({**named})
    lungs = Image(chests.fixed.lungs, chests.fixed.grid)
    swelling = replace(jacobian_layer(forward, lungs, "local volume, inspiration over expiration."), stops=DEEP_BREATH)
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
        map_stills=[still.with_layer(layers[0]) for still in plain],
        swelling=swelling,
        swelling_stills=[still.with_layer(swelling) for still in plain],
        **record,
    )
