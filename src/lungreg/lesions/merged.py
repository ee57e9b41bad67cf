"""Lesions that are apart at one visit and are one at another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from lungreg.lesions.classes import doubt
from lungreg.lesions.follow import Site

ONE_LESION = 0.5  # the overlap from which two outlines on one visit are of the same lesion
MERGED = doubt("It is one mass with another listed lesion at one visit, so the volumes do not compare.")


def _shared_visits(first: Site, second: Site) -> dict[int, int]:
    """The visits at which two sites are one mass, each with which of them, 0 or 1, is only a part of the other there.

    Outlines that the user drew over each other are meant so.
    """
    shared = {}
    for visit, (one, other) in enumerate(zip(first.lesions, second.lesions, strict=True)):
        if one and other and one.overlap(other) > ONE_LESION:
            if one.origin == other.origin == "drawn":
                return {}
            shared[visit] = int((one.origin == "drawn", one.volume_mm3) >= (other.origin == "drawn", other.volume_mm3))
    return shared


def counted_once(sites: Sequence[Site]) -> list[Site]:
    """A shared mass stays with one site, and no change is claimed over an interval in which it forms or parts."""
    lesions, changes = [list(site.lesions) for site in sites], [list(site.changes) for site in sites]
    for pair in combinations(range(len(sites)), 2):
        shared = _shared_visits(*(sites[n] for n in pair))
        for visit, part in shared.items():
            lesions[pair[part]][visit] = None
            for neighbour, interval in ((visit - 1, visit - 1), (visit + 1, visit)):
                if interval in range(len(changes[0])):
                    changes[pair[part]][interval] = MERGED
                    if shared.get(neighbour) != part:
                        changes[pair[1 - part]][interval] = MERGED
    return [replace(site, lesions=lesions[n], changes=changes[n]) for n, site in enumerate(sites)]
