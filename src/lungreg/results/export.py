"""A result's field in the forms that other programs read."""

from __future__ import annotations

from pathlib import Path

from lungreg.errors import InputError
from lungreg.io.atomic import new_file
from lungreg.io.images import PathLike, check_writable, write_field
from lungreg.results.carry import usable
from lungreg.results.stored import Fields

FORMATS = ("dense", "dicom")


def export(
    result: PathLike | Fields,
    out: PathLike,
    *,
    format: str,
    overwrite: bool = False,
    force: bool = False,
    fixed_dicom: PathLike | None = None,
    moving_dicom: PathLike | None = None,
) -> Path:
    """Write the field on the fixed scan's own grid ("dense"), or as a DICOM deformable registration."""
    if format not in FORMATS:
        raise InputError(f'The format is "{format}"; expected {" or ".join(FORMATS)}.')
    fields = usable(result, force)
    with new_file(Path(out), overwrite) as scratch:
        if format == "dense":
            check_writable(Path(out))
            write_field(scratch, fields.forward.on(fields.fixed.grid))
        else:
            from lungreg.io.dicom_objects import write_dicom
            from lungreg.io.dicom_registration import deformable_registration
            from lungreg.results.radiotherapy import series_of

            fixed, moving = (
                series_of(fields.fixed, "fixed", fixed_dicom),
                series_of(fields.moving, "moving", moving_dicom),
            )
            write_dicom(scratch, deformable_registration(fields.forward, fixed, moving))
    return Path(out)
