"""The numbers in a table, before any formatting: scores, cells, rows and columns."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

from trainer.errors import counted
from trainer.held_out import ARROW, REST, HeldOut, Transfer, named_sources
from trainer.metrics import ACCURACY, VAL, Metric, metric_named

from ..grid.layout import ErrorBar, Layout
from ..grid.trials import PlannedTrial
from .conditions import Condition, conditions_for
from .grouping import group
from .pooling import Candidate, Pool
from .selection import Pick
from .statistics import error_bar

Place = tuple[tuple[str, Any], ...]  # the (setting, value) pairs of a row, column, block or table


class Target(NamedTuple):
    group: HeldOut  # the domains that were held out together
    domain: str

    @property
    def name(self) -> str:
        """The domain, after its sources if the grid names them."""
        sources = named_sources(self.group)
        return f"{sources}{ARROW}{self.domain}" if sources else self.domain


@dataclass
class Score:
    """One metric on one target domain for one seed. `value` is None until a trial finishes."""

    pool: Pool
    seed: int
    target: Target
    metric: str
    pick: Pick

    @cached_property
    def value(self) -> float | None:
        outcome = self.pick.outcome
        return outcome.figures.get(self.metric, self.target.domain) if outcome else None

    @property
    def is_gap(self) -> bool:
        """Whether its trial has finished, and yet has no value of this metric."""
        return self.pick.outcome is not None and self.value is None

    @property
    def takes_worst_target(self) -> bool:
        return metric_named(self.metric).takes_worst and not self.metric.startswith(VAL)

    @cached_property
    def candidates(self) -> list[Candidate]:
        return self.pool.slots[self.seed, self.target.group]

    @property
    def dataset(self) -> str:
        return self.pool.settings["dataset"]

    def at(self, key: str) -> Any:
        """The value of a setting, or of `metric`, in a form that can be hashed."""
        if key == "held_out":
            return self.target
        if key == "sources":
            return self._from_sources()
        if key in ("seed", "metric"):
            return getattr(self, key)
        value = self.pool.settings.get(key)
        return tuple(value) if isinstance(value, list) else value

    def _from_sources(self) -> Target | None:
        """A label for the trial's named sources, or None if the grid names none.

        It is `amazon→rest` if all other domains are targets, and `amazon→some` if any is unused.
        """
        if not (sources := named_sources(self.target.group)):
            return None
        count = len(sources) + len(self.target.group)
        end = REST if count == self.candidates[0].role.get("domain_count") else "some"
        return Target(Transfer([end], sources), end)

    def place(self, keys: Sequence[str]) -> Place:
        return tuple([(key, self.at(key)) for key in keys])


@dataclass(frozen=True)
class Quote:
    value: float  # a fraction, as measured accuracies are
    error: float | None = None
    note: str = ""


@dataclass
class Cell:
    scores: list[Score] = field(default_factory=list)
    by_seed: dict[int, float] = field(default_factory=dict)  # only seeds that have every target
    mean: float | None = None
    seeds_planned: int = 0
    is_complete: bool = False
    quote: Quote | None = None

    @property
    def metric(self) -> Metric:
        return metric_named(self.scores[0].metric) if self.scores else ACCURACY

    @property
    def merit(self) -> float:
        """The mean, with the sign that makes higher better."""
        return self.metric.sign * (self.mean or 0)

    @property
    def missing(self) -> list[PlannedTrial]:
        return distinct_trials(score.pick.missing for score in self.scores)

    @property
    def diverged(self) -> list[PlannedTrial]:
        """The diverged trials of each seed and target that has no other candidate left."""
        return distinct_trials(s.pick.diverged for s in self.scores if s.pick.all_diverged)

    def error(self, kind: ErrorBar) -> float | None:
        return error_bar(list(self.by_seed.values()), kind)

    @cached_property
    def by_dataset(self) -> dict[str, list[Score]]:
        return group(self.scores, lambda score: score.dataset)

    @cached_property
    def subject(self) -> frozenset[tuple[str, Target, str]]:
        """Its data sets, targets and metric. Cells are ranked or compared only if these match."""
        return frozenset((score.dataset, score.target, score.metric) for score in self.scores)

    @cached_property
    def conditions(self) -> dict[tuple[str, Target], tuple[Condition, ...]]:
        """The protocol and input versions behind the mean, for each data set and target."""
        found: dict[tuple[str, Target], dict[Condition, None]] = defaultdict(dict)
        for score in self.scores if self.mean is not None else ():
            if chosen := score.pick.candidate:
                conditions = found[score.dataset, score.target]
                conditions |= chosen.protocol
                if chosen.result:
                    conditions |= conditions_for(score.metric, chosen.result)
                for candidate in score.candidates:  # the losers' inputs affected the choice too
                    conditions |= candidate.inputs
        return {place: tuple(conditions) for place, conditions in found.items()}


@dataclass(frozen=True)
class Column:
    place: Place
    is_average: bool = False  # if so, `place` lacks the key that is averaged over


@dataclass
class Row:
    block: Place
    place: Place
    variant: Place  # settings that the layout does not show, and that set this row apart
    cells: dict[Column, Cell]
    rank: int | None = None

    @property
    def scores(self) -> list[Score]:
        return [score for cell in self.cells.values() for score in cell.scores]

    @property
    def unusual_task(self) -> str:
        """Empty if one domain is held out and all the others are sources."""
        group = self.scores[0].target.group
        parts = [counted(len(sources), "named source")] if (sources := named_sources(group)) else []
        return ", ".join(parts + [f"{len(group)} domains held out"] * (len(group) > 1))

    @property
    def imported(self) -> str | None:
        """Where the row's trials were imported from, or None if they were run here."""
        return next((c.scores[0].at("imported") for c in self.cells.values() if c.scores), None)


@dataclass
class Table:
    layout: Layout
    place: Place  # its values of `layout.each`
    columns: list[Column]
    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    credit: str = ""  # the source of the quoted figures
    is_ranking: bool = False

    @cached_property
    def names_targets(self) -> bool:
        ends = (score.at("sources") for row in self.rows for score in row.scores)
        is_by_source = "sources" in self.layout.keys and all(e and e.domain == REST for e in ends)
        return is_by_source or "held_out" in self.layout.keys

    @property
    def cells(self) -> list[Cell]:
        return [cell for row in self.rows for cell in row.cells.values()]

    @property
    def blocks(self) -> dict[Place, list[Row]]:
        return group(self.rows, lambda row: row.block)

    def averaged_by(self, average: Column) -> list[Column]:
        return [c for c in self.columns if not c.is_average and c.place[:-1] == average.place]


def pools_of(scores: Iterable[Score]) -> list[Pool]:
    return list(dict.fromkeys(score.pool for score in scores))


def selected_ids(scores: Iterable[Score]) -> list[str]:
    chosen = filter(None, (score.pick.candidate for score in scores))
    return list(dict.fromkeys(candidate.trial.id for candidate in chosen if candidate.trial.id))


def distinct_trials(lists: Iterable[tuple[PlannedTrial, ...]]) -> list[PlannedTrial]:
    """Each trial once. Many picks share one tuple, so repeated tuples are skipped first."""
    distinct = {id(trials): trials for trials in lists}
    return list({id(trial): trial for trials in distinct.values() for trial in trials}.values())


def measure(scores: list[Score], target_count: int) -> Cell:
    """Average one pool's scores: over the targets within each seed, then over seeds."""
    values: dict[int, list[float]] = {score.seed: [] for score in scores}
    for score in scores:
        if (value := score.value) is not None:
            values[score.seed].append(value)
    join: Any = min if scores and scores[0].takes_worst_target else fmean
    by_seed = {s: join(values[s]) for s in sorted(values) if len(values[s]) == target_count}
    is_complete = len(by_seed) == len(values) and not any(score.pick.missing for score in scores)
    mean = fmean(by_seed.values()) if by_seed else None
    return Cell(scores, by_seed, mean, len(values), is_complete)


def average(cells: Sequence[Cell]) -> Cell:
    """The unweighted mean of cells. It is empty unless all of them are complete."""
    scores = [score for cell in cells for score in cell.scores]
    planned = max(cell.seeds_planned for cell in cells)
    if not all(cell.is_complete for cell in cells):
        return Cell(scores, seeds_planned=planned)
    mean = fmean(cell.mean for cell in cells if cell.mean is not None)
    seeds = cells[0].by_seed.keys()
    if any(cell.by_seed.keys() != seeds for cell in cells):
        return Cell(scores, {}, mean, planned, True)
    by_seed = {seed: fmean(cell.by_seed[seed] for cell in cells) for seed in seeds}
    return Cell(scores, by_seed, mean, planned, True)
