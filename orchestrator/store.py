"""The results folder: the only record of what is done. No torch or Ray here."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypedDict
from urllib.parse import quote

from trainer.errors import InputError
from trainer.files import read_json, write_json
from trainer.record import Row, TrialFiles, write_parquet
from trainer.settings import flat_settings

from .claims import is_claimed

FORMAT_VERSION = 1

State = Literal["pending", "running", "finished", "failed"]


class Role(TypedDict, total=False):
    """What a trial is to its grid, which tells a report what it may be pooled with."""

    family: str  # the same for all data sets, targets and seeds of one point of the grid
    varied: list[str]  # settings that the grid searches, or overrides by target or seed
    pool: str  # stands for the values that `varied` take
    choice: dict[str, Any]  # this candidate of a search
    scope: str  # how widely one candidate is chosen
    domains: list[str]  # all of the data set's, if there are leave-one-domain-out runs
    spelling: dict[str, Any]  # other settings by which the grid arrives at the same trial
    validator: bool  # this is such a run, and is not reported itself


@dataclass(frozen=True)
class PlannedTrial:
    id: str | None  # None while its data or weights are absent
    settings: dict[str, Any]
    roles: list[Role] = field(default_factory=list)

    @property
    def label(self) -> str:
        return "{dataset} {backbone} {method} →{held_out} seed {seed}".format_map(
            flat_settings(self.settings)
        )


@dataclass(frozen=True)
class StoredGrid:
    """A grid's trials as they were resolved when it last ran."""

    name: str
    digest: str
    assignments: dict[str, Any]
    trials: list[PlannedTrial]


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.table = root / "trials.parquet"
        self._results: dict[str, dict[str, Any]] = {}  # a result never changes once written
        if root.exists() and not root.is_dir():
            raise InputError(f"{root} is a file, and cannot be the results folder.")
        stored = read_json(root / "format.json")
        if stored and stored["format"] > FORMAT_VERSION:
            raise InputError(
                f"{root} is in results format {stored['format']}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade anchorbench."
            )

    def create(self) -> None:
        if not (self.root / "format.json").exists():
            write_json(self.root / "format.json", {"format": FORMAT_VERSION})

    def trial(self, trial_id: str) -> TrialFiles:
        return TrialFiles(self.root / "trials" / trial_id)

    def trial_ids(self) -> list[str]:
        """Every trial that has a folder, finished or not."""
        folder = self.root / "trials"
        if not folder.exists():
            return []
        return sorted(entry.name for entry in os.scandir(folder) if entry.is_dir())

    def state(self, trial_id: str | None) -> State:
        if trial_id is None:
            return "pending"
        files = self.trial(trial_id)
        if files.result.exists():
            return "finished"
        if is_claimed(files):
            return "running"
        return "failed" if files.failure.exists() else "pending"

    def results(self) -> dict[str, dict[str, Any]]:
        """Each finished trial's result, by id."""
        ids = self.trial_ids()
        for trial_id in ids:
            if trial_id not in self._results and (result := read_json(self.trial(trial_id).result)):
                self._results[trial_id] = result
        return {trial_id: self._results[trial_id] for trial_id in ids if trial_id in self._results}

    def rebuild_table(self) -> None:
        """Write `trials.parquet` afresh from the trials' own files."""
        if rows := [row for result in self.results().values() for row in result_rows(result)]:
            write_parquet(self.table, rows)

    def save_grid(self, grid: StoredGrid) -> None:
        stored = {**vars(grid), "trials": [vars(trial) for trial in grid.trials]}
        write_json(self._grid_file(grid.name), stored)

    def grid(self, name: str) -> StoredGrid | None:
        path = self._grid_file(name)
        return _read_grid(path) if path.exists() else None

    def grids(self) -> list[StoredGrid]:
        return [_read_grid(path) for path in sorted(self.root.glob("grids/*.json"))]

    def _grid_file(self, name: str) -> Path:
        return self.root / "grids" / f"{quote(name, safe='')[:200]}.json"


def result_rows(result: dict[str, Any]) -> list[Row]:
    """A result as rows of `trials.parquet`: one per target domain."""
    plain = {key: value for key, value in result.items() if not isinstance(value, dict | list)}
    versions = {f"version_{name}": each for name, each in result["versions"].items()}
    return [
        {"trial_id": result["trial_id"], **flat_settings(result["settings"])}
        | target
        | plain
        | versions
        for target in result["targets"]
    ]


def _read_grid(path: Path) -> StoredGrid:
    stored = read_json(path)
    return StoredGrid(**{**stored, "trials": [PlannedTrial(**each) for each in stored["trials"]]})
