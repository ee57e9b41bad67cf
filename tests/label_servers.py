"""Servers on loopback, and a stand-in for 3D Slicer around its plugin's own client."""

import json
import os
import runpy
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from helpers import program

from lungreg.geometry import Image

PLUGIN = runpy.run_path(str(Path(sys.prefix, "monailabel/plugins/slicer/MONAILabel/MONAILabelLib/client.py")))


def halves(lungs, right, left):
    is_left = lungs.grid.points()[0].numpy() > 0
    return Image((np.where(is_left, left, right) * (lungs.voxels > 0)).astype(np.uint8), lungs.grid)


def listens_on_loopback_alone(address):
    port = f"{int(address.rsplit(':', 1)[1]):04X}"
    sockets = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()]
    if not sockets:
        pytest.skip("This reads Linux's table of sockets")
    return [row[1] for row in sockets if row[3] == "0A" and row[1].endswith(port)] == [f"0100007F:{port}"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def _serving(command, port, **environment):
    process = subprocess.Popen(command, env=os.environ | environment)
    try:
        for _ in range(600):
            assert process.poll() is None
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.terminate()
        process.wait(30)


def label_server(studies, *more):
    port = free_port()
    return _serving([sys.executable, "-m", "lungreg", "label", "--studies", studies, "--port", str(port), *more], port)


def orthanc(folder):
    port = free_port()
    settings = {
        "HttpPort": port,
        "RemoteAccessAllowed": False,
        "DicomServerEnabled": False,
        "StorageDirectory": str(folder),
        "IndexDirectory": str(folder),
        "SyncStorageArea": False,
        "Plugins": ["/usr/share/orthanc/plugins/libOrthancDicomWeb.so"],
    }
    (folder / "orthanc.json").write_text(json.dumps(settings))
    source, library = Path(__file__).with_name("bind_loopback.c"), folder / "bind_loopback.so"
    subprocess.run([program("cc"), "-shared", "-fPIC", source, "-o", library], check=True)
    return _serving([program("/usr/sbin/Orthanc"), folder / "orthanc.json"], port, LD_PRELOAD=str(library))


class Slicer:
    """The plugin's rules. `segments` holds a mask for each name, and only `/info` or the user adds a name."""

    def __init__(self, address, folder):
        self.client, self.folder = PLUGIN["MONAILabelClient"](address, str(folder), "user-xyz"), folder
        self.info = self.client.info()

    def error(self, action, *arguments, **options):
        """The text of the dialog that the action ends in."""
        with pytest.raises(PLUGIN["MONAILabelClientException"]) as raised:
            action(*arguments, **options)
        assert raised.value.msg.startswith("Status: 400")
        return raised.value.msg

    def load(self, path, name, from_disk=True):
        """Since 5.8, Slicer reverses the slices of a left-handed file."""
        self.volume, self.name, self.from_disk = sitk.ReadImage(path), name, from_disk
        self.was_reversed = np.linalg.det(np.reshape(self.volume.GetDirection(), (3, 3))) < 0
        if self.was_reversed:
            self.volume = self.volume[:, :, ::-1]
        self.segments = dict.fromkeys(self.info["labels"], np.zeros(self.volume.GetSize()[::-1], bool))

    def open(self, study):
        """Next Sample, which then runs the first task that has the first name."""
        self.info = self.client.info()
        assert study in self.info["strategies"]["choose_study"]["config"]["study"]
        sample = self.client.next_sample("choose_study", {"study": study})
        self.load(sample["path"], sample["id"], from_disk=False)
        self.run(next(name for name, one in self.info["models"].items() if self.info["labels"][0] in one["labels"]))

    def _saved(self, image):
        sitk.WriteImage(image, self.folder / "sent.nrrd")
        return str(self.folder / "sent.nrrd")

    def run(self, task, **chosen):
        """Value N fills the segment of the Nth name, if there is such a segment."""
        model = self.info["models"][task]
        params = {key: value[0] if isinstance(value, list) else value for key, value in model["config"].items()}
        params |= chosen | {"result_extension": ".nrrd", "result_dtype": "uint8"}
        session = self.client.create_session(self._saved(self.volume))["session_id"] if self.from_disk else None
        file, figures = self.client.infer(task, self.name, params, session_id=session)
        assert figures["label_names"] == model["labels"]
        label = sitk.Resample(sitk.ReadImage(file), self.volume, interpolator=sitk.sitkNearestNeighbor)
        for value, name in enumerate(sorted(model["labels"], key=model["labels"].get), 1):
            if name in self.segments:
                self.segments[name] = sitk.GetArrayFromImage(label) == value
        return figures

    def click(self, segment, index, **chosen):
        clicks = {name: [index] if name == segment else [] for name in self.info["labels"]}
        return self.run("track_lesion", **clicks, label=segment, **chosen)

    def submit(self):
        if self.from_disk:
            self.client.upload_image(self._saved(self.volume), self.name)
        voxels = np.zeros(self.volume.GetSize()[::-1], np.uint8)
        for value, mask in enumerate(self.segments.values(), 1):
            voxels[mask] = value
        label = sitk.GetImageFromArray(voxels)
        label.CopyInformation(self.volume)
        names = [{"name": name, "idx": value} for value, name in enumerate(self.segments, 1)]
        self.client.save_label(self.name, self._saved(label), params={"label_info": names})
        self.info = self.client.info()

    def shown(self):
        return [name for name, mask in self.segments.items() if mask.any()]
