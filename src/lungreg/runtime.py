"""The device, the allocator, the clock and the progress line."""

from __future__ import annotations

import ctypes
import platform
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import torch
from tqdm import tqdm

from lungreg.errors import InputError

STAGES = ("startup", "read", "register", "check", "write", "report")
_In = TypeVar("_In")
_Out = TypeVar("_Out")
_THREADS_HALVED = threading.Lock()


@cache
def _keep_freed_memory() -> None:
    """glibc hands each freed volume back to the kernel, and faulting it in again costs more than filling it."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 512 << 20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 128 << 20)


def use_device(name: str | torch.device | None = None) -> torch.device:
    """The named device; by default CUDA where there is one, else the CPU."""
    _keep_freed_memory()
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError as error:
        raise InputError(f'The device "{name}" is unknown; use cpu, cuda or cuda:N.') from error
    if device.type != "cpu" and (device.type != "cuda" or (device.index or 0) >= torch.cuda.device_count()):
        raise InputError(f'The device "{name}" is not available here; use --device cpu.')
    return device


def side_by_side(work: Callable[[_In], _Out], items: Iterable[_In]) -> list[_Out]:
    """`map`, two at a time with half of torch's threads each, which beats one at a time with all."""
    threads = torch.get_num_threads()
    if threads < 2 or not _THREADS_HALVED.acquire(blocking=False):
        return list(map(work, items))
    try:
        torch.set_num_threads(threads // 2)
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(work, items))
    finally:
        torch.set_num_threads(threads)
        _THREADS_HALVED.release()


class Clock:
    """Seconds by stage. On a terminal, the running stage is shown."""

    def __init__(self, shown: bool = True) -> None:
        self.shown = shown
        self.seconds = dict.fromkeys(STAGES, 0.0)

    def rounded(self) -> dict[str, float]:
        return {stage: round(value, 3) for stage, value in self.seconds.items()}

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        with tqdm(
            total=len(STAGES),
            initial=STAGES.index(name),
            desc=name,
            bar_format="{desc:9}|{bar:24}|",
            disable=None if self.shown else True,
            leave=False,
        ):
            yield
        self.seconds[name] += time.perf_counter() - start
