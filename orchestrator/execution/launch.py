"""One `orchestrate run`: a folder that holds its trials as they were resolved, and its logs."""

import secrets
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from enum import StrEnum, auto
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from trainer.common.files import read_json, write_json
from trainer.spec import TrialSpec

from ..common.workspace import Workspace
from ..cost.filling import RECORD
from ..cost.order import starting_order
from ..grid.file import Grid
from ..grid.trials import PlannedTrial, Role
from ..results.halving import Halt, Halving
from ..results.store import Store
from .journal import Journal
from .nfs import fresh_states, refresh, refresh_trial, refresh_trials
from .resources import Request


class Ending(StrEnum):
    """Why a driver that was not stopped has no more to do."""

    DONE = auto()
    LEFT_TO_OTHERS = auto()  # other jobs of the launch are training all that remains
    NO_DEVICES = auto()  # all of its own are set aside


@dataclass(frozen=True)
class Workload:
    """What a run has left to do."""

    specs: list[TrialSpec]
    lengths: dict[str, float]  # by id, in any unit
    contested: dict[str, list[Role]]  # the roles of all trials in successive halving, by id


@dataclass(frozen=True)
class Launch:
    folder: Path
    lane: int = 0  # which of the jobs that run side by side this process belongs to

    @classmethod
    def next_in(cls, store: Store) -> Self:
        """Name a new launch, without writing anything. Names sort by time."""
        name = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
        return cls(store.root / "launches" / name)

    @classmethod
    def all_in(cls, store: Store) -> list[Self]:
        return [cls(path.parent) for path in sorted(store.root.glob("launches/*/launch.json"))]

    @classmethod
    def all_of(cls, grid: Grid, store: Store) -> list[Self]:
        """The launches of this grid file, or of another file with the same name and content."""
        path, content = str(grid.path.resolve()), [grid.name, grid.digest]
        return [
            launch
            for launch in cls.all_in(store)
            if launch.record["path"] == path
            or [launch.grid_name, launch.record["digest"]] == content
        ]

    def create(
        self,
        grid: Grid,
        workload: Workload,
        request: Request,
        workspace: Workspace,
        on_end: Sequence[str | None] = (),
    ) -> None:
        write_json(self.folder / "specs.json", [spec.to_json() for spec in workload.specs])
        write_json(self.folder / "lengths.json", workload.lengths)
        if workload.contested:
            write_json(self.folder / "halving.json", workload.contested)
        source = {"name": grid.name, "path": str(grid.path.resolve()), "digest": grid.digest}
        folders = {"data": str(workspace.data), "cache": str(workspace.cache)}
        commands = list(dict.fromkeys(filter(None, [grid.file.on_end, *on_end])))
        options = {"request": asdict(request), "on_end": commands}
        write_json(self.folder / "launch.json", source | folders | options)

    @cached_property
    def record(self) -> dict[str, Any]:
        return read_json(self.folder / "launch.json")

    @cached_property
    def specs(self) -> list[TrialSpec]:
        return [TrialSpec.from_json(spec) for spec in read_json(self.folder / "specs.json")]

    def specs_in_order(self, workers: int) -> list[TrialSpec]:
        """As they should start, if each of the launch's jobs has this many workers."""
        lengths = read_json(self.folder / "lengths.json")
        sized = [(trial, lengths[trial.id]) for trial in self.trials]
        specs: dict[str | None, TrialSpec] = {spec.id: spec for spec in self.specs}
        return [specs[trial.id] for trial, _ in starting_order(sized, workers * self.lane_count)]

    @cached_property
    def store(self) -> Store:
        return Store(self.folder.parent.parent)

    @property
    def grid_name(self) -> str:
        return self.record["name"]

    @property
    def request(self) -> Request:
        return Request(**self.record["request"])

    @property
    def trials(self) -> list[PlannedTrial]:
        roles = self._contested
        return [PlannedTrial(spec.id, spec.settings, roles.get(spec.id, [])) for spec in self.specs]

    @cached_property
    def _contested(self) -> dict[str, list[Role]]:
        return read_json(self.folder / "halving.json") or {}

    def halving(self) -> Halving:
        """It also knows the rivals that had finished before this launch."""
        trials = (PlannedTrial(key, {}, roles) for key, roles in self._contested.items())
        return Halving(self.store, trials, refresh_trial)

    @property
    def ray_log(self) -> Path:
        return self.folder / (f"ray-{self.lane}.log" if self.lane else "ray.log")

    @property
    def sharing_record(self) -> Path:
        return self.folder / RECORD.format(lane=self.lane)

    @property
    def job_file(self) -> Path:
        """Exists only if the launch was submitted to Slurm."""
        return self.folder / "job.json"

    @property
    def job(self) -> dict[str, Any]:
        """What was submitted to Slurm, if anything."""
        return read_json(self.job_file) or {}

    @property
    def lane_count(self) -> int:
        return self.job.get("lanes", 1)

    def journal(self) -> Journal:
        return Journal(self.folder, self.lane, self.lane_count)

    @property
    def is_cancelled(self) -> bool:
        refresh(self.folder)
        return (self.folder / "cancelled").exists()

    def cancel(self) -> None:
        (self.folder / "cancelled").touch()

    def forget_failures(self) -> None:
        """Delete failure records, so that a new run retries them. A requeued job skips this."""
        for spec in self.specs:
            self.store.trial(spec.id).failure.unlink(missing_ok=True)

    def has_work_left(self) -> bool:
        ids, contested = [spec.id for spec in self.specs], []
        for trial_id, state in zip(ids, fresh_states(self.store, ids), strict=True):
            if state in ("pending", "running"):
                if trial_id not in self._contested:
                    return True
                contested.append(trial_id)
        # If all that remain are waiting, then it is for a rival that has failed.
        return not all(isinstance(turn, Halt) for turn in self.halving().turns(contested).values())

    def progress_mark(self) -> list[int]:
        """A value that changes whenever a trial writes a checkpoint or ends."""
        refresh_trials(self.store, (spec.id for spec in self.specs))
        trials = (self.store.trial(spec.id) for spec in self.specs)
        return [
            written_at(path)
            for files in trials
            if files.folder.exists()
            for path in (files.checkpoint, files.result, files.failure, files.validations)
            if path.exists()
        ]


def written_at(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return 0
