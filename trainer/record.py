"""The files in a trial's folder, and how to read and write them. This module imports no torch."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .common.files import read_json, replacing, write_json
from .result import Row, TrialResult
from .spec import TrialSpec

TRIALS = "trials"  # in the results folder. It holds a folder for each trial.
RESULT = "result.json"
PROBABILITY = "prob/"  # prefix of the predictions' column for each class, as in `prob/dog`
TRIAL_ID = re.compile("[0-9a-f]{16}")


def _trial_file(name: str) -> Any:
    return property(lambda files: files.folder / name)


@dataclass(frozen=True)
class TrialFiles:
    folder: Path

    spec = _trial_file("spec.json")
    log = _trial_file("log.txt")
    all_embeddings = _trial_file("embeddings")
    # These exist only while the trial is unfinished.
    progress = _trial_file("progress.json")
    live_metrics = _trial_file("metrics.jsonl")
    checkpoint = _trial_file("checkpoint.pt")
    previous_checkpoint = _trial_file("checkpoint.previous.pt")
    failure = _trial_file("failure.json")
    validations = _trial_file("validations.json")  # up to its last pause for successive halving
    # These are written at the end. The result comes last, and marks the trial as finished.
    metrics = _trial_file("metrics.parquet")
    predictions = _trial_file("predictions.parquet")
    weights = _trial_file("weights.safetensors")
    result = _trial_file(RESULT)

    def embeddings(self, step: int) -> Path:
        return self.all_embeddings / f"{step}.safetensors"

    def write_spec(self, spec: TrialSpec) -> None:
        write_json(self.spec, spec.to_json())

    def read_spec(self) -> TrialSpec:
        return TrialSpec.from_json(read_json(self.spec))

    def restart_live_metrics(self, rows: list[Row]) -> None:
        with replacing(self.live_metrics, durable=False) as scratch:
            scratch.write_text(_json_lines(rows))

    def append_live_metrics(self, rows: list[Row]) -> None:
        with self.live_metrics.open("a") as stream:
            stream.write(_json_lines(rows))

    def read_metrics(self) -> list[Row]:
        """One row per step so far, whether the trial is running or finished."""
        try:
            # The piece after the last newline is empty, or still being written.
            return [json.loads(line) for line in self.live_metrics.read_text().split("\n")[:-1]]
        except FileNotFoundError:
            if not self.metrics.exists():
                return []
        import pyarrow.parquet

        rows = pyarrow.parquet.read_table(self.metrics).to_pylist()
        return [{key: value for key, value in row.items() if value is not None} for row in rows]

    def read_result(self) -> TrialResult | None:
        return load_result(self.folder)

    def write_result(self, result: TrialResult) -> None:
        """Mark the trial as finished, and delete the files that only an unfinished one needs."""
        write_json(self.result, result.to_json())
        leftovers = self.progress, self.live_metrics, self.failure, self.validations
        checkpoints = self.checkpoint, self.previous_checkpoint
        for path in (*leftovers, *checkpoints, *self.folder.glob("*.partial")):
            path.unlink(missing_ok=True)


def load_result(
    folder: Path | str, parse: Callable[[bytes], Any] = json.loads
) -> TrialResult | None:
    """None if the trial has not finished. Reports load thousands, so this avoids slow pathlib."""
    try:
        with open(f"{folder}/{RESULT}", "rb", buffering=0) as stream:  # noqa: PTH123
            return TrialResult.from_json(parse(stream.read()))
    except FileNotFoundError:
        return None


def trial_ids(folder: Path) -> list[str]:
    """The trials in a folder, finished or not. A renamed copy, such as `<id>.old`, is ignored."""

    def is_copy(name: str) -> bool:
        if found := TRIAL_ID.search(name):
            return found[0] != name
        files = TrialFiles(folder / name)
        for path, key in ((files.result, "trial_id"), (files.spec, "id")):
            with suppress(OSError, ValueError, KeyError, TypeError):
                return bool(read_json(path)[key] != name)
        return False

    entries = os.scandir(folder) if folder.exists() else ()
    return sorted(entry.name for entry in entries if entry.is_dir() and not is_copy(entry.name))


def write_parquet(path: Path, rows: list[Row], types: dict[str, type] | None = None) -> None:
    """Store rows that need not share all their keys. Columns not in `types` are inferred."""
    import pyarrow.parquet

    arrow_types = {int: pyarrow.int64(), float: pyarrow.float64(), str: pyarrow.string()}
    declared = {name: arrow_types[kind] for name, kind in (types or {}).items()}

    def column(name: str) -> Any:
        values = [row.get(name) for row in rows]
        try:
            return pyarrow.array(values, declared.get(name))
        except (pyarrow.ArrowInvalid, pyarrow.ArrowTypeError, OverflowError):
            # Two methods may both have a setting of this name, with different types.
            return pyarrow.array([None if value is None else str(value) for value in values])

    names = dict.fromkeys(key for row in rows for key in row)
    table = pyarrow.table({name: column(name) for name in names})
    with replacing(path) as scratch:
        pyarrow.parquet.write_table(table, scratch)


def _json_lines(rows: list[Row]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)
