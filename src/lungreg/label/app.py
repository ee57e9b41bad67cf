"""The app that MONAI Label loads."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from monailabel.config import settings
from monailabel.interfaces.app import MONAILabelApp
from monailabel.interfaces.tasks.strategy import Strategy

from lungreg import __version__
from lungreg.errors import InputError
from lungreg.label import tasks
from lungreg.label.dicomweb import Archive
from lungreg.label.folder import FolderStudies
from lungreg.label.options import Request, selected
from lungreg.label.web import WebStudies

# On opening a study, Slicer runs the first task that has the first name. That must not replace the saved label.
_TASKS = {
    "saved_label": tasks.SavedLabel,
    "propagate_label": tasks.PropagateLabel,
    "lung_segmentation": tasks.LungSegmentation,
    "lesion_change": tasks.LesionChange,
    "track_lesion": tasks.TrackLesion,
}


class ChooseStudy(Strategy):
    def __init__(self, studies: tasks.Studies) -> None:
        super().__init__("Open the study that is chosen under Options, even if it has a label.")
        self.studies = studies

    def info(self) -> dict[str, Any]:
        return dict(super().info()) | {"config": {"study": list(self.studies.titles())}}

    def __call__(self, request: Request, datastore: Any) -> dict[str, str]:
        return {"id": self.studies.find(selected(request, "study"))}


class LungregApp(MONAILabelApp):
    """`conf["networks"]` maps, in JSON, each name that a client may ask for to a network."""

    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        about = "Lung CT registration. Research software, not a medical device."
        super().__init__(app_dir, studies, conf, name="lungreg", description=about, version=__version__)

    def init_datastore(self) -> tasks.Studies:
        if Path(self.studies).is_dir():
            return FolderStudies(self.studies, Path(self.app_dir))
        login = settings.MONAI_LABEL_DICOMWEB_USERNAME, settings.MONAI_LABEL_DICOMWEB_PASSWORD
        return WebStudies(Archive(self.studies, login if any(login) else None), Path(self.app_dir))

    def init_infers(self) -> dict[str, tasks.Task]:
        return {name: task(self.datastore(), json.loads(self.conf["networks"])) for name, task in _TASKS.items()}

    def init_strategies(self) -> dict[str, Any]:
        return dict(super().init_strategies()) | {"choose_study": ChooseStudy(self.datastore())}

    def info(self) -> dict[str, Any]:
        self.datastore().refresh()
        return dict(super().info())

    def next_sample(self, request: Request) -> dict[str, Any]:
        if request["strategy"] not in self._strategies:
            raise InputError(f'There is no strategy "{request["strategy"]}"; choose {" or ".join(self._strategies)}.')
        return dict(super().next_sample(request))

    def task(self, name: str) -> tasks.Task:
        if name not in _TASKS:
            raise InputError(f'There is no task "{name}"; the tasks are {", ".join(_TASKS)}.')
        return self._infers[name]
