"""Notice which trials changed, without reading all of a large folder on every pass."""

import os
import time
from collections import deque

from ..store import Store

NOT_STARTED = ""
RUNNING = "running"
FINISHED = "finished"

SWEEP_SECONDS = 0.2


class Watcher:
    """Gives each trial a mark: a text that changes whenever its MLflow run has to."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.marks: dict[str, str] = {}
        self.unswept: deque[str] = deque()

    def look(self, *, everywhere: bool = False) -> None:
        """Look at new and running trials, and at as many waiting ones as there is time for."""
        known = self.marks
        self.marks = {
            trial_id: self._mark(trial_id)
            if known.get(trial_id, RUNNING) == RUNNING
            else known[trial_id]
            for trial_id in self.store.trial_ids()
        }
        if everywhere or not self.unswept:
            self.unswept = deque(
                trial_id for trial_id, mark in known.items() if not mark.startswith(FINISHED)
            )
        stop = time.monotonic() + SWEEP_SECONDS
        while self.unswept and (everywhere or time.monotonic() < stop):
            if (trial_id := self.unswept.popleft()) in self.marks:
                self.marks[trial_id] = self._mark(trial_id)

    def _mark(self, trial_id: str) -> str:
        try:
            # Unlike asking for a file by name, a listing makes NFS drop what it has cached.
            names = os.listdir(f"{self.store.root}/trials/{trial_id}")  # noqa: PTH208
            if len(names) < 2 and "result.json" not in names:
                return NOT_STARTED
            files, state = self.store.trial(trial_id), self.store.state(trial_id)
            if state == RUNNING:
                return RUNNING
            latest = {FINISHED: files.result, "failed": files.failure}.get(state, files.progress)
            return f"{state} {latest.stat().st_mtime_ns}"
        except OSError:
            return NOT_STARTED
