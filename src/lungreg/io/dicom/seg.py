"""DICOM segmentation objects."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from lungreg import __version__
from lungreg.errors import InputError
from lungreg.geometry import Grid, Image
from lungreg.geometry import morphology as morph
from lungreg.geometry.grid import Array
from lungreg.io.dicom.pixels import pixels_of
from lungreg.io.dicom.series import Series
from lungreg.io.dicom.slices import Slice, slices_of
from lungreg.io.formats.limits import MAX_SIDE
from lungreg.runtime.quiet import ignoring_warnings

_ABNORMAL = ("49755003", "SCT", "Morphologically abnormal structure")
_LESION = ("52988006", "SCT", "Lesion")
_TISSUE = ("85756007", "SCT", "Tissue")
_MORPHOLOGY = ("123104", "DCM", "Morphological Operations")
_MAY_BE_EMPTY = [
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate",
    "StudyTime", "ReferringPhysicianName", "PositionReferenceIndicator",
]  # fmt: skip
_NEEDED = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "SOPClassUID", "SOPInstanceUID")
_LABEL_LENGTH = 64
_SAME_PLANE_MM = 0.01


def _group(dataset: Dataset, frame: int, sequence: str) -> Dataset:
    """A frame's own functional group, or else the shared one."""
    holders = [dataset.PerFrameFunctionalGroupsSequence[frame], *dataset.get("SharedFunctionalGroupsSequence", [])]
    return next((group for holder in holders for group in holder.get(sequence, [])), Dataset())


def _frame_spacing(dataset: Dataset, heights: Array, slice_mm: float) -> float:
    """Empty frames are left out, so the least gap may be many slices wide."""
    measures, gaps = _group(dataset, 0, "PixelMeasuresSequence"), np.diff(np.sort(heights))
    least = float(gaps[gaps > _SAME_PLANE_MM].min(initial=np.inf))
    stated = [abs(float(measures.get(keyword) or 0)) for keyword in ("SpacingBetweenSlices", "SliceThickness")]
    return least if least < 1.5 * max(slice_mm, *stated) else stated[0] or slice_mm


def _stacked(frames: list[Slice], pixels: Array, normal: Array, spacing: float, name: str) -> Image:
    heights = np.array([(one.position - frames[0].position) @ normal for one in frames])
    planes = np.round((heights - heights.min()) / spacing).astype(int)
    shape = (planes.max() + 1, *pixels.shape[1:])
    if shape[0] > MAX_SIDE:
        raise ValueError(f"its frames span {shape[0]} slices")
    voxels = np.zeros(shape, bool)
    for plane, one in zip(planes, frames, strict=True):
        voxels[plane] |= pixels[one.frame]
    steps = np.column_stack([normal * spacing, frames[0].steps])
    return Image(voxels, Grid.from_steps(shape, steps, frames[heights.argmin()].position), name)


def segment_label(segment: Dataset) -> str:
    return str(segment.get("SegmentLabel") or f"segment {segment.get('SegmentNumber')}")


def _segments(dataset: Dataset, slice_mm: float) -> list[tuple[str, Image]]:
    frames, name = slices_of(Series([dataset])), str(dataset.filename)
    values = pixels_of(dataset)
    normal = np.cross(*frames[0].steps.T[::-1])
    normal /= np.linalg.norm(normal)
    spacing = _frame_spacing(dataset, np.array([one.position @ normal for one in frames]), slice_mm)
    is_label_map = dataset.SegmentationType == "LABELMAP"
    filled = values > int(dataset.get("MaximumFractionalValue") or 0) / 2
    numbers = [
        _group(dataset, one.frame, "SegmentIdentificationSequence").get("ReferencedSegmentNumber") for one in frames
    ]
    segments = []
    for segment in dataset.SegmentSequence:
        number = segment.SegmentNumber
        pixels = (values == number) & filled if is_label_map else filled
        own = [one for one in frames if (is_label_map or numbers[one.frame] == number) and pixels[one.frame].any()]
        if own:
            mask = _stacked(own, pixels, normal, spacing, name)
            segments.append((segment_label(segment), mask.crop(morph.box_around(mask.voxels))))
    return segments


def read_seg(dataset: Dataset, slice_mm: float) -> list[tuple[str, Image]]:
    """The label and mask of each segment that is not empty. `slice_mm` is the spacing of its scan's slices."""
    try:
        with ignoring_warnings("pydicom"):
            return _segments(dataset, slice_mm)
    except InputError:
        raise
    except (AttributeError, IndexError, ValueError, OSError) as error:
        raise InputError(f"{dataset.filename} is a damaged or truncated DICOM SEG ({error}).") from error


def can_reference(series: Series) -> bool:
    """A segmentation needs UIDs that some anonymisers remove, and cannot name several files of many frames."""
    is_plain = len(series.headers) in (1, series.slices)
    return is_plain and all(header.get(keyword) for header in series.headers for keyword in _NEEDED)


def _labels_in(labels: Image, one: Slice, box: tuple[slice, ...]) -> Array:
    """The labels at a slice's own pixels, which are not the volume's if the series was tilted or uneven."""
    pixels = np.zeros((one.header.Rows, one.header.Columns), labels.voxels.dtype)
    part = labels.crop(box)
    corners = part.grid.corners() - one.position
    heights = corners @ np.cross(*one.steps.T)
    if heights.min() < 0 < heights.max():
        spanned = corners @ np.linalg.pinv(one.steps).T
        low, high = np.floor(spanned.min(0)).clip(min=0), np.ceil(spanned.max(0) + 1).clip(max=pixels.shape)
        at = np.mgrid[low[0] : high[0], low[1] : high[1]].reshape(2, -1).T.astype(int)
        pixels[tuple(at.T)] = part.nearest(one.position + at @ one.steps.T)
    return pixels


def _as_source(header: Dataset, slice_mm: float) -> Dataset:
    """A copy without pixels, and with the attributes that highdicom expects even where they are empty."""
    source = Dataset()
    source.file_meta = FileMetaDataset()
    source.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    for tag in header.keys():  # noqa: SIM118 - iterating over the data set itself would read its pixels
        if not tag.is_private and tag.group < 0x6000:
            source[tag] = header[tag]
    for keyword in _MAY_BE_EMPTY:
        source.setdefault(keyword, "")
    if "PerFrameFunctionalGroupsSequence" not in source and not source.get("SliceThickness"):
        source.add_new("SliceThickness", "DS", round(slice_mm, 4))
    return source


def write_seg(path: Path, labels: Image, names: Mapping[int, str], series: Series, lesions: bool = True) -> None:
    """A segment for each label that is present, in the order of their values, on the series' own slices.

    Segments that are not known to be `lesions` are coded as tissue.
    """
    import highdicom
    from pydicom.sr.coding import Code

    box, slice_mm = morph.box_around(labels.voxels > 0), float(labels.grid.spacing[0])
    frames = [(one.header, _labels_in(labels, one, box)) for one in slices_of(series)]
    used = {id(header): header for header, pixels in frames if pixels.any()}
    pixels = np.stack([pixels for header, pixels in frames if id(header) in used])
    values = np.unique(pixels[pixels > 0])
    renumbered = np.zeros(values.max() + 1, np.uint8 if len(values) < 256 else np.uint16)
    renumbered[values] = np.arange(1, len(values) + 1)
    algorithm = highdicom.AlgorithmIdentificationSequence("lungreg", Code(*_MORPHOLOGY), __version__)
    segments = [
        highdicom.seg.SegmentDescription(
            segment_number=number,
            segment_label=names[value].replace("\\", "/")[:_LABEL_LENGTH],
            segmented_property_category=Code(*(_ABNORMAL if lesions else _TISSUE)),
            segmented_property_type=Code(*(_LESION if lesions else _TISSUE)),
            algorithm_type="SEMIAUTOMATIC",
            algorithm_identification=algorithm,
        )
        for number, value in enumerate(values.tolist(), 1)
    ]
    with ignoring_warnings("pydicom"), ignoring_warnings("highdicom"):
        dataset = highdicom.seg.Segmentation(
            source_images=[_as_source(header, slice_mm) for header in used.values()],
            pixel_array=renumbered[pixels],
            segmentation_type="BINARY",
            segment_descriptions=segments,
            series_instance_uid=uid.generate_uid(),
            series_number=900,
            sop_instance_uid=uid.generate_uid(),
            instance_number=1,
            manufacturer="lungreg",
            manufacturer_model_name="lungreg (research use only)",
            software_versions=__version__,
            device_serial_number="none",
            series_description="lungreg lesions" if lesions else "lungreg label",
        )
        # highdicom would take the gaps between the slices that hold a lesion for the series' spacing.
        _group(dataset, 0, "PixelMeasuresSequence").SpacingBetweenSlices = f"{slice_mm:.6g}"
        dataset.decode()
        dataset.SpecificCharacterSet = "ISO_IR 192"
        dataset.save_as(path)
