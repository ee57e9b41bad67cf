"""Starting MONAI Label's server with safe settings."""

from __future__ import annotations

import ipaddress
import json
import os
import socket
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from lungreg.errors import InputError
from lungreg.io.images import PathLike
from lungreg.networks.model import SHIPPED, load_model

_BLOCKS, _BLOCK_BYTES = 8, 60 << 20  # within what cli/process.py has the allocator keep
_MAIN = """from monailabel.interfaces.app import MONAILabelApp

import lungreg.label.app


class App(lungreg.label.app.LungregApp, MONAILabelApp):
    pass
"""


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _server(loopback: bool) -> Any:
    """It explains bad input, and keeps other sites' pages from reading the studies through the user's browser."""
    from fastapi import FastAPI
    from fastapi.middleware.cors import CORSMiddleware
    from fastapi.responses import JSONResponse
    from monailabel.interfaces.exception import ImageNotFoundException, LabelNotFoundException
    from monailabel.interfaces.utils.app import app_instance
    from requests import ConnectionError, RequestException, Timeout

    from lungreg.label.routes import Routes, message

    app = FastAPI(title="lungreg", docs_url=None, redoc_url=None)
    try:
        routes = Routes(app_instance())
    except RequestException as error:
        raise InputError(f"--studies does not answer as a DICOMweb server ({error}).") from error
    for router in routes.routers():
        app.include_router(router)

    @app.exception_handler(InputError)
    @app.exception_handler(json.JSONDecodeError)
    @app.exception_handler(ImageNotFoundException)
    @app.exception_handler(LabelNotFoundException)
    def explain(request: Any, error: Exception) -> Any:
        return JSONResponse({"detail": str(error), **getattr(error, "figures", {})}, 400, message(str(error)))

    @app.exception_handler(RequestException)
    def explain_archive(request: Any, error: Exception) -> Any:
        cause = "does not answer" if isinstance(error, ConnectionError | Timeout) else f"failed ({error})"
        detail = f"The DICOMweb server {cause}. Try again when it is running."
        return JSONResponse({"detail": detail}, 502, message(detail))

    app.add_middleware(CORSMiddleware, allow_origins=["*"], allow_methods=["*"], allow_headers=["*"])

    @app.middleware("http")
    async def same_site_only(request: Any, call_next: Any) -> Any:
        origin, host = request.headers.get("origin"), request.url.hostname
        page = host if origin is None else urlsplit(origin).hostname
        if (_is_loopback(host) and _is_loopback(page)) or (not loopback and page == host):
            return await call_next(request)
        return JSONResponse({"detail": "Requests from other sites are refused."}, 403)

    return app


def _location(studies: PathLike) -> str:
    """A DICOMweb address as given, or a folder's whole path."""
    if str(studies).startswith(("http://", "https://")):
        if "@" in urlsplit(str(studies)).netloc:
            raise InputError("Give the login as MONAI_LABEL_DICOMWEB_USERNAME and _PASSWORD, not in the address.")
        return str(studies)
    if not Path(studies).is_dir():
        raise InputError(f"The studies folder {studies} does not exist.")
    return str(Path(studies).resolve())


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    earlier = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(earlier)


def _touch_memory() -> None:
    """Fresh pages would cost the first request up to a second. The command line's allocator keeps these for it."""
    blocks = [b"\1" * _BLOCK_BYTES for _ in range(_BLOCKS)]
    blocks.clear()


def serve_label(studies: PathLike, port: int = 8000, host: str = "127.0.0.1", bundles: Sequence[PathLike] = ()) -> None:
    """Run MONAI Label's server until it is interrupted. See docs/label.md.

    Args:
        studies: A folder of NIfTI or NRRD scans, or the address of a DICOMweb server.
        port, host: Where to listen. The server has no login.
        bundles: Your own networks, which clients choose by folder name.
    """
    if find_spec("monailabel") is None:
        raise InputError('MONAI Label is not installed. In the checkout, run: pip install ".[label]"')
    location = _location(studies)
    networks = {name: name for name in ("none", *SHIPPED)}
    for bundle in (Path(bundle).resolve() for bundle in bundles):
        if networks.setdefault(bundle.name, str(bundle)) != str(bundle):
            raise InputError(f'There is already a network called "{bundle.name}". Rename the folder {bundle}.')
    for network in list(networks.values())[1:]:
        load_model(network)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}, port {port} ({error}). Choose another --port.") from error
    with listener, tempfile.TemporaryDirectory(prefix="lungreg-label-") as scratch:
        Path(scratch, "main.py").write_text(_MAIN)
        settings = {"APP_DIR": scratch, "STUDIES": location, "SESSIONS": "false", "AUTO_UPDATE_SCORING": "false"}
        settings["APP_CONF"] = json.dumps({"networks": json.dumps(networks)})
        with _environment({f"MONAI_LABEL_{name}": value for name, value in settings.items()}):
            app = _server(_is_loopback(host))  # MONAI Label reads its settings as it is imported
        import uvicorn

        _touch_memory()
        print(f"lungreg is serving on http://{host}:{port}", flush=True)
        if not Path(location).is_dir():
            print(f"OHIF is at http://{host}:{port}/ohif/", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
