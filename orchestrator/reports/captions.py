"""The notes under a table that say what was measured, how it was selected, and what is missing."""

from collections.abc import Iterable, Sequence
from typing import Any

from trainer.errors import counted
from trainer.metrics import TRAINING_TIME, VAL, metric_named

from ..common.privacy import without_paths
from ..grid.layout import ErrorBar
from ..grid.search import Rule
from ..grid.trials import PlannedTrial
from ..results.store import Store
from .cells import Cell, Table
from .conditions import UNLABELLED_SHARE
from .grouping import group
from .metrics import capitalised
from .names import plain
from .statistics import ERROR_BARS

MOST_TRIALS_NAMED = 3
WHOLE_TARGET = "the target"
VALIDATION = "source validation images"

RULES = {
    "source": "Selected on source validation.",
    "leave_one_out": "Selected by leave-one-domain-out validation.",
    "oracle": "Oracle: the last step, selected on the target domain itself. Not a fair result.",
}
SCOPES = {
    "seed": "for each seed and target",
    "target": "for each target, on the mean over seeds",
    "dataset": "once for each data set",
    "all": "once for all data sets and targets",
}


def describe_figures(table: Table, error_bar: ErrorBar, seeds: int | None = None) -> str:
    """Say what the cells' numbers are. `seeds` is the seed count of cells that show none."""
    trials = ((s.pick.candidate or s.candidates[0]).trial for r in table.rows for s in r.scores)
    scored = {_scored_images(trial.shared_settings) for trial in trials} - {None}
    where = (len(scored) == 1 and scored.pop()) or WHOLE_TARGET
    shown = metrics_in(table)
    splits = {name.startswith(VAL) for name in shown if name != TRAINING_TIME}
    places = [VALIDATION if is_validation else where for is_validation in sorted(splits)]
    of_images = describe_units(name for name in shown if name != TRAINING_TIME)
    parts = [f"{of_images} on {' and on '.join(places)}"] if places else []
    parts += [describe_units([TRAINING_TIME])] if TRAINING_TIME in shown else []
    what = capitalised(", and ".join(parts))
    over = "n seeds" if seeds is None else counted(seeds, "seed")
    spread = "mean" if seeds == 1 else f"mean ± {ERROR_BARS[error_bar]}"
    return f"{what}: {spread} over {over}, {describe_targets(table)}"


def metrics_in(table: Table) -> list[str]:
    return list(dict.fromkeys(c.scores[0].metric for c in table.cells if c.scores))


def describe_units(metrics: Iterable[str]) -> str:
    """Such as "accuracy and macro-F1 in percent"."""
    by_unit = group(dict.fromkeys(map(metric_named, metrics)), lambda metric: metric.unit)
    return ", and ".join(
        f"{_listed([metric.title for metric in same])} in {unit}" for unit, same in by_unit.items()
    )


def describe_targets(table: Table) -> str:
    """The end of a sentence, on how a seed's targets become one figure."""
    samples = [cell.scores[0] for cell in table.cells if cell.scores]
    worst = list(
        dict.fromkeys(metric_named(s.metric).title for s in samples if s.takes_worst_target)
    )
    if all(score.takes_worst_target for score in samples):
        return "with the worst target taken within each seed."
    exception = f" For {_listed(worst)}, the worst target is taken instead." if worst else ""
    return f"with targets averaged within each seed.{exception}"


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def describe_selection(table: Table, rule: Rule) -> str:
    trials = (score.candidates[0].trial for row in table.rows for score in row.scores)
    names = list(dict.fromkeys(trial.settings.get("select_by", "acc") for trial in trials))
    sentence = RULES[rule]
    if names != ["acc"]:
        titles = " or ".join(metric_named(name).title for name in names)
        sentence += f" The selection metric is {titles}."
    searches = {
        (score.pick.candidate_count, score.pool.settings.get("chosen_per") or "seed")
        for row in table.rows
        for score in row.scores
        if score.pick.candidate_count > 1
    }
    if not searches:
        return sentence
    counts = sorted({count for count, _ in searches})
    among = str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
    scopes = " or ".join(sorted({SCOPES[scope] for _, scope in searches}))
    return f"{sentence} Searched settings were chosen among {among} candidates {scopes}."


def describe_missing(cells: Iterable[Cell], store: Store) -> str:
    """Empty if no cell waits for a trial."""
    unfinished = [cell for cell in cells if cell.scores and not cell.is_complete]
    if not unfinished:
        return ""
    joined = Cell([score for cell in unfinished for score in cell.scores])
    kinds = without_result(joined, store)
    sentences = [f"{kind}: {some_trials(trials)}." for kind, trials in kinds.items()]
    if not sentences and not any(score.is_gap for score in joined.scores):
        return "Some targets or seeds were not run."
    return " ".join(sentences)


def without_result(cell: Cell, store: Store) -> dict[str, list[PlannedTrial]]:
    """The trials that a cell lacks, by the reason."""
    has_failed = group(cell.missing, lambda trial: store.failure_cause(trial.id) is not None)
    kinds = {"Not finished": has_failed[False], "Failed": has_failed[True]}
    unanswered = (
        score for score in cell.scores if not (score.pick.candidate or score.pick.missing)
    )
    stopped = [c.trial for score in unanswered for c in score.candidates if "stopped_at" in c.role]
    kinds |= {"Diverged": cell.diverged, "Stopped early": stopped}
    return {kind: trials for kind, trials in kinds.items() if trials}


def some_trials(trials: Sequence[PlannedTrial]) -> str:
    named = "; ".join(map(public_label, trials[:MOST_TRIALS_NAMED]))
    more = len(trials) - MOST_TRIALS_NAMED
    return f"{named}; and {more:,} more" if more > 0 else named


def public_label(trial: PlannedTrial) -> str:
    """A trial's label without local paths, since reports are passed on to other people."""
    names = ("dataset", "backbone", "method", "held_out", "sources", "seed")
    named = {key: trial.settings[key] for key in names if key in trial.settings}
    label = PlannedTrial(None, without_paths(named)).label
    choice = without_paths(trial.roles[0].get("choice", {})) if trial.roles else {}
    return " ".join([label, *(f"{key}={plain(value)}" for key, value in choice.items())])


def _scored_images(settings: dict[str, Any]) -> str | None:
    """Which target images the trial was scored on. None if an imported trial does not say."""
    if settings.get("open_set"):
        return WHOLE_TARGET
    if settings.get("test_split") == "all":
        return "100% of each target's images"
    if settings.get("official_split"):
        return "each target's given test list, or all of a target that has none"
    if not isinstance(aside := settings.get("holdout_fraction"), float):
        return None
    share = (1 - aside) * (1 - float(settings.get(UNLABELLED_SHARE, 0)))
    return (
        f"{'about ' * bool(settings.get('group_column'))}{100 * share:g}% of each target's images"
    )
