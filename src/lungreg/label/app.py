"""The app that MONAI Label loads."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from monailabel.interfaces.app import MONAILabelApp

from lungreg import __version__
from lungreg.errors import InputError
from lungreg.label.tasks import CHANGES, LesionChange, LungSegmentation, PropagateLabel


class LungregApp(MONAILabelApp):
    """`conf["networks"]` maps, in JSON, each name that a client may ask for to a network."""

    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        about = "Lung CT registration. Research software, not a medical device."
        super().__init__(app_dir, studies, conf, name="lungreg", description=about, version=__version__)

    def init_infers(self) -> dict[str, Any]:
        shared = self.datastore(), json.loads(self.conf["networks"]), Path(self.app_dir)
        return {
            "propagate_label": PropagateLabel({"propagated": 1}, *shared),
            "lung_segmentation": LungSegmentation({"lungs": 1}, *shared),
            "lesion_change": LesionChange(CHANGES, *shared),
        }

    def infer(self, request: dict[str, Any], datastore: Any = None) -> dict[str, Any]:
        """MONAI Label's own would take any path on the server as an image, and any folder as a label's tag."""
        task = self._infers.get(request.get("model"))
        if task is None:
            raise InputError(f'There is no task "{request.get("model")}"; the tasks are {", ".join(self._infers)}.')
        study = request.get("image")
        file, figures = task(request | {"study": study, "image": task.path_of(study)})
        saving = request.get("save_label") and request.get("output", "label") == "label"
        label = self.datastore().save_label(study, file, "original", {"params": figures}) if saving else file
        return {"label": label, "tag": "original", "file": file, "params": figures}
