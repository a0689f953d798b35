"""Where a trial's time goes, measured without making the host wait for the device."""

import resource
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, pstdev
from typing import Any

import torch


@dataclass(frozen=True)
class Timing:
    """In seconds, except for the last two fields."""

    trial: float
    until_first_step: float
    step: float  # the mean over the later half of the steps, gaps included
    step_spread: float  # the standard deviation of those steps
    evaluation: float  # the last evaluation, when kernel tuning is over
    target: float
    waiting_share: float  # the share of those steps' time that is spent in the gaps
    peak_memory_mb: float  # of the training process, without its loaders


class Timeline:
    def __init__(self, device: torch.device) -> None:
        self.on_gpu = device.type == "cuda"
        self.spans: defaultdict[str, list[tuple[Any, Any]]] = defaultdict(list)
        self.started = time.perf_counter()
        self.origin = self._mark()
        self.origin_seconds = time.perf_counter() - self.started  # includes CUDA's start-up

    @contextmanager
    def span(self, kind: str) -> Iterator[None]:
        start = self._mark()
        yield
        self.spans[kind].append((start, self._mark()))

    def finish(self) -> Timing:
        if self.on_gpu:
            torch.cuda.synchronize()
        steps = self._times("step")
        settled = len(steps) // 2
        lengths = [end - before for (_, before), (_, end) in pairwise(steps[settled - 1 :])]
        return Timing(
            trial=time.perf_counter() - self.started,
            until_first_step=steps[0][0],
            step=fmean(lengths),
            step_spread=pstdev(lengths),
            evaluation=self._durations("evaluation")[-1],
            target=sum(self._durations("target")),
            waiting_share=1 - sum(self._durations("step")[settled:]) / sum(lengths),
            peak_memory_mb=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        )

    def _mark(self) -> Any:
        if not self.on_gpu:
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def _seconds(self, mark: Any) -> float:
        since_origin = self.origin.elapsed_time(mark) / 1000 if self.on_gpu else mark - self.origin
        return self.origin_seconds + since_origin

    def _times(self, kind: str) -> list[tuple[float, float]]:
        return [(self._seconds(start), self._seconds(end)) for start, end in self.spans[kind]]

    def _durations(self, kind: str) -> list[float]:
        return [end - start for start, end in self._times(kind)]
