"""The tasks. Each calls the function that the command line calls."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType

import lungreg
from lungreg.errors import InputError
from lungreg.geometry import Deformation, Image
from lungreg.geometry.grid import Array
from lungreg.label.folder import FolderStudies
from lungreg.label.names import Labels, numbered
from lungreg.label.options import Request, choice, is_on, selected
from lungreg.label.slicer import right_handed
from lungreg.label.web import WebStudies
from lungreg.lesions.tracking import Tracking
from lungreg.registration.options import REGIONS
from lungreg.runtime.threads import together

CHANGES = numbered(["new", "grown", "shrunk", "resolved", "stable", "unassessed"])
Studies = FolderStudies | WebStudies
Answer = tuple[Labels | Image | Deformation, dict[str, Any]]


class Withheld(InputError):
    """A viewer shows the text of an error, and nothing of an answer but its label."""

    def __init__(self, opening: str, figures: dict[str, Any], advice: str = "") -> None:
        super().__init__(" ".join([opening, *figures["reasons"], advice]).strip())
        self.figures = {key: figures[key] for key in ("verdict", "reasons")}


def _judged(verdict: str, reasons: Sequence[str]) -> dict[str, Any]:
    figures = {"verdict": verdict, "reasons": list(reasons)}
    if verdict == "failed":
        raise Withheld("The registration failed its checks, so nothing is returned.", figures)
    return figures


class Task(InferTask):
    """Beside the client's options a request has three keys, each of which may be None.

    `study` names the open study, `upload` is a scan that was sent in its place, and `grid` is the one that the viewer
    is known to count voxels in.
    """

    TYPE = InferType.SEGMENTATION

    def __init__(self, studies: Studies, networks: dict[str, str]) -> None:
        super().__init__(self.TYPE, None, 3, str(self.__doc__))
        self.studies, self.networks = studies, networks

    def is_valid(self) -> bool:
        return True

    def numbers(self) -> dict[str, int]:
        """The value of each name in an answer. By default, the names in all saved labels."""
        return numbered(self.studies.label_names() or ["label 1"])

    def info(self) -> dict[str, Any]:
        return dict(super().info()) | {"labels": self.numbers()}

    def open_scan(self, request: Request) -> Image:
        return request["upload"] or self.studies.scan(request["study"])


class SavedLabel(Task):
    """The open study's own saved label, if it has one."""

    def __call__(self, request: Request) -> Answer:
        if request["study"] and (label := self.studies.label(request["study"])):
            return label, {}
        grid = self.open_scan(request).grid
        return Labels(Image(np.zeros(grid.shape, np.uint8), grid), {}), {"summary": "This study has no saved label."}


class LungSegmentation(Task):
    """The lungs, without the trachea."""

    def numbers(self) -> dict[str, int]:
        return {"lungs": 1}

    def __call__(self, request: Request) -> Answer:
        mask = lungreg.segment(self.open_scan(request))
        return Labels(mask, {1: "lungs"}), {"lung_ml": round(int(mask.voxels.sum()) * mask.grid.voxel_ml)}


class _PairTask(Task):
    def config(self) -> dict[str, Any]:
        moving = [self.studies.DEFAULT_MOVING, *self.studies.titles()]
        registration = {"network": list(self.networks), "refine": True, "region": list(REGIONS)}
        return {"moving": moving, "warn_first": True, **registration}

    def moving(self, request: Request, earlier_visit: bool) -> str:
        study = self.studies.other(request["study"], selected(request, "moving"), earlier_visit)
        if study == request["study"]:
            raise InputError(f'The option moving names the open study, "{study}". Choose the other one.')
        return study

    def scans(self, request: Request, study: str) -> list[Image]:
        """The open scan and that of `study`."""
        return together(lambda: self.open_scan(request), lambda: self.studies.scan(study))

    def options(self, request: Request) -> dict[str, Any]:
        return {
            "network": self.networks[choice(request, "network", list(self.networks))],
            "refine": is_on(request, "refine", True),
            "region": choice(request, "region", REGIONS),
        }

    def title(self, study: str) -> str:
        return next(title for title, one in self.studies.titles().items() if one == study)


class PropagateLabel(_PairTask):
    """The saved label of the study `moving`, carried onto the open study."""

    def __call__(self, request: Request) -> Answer:
        study, output = self.moving(request, False), choice(request, "output", ("label", "field", "warped"))
        scans = self.scans(request, study)
        label = self.studies.label(study) if output == "label" else None
        if output == "label" and not (label and label.names):
            raise InputError(f'The study "{study}" has no saved label. Draw and submit one first.')
        result = lungreg.register(*scans, **self.options(request))
        figures: dict[str, Any] = {"moving": study, "quality": asdict(result.quality)}
        figures |= {"seconds": result.clock.rounded()}
        if label is None or result.verdict == "failed":
            figures |= _judged(result.verdict, result.reasons)
            return result.forward if output == "field" else result.warped(), figures
        carried = lungreg.apply_checked(result, label.image, to="fixed", labels=True, trust_side=True)
        names = {f"Label {value}": name for value, name in label.names.items()}
        doubts = [f"{names[one.name]}: {reason}" for one in carried.findings for reason in one.reasons]
        figures |= _judged(carried.verdict, [*result.reasons, *doubts])
        return Labels(carried.value, label.names), figures | {"summary": f"Carried from {self.title(study)}."}


class LesionChange(_PairTask):
    """Each lesion, by how it changed since the study `moving`, which must be the earlier visit."""

    def numbers(self) -> dict[str, int]:
        return CHANGES

    def track(self, request: Request, study: str) -> Tracking:
        return lungreg.track_lesions(self.scans(request, study)[::-1], **self.options(request))

    def __call__(self, request: Request) -> Answer:
        study = self.moving(request, True)
        tracking = self.track(request, study)
        figures = _judged(tracking.verdict, tracking.reasons)
        if tracking.visits.given_as != [0, 1]:
            raise InputError("By its date, the study moving is the later visit. Open the later one.")
        rows, now = tracking.rows(), tracking.labels(1)
        classes = np.zeros(len(tracking.sites) + 1, np.uint8)
        for row in rows:
            classes[row["id"]] = CHANGES[row["change"]]
        voxels = classes[now.voxels]
        # What has no outline on the open scan is shown where it was.
        gone = classes * np.array([False, *(site.lesions[1] is None for site in tracking.sites)])
        if gone.any():
            before = tracking.intervals[0].back.field.warp(tracking.labels(0), now.grid, labels=True)
            voxels = np.where(voxels == 0, gone[before.voxels], voxels)
        label = Labels.of(Image(voxels, now.grid), {value: name for name, value in CHANGES.items()})
        summary = f"Since {self.title(study)}: {'; '.join(map(_in_words, rows)) or 'no lesion was found'}."
        return label, figures | {"moving": study, "lesions": rows, "summary": summary}


def _in_words(row: dict[str, Any]) -> str:
    if row["change"] == "unassessed":
        return f"unassessed ({row['note']})"
    return f"{row['change']}, {row['earlier_mm3']:.0f} to {row['later_mm3']:.0f} mm³"


class TrackLesion(LesionChange):
    """The lesion under the last click, by how it changed since the study `moving`."""

    TYPE = InferType.DEEPEDIT  # the one kind that takes clicks in both viewers, and may answer in other segments

    def track(self, request: Request, study: str) -> Tracking:
        scan, earlier = self.scans(request, study)
        marks: dict[str, Any] = {"lesions": _clicked(request, scan)[None], "lesions_visit": 2}
        try:
            return lungreg.track_lesions([earlier, scan], **marks, **self.options(request))
        except InputError as error:
            if "--lesions-visit" in str(error):  # its advice is for the command line
                raise InputError("No lesion with an edge lies under the click. Click on one, in a lung.") from error
            raise


def _clicked(request: Request, scan: Image) -> Array:
    """The LPS point of the last click. Viewers list voxel indices, column first, under each segment's name."""
    if request.get("foreground"):
        clicks, grid = request["foreground"], request["grid"] or scan.grid
    elif "label" in request:  # Slicer's selected segment; the others hold older clicks
        clicks, grid = request.get(str(request["label"])), request["grid"] or right_handed(scan).grid
    else:
        lists = (one for one in request.values() if isinstance(one, list) and one and isinstance(one[0], list))
        clicks, grid = next(lists, None), request["grid"] or scan.grid
    try:
        index = np.array(clicks, float)[-1].reshape(3)[::-1]
    except (IndexError, TypeError, ValueError) as error:
        raise InputError(
            "No click came. Select a segment that the server lists, such as grown, and click on a lesion. "
            "A script gives foreground as [[column, row, slice]]."
        ) from error
    if not grid.contains(point := grid.index_to_world(index)):
        raise InputError("The click lies outside the open scan.")
    return point
