"""MONAI Label's requests on a full-size pair, beside the commands:  label.py [folder] [dicomweb]

Run it with the extra `label`, pytest and Debian's Orthanc, and nothing else meanwhile. Each request is timed once, in
the order shown, on a server that has just started: the first one also fetches both series.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import requests
from common import DATA, ROOT, SCRATCH, breathed, load_points, pair_files, row

import lungreg
from lungreg.io.dicom.seg import write_seg
from lungreg.io.images import read_image, write_image
from lungreg.simulation.nodules import Nodule

sys.path.append(str(ROOT / "tests"))
from helpers import write_series
from label_servers import label_server, orthanc

OUT = SCRATCH / "label"
UIDS = {"later": "1.2.3.2.1", "earlier": "1.2.3.1.1"}
TASKS = ("propagate_label", "propagate_label", "track_lesion", "lesion_change")


def prepare():
    """The pair with a nodule that grows and the earlier lungs as its label, in a folder and on Orthanc. Made once."""
    scans, masks, points = pair_files(breathed(DATA / "full_size/scan.nii.gz", 0.12))
    if not (OUT / "click.json").exists():
        for folder in ("studies/labels/final", "orthanc"):
            (OUT / folder).mkdir(parents=True, exist_ok=True)
        for name, path, places, diameter, year in zip(UIDS, scans, points, (16, 12), (2025, 2024), strict=True):
            Nodule(load_points(places)[0], diameter).plant(scan := read_image(path))
            write_image(OUT / f"studies/{name}.nii.gz", scan)
            tags = {"SeriesInstanceUID": UIDS[name], "StudyInstanceUID": UIDS[name][:-2], "StudyDate": f"{year}0101"}
            write_series(OUT / "dicom" / name, scan, **tags)
        write_image(OUT / "studies/labels/final/earlier.nii.gz", label := read_image(masks[1]))
        write_seg(OUT / "dicom/label.dcm", label, {1: "lungs"}, lungreg.read_scan(OUT / "dicom/earlier").series)
        with orthanc(OUT / "orthanc") as archive:
            for path in filter(Path.is_file, (OUT / "dicom").rglob("*")):
                requests.post(f"{archive}/instances", data=path.read_bytes(), timeout=60).raise_for_status()
        click = read_image(scans[0]).grid.world_to_index(load_points(points[0])[0])[::-1]
        (OUT / "click.json").write_text(json.dumps([click.tolist()]))


def command(*arguments):
    start = time.perf_counter()
    whole = [sys.executable, "-m", "lungreg", *arguments, "--out", OUT / arguments[0], "--overwrite"]
    subprocess.run(whole, check=True, stdout=subprocess.DEVNULL)
    return f"{time.perf_counter() - start:.1f} s"


def request(server, task, image, moving):
    """As Slicer asks."""
    params = {"moving": moving, "foreground": json.loads((OUT / "click.json").read_text())}
    form = {"params": json.dumps(params | {"result_extension": ".nrrd", "result_dtype": "uint8"})}
    start = time.perf_counter()
    requests.post(f"{server}/infer/{task}", form, params={"image": image}, timeout=120).raise_for_status()
    return f"{time.perf_counter() - start:.1f} s"


def compare(name, studies, later, earlier, files):
    with label_server(studies) as server:
        requests.get(f"{server}/info/", timeout=120).raise_for_status()
        times = [request(server, task, later, earlier) for task in TASKS]
    row(name, *times[:2], command("register", *files), *times[2:], command("track", *files[::-1]))


if __name__ == "__main__":
    prepare()
    for file in filter(Path.is_file, OUT.rglob("*")):
        file.read_bytes()  # so that the commands and the servers alike find their files in the system's cache
    parts = sys.argv[1:] or ["folder", "dicomweb"]
    row("studies", "propagate_label", "again", "lungreg register", "track_lesion", "lesion_change", "lungreg track")
    if "folder" in parts:
        compare("folder", OUT / "studies", *UIDS, [OUT / f"studies/{name}.nii.gz" for name in UIDS])
    if "dicomweb" in parts:
        with orthanc(OUT / "orthanc") as address:
            compare("DICOMweb", f"{address}/dicom-web", *UIDS.values(), [OUT / "dicom" / name for name in UIDS])
