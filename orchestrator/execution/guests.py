"""Run an extra worker on a GPU that one of Tune's holds. Import this once Ray has been started.

Tune cannot place these: a worker's share of a GPU is fixed before any trial has been measured.
"""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray

from ..common.imports import loading_libraries
from .failures import LOST_WORKER, Failure
from .resources import BORROWED_GPU, Request, TrialShape

SECONDS_TO_START = 300
SECONDS_BETWEEN_ASKS = 1
# A guest keeps its compiled step through a short lull, as between two rounds of halving.
SECONDS_TO_LINGER = 60
# For the driver to free a killed process's memory.
SECONDS_TO_LEAVE = 3


@dataclass(frozen=True)
class Visit:
    """One guest's stay on a card. The functions are the driver's, and need its lock."""

    node: str
    gpu: str  # as in CUDA_VISIBLE_DEVICES
    lock: threading.Lock
    take: Callable[[], dict[str, Any] | None]
    settle: Callable[[dict[str, Any], Failure | None], None]
    should_leave: Callable[[], bool]

    def run(self, shape: TrialShape, request: Request) -> bool:
        """Return once the guest has gone. False if it could not start."""
        actor: Any = ray.remote(num_cpus=0, label_selector={"ray.io/node-id": self.node})(_Guest)
        guest = actor.remote()
        try:
            ray.get(guest.start.remote(self.gpu), timeout=SECONDS_TO_START)
        except Exception as error:
            print(f"An extra worker could not start.\n{Failure.of(error).details}", flush=True)
            return False
        else:
            self._serve(lambda order: ray.get(guest.lead.remote(order, shape, request)))
            return True
        finally:
            ray.kill(guest)
            time.sleep(SECONDS_TO_LEAVE)

    def _serve(self, lead: Callable[[dict[str, Any]], Failure | None]) -> None:
        failure, last_needed = None, time.monotonic()
        while not failure and time.monotonic() - last_needed < SECONDS_TO_LINGER:
            with self.lock:
                if not (order := self.take()) and self.should_leave():
                    return
            if order:
                try:
                    failure = lead(order)
                except ray.exceptions.RayError as error:
                    failure = Failure.of(error, otherwise=LOST_WORKER)
                with self.lock:
                    self.settle(order, failure)
                last_needed = time.monotonic()
            else:
                time.sleep(SECONDS_BETWEEN_ASKS)


class _Guest:
    def start(self, gpu: str) -> None:
        os.environ["CUDA_VISIBLE_DEVICES"] = os.environ[BORROWED_GPU] = gpu
        with loading_libraries():
            import timm  # noqa: F401

            from . import worker
        self.worker = worker

    def lead(self, order: dict[str, Any], shape: TrialShape, request: Request) -> Failure | None:
        return self.worker.lead_trial(order, shape, request)[0]
