"""Sheets as one HTML page that needs no other file. A cell opens onto its trials."""

from pathlib import Path
from statistics import fmean
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ..privacy import without_paths
from ..store import Store
from .captions import shared_label
from .cells import Cell, Score
from .names import plain
from .pivot import group
from .sheets import Sheet

POINTS_PER_CURVE = 50
DIGITS = 4


def to_html(title: str, sheets: list[Sheet], store: Store) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    details = _Details(store)
    return environment.get_template("page.html").render(title=title, sheets=sheets, details=details)


class _Details:
    """What the page's script shows. The template adds each cell as it writes it."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.cells: list[dict[str, Any]] = []
        self.trials: dict[str, dict[str, Any]] = {}
        self.settings: dict[str, int] = {}

    def add(self, cell: Cell) -> int:
        known = [score for score in cell.scores if score.value is not None]
        domains = group(known, lambda score: (score.at("dataset"), score.target.domain))
        self.cells.append(
            {
                "domains": [
                    [*place, round(fmean(s.value or 0 for s in own), DIGITS + 2), len(own)]
                    for place, own in domains.items()
                ],
                "scores": [self._score(score) for score in known],
                "missing": list(map(shared_label, cell.missing)),
            }
        )
        return len(self.cells) - 1

    def data(self) -> dict[str, Any]:
        return {"cells": self.cells, "trials": self.trials, "settings": list(self.settings)}

    def _score(self, score: Score) -> list[Any]:
        candidate, outcome = score.pick.candidate, score.pick.outcome
        assert candidate and outcome
        trial = candidate.trial
        assert trial.id
        if trial.id not in self.trials:
            settings = {k: v for k, v in trial.settings.items() if k not in ("seed", "held_out")}
            text = ", ".join(f"{k}={plain(v)}" for k, v in without_paths(settings).items())
            self.trials[trial.id] = {
                "settings": self.settings.setdefault(text, len(self.settings)),
                "curves": self._curves(trial.id),
            }
        scores = outcome.scores[score.target.domain]
        figures = (round(each or 0, DIGITS + 2) for each in (scores["val_acc"], score.value))
        return [
            trial.id,
            score.at("dataset"),
            score.target.domain,
            score.seed,
            outcome.step,
            *figures,
        ]

    def _curves(self, trial_id: str) -> dict[str, list[list[float]]]:
        import numpy as np
        from pyarrow.parquet import ParquetFile

        path = self.store.trial(trial_id).metrics
        if not path.exists():
            return {}
        stored = ParquetFile(path)
        names = [each for each in ("loss", "val_acc") if each in stored.schema_arrow.names]
        table = stored.read(["step", *names], use_threads=False)
        steps, curves = np.asarray(table["step"]), {}
        for name in names:
            values = np.asarray(table[name], dtype=float)
            logged = np.flatnonzero(np.isfinite(values))
            # Each point is the mean of a stretch of steps, since single losses are noisy.
            starts = np.arange(0, len(logged), max(1, -(-len(logged) // POINTS_PER_CURVE)))
            if len(starts):
                counts = np.diff(starts, append=len(logged))
                means = np.add.reduceat(values[logged], starts) / counts
                ends = steps[logged[starts + counts - 1]]
                curves[name] = [ends.tolist(), means.round(DIGITS).tolist()]
        return curves
