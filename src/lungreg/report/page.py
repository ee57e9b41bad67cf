"""Filling the templates, and pictures as data URLs."""

from __future__ import annotations

import base64
import io
from typing import Any

import jinja2
import numpy as np
import PIL.Image

from lungreg import __version__
from lungreg.geometry.grid import Array

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("lungreg.report"), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
)


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(version=__version__, **values)


def picture(values: Array, low: float = 0, high: float = 1, lossless: bool = False) -> str:
    """Grey (H, W) or colour (H, W, 3) values between `low` and `high`, as a data URL."""
    pixels = (np.clip((values - low) * (255 / (high - low)), 0, 255) + 0.5).astype(np.uint8)
    buffer, form = io.BytesIO(), "png" if lossless else "jpeg"
    PIL.Image.fromarray(pixels).save(buffer, form, quality=80)
    return f"data:image/{form};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def chart(series: list[dict[str, Any]], x_title: str, y_title: str, from_zero: bool = False) -> dict[str, Any]:
    """Series of `name`, `x` and `y`, scaled to the unit square with round ticks, for the `chart` macro."""
    result: dict[str, Any] = {"x_title": x_title, "y_title": y_title, "series": [dict(one) for one in series]}
    for axis in "xy":
        values = np.concatenate([one[axis] for one in series] + [[0]] * (from_zero and axis == "y"))
        span = float(np.ptp(values)) or 1.0
        step = min(s for s in 10 ** np.floor(np.log10(span / 5)) * np.array([1, 2, 5, 10]) if span / s <= 6)
        first = np.floor(values.min() / step)
        ticks = step * np.arange(first, max(np.ceil(values.max() / step), first + 1) + 1)
        result[f"{axis}_ticks"] = [(n / (len(ticks) - 1), f"{tick + 0:.6g}") for n, tick in enumerate(ticks)]
        for one in result["series"]:
            one[axis] = ((np.asarray(one[axis]) - ticks[0]) / np.ptp(ticks)).round(4).tolist()
    return result
