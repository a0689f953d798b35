"""Show a run's progress, read from the results folder: bars on a terminal, lines in a log."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn
from rich.table import Column

from trainer.common.files import read_json

from ..grid.trials import PlannedTrial
from ..results.halving import Halving, Span
from ..results.store import Store
from .journal import Journal, Outcome
from .nfs import refresh_trial, refresh_trials

BAR_WIDTH = 12
POLL_SECONDS = 1
SECONDS_BETWEEN_LINES = 30
SECONDS_BETWEEN_TABLES = 10
# The journal says which trials to look at. The rest are visited in turn: other runs may have them.
SECONDS_BETWEEN_VISITS = 5


@contextmanager
def showing_progress(
    store: Store,
    trials: list[PlannedTrial],
    console: Console,
    journal: Journal | None = None,
    halving: Halving | None = None,
) -> Iterator[None]:
    """Also keeps `trials.parquet` up to date as trials finish."""
    watcher, done = _Watcher(store, trials, console, journal, halving), threading.Event()

    def watch() -> None:
        while not done.wait(POLL_SECONDS):
            with suppress(OSError):  # a full disk is reported by the trials
                watcher.refresh()

    thread = threading.Thread(target=watch, daemon=True)
    with watcher.bars:
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            with suppress(OSError):
                watcher.refresh(all_trials=True)


class _Watcher:
    def __init__(
        self,
        store: Store,
        trials: list[PlannedTrial],
        console: Console,
        journal: Journal | None,
        halving: Halving | None = None,
    ) -> None:
        self.halving = halving or Halving(store, [])
        self.journal = journal
        self.store = store
        self.console = console
        self.total = len(trials)
        self.waiting = {trial.id: trial for trial in trials if trial.id}
        # The time left goes by shares of a trial's steps, since halving stops most of them early.
        spans = self.halving.spans(trials)
        self.expected = {key: spans.get(key, Span()).expected for key in self.waiting}
        self.reached = {key: span.reached for key, span in spans.items()}
        # A notebook sets FORCE_COLOR, which rich takes for a terminal, but cannot redraw bars.
        self.has_bars = console.is_terminal and console.file.isatty()
        self.bars = Progress(
            # On a narrow terminal a long label wraps, and the time left stays whole.
            TextColumn("{task.description}", markup=False, table_column=Column(overflow="fold")),
            BarColumn(BAR_WIDTH, table_column=Column(no_wrap=True)),
            TextColumn("{task.fields[note]}"),
            console=console,
            transient=True,
            disable=not self.has_bars,
        )
        self.overall = self.bars.add_task("All trials", total=self.total, note="starting")
        self.running: dict[str, TaskID] = {}
        self.under_way: dict[str, float] = {}  # the fractions done, the longest unread first
        self.unvisited = deque(self.waiting)
        self.first_progress: tuple[float, float] | None = None  # the time, and the trials done
        self.last_progress = (0.0, 0.0)
        self.last_line = self.last_table = self.last_visit = time.monotonic()
        self.table_is_stale = False

    def refresh(self, *, all_trials: bool = False) -> None:
        if all_trials:
            refresh_trials(self.store, self.waiting)
        for trial_id in list(self.waiting) if all_trials else self._due():
            self._check_state(trial_id)
        if trial_id := next(iter(self.under_way), ""):
            self._read_progress(trial_id)
        under_way = sum(self.under_way.values())
        ended, now = self.total - len(self.waiting), time.monotonic()
        note = f"{ended} of {self.total} done{self._time_left()}"
        self.bars.update(self.overall, completed=ended + under_way, note=note)
        if not self.has_bars and now - self.last_line >= SECONDS_BETWEEN_LINES:
            self._say(f"{note}; {len(self.under_way)} running")
        if self.table_is_stale and now - self.last_table >= SECONDS_BETWEEN_TABLES:
            self.store.rebuild_table()
            self.table_is_stale, self.last_table = False, time.monotonic()

    def _due(self) -> Iterator[str]:
        """The trials whose state may have changed."""
        events = self.journal.glance() if self.journal else []
        latest = {event.trial: event.outcome for event in events if event.trial in self.waiting}
        due = [key for key, outcome in latest.items() if outcome is not Outcome.STARTED]
        self.under_way |= {key: 0 for key in latest if key not in due}
        if time.monotonic() - self.last_visit >= SECONDS_BETWEEN_VISITS:
            self.last_visit = time.monotonic()
            self.unvisited = deque(filter(self.waiting.get, self.unvisited))
            self.unvisited.rotate(-1)
            due += [self.unvisited[-1]] if self.unvisited else []
        for trial_id in dict.fromkeys(due):
            refresh_trial(self.store.trial(trial_id))
            yield trial_id

    def _read_progress(self, trial_id: str) -> None:
        files = self.store.trial(trial_id)
        self.under_way[trial_id] = self.under_way.pop(trial_id)
        refresh_trial(files)
        if progress := read_json(files.progress):
            if trial_id not in self.running:
                self.running[trial_id] = self.bars.add_task(self.waiting[trial_id].label, note="")
            step, steps = progress["step"], progress["steps"]
            note = f"step {step} of {steps}"
            self.bars.update(self.running[trial_id], completed=step, total=steps, note=note)
            self.under_way[trial_id] = self.reached[trial_id] = step / steps

    def _check_state(self, trial_id: str) -> None:
        """Report the trial's end, if it has ended."""
        trial, files = self.waiting[trial_id], self.store.trial(trial_id)
        if (state := self.halving.states([trial_id])[trial_id]) == "running":
            self.under_way.setdefault(trial_id, 0)
            return
        self.under_way.pop(trial_id, None)
        if trial_id in self.running:
            self.bars.remove_task(self.running.pop(trial_id))
        if state in ("finished", "failed", "stopped"):
            del self.waiting[trial_id]
            self.reached[trial_id] = self._share_at_end(trial_id, state)
            # The target's accuracy is not shown, so that nobody tunes the grid on it.
            result = files.read_result()
            detail = f", validation accuracy {result.val_acc:.1%}" if result else ""
            self.table_is_stale |= result is not None
            count = f"[{self.total - len(self.waiting)}/{self.total}]"
            self._say(f"{count} {trial_id} {trial.label}: {state}{detail}")

    def _share_at_end(self, trial_id: str, state: str) -> float:
        if state == "stopped" and (progress := read_json(self.store.trial(trial_id).progress)):
            return progress["step"] / progress["steps"]
        return 1 if state == "finished" else self.expected[trial_id]

    def _time_left(self) -> str:
        """Use the pace since the first step seen, to exclude start-up and resumed work."""
        if not (done := sum(self.reached.values())):
            return ""
        now = time.monotonic()
        if done != self.last_progress[1]:
            self.last_progress = now, done
        self.first_progress = self.first_progress or self.last_progress
        (since, done_before), (until, _) = self.first_progress, self.last_progress
        if done <= done_before:
            return ""
        left = max(sum(self.expected.values()) - done, 0)
        # Scoring reports no steps, but it is work, so the estimate runs down meanwhile.
        seconds = left * (until - since) / (done - done_before) - (now - until)
        return f", about {timedelta(seconds=round(seconds))} left" if seconds > 0 else ""

    def _say(self, line: str) -> None:
        self.console.print(line)
        self.last_line = time.monotonic()
