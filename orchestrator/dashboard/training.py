"""The trials that are training now: their devices and speeds, and the time that a grid has left."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from trainer.common.files import read_json
from trainer.record import TrialFiles

from ..grid.trials import PlannedTrial
from ..reports.grouping import group
from ..results.halving import Span
from ..results.store import Store
from ..tracking.log_end import read_end

# A worker logs this line at the start of each attempt.
DEVICES = re.compile(r"^\S+ \S+ Running on (.+)\.$", re.MULTILINE)
LAST_ROW_BYTES = 8000
# These decide most of a trial's duration.
COSTLY = ("dataset", "backbone", "method", "steps", "image_size", "batch_per_domain")


@dataclass
class Training:
    files: TrialFiles
    devices: str = ""
    step: int = 0
    steps: int = 0
    loss: float | None = None
    speed: float | None = None  # steps a second since `_first_seen`, validation included
    _first_seen: tuple[int, float] | None = None  # a step of this attempt, and when it was written
    _attempts: int = 0
    _log_size: int = 0

    @property
    def share_done(self) -> float:
        return self.step / self.steps if self.steps else 0

    def look(self) -> None:
        # Any of the files may be absent at the start, or deleted as the trial finishes.
        with suppress(OSError):
            self._read_log()
        with suppress(OSError, ValueError, LookupError, TypeError):
            self._read_progress()

    def _read_log(self) -> None:
        if (size := self.files.log.stat().st_size) != self._log_size:
            attempts = DEVICES.findall(self.files.log.read_text("utf-8", errors="replace"))
            if len(attempts) > self._attempts:
                self.devices, self._first_seen, self.speed = attempts[-1], None, None
            self._attempts, self._log_size = len(attempts), size

    def _read_progress(self) -> None:
        written, progress = self.files.progress.stat().st_mtime, read_json(self.files.progress)
        # The first reading may be of an earlier attempt, so timing starts at the next one.
        if progress["step"] != self.step and self.steps:
            if not self._first_seen or progress["step"] < self.step:
                self._first_seen = progress["step"], written
            first_step, since = self._first_seen
            self.speed = (
                (progress["step"] - first_step) / (written - since) if written > since else None
            )
        self.step, self.steps = progress["step"], progress["steps"]
        # The piece after the last newline is empty, or still being written.
        last_row = read_end(self.files.live_metrics, LAST_ROW_BYTES).split("\n")[-2]
        self.loss = json.loads(last_row)["loss"]


def seconds_left(
    trials: Sequence[PlannedTrial],
    waiting: Iterable[PlannedTrial],
    running: dict[str, Training],
    store: Store,
    spans: dict[str | None, Span],
) -> float | None:
    """Estimate the time that a grid has left.

    This assumes that as many trials run at once as now, and that each takes as long as similar
    trials have taken. `spans` say how far the candidates of successive halving will go.
    """
    training = [(trial, running[trial.id]) for trial in trials if trial.id in running]
    if not training:
        return None
    own = {trial.id: now.steps / now.speed for trial, now in training if now.speed}
    timed = [(trial, own[trial.id]) for trial, _ in training if trial.id in own]
    results = store.results()
    for trial in trials:
        result = results.get(trial.id or "")
        if result and result.seconds and (trial.id in spans or not result.resumed_from_step):
            timed.append((trial, result.seconds))
    if not timed:
        return None
    by_kind = group(timed, lambda pair: _kind(pair[0]))
    usual = {kind: fmean(seconds for _, seconds in pairs) for kind, pairs in by_kind.items()}
    mean = fmean(seconds for _, seconds in timed)

    def rest(trial: PlannedTrial, share_done: float = 0) -> float:
        reached, expected = spans.get(trial.id, Span())
        duration = own.get(trial.id or "") or usual.get(_kind(trial), mean)
        return duration * max(expected - max(reached, share_done), 0)

    rests = [rest(trial, now.share_done) for trial, now in training]
    queued = list(map(rest, waiting))
    return max((sum(rests) + sum(queued)) / len(rests), *rests, min(rests) + max(queued, default=0))


def _kind(trial: PlannedTrial) -> tuple[Any, ...]:
    return tuple(map(trial.settings.get, COSTLY))
