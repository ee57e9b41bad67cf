"""A request's options, in the forms that viewers send them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lungreg.errors import InputError

Request = dict[str, Any]


def selected(request: Request, option: str) -> str | None:
    """OHIF sends a drop-down that was not touched whole, and that stands for its first entry."""
    value = request.get(option)
    value = next(iter(value), None) if isinstance(value, list | dict) else value
    return None if value in (None, "") else str(value)


def choice(request: Request, option: str, choices: Sequence[str]) -> str:
    """The first choice is the default."""
    value = selected(request, option) or choices[0]
    if value not in choices:
        raise InputError(f'The option {option} is "{value}"; expected one of {", ".join(choices)}.')
    return value


def is_on(request: Request, option: str, default: bool) -> bool:
    return str(request.get(option, default)).lower() not in ("false", "0")
