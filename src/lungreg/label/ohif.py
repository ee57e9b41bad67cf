"""The OHIF viewer in MONAI Label's wheel: its pages, its pictures, and the forms in which it takes labels."""

from __future__ import annotations

from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse

from lungreg.errors import InputError
from lungreg.geometry import Grid, Image
from lungreg.io.dicom.slices import slices_of
from lungreg.io.images import DicomImage
from lungreg.label.dicomweb import Archive
from lungreg.label.names import BACKGROUND, Labels, names_in, numbered
from lungreg.label.tasks import CHANGES

MOST_SEGMENTS = 255  # it keeps a byte for each voxel
_PAGE_HEADERS = {
    # The page would fetch fonts and scripts from other sites, and loads any server that a link names.
    "Content-Security-Policy": "default-src 'self' 'unsafe-inline' 'unsafe-eval' blob: data:",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
}


class Segments:
    """OHIF has one numbering for all tasks, and keeps it from when it connected. So names are only ever added."""

    def __init__(self) -> None:
        self.numbers = numbered(["lungs", *CHANGES])

    def add(self, names: Any) -> dict[str, int]:
        self.numbers = numbered([*self.numbers, *names])
        return self.numbers

    def of_page(self, request: dict[str, Any], names: Any) -> dict[str, int]:
        """The page's own numbers, if it sent them: its user may have added, renamed or deleted segments."""
        return {name: value for value, name in names_in(request).items()} or self.add(names)

    def info(self, info: dict[str, Any]) -> dict[str, Any]:
        """It drops the first name, and shows a list of options as their indices."""
        shown = list(self.add(info["labels"]))[:MOST_SEGMENTS]
        for model in info["models"].values():
            model["labels"] = numbered(shown)
        for one in (*info["models"].values(), *info["strategies"].values()):
            lists = {key: value for key, value in one.get("config", {}).items() if isinstance(value, list)}
            one["config"] = one.get("config", {}) | {key: dict.fromkeys(value, "") for key, value in lists.items()}
        return info | {"labels": [BACKGROUND, *shown]}


def grid_of(scan: Any) -> Grid:
    """OHIF stacks a series' own slices along their normal, and reads no geometry from a label."""
    if not isinstance(scan, DicomImage):
        raise InputError("OHIF needs a DICOMweb address as --studies.")
    slices = slices_of(scan.series)
    normal = np.cross(*slices[0].steps.T[::-1])
    positions = np.array(sorted((one.position for one in slices), key=lambda position: position @ normal))
    steps = np.column_stack([(positions[-1] - positions[0]) / (len(slices) - 1), slices[0].steps])
    grid = Grid.from_steps((len(slices), slices[0].header.Rows, slices[0].header.Columns), steps, positions[0])
    if not grid.standard().matches(scan.grid.standard(), tolerance_mm=grid.spacing.min() / 4):
        raise InputError(f"{scan.name} has tilted or uneven slices, on which OHIF would misplace a label. Use Slicer.")
    return grid


def label_for(label: Labels, numbers: dict[str, int], grid: Grid) -> bytes:
    """OHIF decodes the answer as UTF-8 and takes each character for a byte, so the NRRD is raw, and sent as text."""
    if missing := [name for name in label.names.values() if numbers.get(name, np.inf) > MOST_SEGMENTS]:
        raise InputError(f'OHIF has no segment called "{missing[0]}". Add one of that name, or reload the page.')
    voxels = label.renumbered(numbers).standard().ordered_like(grid).voxels
    sizes = " ".join(map(str, grid.shape[::-1]))
    header = f"NRRD0004\ntype: uint16\ndimension: 3\nsizes: {sizes}\nendian: little\nencoding: raw\n\n"
    return (header + voxels.astype("<u2").tobytes().decode("latin-1")).encode()


def label_from(content: bytes, grid: Grid) -> Image:
    if len(content) != np.prod(grid.shape):
        raise InputError(f"The label has {len(content)} voxels, and the series {np.prod(grid.shape)}.")
    return Image(np.frombuffer(content, np.uint8).reshape(grid.shape), grid)


def viewer(archive: Archive) -> APIRouter:
    """MONAI Label's own proxy would pass on any path, and drop the query."""
    router, folder = APIRouter(include_in_schema=False), Path(str(files("monailabel") / "endpoints/static/ohif"))
    pages = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}

    @router.get("/ohif/app-config.js")
    def configuration() -> Response:
        scripts = pages["app-config.js"], Path(__file__).with_suffix(".js")
        return Response("\n".join(path.read_text("utf-8") for path in scripts), media_type="text/javascript")

    @router.get("/ohif/{path:path}")
    def page(path: str) -> Response:
        return FileResponse(pages.get(path, pages["index.html"]), headers=_PAGE_HEADERS)

    @router.api_route("/proxy/dicom/{service}/{path:path}", methods=["GET", "POST"])
    async def pictures(service: str, path: str, request: Request) -> Response:
        headers = {name: request.headers[name] for name in ("accept", "content-type") if name in request.headers}
        body = await request.body()
        answer = await run_in_threadpool(archive.relay, request.method, path, request.url.query, headers, body)
        return Response(answer.content, answer.status_code, media_type=answer.headers.get("content-type"))

    return router
