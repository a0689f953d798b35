"""Sheets as one HTML page that needs no other file. A cell opens onto its trials."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from pyarrow.parquet import ParquetFile

from ..privacy import without_paths
from ..store import Store
from .captions import shared_label
from .cells import Cell, Score
from .names import plain
from .pivot import group
from .sheets import Sheet

POINTS_PER_CURVE = 50
DIGITS = 4
MOST_CURVES = 3000  # trials with curves on one page. The lowest seeds come first.
READERS = 4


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
        drawn = sorted(self.trials, key=lambda each: self.trials[each]["seed"])[:MOST_CURVES]
        with ThreadPoolExecutor(READERS) as pool:
            curves = pool.map(_curves, (self.store.trial(each).metrics for each in drawn))
        for trial_id, own in zip(drawn, curves, strict=True):
            self.trials[trial_id]["curves"] = own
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
                "seed": score.seed,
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


def _curves(path: Path) -> dict[str, list[list[float]]]:
    if not path.exists():
        return {}
    stored = ParquetFile(path, memory_map=True)
    names = [each for each in ("loss", "val_acc") if each in stored.schema.names]
    table = stored.read(["step", *names], use_threads=False)
    steps, curves = _array(table["step"]), {}
    for name in names:
        logged = steps[np.flatnonzero(_array(table[name].is_valid().cast("int8")))]
        if len(logged):
            # Each point is the mean of a stretch of steps, since single losses are noisy.
            starts = np.arange(0, len(logged), -(-len(logged) // POINTS_PER_CURVE))
            counts = np.diff(starts, append=len(logged))
            means = np.add.reduceat(_array(table[name].drop_null()), starts) / counts
            curves[name] = [logged[starts + counts - 1].tolist(), means.round(DIGITS).tolist()]
    return curves


def _array(column: Any) -> np.ndarray:
    """`to_numpy` would import pandas, which takes longer than all the rest."""
    return np.from_dlpack(column.combine_chunks())
