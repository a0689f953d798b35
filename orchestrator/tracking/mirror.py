"""One pass: compare the folder with what has been sent, and send the difference."""

import logging
import time
from enum import Enum, auto
from math import inf
from typing import TYPE_CHECKING

from filelock import SoftFileLease, Timeout

from trainer.files import hash_value, read_json, write_json

from ..store import Store
from .content import trial_content
from .destination import Destination, configure_mlflow, still_holds
from .watcher import RUNNING, Watcher

if TYPE_CHECKING:
    from .experiment import Experiment

SECONDS_BETWEEN_PASSES = 3
# A long backlog is sent in slices, so that running trials stay current.
BACKLOG_SECONDS = 2
SLOW_FAILURE_SECONDS = 5
LEDGER_TAG = "anchorbench.ledger"

log = logging.getLogger(__name__)


class Outcome(Enum):
    CAUGHT_UP = auto()
    BEHIND = auto()
    IN_USE = auto()
    FAILED = auto()


class Mirror:
    def __init__(self, destination: Destination, lease: SoftFileLease | None = None) -> None:
        self.destination = destination
        self.lease = lease or destination.lease()
        self.store = Store(destination.results)
        self.watcher = Watcher(self.store)
        self.problem = ""  # why the last pass failed
        self.failed_slowly = False
        self.unreadable: set[str] = set()

    def try_pass(self, *, last: bool = False) -> Outcome:
        """Never raises. MLflow is imported, and the lease taken, only if there is work.

        The `last` passes of a run leave other runs' trials to them, or there would be no end.
        """
        started = time.monotonic()
        try:
            self.watcher.look()
            if not self._due(self._read_ledger(), with_running=not last):
                return Outcome.CAUGHT_UP
            with self.lease.acquire(blocking=False):
                outcome = self._send()
        except Timeout:
            return Outcome.IN_USE
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
            if not self.problem:
                log.warning("Could not update MLflow, and will try again. %s", problem)
            self.problem = problem
            self.failed_slowly = time.monotonic() - started > SLOW_FAILURE_SECONDS
            return Outcome.FAILED
        self.problem = ""
        return outcome

    def open(self) -> "Experiment":
        """The trials' experiment, in a store that is fit for use. Needs the lease."""
        configure_mlflow()
        from .database import prepare
        from .experiment import Experiment

        self._check_lease()
        if self.destination.database:
            prepare(self.destination.database, check_every_page="malformed" in self.problem)
        return Experiment(self.destination, self.destination.experiment, "trial_id")

    def _send(self) -> Outcome:
        experiment = self.open()
        on_disk = self._read_ledger()
        # The store may have been emptied, or replaced by an older copy.
        is_valid = experiment.tags.get(LEDGER_TAG) == hash_value(on_disk)
        sent = dict(on_disk) if is_valid else {}
        due = self._due(sent, with_running=True)
        stop = inf
        while due and time.monotonic() < stop:
            trial_id = due.pop()
            mark = self.watcher.marks[trial_id]
            if mark != RUNNING:
                stop = min(stop, time.monotonic() + BACKLOG_SECONDS)
            if self._send_trial(experiment, trial_id):
                sent[trial_id] = mark
        if sent != on_disk or not is_valid:
            self._check_lease()
            experiment.set_tag(LEDGER_TAG, hash_value(sent))
            write_json(self.destination.ledger, sent)
        return Outcome.BEHIND if due else Outcome.CAUGHT_UP

    def _send_trial(self, experiment: "Experiment", trial_id: str) -> bool:
        """Whether the trial is dealt with until it changes."""
        try:
            content = trial_content(self.store, trial_id)
        except (OSError, ValueError, LookupError, TypeError) as error:
            if trial_id not in self.unreadable:
                self.unreadable.add(trial_id)
                log.warning("Trial %s cannot be read, and is left out: %r", trial_id, error)
            return not isinstance(error, OSError)
        self._check_lease()
        experiment.write(trial_id, content)
        return True

    def _due(self, sent: dict[str, str], *, with_running: bool) -> list[str]:
        """The most urgent come last: running trials, and before them those that just stopped."""
        marks = self.watcher.marks
        due = [
            trial_id
            for trial_id, mark in marks.items()
            if (with_running if mark == RUNNING else mark and mark != sent.get(trial_id))
        ]
        return sorted(due, key=lambda each: (marks[each] == RUNNING, sent.get(each) == RUNNING))

    def _read_ledger(self) -> dict[str, str]:
        database = self.destination.database
        try:
            if database and not database.stat().st_size:
                return {}
            return read_json(self.destination.ledger) or {}
        except (FileNotFoundError, ValueError):
            return {}

    def _check_lease(self) -> None:
        if not still_holds(self.lease):
            raise Timeout(self.lease.lock_file)
