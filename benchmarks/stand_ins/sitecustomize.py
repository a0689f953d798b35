"""Python runs this at its start if this folder is on PYTHONPATH. Variables choose the stand-ins.

STALE_FOLDER    is cached as on NFS; with STALE_WHILE, only while that file exists
PRETEND_GPUS    has the test cluster's fake GPUs pass for real ones, while trials train on the CPU
PRETEND_BUSY    is the share of the time for which such a GPU seems busy
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from benchmarks.stand_ins.stale import StaleFiles


def _count_visible_gpus(module: Any) -> None:
    module._usable_gpus = lambda: len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))


def _train_on_the_cpu(module: Any) -> None:
    real = module.Ranks
    module.Ranks = lambda _, *rest: real(module.torch.device("cpu"), *rest)


def _read_a_made_up_load(module: Any) -> None:
    if busy := os.environ.get("PRETEND_BUSY"):
        module.Card = lambda: SimpleNamespace(busy=lambda: float(busy), peak_memory=lambda: 0.05)


class _PretendingGpus:
    """Changes some modules as they are imported."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        change = {
            "orchestrator.execution.resources": _count_visible_gpus,
            "orchestrator.execution.worker": _train_on_the_cpu,
            "trainer.runtime.gauge": _read_a_made_up_load,
        }.get(name)
        spec: Any = change and PathFinder.find_spec(name, path)
        if change and spec:
            load = spec.loader.exec_module
            spec.loader.exec_module = lambda module: load(module) or change(module)
        return spec


if folder := os.environ.get("STALE_FOLDER"):
    switch = os.environ.get("STALE_WHILE", "/")
    StaleFiles(Path(folder), lambda: os.access(switch, os.F_OK)).install()
if os.environ.get("PRETEND_GPUS"):
    sys.meta_path.insert(0, _PretendingGpus())
