"""Which trials a grid or a results folder stands for, without torch or the data where possible."""

from dataclasses import replace

from trainer.files import hash_value

from .grid import Grid
from .privacy import without_paths
from .store import PlannedTrial, Store, StoredGrid
from .workspace import Workspace


def resolve_grid(grid: Grid, workspace: Workspace, store: Store) -> StoredGrid:
    """The grid as it last ran, `--set` included, unless the file was edited since."""
    stored = store.grid(grid.name)
    asked = grid.assignments
    if (
        stored
        and stored.digest == grid.digest
        and (not asked or stored.assignments in (asked, without_paths(asked)))
    ):
        return stored
    from .planning import Plan

    trials = Plan(grid, workspace, fetch=False).trials
    if not all(trial.id for trial in trials):
        # Without the data or weights there is no id to compute, but an earlier run may have.
        known = sorted(all_trials(store), key=lambda trial: store.state(trial.id) == "finished")
        ids = {hash_value(trial.settings): trial.id for trial in known}
        trials = [replace(t, id=t.id or ids.get(hash_value(t.settings))) for t in trials]
    return StoredGrid(grid.name, grid.digest, asked, trials)


def trials_of(grid: Grid, workspace: Workspace, store: Store) -> list[PlannedTrial]:
    return resolve_grid(grid, workspace, store).trials


def all_trials(store: Store) -> list[PlannedTrial]:
    """The trials of every grid that has run, then any other finished ones."""
    trials = {trial.id: trial for grid in store.grids() for trial in grid.trials}
    for trial_id, result in store.results().items():
        trials.setdefault(trial_id, PlannedTrial(trial_id, result["settings"]))
    return list(trials.values())
