"""Read and write the results folder (docs/results.md), without importing torch or Ray."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from pydantic_core import from_json

from trainer.common.files import hash_value, write_json
from trainer.errors import DIVERGED, InputError
from trainer.held_out import settings_from_json
from trainer.record import RESULT, TRIALS, TrialFiles, load_result, trial_ids, write_parquet
from trainer.result import COLUMN_TYPES, TrialResult

from ..grid.trials import PlannedTrial
from ..plan.inputs import Inputs, result_inputs
from .claims import is_claimed

FORMAT_VERSION = 1
REPLACED = ""  # the digest given to a run's record once a later run of its grid replaces it
DEBUG = ".debug"  # ends the name of a debug run's folder

State = Literal["pending", "running", "finished", "failed", "stopped"]  # see `halving.py`


@dataclass(frozen=True)
class StoredGrid:
    """The record of one run of a grid: its trials as they were resolved then."""

    name: str
    digest: str  # a hash of the grid file's content
    assignments: dict[str, Any]  # the `--set` options
    trials: list[PlannedTrial]
    titles: dict[str, str] = field(default_factory=dict)  # of the methods that are in files


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._trials = root / TRIALS
        self.table = root / "trials.parquet"
        self._results: dict[str, TrialResult] = {}  # a result never changes once written
        self._grids: dict[Path, tuple[object, StoredGrid | None]] = {}
        if root.exists() and not root.is_dir():
            raise InputError(f"{root} is a file, and cannot be the results folder.")
        stored = _read_record(root / "format.json", {"format"})
        if stored and stored["format"] > FORMAT_VERSION:
            raise InputError(
                f"{root} is in results format {stored['format']}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade anchorbench."
            )

    def create(self) -> None:
        if not (self.root / "format.json").exists():
            write_json(self.root / "format.json", {"format": FORMAT_VERSION})

    def trial(self, trial_id: str) -> TrialFiles:
        return TrialFiles(self._trials / trial_id)

    def debug_trial(self, trial_id: str) -> TrialFiles:
        """A debug run's folder. It lies beside the trial's own, and never counts as a result."""
        return self.trial(trial_id + DEBUG)

    def trial_ids(self) -> list[str]:
        return trial_ids(self._trials)

    def is_finished(self, trial_id: str | None) -> bool:
        return trial_id is not None and os.path.exists(f"{self._trials}/{trial_id}/{RESULT}")  # noqa: PTH110

    def state(self, trial_id: str | None) -> State:
        if trial_id is None:
            return "pending"
        if self.is_finished(trial_id):
            return "finished"
        if is_claimed(files := self.trial(trial_id)):
            return "running"
        return "failed" if files.failure.exists() else "pending"

    def has_diverged(self, trial_id: str | None) -> bool:
        """Whether the trial failed by diverging, as it would again if it were rerun."""
        return self.failure_cause(trial_id) == DIVERGED

    def failure_cause(self, trial_id: str | None) -> str | None:
        """None unless the trial's state is `failed`."""
        if not trial_id or self.state(trial_id) != "failed":
            return None
        return failure_cause(self.trial(trial_id))

    def adopt_losers(self, other: Store, grids: Iterable[StoredGrid]) -> None:
        """Copy another folder's diverged and stopped trials, so that no search waits for them."""
        planned = {trial.id for grid in grids for trial in grid.trials if trial.id}
        known = set(self.trial_ids())
        for trial_id in planned.intersection(other.trial_ids()):
            theirs, files = read_validations(other.trial(trial_id)), self.trial(trial_id)
            if theirs and self.state(trial_id) == "pending":
                ours = read_validations(files)
                if not ours or ours["step"] < theirs["step"]:
                    write_json(files.validations, theirs)
            if trial_id not in known and other.has_diverged(trial_id):
                error = "It diverged in the folder that this is from."
                write_json(self.trial(trial_id).failure, {"cause": DIVERGED, "error": error})

    def results(self) -> dict[str, TrialResult]:
        """Each finished trial's result, by id."""
        return {key: result for key in self.trial_ids() if (result := self.result(key))}

    def result(self, trial_id: str) -> TrialResult | None:
        if trial_id in self._results:
            return self._results[trial_id]
        if result := read_result(folder := f"{self._trials}/{trial_id}"):
            if result.trial_id != trial_id:
                raise InputError(
                    f"{folder} holds the result of another trial, {result.trial_id}. "
                    "Move it away and run the grid."
                )
            self._results[trial_id] = result
        return result

    def rebuild_table(self) -> None:
        """Write `trials.parquet` afresh from the trials' own files."""
        if rows := [row for result in self.results().values() for row in result.rows()]:
            write_parquet(self.table, rows, COLUMN_TYPES)
        else:
            self.table.unlink(missing_ok=True)

    def save_grid(self, grid: StoredGrid) -> None:
        """Record a run. Earlier ones stay if they had other `--set` options, or other trials."""
        if last := self.grid(grid.name):
            self.save_earlier(last)
        _write_grid(self._grid_file(grid.name), grid)
        ids = {trial.id for trial in grid.trials}
        for earlier in self.earlier_grids(grid.name):
            if earlier.digest == grid.digest and earlier.assignments != grid.assignments:
                continue
            has_others = any(trial.id not in ids for trial in earlier.trials)
            if has_others and earlier.digest == REPLACED:
                continue
            if has_others:  # keep the record: it alone says which old trials were in a search
                self.save_earlier(replace(earlier, digest=REPLACED))
            self._earlier_file(earlier).unlink(missing_ok=True)

    def save_earlier(self, grid: StoredGrid) -> None:
        _write_grid(self._earlier_file(grid), grid)

    def grid(self, name: str) -> StoredGrid | None:
        return self._grid_at(self._grid_file(name))

    def grids(self) -> list[StoredGrid]:
        """Each grid's last run. A renamed copy, such as `table1_old.json`, is ignored."""
        found = {path: self._grid_at(path) for path in _visible(self.root.glob("grids/*.json"))}
        return [
            grid
            for path, grid in found.items()
            if grid and self._grid_file(grid.name).name.casefold() == path.name.casefold()
        ]

    def earlier_grids(self, name: str | None = None) -> list[StoredGrid]:
        start = "" if name is None else hash_value(name)
        paths = _visible(self.root.glob(f"grids/earlier/{start}*.json"))
        return [grid for grid in map(self._grid_at, paths) if grid]

    @cached_property
    def inputs(self) -> dict[str, Inputs]:
        """The hashes of each trial's inputs that planning recorded, by id."""
        files = sorted(_visible(self.root.glob("grids/inputs/*.json")), key=os.path.getmtime)
        return {key: value for file in files for key, value in _read_inputs(file).items()}

    def inputs_of(self, trial_id: str | None) -> Inputs:
        """The hashes that planning recorded or, failing that, those in the trial's result."""
        if trial_id is None:
            return {}
        if recorded := self.inputs.get(trial_id):
            return recorded
        return result_inputs(result) if (result := self.result(trial_id)) else {}

    def save_inputs(self, grid_name: str, inputs: dict[str, Inputs]) -> None:
        """Each grid has its own file, so that two grids can run at once."""
        if inputs:
            file = self.root / "grids" / "inputs" / f"{hash_value(grid_name)}.json"
            write_json(file, {"trials": _read_inputs(file) | inputs})

    def adopt_inputs(self, inputs: dict[str, Inputs], grids: Iterable[StoredGrid]) -> None:
        """Copy another folder's input hashes for these grids, without its local paths."""
        for grid in grids:
            ids = (trial.id for trial in grid.trials if trial.id and trial.id not in self.inputs)
            hashes = {
                trial_id: {key: value for key, value in inputs[trial_id].items() if key != "search"}
                for trial_id in ids
                if trial_id in inputs
            }
            self.save_inputs(grid.name, hashes)

    def _grid_at(self, path: Path) -> StoredGrid | None:
        """A record can be tens of megabytes, so it is parsed again only if its file has changed."""
        try:
            with path.open("rb") as stream:  # on NFS, only opening it gives its present status
                status = os.fstat(stream.fileno())
        except OSError:
            return _read_grid(path)
        stamp = status.st_ino, status.st_size, status.st_ctime_ns
        if path not in self._grids or self._grids[path][0] != stamp:
            self._grids[path] = stamp, _read_grid(path)
        return self._grids[path][1]

    def _grid_file(self, name: str) -> Path:
        return self.root / "grids" / f"{quote(name, safe='')[:200]}.json"

    def _earlier_file(self, grid: StoredGrid) -> Path:
        key = [trial.id for trial in grid.trials] if grid.digest == REPLACED else grid.assignments
        return self.root / "grids" / "earlier" / f"{hash_value(grid.name)}-{hash_value(key)}.json"


def failure_cause(files: TrialFiles) -> str:
    return (_read_record(files.failure, set()) or {}).get("cause", "")


def read_validations(files: TrialFiles) -> dict[str, Any] | None:
    """None unless the trial is unfinished, and has paused for successive halving."""
    return _read_record(files.validations, {"step", "merits"})


def read_result(folder: Path | str) -> TrialResult | None:
    """None if the trial has not finished. A damaged file is an InputError that names it."""
    try:
        return load_result(folder, _parse_json)
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(Path(folder, RESULT)) from error
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}.") from error


def read_table(path: Path, columns: list[str] | None = None) -> Any:
    """One of a trial's Parquet files, as an Arrow table. Columns that it lacks are left out."""
    from pyarrow import ArrowException
    from pyarrow.parquet import ParquetFile

    try:
        stored = ParquetFile(path, memory_map=True, pre_buffer=False)
        return stored.read(columns, use_threads=False)
    except (ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error


def _parse_json(content: bytes) -> Any:
    try:
        return from_json(content)  # quicker, and thousands of results share their strings
    except ValueError:
        return json.loads(content)  # a folder's name may be text that the quicker one refuses


def _read_record(path: Path, keys: set[str]) -> dict[str, Any] | None:
    """A JSON file that must have these keys, or None if it does not exist."""
    try:
        record = _parse_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        record = {}
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    if isinstance(record, dict) and record.keys() >= keys:
        return record
    raise damaged(path)


def damaged(path: Path) -> InputError:
    return InputError(f"{path} is damaged. Copy it again, or move it away and run the grid.")


def _read_inputs(path: Path) -> dict[str, Inputs]:
    return (_read_record(path, {"trials"}) or {}).get("trials", {})


def _write_grid(path: Path, grid: StoredGrid) -> None:
    trials = [{"id": t.id, "settings": t.settings, "roles": t.roles} for t in grid.trials]
    record = {**vars(grid), "trials": trials}
    write_json(path, {key: value for key, value in record.items() if value or key != "titles"})


def _read_grid(path: Path) -> StoredGrid | None:
    if (stored := _read_record(path, {"name", "digest", "assignments", "trials"})) is None:
        return None
    try:
        trials = [
            PlannedTrial(**trial | {"settings": settings_from_json(trial["settings"])})
            for trial in stored["trials"]
        ]
        titles = stored.get("titles", {})
        return StoredGrid(stored["name"], stored["digest"], stored["assignments"], trials, titles)
    except (KeyError, TypeError) as error:
        raise damaged(path) from error


def _visible(paths: Iterable[Path]) -> list[Path]:
    """Skip the `._name` files that macOS adds when it copies to another system."""
    return [path for path in sorted(paths) if not path.name.startswith("._")]
