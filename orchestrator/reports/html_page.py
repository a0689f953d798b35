"""Sheets as one HTML page that needs no other file. Clicking a cell shows its trials."""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from trainer.metrics import ACCURACY, metric_named

from ..common.privacy import without_paths
from ..grid.trials import PlannedTrial
from ..results.store import Store, read_table
from .captions import public_label, without_result
from .cells import Cell, Score, selected_ids
from .grouping import group
from .metrics import capitalised, metric_title
from .names import plain
from .sheets import Sheet
from .templating import templates

CURVES = ("loss", "val_acc")
POINTS_PER_CURVE = 50
DIGITS = 4
MOST_CURVES = 3000  # trials with curves on one page. The lowest seeds come first.
READERS = 4


def to_html(title: str, sheets: list[Sheet], store: Store) -> str:
    details = _Details(store)
    return templates().get_template("page.html").render(title=title, sheets=sheets, details=details)


class _Details:
    """The data behind the page's pop-ups. The template calls `add` for each cell, then `data`."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.cells: list[dict[str, Any]] = []
        self.trials: dict[str, dict[str, Any]] = {}
        self.settings: dict[str, tuple[int, dict[str, Any]]] = {}  # trials refer to these by index

    def add(self, cell: Cell) -> int:
        known = [score for score in cell.scores if score.value is not None]
        domains = group(known, lambda score: (score.dataset, score.target.name))
        lacking = selected_ids(score for score in cell.scores if score.is_gap)
        self.cells.append(
            {
                "metric": capitalised(metric_title(cell.scores[0].metric)),
                "domains": [
                    [*place, cell.metric.shown(fmean(s.value or 0 for s in seeds)), len(seeds)]
                    for place, seeds in domains.items()
                ],
                "scores": [self._score(score) for score in known],
                "missing": {
                    reason: list(map(self._unfinished, trials))
                    for reason, trials in without_result(cell, self.store).items()
                }
                | ({"Finished, but without this metric": lacking} if lacking else {}),
            }
        )
        return len(self.cells) - 1

    def data(self) -> dict[str, Any]:
        drawn = sorted(self.trials, key=lambda trial: self.trials[trial]["seed"])[:MOST_CURVES]
        with ThreadPoolExecutor(READERS) as pool:
            loaded = pool.map(_curves, (self.store.trial(trial).metrics for trial in drawn))
        for trial_id, curves in zip(drawn, loaded, strict=True):
            self.trials[trial_id]["curves"] = curves
        settings = [_describe(distinct) for _, distinct in self.settings.values()]
        return {"cells": self.cells, "trials": self.trials, "settings": settings}

    def _unfinished(self, trial: PlannedTrial) -> str:
        if cause := self.store.failure_cause(trial.id):
            return f"{public_label(trial)}: {cause}. See `orchestrate logs {trial.id}`."
        return public_label(trial)

    def _score(self, score: Score) -> list[Any]:
        candidate, outcome = score.pick.candidate, score.pick.outcome
        assert candidate and outcome
        trial = candidate.trial
        assert trial.id
        if trial.id not in self.trials:
            settings = trial.settings | {"seed": None, "held_out": None}
            at, _ = self.settings.setdefault(repr(settings), (len(self.settings), settings))
            self.trials[trial.id] = {"settings": at, "seed": score.seed}
        validation = ACCURACY.shown(outcome.figures.get("val_acc") or 0)
        figures = validation, metric_named(score.metric).shown(score.value or 0)
        return [trial.id, score.dataset, score.target.name, score.seed, outcome.step, *figures]


def _describe(settings: dict[str, Any]) -> str:
    shown = without_paths(settings).items()
    return ", ".join(f"{k}={plain(v)}" for k, v in shown if k not in ("seed", "held_out"))


def _curves(path: Path) -> dict[str, list[list[float]]]:
    if not path.exists():
        return {}
    table = read_table(path, ["step", *CURVES])
    curves = {}
    for name in (curve for curve in CURVES if curve in table.column_names):
        if not (rows := table.select(["step", name]).drop_null()):
            continue
        # `to_numpy` would import pandas, which takes a second.
        steps, values = (np.from_dlpack(column.combine_chunks()) for column in rows.columns)
        values = values.astype(float)
        is_logged = np.isfinite(values)  # JSON has no NaN, which a diverged run logs
        if len(logged := steps[is_logged]):
            # Each point is the mean of a stretch of steps, since single losses are noisy.
            stride = math.ceil(len(logged) / POINTS_PER_CURVE)
            starts = np.arange(0, len(logged), stride)
            ends = np.minimum(starts + stride, len(logged))
            means = np.add.reduceat(values[is_logged], starts) / (ends - starts)
            curves[name] = [logged[ends - 1].tolist(), means.round(DIGITS).tolist()]
    return curves
