"""Read the trials' results, curves and predictions as pandas frames. No torch here."""

from collections.abc import Callable

import pandas as pd

from trainer.errors import InputError
from trainer.metrics import PER_CLASS, TABLE_METRICS
from trainer.record import TrialFiles
from trainer.result import Row

from ..common.imports import pausing_collector
from ..common.workspace import Workspace
from ..results.figures import FinalFigures
from ..results.lookup import find_trial_id
from ..results.store import Store, read_table
from .arguments import AnyPath, Strings, as_list, explaining_system_errors


@explaining_system_errors()
@pausing_collector()
def load_trials(results: AnyPath | None = None) -> pd.DataFrame:
    """One row per finished trial and target domain, with the columns of `trials.parquet`.

    Accuracies are fractions. The rows come from the trials' own files, so none is missing.
    """
    finished = _open_store(results).results().values()
    return pd.DataFrame([row for result in finished for row in result.rows()])


@explaining_system_errors()
@pausing_collector()
def load_metrics(trials: Strings | None = None, results: AnyPath | None = None) -> pd.DataFrame:
    """One row per trial and target domain, with every metric and each class's accuracy.

    What a trial did not record is computed from its predictions, or else is NaN.
    """

    def read(files: TrialFiles) -> list[Row] | None:
        if (result := store.result(files.folder.name)) is None:
            return None
        figures, rows = FinalFigures(result, store), []
        for domain in (target.target_domain for target in result.targets):
            names = [name for name in TABLE_METRICS if name != PER_CLASS]
            values = {n: figures.get(n, domain) for n in names + figures.class_metrics(domain)}
            rows.append({"trial_id": result.trial_id, "target_domain": domain} | values)
        return rows

    store = _open_store(results)
    found = _read_each(trials, store, read, "metrics: it is not finished").values()
    if not found:
        return pd.DataFrame(columns=["trial_id"])
    frame = pd.DataFrame([row for rows in found for row in rows])
    return frame.astype(dict.fromkeys(frame.columns[2:], float))


def load_curves(trials: Strings | None = None, results: AnyPath | None = None) -> pd.DataFrame:
    """One row per trial and step, with its losses and validation scores.

    `trials` are ids, and may be unfinished. The default is every finished trial.
    """

    def read(files: TrialFiles) -> pd.DataFrame | None:
        if files.metrics.exists():
            return read_table(files.metrics).to_pandas()
        return pd.DataFrame(rows) if (rows := files.read_metrics()) else None

    return _stack(trials, results, read, "curves: it has not taken a step yet")


def load_predictions(trials: Strings | None = None, results: AnyPath | None = None) -> pd.DataFrame:
    """Each trial's validation and target images, one per row, with label and predicted class.

    `trials` are ids. The default is every finished trial that has predictions.
    """

    def read(files: TrialFiles) -> pd.DataFrame | None:
        return read_table(files.predictions).to_pandas() if files.predictions.exists() else None

    lack = "predictions: it is unfinished, imported or from a small bundle"
    return _stack(trials, results, read, lack)


@explaining_system_errors()
def _stack(
    trials: Strings | None,
    results: AnyPath | None,
    read: Callable[[TrialFiles], pd.DataFrame | None],
    lack: str,
) -> pd.DataFrame:
    """Concatenate the trials' frames, with `trial_id` first."""
    if not (frames := _read_each(trials, _open_store(results), read, lack)):
        return pd.DataFrame(columns=["trial_id"])
    return pd.concat(frames, names=["trial_id"]).reset_index("trial_id").reset_index(drop=True)


def _read_each[T](
    trials: Strings | None, store: Store, read: Callable[[TrialFiles], T | None], lack: str
) -> dict[str, T]:
    """What `read` gives for each trial, by id. Raises if it gives None for a named trial."""
    found, known = {}, set(store.trial_ids())
    for typed in store.results() if trials is None else dict.fromkeys(as_list(trials)):
        if not isinstance(typed, str):  # a plan has no id for a trial whose data is absent
            raise InputError(f"{typed!r} is not a trial's id.")
        trial_id = typed if typed in known else find_trial_id(typed, store)
        if (content := read(store.trial(trial_id))) is not None:
            found[trial_id] = content
        elif trials is not None:
            raise InputError(f"trial {trial_id} has no {lack}.")
    return found


def _open_store(results: AnyPath | None) -> Store:
    store = Store(Workspace.at(results).results)
    if not store.root.exists():
        raise InputError(f"there is no results folder {store.root}.")
    return store
