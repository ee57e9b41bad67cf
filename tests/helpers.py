"""What several test files need: real data, outside programs, and files written without lungreg."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.dataset import FileMetaDataset
from scipy.spatial.transform import Rotation

from lungreg.cli import main
from lungreg.geometry import Grid, Image

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
ROTATION = Rotation.from_rotvec([0.3, -0.2, 0.4]).as_matrix()
OBLIQUE = Grid.from_itk((17, 14, 11), (1.5, 2.0, 3.5), (-40, 25, 130), ROTATION)


def _need(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not here")


def data(name=""):
    _need(SHARED.is_dir(), "../shared")
    return SHARED / "data" / name


def program(name):
    _need(shutil.which(name), name)
    return shutil.which(name)


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace", **options)
    assert done.returncode == 0, (done.stdout + done.stderr)[-3000:]
    return done.stdout


def tool(name, *arguments):
    return run(sys.executable, data().parent / "tools" / name, *arguments)


def score(result, fixed_points, moving_points, *more):
    inverse = ["--inverse", result / "inverse_field.nii.gz"]
    return json.loads(
        tool("score.py", result / "field.nii.gz", "--points", fixed_points, moving_points, *inverse, *more)
    )


def cli(*arguments):
    return main(list(map(str, arguments)))


def points(path):
    return np.loadtxt(path, delimiter=",", skiprows=1, usecols=(0, 1, 2), ndmin=2)


def gaps(a, b):
    return np.linalg.norm(np.asarray(a) - b, axis=-1)


def dice(a, b):
    return 2 * ((a > 0) & (b > 0)).sum() / ((a > 0).sum() + (b > 0).sum())


def to_sitk(voxels, grid):
    image = sitk.GetImageFromArray(voxels, isVector=voxels.ndim == 4)
    spacing, origin, direction = grid.to_itk()
    image.SetSpacing(spacing)
    image.SetOrigin(origin)
    image.SetDirection(direction)
    return image


def shifted(scan, offset):
    return Image(scan.voxels, Grid.from_steps(scan.grid.shape, scan.grid.steps, scan.grid.origin + offset))


def spine_motion(scan, forward, centre):
    """The mean motion of bone near the midline, behind the lungs' centre."""
    bone = scan.grid.index_to_world(np.argwhere(scan.voxels > 200))
    behind = bone[:, 1] - centre[1]
    spine = bone[(np.abs(bone[:, 0] - centre[0]) < 25) & (behind > 0) & (behind < 130)]
    assert len(spine) > 100
    return gaps(forward.map_points(spine), spine).mean()


def save_dicom(dataset, path):
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    if pydicom.__version__ < "3":
        dataset.is_little_endian, dataset.is_implicit_VR = True, False
        dataset.save_as(path, write_like_original=False)
    else:
        dataset.save_as(path, enforce_file_format=True)


def write_series(folder, scan, edit=lambda header, number: None, prefix="", **tags):
    """A CT series, one file a slice. `edit` may change each header before it is saved."""
    folder.mkdir(parents=True, exist_ok=True)
    grid, uid, paths = scan.grid, pydicom.uid.generate_uid, []
    shared = {"SeriesInstanceUID": uid(), "StudyInstanceUID": "1.2.3.4", "FrameOfReferenceUID": "1.2.3.5"}
    shared |= {"PatientName": "Müller^Test", "PatientID": "ID-4711", "PatientBirthDate": "19510203"}
    for number, pixels in enumerate(scan.voxels):
        header = pydicom.Dataset()
        header.update({
            "SpecificCharacterSet": "ISO_IR 100", "SOPClassUID": pydicom.uid.CTImageStorage, "SOPInstanceUID": uid(),
            "Modality": "CT", "SeriesNumber": 2, "InstanceNumber": number + 1, "PatientPosition": "HFS",
            "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"], "SliceThickness": round(grid.spacing[0], 4),
            "ImagePositionPatient": grid.index_to_world([number, 0, 0]).round(4).tolist(),
            "ImageOrientationPatient": grid.direction[:, :0:-1].T.ravel().round(8).tolist(),
            "PixelSpacing": grid.spacing[1:].round(6).tolist(), "Rows": pixels.shape[0], "Columns": pixels.shape[1],
            "SamplesPerPixel": 1, "PhotometricInterpretation": "MONOCHROME2", "PixelRepresentation": 0,
            "BitsAllocated": 16, "BitsStored": 16, "HighBit": 15, "RescaleSlope": 1, "RescaleIntercept": -2048,
            "PixelData": (pixels.astype(int) + 2048).astype("<u2").tobytes(), **shared, **tags,
        })  # fmt: skip
        edit(header, number)
        paths.append(folder / f"{prefix}{header.SOPInstanceUID[-12:]}")
        save_dicom(header, paths[-1])
    return paths


def write_dose(path, dose, **tags):
    """An RTDOSE from an `Image` in gray."""
    (first,) = write_series(path.parent, Image(np.zeros((1, *dose.grid.shape[1:])), dose.grid))
    header = pydicom.dcmread(first)
    first.unlink()
    plan = pydicom.Dataset()
    plan.ReferencedSOPClassUID, plan.ReferencedSOPInstanceUID = pydicom.uid.RTPlanStorage, tags.pop("plan", "1.2.3.9")
    header.update({
        "SOPClassUID": pydicom.uid.RTDoseStorage, "Modality": "RTDOSE", "DoseUnits": "GY", "DoseType": "PHYSICAL",
        "DoseSummationType": "PLAN", "ReferencedRTPlanSequence": [plan], "DoseGridScaling": 0.002,
        "NumberOfFrames": len(dose.voxels), "PixelData": (dose.voxels / 0.002).round().astype("<u2").tobytes(),
        "GridFrameOffsetVector": (np.arange(len(dose.voxels)) * dose.grid.spacing[0]).tolist(), **tags,
    })  # fmt: skip
    save_dicom(header, path)
    return path


def dicom_errors(path):
    done = subprocess.run([program("dciodvfy"), path], capture_output=True, text=True, errors="replace")
    assert done.stderr.strip(), "dciodvfy names the object's kind whenever it has read it"
    return [line for line in done.stderr.splitlines() if line.startswith("Error")]
