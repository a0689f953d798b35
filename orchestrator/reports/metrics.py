"""Which metrics a table shows, and the notes that explain them or say why one is missing."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from trainer.common.names import composed, some
from trainer.errors import InputError, counted, unknown
from trainer.metrics import PER_CLASS, VAL, metric_named

from .cells import Cell, Score, selected_ids
from .grouping import group


def metric_title(name: str) -> str:
    """As it reads inside a sentence."""
    if name.startswith(f"{PER_CLASS}/"):
        return f"accuracy on {name.partition('/')[2]}"
    return ("validation " if name.startswith(VAL) else "") + metric_named(name).title


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def with_each_class(scores: list[Score]) -> list[Score]:
    """Replace `class_acc` by a score for each class of its data set. Refuse an unknown class."""
    asked = {score.metric for score in scores if score.metric.startswith(PER_CLASS)}
    if not asked:
        return scores
    classes = {
        dataset: sorted({name for score in members for name in _class_metrics(score)})
        for dataset, members in group(scores, lambda score: score.dataset).items()
    }
    known = {composed(name): name for names in classes.values() for name in names}
    for name in sorted(asked - {PER_CLASS}):
        if known and composed(name) not in known:
            raise InputError(unknown("metric", name, known))

    def metrics_of(score: Score) -> list[str]:
        if score.metric == PER_CLASS:
            return classes[score.dataset] or [PER_CLASS]
        return [known.get(composed(score.metric), score.metric)]

    return [replace(score, metric=name) for score in scores for name in metrics_of(score)]


def describe_gaps(cells: Sequence[Cell]) -> Iterator[str]:
    """A note for the finished trials that have no value of a metric."""
    gaps = (score for cell in cells for score in cell.scores if score.is_gap)
    by_cause = group(gaps, lambda s: s.metric.startswith(PER_CLASS) and bool(_class_metrics(s)))
    if absent := by_cause[True]:
        pairs = (f"{s.metric.partition('/')[2]} in {s.target.domain}" for s in absent)
        yield f"No image was scored of {some(dict.fromkeys(pairs))}."
    if lacking := by_cause[False]:
        titles = dict.fromkeys(metric_title(score.metric.partition("/")[0]) for score in lacking)
        trials = counted(len(selected_ids(lacking)), "finished trial")
        yield f"Not recorded: {trials} stored too little to give {' or '.join(titles)}."
        if any(score.metric.endswith("worst_group_acc") for score in lacking):
            yield "Worst-group accuracy needs trials with `group_column` or `score_groups`."


def _class_metrics(score: Score) -> list[str]:
    outcome = score.pick.outcome
    return outcome.figures.class_metrics(score.target.domain) if outcome else []
