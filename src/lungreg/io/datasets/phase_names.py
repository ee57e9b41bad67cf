"""Reading the phase of the breath from what a scanner calls a series."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

STATED, BARE, DOUBTFUL = range(3)  # how surely a percentage is a phase: "T=40%", "40%", "40% ASIR"
_FEWEST_TO_TRUST_DOUBTFUL = 3  # series that differ in it; two may be one scan at two strengths
FEWEST_ALIKE = 3  # series whose shared wording marks them as the phases, though none gives a percentage
_FEWEST_TO_SHOW_TIME = 5  # fewer amplitudes may by chance share no percentage

_BREATH = r"(?:(?:end|max)[ _-]?)?(?:in|ex)(?:hale|halation|sp\w*|p|piration)?(?![a-z])"
_PERCENT = re.compile(
    r"(?<!\d)(?<!\d\.)(\d{1,3}(?:[.,]\d+)?) ?%(?: ?(in|ex)(?:hale|halation|sp\w*|p|piration)?(?![a-z]))?", re.I
)
_DIRECTION_BEFORE = re.compile(r"(?<![a-z])(in|ex)(?:hale|halation|sp[a-z]*|p|piration)?[ _:=-]*$", re.I)
_STATED_BEFORE = re.compile(r"(?<![a-z])(t ?=|gated|trigger[ _]delay|phase)[ ,:=_]*$", re.I)
_STATED_AFTER = re.compile(rf"[ (_-]*{_BREATH}", re.I)
_DOUBTFUL_BEFORE = re.compile(r"(?<![a-z])(asir(.?v)?|idose|veo)[ :=_-]*$", re.I)
_DOUBTFUL_AFTER = re.compile(r"[ _-]*(asir|idose|veo|dose|isodose)", re.I)
# GE follows the phase by the range of phases that its slices really have: "T=50%,PR=44% -> 54%".
_GE_RANGE = re.compile(r"(?<![a-z])PR ?= ?[\d.]+ ?%(\W{1,4}[\d.]+ ?%)?", re.I)
# A range starts with a percentage or a round number, unlike "Br40 - 30%" or "Thorax 3 - 30%".
_RANGE = re.compile(r"(?<![a-z\d.])(?:(\d+(?:\.0)?) ?%|(\d?0(?:\.0)?)) ?(?:->?|to) ?(\d+)(?:\.0)? ?%", re.I)
_SUMMARY = re.compile(
    r"(?<![a-z])(t?-?(mip|(min|max|avg|ave)-?ip)|avg|ave|average|aip|mean|untagged"
    r"|(average|maximum|minimum)[ _]?intensity\w*)(?![a-z])",
    re.I,
)
_TEXT_TAGS = ("ImageComments", "SeriesDescription", "DoseComment")


@dataclass(frozen=True)
class Percentage:
    label: str
    certainty: int


def is_summary(text: str) -> bool:
    """Whether this names an average, a projection or an unsorted scan."""
    return bool(_SUMMARY.search(text))


def phase_range(text: str) -> tuple[float, float] | None:
    """The first and last percentage of a name such as "0 - 75 %": a series of all phases, or their average.

    A range that wraps around the cycle, as "90%-10%" does, ends over 100.
    """
    match = _RANGE.search(_GE_RANGE.sub(" ", text))
    if match is None or _DOUBTFUL_BEFORE.search(match.string[: match.start()]):
        return None
    first, last = float(match[1] or match[2]), float(match[3])
    if first > last and match[1]:
        return first, last + 100
    return (first, last) if first < last else None


def labels_over(span: tuple[float, float], count: int) -> list[str]:
    """So many phases, evenly over a `phase_range`."""
    percents = np.linspace(*span, count).round().astype(int)
    return [f"{percent:02}" for percent in (percents % 100 if span[1] > 100 else percents)]


def _percentages(text: str) -> list[Percentage]:
    text = _GE_RANGE.sub(" ", text)
    text = _RANGE.sub(" ", text) if phase_range(text) else text
    found = []
    for match in _PERCENT.finditer(text):
        before, after, value = text[: match.start()], text[match.end() :], float(match[1].replace(",", "."))
        prefix = _DIRECTION_BEFORE.search(before)
        direction = match[2] or (prefix[1] if prefix else "")
        stated = match[2] or _STATED_BEFORE.search(before) or _STATED_AFTER.match(after)
        doubtful = _DOUBTFUL_BEFORE.search(before) or _DOUBTFUL_AFTER.match(after)
        if value <= 100:
            label = f"{round(value):02}{direction.title()}"
            found.append(Percentage(label, STATED if stated else DOUBTFUL if doubtful else BARE))
    return found


def percentages_in(header: Any) -> list[Percentage]:
    """All that may be the phase in a DICOM header, the surest first."""
    if header.get("NominalPercentageOfRespiratoryPhase") is not None:
        return [Percentage(f"{round(header.get('NominalPercentageOfRespiratoryPhase')):02}", STATED)]
    found = [one for tag in _TEXT_TAGS for one in _percentages(str(header.get(tag) or ""))]
    return sorted(found, key=lambda one: one.certainty)


def label_of(header: Any) -> str | None:
    """The phase that a DICOM header states: "50", or "60Ex" where the scanner sorts by amplitude."""
    return next((one.label for one in percentages_in(header) if one.certainty != DOUBTFUL), None)


def without_phase(description: str) -> str:
    """What the phases of one reconstruction share."""
    return _PERCENT.sub("%", _GE_RANGE.sub("", description))


def wording(header: Any) -> str:
    """The words of a description, without its numbers and all that tells one phase from another."""
    text = re.sub(r"%[A-Z]\b", " ", without_phase(str(header.get("SeriesDescription") or "")))
    return " ".join(re.findall(r"[^\W\d_]+", re.sub(rf"(?<![a-z]){_BREATH}", " ", text, flags=re.I))).casefold()


def labels_of(headers: Sequence[Any]) -> list[str | None]:
    """`label_of` for series that lie together. Among those worded alike, the phase is the percentage that differs."""
    found = [percentages_in(header) for header in headers]
    forms = [(wording(header), len(percentages)) for header, percentages in zip(headers, found, strict=True)]
    labels = [label_of(header) for header in headers]
    for form in set(forms):
        alike = [n for n, one in enumerate(forms) if one == form]
        for column in zip(*(found[n] for n in alike), strict=True):
            fewest = _FEWEST_TO_TRUST_DOUBTFUL if column[0].certainty == DOUBTFUL else 2
            if len({one.label for one in column}) >= fewest:
                for n, one in zip(alike, column, strict=True):
                    labels[n] = one.label
                break
    return labels


def without_direction(label: str) -> str:
    return re.sub(r"(?<=\d)(In|Ex)$", "", label)


def on_one_scale(labels: Sequence[str]) -> list[str]:
    """One 4D-CT's labels, all as amplitudes or all as times.

    "50% Ex" is an amplitude beside "50% In", but beside "40%" and "60%" it is a time with a remark.
    """
    times = [without_direction(label) for label in labels]
    plain = set(labels) & set(times)
    if plain <= {"00", "100"} and len(labels) - len(plain) >= 2:
        directions = [label[-2:] for label in sorted(labels, key=lambda label: int(without_direction(label)))]
        turns = sum(one != following for one, following in pairwise(directions))
        is_time = len(set(times)) == len(times) >= _FEWEST_TO_SHOW_TIME and "100" not in times and turns <= 2
        if not is_time:
            return [f"{label}In" if label in plain else label for label in labels]
    return times


def bare_percentages(descriptions: Sequence[str]) -> list[int] | None:
    """The phases in "T00", "T50" or "CT_50_Ex": numbers that differ, are multiples of five, and start at zero."""
    numbers = [[int(number) for number in re.findall(r"\d+", text)] for text in descriptions]
    for column in zip(*numbers, strict=False):
        if len(set(column)) == len(column) and 0 in column and all(n % 5 == 0 and n < 100 for n in column):
            return list(column)
    return None


def place_in_cycle(label: str) -> float:
    """In percent. Amplitude labels rise through inhalation, then fall."""
    percent = float(without_direction(label))
    return percent / 2 if label.endswith("In") else 100 - percent / 2 + 0.01 if label.endswith("Ex") else percent
