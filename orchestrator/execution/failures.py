"""Why an attempt at a trial failed, and whether another attempt could do better."""

import errno
import os
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from trainer.errors import DIVERGED, DivergedError, InputError, NoSpaceError

from ..results.claims import ClaimLostError

OUT_OF_MEMORY = "out of memory"
DISK_FULL = "disk full"
FILE_SYSTEM = "file system error"
LOST_WORKER = "lost worker"
HUNG = "hung"
BROKEN_DEVICE = "device error"
BAD_INPUT = "bad input"
BUG = "bug"

TRANSIENT = (DISK_FULL, FILE_SYSTEM, LOST_WORKER, HUNG, BROKEN_DEVICE)  # these are retried
UNRELATED_TO_CROWDING = (DIVERGED, BAD_INPUT, DISK_FULL, FILE_SYSTEM)

ADVICE = {
    OUT_OF_MEMORY: "The batch is never shrunk. Split it with more --ranks, run fewer trials at "
    "once, or ask for more memory.",
    DIVERGED: "A diverged trial is never a result. Try a lower learning rate.",
    DISK_FULL: "Free some space or quota. Checkpoints are kept.",
    FILE_SYSTEM: "The file system failed several times in a row.",
    LOST_WORKER: "It died several times with no checkpoint in between. Most often the system "
    "killed it for want of memory, so ask for more.",
    HUNG: "The log shows where it stood. If one call really takes that long, raise "
    "ORCHESTRATE_HANG_SECONDS.",
    BROKEN_DEVICE: "Check `nvidia-smi` on that host.",
}

# Error text that shows each cause. C++ and Rust libraries raise no exception type to match on.
ERROR_TEXTS = {
    DISK_FULL: [os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT)],
    FILE_SYSTEM: [os.strerror(errno.ESTALE), os.strerror(errno.EIO)],
    # Only errors that no trial can cause. Other CUDA errors are judged by trying another device.
    BROKEN_DEVICE: [
        "uncorrectable ECC",
        "uncorrectable NVLink",
        "busy or unavailable",
        "CUDA driver initialization failed",
        "CUDA unknown error",
        "No CUDA GPUs are available",
    ],
    OUT_OF_MEMORY: [
        "out of memory",
        "can't allocate memory",
        "_ALLOC_FAILED",
        "MemoryError",
        "running low on memory",
        os.strerror(errno.ENOMEM),
    ],
    # What one rank reports when another rank has died.
    LOST_WORKER: [
        "by peer",
        "gloo/transport",
        "ActorDiedError",
        "ActorUnavailableError",
        "DistNetworkError",
        "DistStoreError",
        "ncclRemoteError",
    ],
}
LONGEST_SUMMARY = 2000


@dataclass(frozen=True)
class Failure:
    cause: str
    error: str
    details: str = ""  # the traceback
    device: str | None = None  # of the rank that raised the error

    @classmethod
    def of(cls, error: BaseException, otherwise: str = BUG) -> Self:
        cause = next(filter(None, map(_cause_of, _chain(error))), otherwise)
        return cls(cause, _summary(error), "".join(traceback.format_exception(error)))


def _cause_of(error: BaseException) -> str | None:
    if isinstance(error, DivergedError):
        return DIVERGED
    if isinstance(error, NoSpaceError):
        return DISK_FULL
    if isinstance(error, ClaimLostError):
        return LOST_WORKER
    text = _summary(error)
    known = (cause for cause, parts in ERROR_TEXTS.items() if any(part in text for part in parts))
    return next(known, BAD_INPUT if isinstance(error, InputError) else None)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:LONGEST_SUMMARY]
