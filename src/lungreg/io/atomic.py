"""Outputs that appear whole or not at all, and replace nothing unasked."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from lungreg.errors import InputError


def _check_parent(path: Path) -> None:
    parent = next(folder for folder in path.resolve().parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"{path} cannot be written: {parent} is not a folder that you may write in.")


def check_file(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder; give the name of a file.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or replace it with --overwrite.")
    _check_parent(path)


def check_folder(path: Path, overwrite: bool, marker: str) -> None:
    """Only an empty folder, or with `overwrite` one that holds the file `marker`, may be replaced."""
    if path.exists():
        if not path.is_dir():
            raise InputError(f"{path} is a file; give the name of a folder.")
        if Path.cwd().is_relative_to(path.resolve()) or os.path.ismount(path):
            raise InputError(f"{path} is in use as the working folder or a mount point. Name a folder inside it.")
        if any(path.iterdir()) and not (path / marker).exists():
            raise InputError(f"{path} holds files that are not an earlier result. Name a new or empty folder.")
        if any(path.iterdir()) and not overwrite:
            raise InputError(f"{path} holds an earlier result. Choose another folder, or replace it with --overwrite.")
    _check_parent(path)


@contextmanager
def _scratch_beside(path: Path) -> Iterator[Path]:
    scratch = path.with_name(f".lungreg-{uuid.uuid4().hex[:8]}.partial")
    try:
        scratch.mkdir(parents=True)
        yield scratch
    except OSError as error:
        raise InputError(f"{path} cannot be written ({error.strerror or error}). Nothing was replaced.") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def new_file(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yields a name to write to; the file takes its place when the block ends without error."""
    check_file(path, overwrite)
    path = path.resolve()
    with _scratch_beside(path) as scratch:
        yield scratch / path.name
        (scratch / path.name).replace(path)


@contextmanager
def new_folder(path: Path, overwrite: bool, marker: str, owned: Collection[str]) -> Iterator[Path]:
    """Yields a folder to fill, which takes the place of `path` when the block ends without error.

    Of an earlier folder, only the entries named in `owned` are dropped; the user's own files stay.
    """
    check_folder(path, overwrite, marker)
    path = path.resolve()
    with _scratch_beside(path) as scratch:
        yield scratch
        check_folder(path, overwrite, marker)
        if not path.exists():
            scratch.rename(path)
            return
        earlier = path.rename(scratch.with_suffix(".earlier"))
        try:
            scratch.rename(path)
        except BaseException:
            earlier.rename(path)
            raise
        for entry in list(earlier.iterdir()):
            if entry.name not in owned:
                entry.rename(path / entry.name)
        shutil.rmtree(earlier)
