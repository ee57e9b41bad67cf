"""Reading and writing volumes of any supported kind, whatever their values mean."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import DTypeLike

from lungreg.errors import InputError
from lungreg.geometry import Deformation, Grid, Image
from lungreg.geometry.grid import Array
from lungreg.geometry.restack import restack
from lungreg.io.formats.limits import MAX_EXTENT_MM, check_size
from lungreg.io.label_maps import are_labels

if TYPE_CHECKING:
    from lungreg.io.dicom.series import Series

PathLike = str | os.PathLike[str]
ImageLike = Any  # a path, an `Image`, a MONAI MetaTensor, or an itk or SimpleITK image
ImageWriter = Callable[[str, Image], None]

NIFTI = (".nii", ".nii.gz")
WRITABLE = (*NIFTI, ".nrrd", ".mha")
READABLE = (*WRITABLE, ".nhdr", ".mhd")


@dataclass(frozen=True, eq=False)
class DicomImage(Image):
    """An image that remembers the series that it was stacked from."""

    series: Series = field(kw_only=True, repr=False)


def has_suffix(path: Path, suffixes: tuple[str, ...]) -> bool:
    return path.name.lower().endswith(suffixes)


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """Each library has its own family of errors for a broken file; all become an `InputError`."""
    try:
        yield
    except (InputError, PermissionError, MemoryError):
        raise
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[-1]
        raise InputError(f"{name} cannot be read; it is truncated, damaged or misnamed ({cause})") from error


def decode(path: Path, series: str | None = None, or_pet: bool = False) -> tuple[Array, Grid, Series | None]:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    with decoding(str(path)):
        if path.is_dir() or not has_suffix(path, READABLE):
            from lungreg.io.dicom.pet import suv_factor
            from lungreg.io.dicom.series import choose_series
            from lungreg.io.dicom.slices import read_series

            chosen = choose_series(path, series, or_pet)
            factor = suv_factor(chosen, str(path)) if chosen.modality == "PT" else None
            voxels, grid = read_series(chosen, str(path))
            return voxels if factor is None else voxels * np.float32(factor), grid, chosen
        if series is not None:
            raise InputError(f"{path} is not DICOM, so it has no series to pick.")
        if has_suffix(path, NIFTI):
            from lungreg.io.formats.nifti import read_nifti

            return *read_nifti(path), None
        from lungreg.io.formats.itk_files import read_itk

        return *read_itk(path), None


def _settled(meta_tensor: Any) -> Any:
    """With the operations applied that MONAI's lazy transforms have left pending."""
    if not meta_tensor.pending_operations:
        return meta_tensor
    from monai.transforms.lazy.functional import apply_pending

    return apply_pending(meta_tensor.clone())[0]


def _convert(source: ImageLike) -> tuple[Array, Grid]:
    if isinstance(source, torch.Tensor) and hasattr(source, "affine"):
        source = _settled(source)
        voxels = (source.float() if source.dtype == torch.bfloat16 else source).detach().cpu().numpy()
        voxels = voxels[..., 0] if voxels.ndim == 4 and voxels.shape[-1] == 1 else voxels
        check_size(voxels.shape[-3:], "the MetaTensor")
        affine = source.affine.cpu().numpy().reshape(-1, 4, 4)[0]
        grid = Grid.from_ras(voxels.shape[-3:], affine)
        if getattr(source, "meta", {}).get("space") == "LPS":
            grid = Grid.from_steps(grid.shape, affine[:3, 2::-1], affine[:3, 3])
        return voxels.swapaxes(-1, -3), grid
    if not hasattr(source, "GetDirection"):
        raise InputError(f"Expected a path, a scan, a MetaTensor or an ITK image, but got {type(source).__name__}.")
    if type(source).__module__.startswith("SimpleITK"):
        from lungreg.io.formats.itk_files import sitk

        voxels, direction = sitk.GetArrayFromImage(source), source.GetDirection()
    else:
        import itk

        voxels, direction = itk.array_from_image(source), itk.array_from_matrix(source.GetDirection())
    if voxels.ndim != 3 or len(source.GetSpacing()) != 3:
        raise InputError(f"The ITK image has shape {voxels.shape[::-1]}; expected a 3D image of scalars.")
    return voxels, Grid.from_itk(voxels.shape[::-1], tuple(source.GetSpacing()), tuple(source.GetOrigin()), direction)


def read_image(source: ImageLike, series: str | int | None = None, or_pet: bool = False) -> Image:
    """One 3D volume, with its values and type as stored. With `or_pet` DICOM may be a PET, which comes in SUV."""
    if isinstance(source, Image):
        return source
    if isinstance(source, str | os.PathLike):
        voxels, grid, dicom = decode(Path(source), None if series is None else str(series), or_pet)
        return as_image(voxels, grid, str(source), dicom)
    return as_image(*_convert(source), "the image in memory")


def as_image(voxels: Array, grid: Grid, name: str, series: Series | None = None) -> Image:
    """Check that decoded voxels are one volume that can be placed in space."""
    if voxels.dtype.kind not in "biuf":
        raise InputError(f"{name} holds colour or complex values; expected one number a voxel.")
    if voxels.size != np.prod(grid.shape):
        raise InputError(f"{name} holds {voxels.size // np.prod(grid.shape)} volumes; give one 3D volume.")
    extent = grid.spacing * grid.shape
    if not (np.isfinite(grid.affine).all() and extent.min() > 0 and abs(np.linalg.det(grid.direction)) > 0.1):
        raise InputError(f"{name} has no valid spacing or orientation in its header. Export it again.")
    if extent.max() > MAX_EXTENT_MM:
        raise InputError(f"{name} spans {extent.max():.0f} mm; the limit is {MAX_EXTENT_MM}. Check its voxel spacing.")
    voxels = np.ascontiguousarray(voxels.reshape(grid.shape))
    skew = np.abs(grid.direction.T @ grid.direction - np.eye(3))
    if skew.max() > 1e-4:  # a tilted gantry that was kept as a shear, or rounding
        positions = grid.origin + np.outer(np.arange(len(voxels)), grid.steps[:, 0])
        voxels, grid = restack(voxels, positions, grid.steps[:, 1:], name, are_labels(voxels))
    return Image(voxels, grid, name) if series is None else DicomImage(voxels, grid, name, series=series)


def check_writable(path: Path) -> None:
    if not has_suffix(path, WRITABLE):
        raise InputError(f"{path} must end in one of {', '.join(WRITABLE)}.")


def _write(path: Path, voxels: Array, grid: Grid) -> None:
    check_writable(path)
    if has_suffix(path, NIFTI):
        from lungreg.io.formats.nifti import write_nifti

        write_nifti(path, voxels, grid)
    else:
        from lungreg.io.formats.itk_files import write_itk

        write_itk(path, voxels, grid)


def write_image(path: Path, image: Image) -> None:
    _write(path, image.voxels.view(np.uint8) if image.voxels.dtype == bool else image.voxels, image.grid)


def write_in_steps(path: Path, image: Image, grid: Grid, step: float, dtype: DTypeLike) -> None:
    """A smooth map on `grid`, as a NIfTI file of whole numbers that readers multiply by `step`."""
    from lungreg.io.formats.nifti import write_nifti

    write_nifti(path, image.in_steps(grid, step, dtype).voxels, grid, step)


@contextmanager
def image_writer(folder: Path) -> Iterator[ImageWriter]:
    """Yields a function that writes `NAME.nii.gz`; each image is compressed while the caller makes the next."""
    with ThreadPoolExecutor(1) as encoder:
        pending = encoder.submit(lambda: None)

        def write(name: str, image: Image) -> None:
            nonlocal pending
            pending.result()
            pending = encoder.submit(write_image, folder / f"{name}.nii.gz", image)

        yield write
        pending.result()


def write_field(path: Path, deformation: Deformation) -> None:
    _write(path, deformation.vectors.cpu().numpy(), deformation.grid)


def read_field(path: Path) -> Deformation:
    voxels, grid, _ = decode(path)
    if voxels.size != 3 * np.prod(grid.shape):
        raise InputError(f"{path} is not a displacement field: it lacks three components a voxel.")
    return Deformation(torch.from_numpy(np.ascontiguousarray(voxels, np.float32)).reshape(3, *grid.shape), grid)
