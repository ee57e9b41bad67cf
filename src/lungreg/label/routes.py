"""The requests that viewers make. MONAI Label's own routes serve only where they take no path and no address."""

import json
import shutil
import tempfile
import uuid
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

import numpy as np
from fastapi import APIRouter, Form, Request, Response, UploadFile
from fastapi.responses import JSONResponse
from monailabel.endpoints import activelearning, datastore
from requests_toolbelt import MultipartEncoder

from lungreg.errors import InputError
from lungreg.geometry import Deformation
from lungreg.io.images import WRITABLE, write_field, write_image
from lungreg.label import ohif
from lungreg.label.app import LungregApp
from lungreg.label.names import Labels
from lungreg.label.options import choice, is_on
from lungreg.label.tasks import Answer, Withheld
from lungreg.label.uploads import read_upload, suffix_of
from lungreg.label.web import WebStudies

KEPT_SESSIONS = 8  # Slicer sends a scan again if its session is gone
_MESSAGE_CHARACTERS = 2000
_BYTES = "application/octet-stream"
_NOT_SERVED = ("api_save_label", "api_remove_image", "api_remove_label")
_FOR_DICOMWEB = ("api_datastore", "api_add_image", "api_download_image", "api_get_image_info")
Params = Annotated[str, Form()]


def message(text: str) -> dict[str, str]:
    """The header that `ohif.js` shows."""
    return {"Lungreg-Message": quote(text[:_MESSAGE_CHARACTERS])}


def _parsed(params: str) -> dict[str, Any]:
    if not isinstance(options := json.loads(params or "{}"), dict):
        raise InputError("params must be a JSON object.")
    return options


def _received(upload: UploadFile, folder: Path) -> Path:
    path = folder / f"{uuid.uuid4().hex}{suffix_of(upload.filename or '')}"
    with path.open("wb") as file:
        shutil.copyfileobj(upload.file, file)
    return path


def _write(folder: Path, request: dict[str, Any], value: Any, numbers: dict[str, int]) -> Path:
    """A label has the type that the viewer asks for, or a wider one if its values need it."""
    path = folder / f"result{choice(request, 'result_extension', WRITABLE[1:] + WRITABLE[:1])}"
    if isinstance(value, Labels):
        value = value.renumbered(numbers)
        if request.get("result_dtype"):
            dtype = choice(request, "result_dtype", ("uint8", "uint16", "int16", "int32", "float32"))
            wide_enough = np.promote_types(dtype, np.min_scalar_type(int(value.voxels.max())))
            value = replace(value, voxels=value.voxels.astype(wide_enough, copy=False))
    write_field(path, value) if isinstance(value, Deformation) else write_image(path, value)
    return path


def _response(output: str, name: str, content: bytes, figures: dict[str, Any]) -> Response:
    verdict = [f"The verdict is {figures['verdict']}.", *figures["reasons"]] if "verdict" in figures else []
    headers = message(" ".join([*verdict, figures.get("summary", "")]).strip())
    if output == "json":
        return JSONResponse(figures, headers=headers)
    if output == "image":
        headers["Content-Disposition"] = f'attachment; filename="{name}"'
        return Response(content, headers=headers, media_type=_BYTES)
    # Slicer's client saves the file under this name, in a folder that it shares.
    file = f"{uuid.uuid4().hex}-{name}", content, _BYTES
    both = MultipartEncoder({"params": (None, json.dumps(figures), "application/json"), "image": file})
    return Response(both.to_string(), headers=headers, media_type=both.content_type)


class Routes:
    """Those that touch the studies are `async`, as MONAI Label's are, and so run one at a time."""

    def __init__(self, app: LungregApp) -> None:
        self.app, self.studies, self.scratch = app, app.datastore(), Path(app.app_dir)
        self.segments = ohif.Segments()
        self.sessions: dict[str, Path] = {}
        self.withheld: dict[tuple[str, ...], Answer] = {}

    def routers(self) -> list[APIRouter]:
        own, is_web = APIRouter(), isinstance(self.studies, WebStudies)
        own.get("/info/")(self.info)
        own.post("/infer/{model}")(self.infer)
        own.put("/datastore/label")(self.save_label)
        own.put("/session/")(self.create_session)
        own.get("/session/{session_id}")(self.session)
        own.get("/train/")(self.training)
        stock = [route for route in datastore.router.routes if route.name not in _NOT_SERVED]
        stock = [route for route in stock if not is_web or route.name in _FOR_DICOMWEB]
        viewer = [ohif.viewer(self.studies.archive)] if is_web else []
        return [own, APIRouter(routes=stock), activelearning.router, *viewer]

    async def info(self, request: Request) -> dict[str, Any]:
        """OHIF, the one client that asks from a page, reads this by other rules than Slicer."""
        from_page = "referer" in request.headers or "origin" in request.headers
        return self.segments.info(self.app.info()) if from_page else self.app.info()

    async def training(self) -> dict[str, Any]:
        """Both viewers ask whether a network is being trained."""
        return {}

    async def create_session(self, files: UploadFile) -> dict[str, str]:
        """Slicer sends a scan from the user's disk this way."""
        path = _received(files, self.scratch)
        self.sessions[path.name] = path
        for old in list(self.sessions)[:-KEPT_SESSIONS]:
            self.sessions.pop(old).unlink()
        return {"session_id": path.name}

    async def session(self, session_id: str) -> dict[str, str]:
        """Slicer sends the scan again if the answer is empty, but fails on an error."""
        return {"name": session_id} if session_id in self.sessions else {}

    def _open(self, image: Any, session_id: str) -> dict[str, Any]:
        if not session_id:
            return {"study": self.studies.find(image), "upload": None, "grid": None}
        if session_id not in self.sessions:
            raise InputError("The uploaded scan is no longer on the server. Send it again.")
        scan = read_upload(self.sessions[session_id])
        return {"study": image if self.studies.holds(image, scan) else None, "upload": scan, "grid": scan.grid}

    def _answer(self, model: str, request: dict[str, Any], asked: tuple[str, ...]) -> Answer:
        """With `warn_first`, a `check` result is kept back, and given only if the same is asked next.

        A tick to accept it would stay set in Slicer, and hide the verdict of every later study.
        """
        withheld, self.withheld = self.withheld, {}
        if asked in withheld:
            return withheld[asked]
        value, figures = self.app.task(model)(request)
        if figures.get("verdict") == "check" and is_on(request, "warn_first", False):
            self.withheld[asked] = value, figures
            raise Withheld("The verdict is check.", figures, "To see the result all the same, run this again.")
        return value, figures

    async def infer(
        self,
        model: str,
        image: str = "",
        session_id: str = "",
        params: Params = "{}",
        output: Literal["all", "image", "json"] = "all",
        file: UploadFile | None = None,
    ) -> Response:
        if file:
            raise InputError("A task takes a study, or a session, and no file.")
        task, request = self.app.task(model), _parsed(params)
        named = request.get("image") or image
        self.studies.refresh(named)
        request |= self._open(named, session_id)
        if is_ohif := "restore_label_idx" in request:
            grid = ohif.grid_of(task.open_scan(request))
            request = {"warn_first": True} | request | {"grid": grid, "output": "label"}
        value, figures = self._answer(model, request, asked=(model, image, session_id, params))
        numbers = self.segments.of_page(request, task.numbers()) if is_ohif else task.numbers()
        if isinstance(value, Labels):
            figures["label_names"] = numbers
            if is_ohif:
                content = ohif.label_for(value, numbers, request["grid"])
                return _response(output, "result.nrrd", content, figures | {"centroids": {}})
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            path = _write(Path(folder), request, value, numbers)
            response = _response(output, path.name, path.read_bytes(), figures)
            if request.get("save_label") and isinstance(value, Labels):
                self.studies.save_label(request["study"], str(path), "original", {"params": figures})
            return response

    async def save_label(self, image: str, label: UploadFile, params: Params = "{}", tag: str = "") -> Response:
        info, self.withheld = _parsed(params), {}
        self.studies.refresh(image)
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            if label.filename == "label.bin":
                grid, path = ohif.grid_of(self.studies.scan(self.studies.find(image))), Path(folder, "label.nii")
                write_image(path, ohif.label_from(label.file.read(), grid))
            else:
                path = _received(label, Path(folder))
            saved = self.studies.save_label(image, str(path), tag or "final", info)
        return JSONResponse({"image": image, "label": saved}, headers=message("The label is saved."))
