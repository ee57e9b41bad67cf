"""Which of a DICOM export's series are the phases of one 4D-CT."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from operator import methodcaller
from typing import Any

from lungreg.errors import InputError
from lungreg.io.datasets import phase_names as names
from lungreg.io.dicom.series import Series, matching
from lungreg.io.dicom.strays import PASS_TAGS, by_position

_RECONSTRUCTION_TAGS = ("StudyInstanceUID", "ConvolutionKernel", "SliceThickness", "PixelSpacing", "Rows")


@dataclass(frozen=True, eq=False)
class Phase:
    series: Series
    label: str | None

    @property
    def header(self) -> Any:
        return self.series.headers[0]


def _has_several_passes(series: Series) -> bool:
    return len(by_position(series.headers)) < len(series.once.headers)


def _why_no_phase(series: Series) -> str | None:
    kinds = " ".join([series.description, *map(str, list(series.headers[0].get("ImageType") or [])[2:])])
    if series.modality != "CT":
        return f"{series.modality}, not CT"
    if series.is_scout:
        return "a scout"
    unnamed = names.label_of(series.headers[0]) is None
    if names.is_summary(kinds) or (unnamed and names.phase_range(kinds) and not _has_several_passes(series)):
        return "an average, a projection or unsorted"
    if unnamed and "cine" in series.description.casefold() and _has_several_passes(series):
        return "raw cine images, not yet sorted into phases"
    return None


def _passes(series: Series) -> list[Series]:
    """A series that passes through each slice several times, as one series for each pass."""
    keys: list[Callable[[Any], Any]] = [names.label_of, *(methodcaller("get", tag) for tag in PASS_TAGS)]
    places = by_position(series.once.headers)
    for key in keys:
        values = {key(header) for header in series.headers}
        if None not in values and all(len(here) == len(set(map(key, here))) == len(values) for here in places):
            return [Series([h for h in series.once.headers if key(h) == value], True) for value in sorted(values)]
    # Where nothing moves, two phases' slices are alike without being repeats.
    for headers in (series.headers, series.once.headers):
        places = by_position(sorted(headers, key=lambda header: int(header.get("InstanceNumber") or 0)))
        if len(set(map(len, places))) == 1:
            return [Series(list(one), True) for one in zip(*places, strict=True)]
    raise InputError(f"The series {series} holds several phases, but some lack slices. Export it again.")


def _phases_within(series: Series) -> list[Phase]:
    passes = _passes(series)
    labels = names.labels_of([one.headers[0] for one in passes])
    if None in labels or len(set(labels)) < len(labels):
        span = names.phase_range(series.description)
        labels = list(names.labels_over(span, len(passes))) if span else [None] * len(passes)
    return [Phase(*one) for one in zip(passes, labels, strict=True)]


def _grouped(phases: list[Phase], key: Callable[[Phase], Hashable]) -> list[list[Phase]]:
    groups = defaultdict(list)
    for phase in phases:
        groups[key(phase)].append(phase)
    return list(groups.values())


def _has_a_phase_twice(phases: list[Phase]) -> bool:
    return len({phase.label for phase in phases}) < len(phases)


def _settings(phase: Phase) -> Hashable:
    return tuple(str(phase.header.get(tag)) for tag in _RECONSTRUCTION_TAGS)


def _reconstructions(phases: list[Phase]) -> list[list[Phase]]:
    """Labelled series by their wording, and then, while a phase is there twice, by ever finer differences."""
    seen: Counter[str | None] = Counter()

    def turn(phase: Phase) -> int:
        seen[phase.label] += 1
        return seen[phase.label]

    groups = _grouped(phases, lambda phase: names.wording(phase.header))
    for key in (_settings, lambda phase: names.without_phase(phase.series.description), turn):
        finer = []
        for group in groups:
            seen.clear()
            parts = _grouped(group, key) if _has_a_phase_twice(group) else [group]
            finer += parts if max(map(len, parts)) > 1 else [group]
        groups = finer
    return groups


def _with_lone_phases(groups: list[list[Phase]]) -> list[list[Phase]]:
    """A series that is worded unlike any other joins a 4D-CT only if it plainly states a phase that this lacks."""
    whole = [group for group in groups if len(group) > 1]
    lone = [group[0] for group in groups if len(group) == 1]
    if not whole:
        return [lone] if len(lone) > 1 else []
    stated = [phase for phase in lone if names.percentages_in(phase.header)[0].certainty == names.STATED]
    return [group + [one for one in stated if one.label not in {p.label for p in group}] for group in whole]


def _worded_alike(phases: list[Phase]) -> list[list[Phase]]:
    """Where no series gives a percentage, "Phase 1" to "Phase 10" still stand apart from a free-breathing scan."""
    groups = _grouped(phases, lambda phase: names.wording(phase.header))
    return [group for group in groups if len(group) >= names.FEWEST_ALIKE] or [phases]


def _candidates(found: list[Series], by_name: bool) -> list[list[Phase]]:
    """The 4D-CTs among the series. Those that name their phases come before any that do not."""
    several = [series for series in found if _has_several_passes(series)]
    single = [series.once for series in found if not any(series is other for other in several)]
    phases = [Phase(*one) for one in zip(single, names.labels_of([s.headers[0] for s in single]), strict=True)]
    if by_name and not several:
        return [phases]
    named = [s for s in several if names.label_of(s.headers[0]) or names.phase_range(s.description)]
    labelled = _with_lone_phases(_reconstructions([phase for phase in phases if phase.label]))
    return labelled + list(map(_phases_within, named)) or list(map(_phases_within, several)) or _worded_alike(phases)


def _choice(candidates: list[list[Phase]], wanted: str | None) -> list[Phase]:
    chosen = candidates
    if wanted is not None:
        matches = matching([phase.series for group in candidates for phase in group], wanted)
        chosen = [group for group in candidates if any(p.series is match for p in group for match in matches)]
    if len(chosen) == 1:
        return chosen[0]
    listing = "; ".join(f"{len(group)} phases like series {group[0].series}" for group in chosen or candidates if group)
    problem = f"{len(chosen)} 4D-CTs or reconstructions" if chosen else f'no phase in a series "{wanted}", only'
    raise InputError(f"The export holds {problem}: {listing}. Pick one with --series and that number.")


def choose_phases(found: list[Series], wanted: Sequence[str], aside: list[str]) -> list[Phase]:
    """The phases among the series. `aside` gets a line for each other series.

    Args:
        wanted: Nothing; one number, UID or description, which picks its whole 4D-CT; or one for each phase.
    """
    if len(wanted) > 1:
        picked = [matching(found, text) for text in wanted]
        if lacking := [text for text, matches in zip(wanted, picked, strict=True) if not matches]:
            raise InputError(f'There is no series "{lacking[0]}", only: {"; ".join(map(str, found))}.')
        found = [series for series in found if any(series is match for matches in picked for match in matches)]
    reasons = [_why_no_phase(series) for series in found]
    usable = [series for series, reason in zip(found, reasons, strict=True) if reason is None]
    phases = _choice(_candidates(usable, by_name=len(wanted) > 1), wanted[0] if len(wanted) == 1 else None)
    used = {id(header) for phase in phases for header in phase.series.headers}
    for series, reason in zip(found, reasons, strict=True):
        if not any(id(header) in used for header in series.headers):
            unlike = "it is not like the phases" if names.label_of(series.headers[0]) else "it names no phase"
            aside.append(f"series {series}: {reason or unlike}")
    return phases
