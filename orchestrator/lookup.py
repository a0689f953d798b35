"""Which trials a grid or a results folder stands for, without torch or the data where possible."""

from trainer.files import hash_value

from .grid import Grid
from .store import PlannedTrial, Store
from .workspace import Workspace


def trials_of(grid: Grid, workspace: Workspace, store: Store) -> list[PlannedTrial]:
    """The trials of the grid's last run, `--set` included, unless the file was edited since."""
    stored = store.grid(grid.name)
    if stored and stored.digest == grid.digest and grid.assignments in ({}, stored.assignments):
        return stored.trials
    from .planning import Plan

    # Without the data or weights there is no id to compute, but an earlier run may have done so.
    earlier = {hash_value(trial.settings): trial for each in store.grids() for trial in each.trials}
    return [
        trial if trial.id else earlier.get(hash_value(trial.settings), trial)
        for trial in Plan(grid, workspace, fetch=False).trials
    ]


def all_trials(store: Store) -> list[PlannedTrial]:
    """The trials of every grid that has run, then any other finished ones."""
    trials = {trial.id: trial for grid in store.grids() for trial in grid.trials}
    for trial_id, result in store.results().items():
        trials.setdefault(trial_id, PlannedTrial(trial_id, result["settings"]))
    return list(trials.values())
