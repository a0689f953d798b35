"""Measure how much of its GPU and its host a trial uses, to judge if others could run beside it."""

import gc
import logging
import mmap
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import torch

SECONDS_BETWEEN_SAMPLES = 0.1

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Load:
    seconds: float
    busy: float  # the share of that time in which the GPU ran a kernel, of any process
    gpu_memory: float  # the share in use at the peak, with CUDA's own and other processes'
    cores: float  # on average
    host_bytes: int  # at the peak


class Card:
    """The current GPU. Raises an error if it cannot be measured, or takes only one process."""

    def __init__(self) -> None:
        import pynvml

        pynvml.nvmlInit()
        # The driver may number the cards differently from CUDA.
        handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties().uuid}")
        if pynvml.nvmlDeviceGetComputeMode(handle) != pynvml.NVML_COMPUTEMODE_DEFAULT:
            raise RuntimeError("it is in exclusive mode")
        self.busy: Callable[[], float] = lambda: (
            pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100
        )
        self.busy()  # a MIG slice cannot tell
        gc.collect()  # so that the last trial's memory does not count
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()

    def peak_memory(self) -> float:
        free, total = torch.cuda.mem_get_info()
        outside_torch = total - free - torch.cuda.memory_reserved()
        return (torch.cuda.max_memory_reserved() + outside_torch) / total


def measured[Result](work: Callable[[], Result]) -> tuple[Result, Load | None]:
    """Do the work in this thread. A fault in measuring costs only the `Load`."""
    try:
        card = Card()
    except Exception as error:
        log.info("This GPU is not measured for sharing: %s.", error)
        return work(), None
    samples, done = [], threading.Event()

    # This makes no CUDA call, since one could spoil the capture of a graph.
    def sample() -> None:
        while not done.wait(SECONDS_BETWEEN_SAMPLES):
            samples.append((card.busy(), _host_bytes()))

    started, cpu_before = time.monotonic(), time.process_time()
    (sampler := threading.Thread(target=sample, daemon=True)).start()
    try:
        result = work()
        is_whole = sampler.is_alive()
    finally:
        done.set()
    seconds, cpu_seconds = time.monotonic() - started, time.process_time() - cpu_before
    if not (samples and is_whole):
        return result, None
    busy, host_bytes = zip(*samples, strict=True)
    try:
        memory = card.peak_memory()
    except RuntimeError:  # the work has broken CUDA, and its own error is the one to report
        return result, None
    return result, Load(seconds, fmean(busy), memory, cpu_seconds / seconds, max(host_bytes))


def _host_bytes() -> int:
    """Without the pages of files, such as decoded images, which all workers share."""
    _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
    return (resident - shared) * mmap.PAGESIZE
