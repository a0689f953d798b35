"""Add another folder's finished trials to this one."""

import shutil
from dataclasses import dataclass, field, replace
from typing import Any

from trainer.errors import InputError
from trainer.files import hash_value, replacing
from trainer.record import TrialFiles

from ..store import REPLACED, PlannedTrial, Store, StoredGrid


@dataclass
class Merged:
    added: int = 0
    same: int = 0
    conflicts: list[str] = field(default_factory=list)

    def describe(self) -> str:
        summary = f"{self.added:,} trials added, {self.same:,} already here, "
        return "\n".join([*self.conflicts, f"{summary}{len(self.conflicts):,} conflicts."])


def merge_into(ours: Store, theirs: Store) -> Merged:
    # Everything is read before anything is written, so that a damaged folder changes nothing.
    known, offered = ours.results(), theirs.results()
    grids = theirs.grids() + theirs.earlier_grids()
    if not offered:
        raise InputError(f"{theirs.root} holds no finished trial. Is it a results folder?")
    ours.create()
    merged = Merged()
    for trial_id, result in offered.items():
        name = f"Conflict: {trial_id} ({PlannedTrial(trial_id, result['settings']).label})"
        if trial_id in known:
            if _figures(known[trial_id]) == _figures(result):
                merged.same += 1
            else:
                here, there = _summary(known[trial_id]), _summary(result)
                merged.conflicts.append(f"{name}: kept yours, {here}; theirs is {there}.")
        elif ours.state(trial_id) == "running":
            merged.conflicts.append(f"{name}: it is running here, so theirs was left out.")
        else:
            _copy(theirs.trial(trial_id), ours.trial(trial_id), result)
            merged.added += 1
    for grid in grids:
        _add_grid(ours, grid)
    ours.rebuild_table()
    return merged


def _figures(result: dict[str, Any]) -> list[Any]:
    return [result["targets"], result["val_acc"], result["selected_step"]]


def _summary(result: dict[str, Any]) -> str:
    scores = ", ".join(f"{100 * each['test_acc']:.2f}" for each in result["targets"])
    return (
        f"{scores} (validation {100 * result['val_acc']:.2f} at step {result['selected_step']}, "
        f"{result.get('hardware', 'hardware unknown')})"
    )


def _copy(source: TrialFiles, target: TrialFiles, result: dict[str, Any]) -> None:
    for name in ("metrics", "predictions", "weights", "spec"):
        if (path := getattr(source, name)).is_file():
            with replacing(getattr(target, name)) as scratch:
                shutil.copyfile(path, scratch)
        elif name != "spec":  # left by an attempt here, and not of the model that is merged in
            getattr(target, name).unlink(missing_ok=True)
    if source.all_embeddings.is_dir():
        shutil.copytree(source.all_embeddings, target.all_embeddings, dirs_exist_ok=True)
    target.write_result(result)


def _add_grid(store: Store, grid: StoredGrid) -> None:
    """Their run of a grid is kept beside ours of that name, since it records their searches."""
    if grid.digest == REPLACED:
        store.save_earlier(grid)
        return
    if not (last := store.grid(grid.name)):
        store.save_grid(grid)
        return
    runs, ids = [last, *store.earlier_grids(grid.name)], [trial.id for trial in grid.trials]
    if any([trial.id for trial in run.trials] == ids for run in runs):
        return
    if last.digest == grid.digest and all(run.assignments != grid.assignments for run in runs):
        store.save_earlier(grid)
    else:
        store.save_grid(replace(grid, name=f"{grid.name}-merged-{hash_value(ids)[:8]}"))
