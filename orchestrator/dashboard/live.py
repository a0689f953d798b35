"""The live page: how far along each grid is, what is training, what failed, and who is winning."""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from markupsafe import Markup

from trainer.common.files import hash_value, read_json
from trainer.errors import InputError

from ..common.privacy import without_paths
from ..execution.failures import ADVICE
from ..reports.grouping import group
from ..reports.names import plain
from ..reports.templating import templates
from ..results.halving import Halving, Span
from ..results.store import REPLACED, Store, StoredGrid
from ..tracking.log_end import read_end
from ..tracking.mirror import Mirror
from ..tracking.names import run_name
from ..tracking.views import RUNNING
from ..tracking.watcher import FAILED, FINISHED, Watcher
from .jobs import Jobs
from .tables import sheets_of, trials_in
from .training import Training, seconds_left

TEMPLATES = Path(__file__).with_name("templates")
LEADERBOARD = "leaderboard"
WAITING, STOPPED = "waiting", "stopped"

# The trials that successive halving has stopped, and how far each of its candidates will go.
Halved = tuple[set[str | None], dict[str | None, Span]]
MOST_FAILURES = 20
LOG_BYTES = 8000
# After a longer pause any trial may have changed, so all the unfinished ones are looked at.
LONGEST_PAUSE_SECONDS = 10


@dataclass(frozen=True)
class Progress:
    name: str
    counts: Counter[str]  # of trials, by state
    seconds_left: float | None


class LivePage:
    """It reads the results folder by itself, so that it is current even while MLflow is behind."""

    def __init__(self, mirror: Mirror, links: dict[str, str]) -> None:
        self.mirror = mirror
        self.links = links  # to MLflow's experiments, by name
        self.watcher = Watcher(Store(mirror.destination.results))
        self.jobs = Jobs(self.watcher.store)
        self.templates = templates(TEMPLATES)
        self.running: dict[str, Training] = {}
        self.last_look = time.monotonic()
        self.tables: dict[str, tuple[str, Markup]] = {}  # each choice's version and HTML
        self.halved: dict[str, tuple[str, Halved]] = {}  # likewise, for each run

    def page(self, chosen: str) -> str:
        """`chosen` is a grid's key or `LEADERBOARD`. Anything else picks a running grid."""
        chosen, parts = self.parts(chosen)
        return self._render(
            "live.html",
            chosen=chosen,
            parts=parts,
            links=self.links,
            version=self.tables[chosen][0],
        )

    def update(self, chosen: str, version: str) -> dict[str, object]:
        """New HTML for an open page. Tables are left out if its `version` of them is current."""
        chosen, parts = self.parts(chosen)
        if (current := self.tables[chosen][0]) == version:
            del parts["tables"]
        return {"version": current, "parts": parts}

    def parts(self, chosen: str) -> tuple[str, dict[str, Markup]]:
        """The key of the grid or leaderboard to show, and the HTML of each part of the page."""
        with self.mirror.right_of_way:
            version = self._look()
            current = (run for run in self.watcher.runs if run.digest != REPLACED)
            # While a grid is being recorded, its last run is among the earlier ones too.
            runs = {key: newest for key, (newest, *_) in group(current, _key).items()}
            grids = {key: self._progress(run, version) for key, run in runs.items()}
            if chosen not in (*grids, LEADERBOARD):
                chosen = max(grids, key=lambda key: _interest(grids[key]), default=LEADERBOARD)
            failed = [key for key in self.watcher.marks if self._state(key) == FAILED]
            if chosen in runs:
                ids = {trial.id for trial in runs[chosen].trials}
                failed = [key for key in failed if key in ids]
            return chosen, {
                "grids": self._render(
                    "grids.html", grids=grids, chosen=chosen, problem=self.mirror.problem
                ),
                "running": self._render(
                    "running.html",
                    running=[(key, self._name(key), now) for key, now in self.running.items()],
                    jobs=self.jobs.lines(bool(self.running)),
                ),
                "tables": self._tables(chosen, runs.get(chosen), version),
                "failures": self._render(
                    "failures.html",
                    failures=list(map(self._failure, failed[:MOST_FAILURES])),
                    count=len(failed),
                ),
            }

    def _look(self) -> str:
        if time.monotonic() - self.last_look > LONGEST_PAUSE_SECONDS:
            self.watcher.look_at_unfinished()
        self.watcher.look()
        self.running = {
            key: self.running.get(key) or Training(self.watcher.store.trial(key))
            for key, mark in self.watcher.marks.items()
            if mark == RUNNING
        }
        for training in self.running.values():
            training.look()
        self.last_look = time.monotonic()
        return self.watcher.results_version()

    def _state(self, trial_id: str | None) -> str:
        state = self.watcher.marks.get(trial_id or "", "").partition(" ")[0]
        return state if state in (FINISHED, RUNNING, FAILED) else WAITING

    def _progress(self, run: StoredGrid, version: str) -> Progress:
        options = (f"{key}={plain(value)}" for key, value in without_paths(run.assignments).items())
        left, stopped = None, set[str | None]()
        with suppress(InputError):  # a result is damaged, which the tables say
            stopped, spans = self._halved(run, version)
            waiting = (
                t for t in run.trials if self._state(t.id) == WAITING and t.id not in stopped
            )
            left = seconds_left(run.trials, waiting, self.running, self.watcher.store, spans)
        counts = Counter(STOPPED if t.id in stopped else self._state(t.id) for t in run.trials)
        return Progress(" ".join([run.name, *options]), counts, left)

    def _halved(self, run: StoredGrid, version: str) -> Halved:
        """Kept until the results change, since it reads many files."""
        if self.halved.get(key := _key(run), [None])[0] != version:
            halving = Halving(self.watcher.store, run.trials)
            states = halving.states(halving.roles)
            stopped = {each for each in states if states[each] == STOPPED}
            self.halved[key] = version, (stopped, halving.spans(run.trials))
        return self.halved[key][1]

    def _tables(self, chosen: str, run: StoredGrid | None, results_version: str) -> Markup:
        changed_inputs = self.mirror.leaderboard.changed_inputs
        version = hash_value([chosen, results_version, changed_inputs])
        if self.tables.get(chosen, [None])[0] != version:
            try:
                sheets, problem = sheets_of(run, self.watcher.store, changed_inputs), ""
            except InputError as error:
                sheets, problem = [], str(error)
            html = self._render("tables.html", sheets=sheets, problem=problem, trials_in=trials_in)
            self.tables[chosen] = version, html
        return self.tables[chosen][1]

    def _failure(self, trial_id: str) -> dict[str, str]:
        files = self.watcher.store.trial(trial_id)
        found = {"id": trial_id, "name": self._name(trial_id), "cause": "", "error": "", "log": ""}
        with suppress(OSError, ValueError, TypeError):  # it may be starting again
            found |= read_json(files.failure) | {"log": read_end(files.log, LOG_BYTES)}
        return found | {"advice": ADVICE.get(found["cause"], "")}

    def _name(self, trial_id: str) -> str:
        with suppress(OSError, ValueError, TypeError, KeyError):
            settings = read_json(self.watcher.store.trial(trial_id).spec)["settings"]
            return run_name(settings, self.watcher.variants.get(trial_id, ""))
        return trial_id

    def _render(self, name: str, **values: object) -> Markup:
        return Markup(self.templates.get_template(name).render(values))


def _key(run: StoredGrid) -> str:
    return hash_value([run.name, run.assignments])


def _interest(grid: Progress) -> tuple[bool, bool, int]:
    """A running grid comes first, then one with trials to come, then the largest."""
    return bool(grid.counts[RUNNING]), bool(grid.counts[WAITING]), grid.counts.total()
