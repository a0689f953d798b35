"""The time of one step on each side, from images that are already on the device."""

import gc
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import torch

from trainer.runtime.hardware import Precision, wait_for
from trainer.training.acceleration.capture import STEPS_BEFORE_CAPTURE
from trainer.training.acceleration.paths import StepPath

from .adapters import ADAPTERS
from .sides import Ours, Size, Theirs, draw_batch

SWITCH = 1  # so that the steps that are timed have every penalty
LONGEST_CYCLE, WHOLE_CYCLES = 3, 6  # DANN's turns repeat after two steps, and ADRMX's after three
STEPS_A_ROUND = {"cpu": 1, "cuda": 3}
PROFILED_ROWS = 12


def step_seconds(
    name: str, size: Size, precision: Precision, path: StepPath, rounds: int, **chosen: Any
) -> tuple[float, float]:
    """Ours and DomainBed's. Both leave cuDNN at its defaults, and DomainBed's is always fp32."""
    device, profile = precision.device, chosen.pop("profile", False)
    gc.collect()
    ours = Ours(name, size, precision, path, SWITCH, **chosen)
    theirs, prepare = Theirs(name, size, ours.settings, device), ADAPTERS[name].prepare
    if prepare:
        prepare(ours.method, theirs.algorithm)
    batch = draw_batch(ours.settings, size.classes, device)
    cycle = LONGEST_CYCLE if len(ours.stepper.turns) > 1 else 1
    own = partial(ours.step, *batch)
    other = partial(theirs.algorithm.update, theirs.minibatches(*batch))
    _timed(own, SWITCH + cycle * (STEPS_BEFORE_CAPTURE + 1 if path.replays else 1), device)
    _timed(other, SWITCH + cycle, device)
    if profile:
        with torch.profiler.profile() as profiler:
            _timed(own, cycle, device)
        order = "self_cpu_time_total" if device.type == "cpu" else "self_device_time_total"
        print(profiler.key_averages().table(order, PROFILED_ROWS))
    # The sides take turns, so that a slow spell of the machine falls on both.
    steps = WHOLE_CYCLES if cycle > 1 else STEPS_A_ROUND[device.type]
    timings = [[_timed(side, steps, device) for side in (own, other)] for _ in range(rounds)]
    own_seconds, other_seconds = map(median, zip(*timings, strict=True))
    return own_seconds, other_seconds


def _timed(step: Callable[[], Any], steps: int, device: torch.device) -> float:
    """On a CPU this is the process's own time, which other programs do not add to."""
    clock = time.process_time if device.type == "cpu" else time.perf_counter
    wait_for(device)
    started = clock()
    for _ in range(steps):
        step()
    wait_for(device)
    return (clock() - started) / steps
