"""When and how an unfinished trial's state is saved."""

import logging
import pickle
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from .files import replacing

TIME_SHARE = 0.02
LONGEST_GAP_SECONDS = 300
# Until one has been timed, assume that a checkpoint takes this long.
FIRST_COST_SECONDS = 0.4

log = logging.getLogger(__name__)


class Checkpointer:
    """Copies the state to the host, then writes it while training goes on."""

    def __init__(self, path: Path, every_steps: int | None) -> None:
        self.path = path
        self.every_steps = every_steps
        self.cost_seconds = FIRST_COST_SECONDS
        self.last_saved = time.monotonic()
        self.writer = ThreadPoolExecutor(1)
        self.writing: Future[None] | None = None

    def load(self) -> dict[str, Any] | None:
        try:
            with self.path.open("rb") as stream:
                return torch.load(stream, map_location="cpu", weights_only=True)
        except FileNotFoundError:
            return None
        except (RuntimeError, EOFError, pickle.UnpicklingError) as error:
            log.warning("The checkpoint is damaged, so training starts again: %s", error)
            return None

    def is_due_at(self, step: int) -> bool:
        return self.every_steps is not None and step % self.every_steps == 0

    def is_overdue(self) -> bool:
        gap = LONGEST_GAP_SECONDS if self.every_steps else self.cost_seconds / TIME_SHARE
        return time.monotonic() - self.last_saved >= min(gap, LONGEST_GAP_SECONDS)

    def save(self, state: dict[str, Any]) -> None:
        self.wait()
        self.last_saved = time.monotonic()
        snapshot = tree_map_only(torch.Tensor, lambda each: each.to("cpu", copy=True), state)
        self.writing = self.writer.submit(self._write, snapshot)

    def wait(self) -> None:
        """Finish the write in flight, and raise its error if it had one."""
        writing, self.writing = self.writing, None
        if writing:
            writing.result()

    def _write(self, snapshot: dict[str, Any]) -> None:
        # Through a Python file, so that a full disk is reported as one.
        with replacing(self.path) as scratch, scratch.open("wb") as stream:
            torch.save(snapshot, stream)
        self.cost_seconds = time.monotonic() - self.last_saved
