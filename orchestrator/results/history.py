"""The runs on record in a results folder, and which of them belong to a grid or the leaderboard.

`lookup.py` then checks whether their trials are current.
"""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from trainer.common.files import hash_value

from ..common.privacy import without_paths
from ..common.yamlfile import as_list
from ..grid.file import Grid
from ..grid.trials import PlannedTrial, Role
from .halving import states_of, with_losers_marked
from .store import REPLACED, State, Store, StoredGrid
from .titles import read_titles

if TYPE_CHECKING:
    from ..plan.resolve import Plan


def record_run(plan: Plan, store: Store) -> None:
    """Store the resolved trials, so that `status` and `report` need not resolve them again."""
    grid = plan.grid
    # Where the grid's paths were looked up. Relative, so that a project can be moved as a whole.
    folders = (Path.cwd(), grid.path.parent.resolve())
    place = {"search": [os.path.relpath(folder, store.root) for folder in folders]}
    store.create()
    store.save_inputs(grid.name, {key: inputs | place for key, inputs in plan.inputs.items()})
    titles = read_titles(plan.trials, grid.path)
    store.save_grid(StoredGrid(grid.name, grid.digest, grid.assignments, plan.trials, titles))


def runs_of(grid: Grid, store: Store) -> list[StoredGrid]:
    """The runs of this version of the file, with its `--set` options if it has any. Newest last."""
    asked = grid.assignments
    return [
        run
        for run in (*store.earlier_grids(grid.name), store.grid(grid.name))
        if run
        and run.digest == grid.digest
        and (not asked or run.assignments in (asked, without_paths(asked)))
    ]


def runs_left_out(grid: Grid, reported: StoredGrid, store: Store) -> list[dict[str, Any]]:
    """The `--set` options of each run of this file whose results the report leaves out."""
    shown = changed_settings(reported, grid)
    return [
        run.assignments
        for run in runs_of(grid, store)
        if changed_settings(run, grid) != shown and adds_results([run], [reported], store)
    ]


def changed_settings(run: StoredGrid, grid: Grid) -> dict[str, Any]:
    """The run's `--set` options that change the experiment.

    Those that only choose seeds, or pick among values that the file lists, are left out.
    """
    axes = {"held_out": "each"} | grid.file.grid
    overridden = {key for override in grid.file.overrides for key in override.set}

    def narrows(key: str, given: Any) -> bool:
        if key in overridden or key not in (*axes, "seed"):
            return False
        if key == "held_out" and as_list(axes[key]) == ["each"]:
            return not any(role.get("other_task") for trial in run.trials for role in trial.roles)
        return key == "seed" or all(value in as_list(axes[key]) for value in as_list(given))

    return without_paths({k: v for k, v in run.assignments.items() if not narrows(k, v)})


def adds_results(runs: list[StoredGrid], known: list[StoredGrid], store: Store) -> bool:
    """Whether `runs` have a finished trial that the `known` runs lack."""
    known_ids = {trial.id for run in known for trial in run.trials}
    ids = (trial.id for run in runs for trial in run.trials if trial.id not in known_ids)
    return any(map(store.is_finished, ids))


def join_runs(runs: list[StoredGrid], grid: Grid) -> StoredGrid:
    """Merge runs into one. It keeps each `--set` key that all have, with all their values."""
    if len(runs) == 1:
        return runs[0]
    # A trial keeps its roles from the largest run, which has the most complete searches.
    runs = sorted(
        runs, key=lambda run: (-len(run.trials), hash_value(without_paths(run.assignments)))
    )
    trials: dict[str, PlannedTrial] = {}
    for trial in (trial for run in runs for trial in run.trials):
        trials.setdefault(trial.id or hash_value(trial.settings), trial)
    assignments = {}
    for key, first in runs[0].assignments.items():
        if all(key in run.assignments for run in runs):
            given = (value for run in runs for value in as_list(run.assignments[key]))
            distinct = list({repr(value): value for value in given}.values())
            assignments[key] = first if distinct == as_list(first) else distinct
    return StoredGrid(grid.name, grid.digest, assignments, list(trials.values()))


def all_trials(store: Store) -> list[PlannedTrial]:
    """The trials of every grid's last run, then any other finished ones."""
    trials = {trial.id: trial for grid in store.grids() for trial in grid.trials if trial.id}
    for trial_id, result in store.results().items():
        trials.setdefault(trial_id, PlannedTrial(trial_id, result.settings))
    return list(trials.values())


def states_in_all(trials: list[PlannedTrial], store: Store) -> dict[str | None, State]:
    """For `all_trials`. A trial is stopped only if no grid's last run needs it."""
    states = {trial.id: store.state(trial.id) for trial in trials}
    if any(trial.entrants for trial in trials):
        found = [pair for grid in store.grids() for pair in states_of(grid.trials, store).items()]
        states |= dict(sorted(found, key=lambda pair: pair[1] != "stopped"))
    return states


def leaderboard_trials(store: Store) -> list[list[PlannedTrial]]:
    """The trials to count or wait for: a list for each run, then one of all other results."""
    results = store.results()
    lists = [with_losers_marked(grid.trials, store) for grid in store.grids()]
    earlier = [
        replace(grid, trials=with_losers_marked(grid.trials, store))
        for grid in sorted(store.earlier_grids(), key=lambda grid: -len(grid.trials))
    ]
    for trials in (grid.trials for grid in earlier if grid.digest != REPLACED):
        # Do not wait for seeds that an earlier run never started.
        begun = {trial.settings["seed"] for trial in trials if trial.id in results}
        lists.append([trial for trial in trials if trial.settings["seed"] in begun])
    listed = {trial.id for trials in lists for trial in trials}
    for trials in (grid.trials for grid in earlier if grid.digest == REPLACED):
        searched = [trial for trial in trials if _is_part_of_selection(trial)]
        if any(trial.id in results and trial.id not in listed for trial in searched):
            lists.append(_complete_seeds(searched, store))
            listed |= {trial.id for trial in searched if trial.id in results}
    roles = {trial.id: trial.roles[:1] for grid in earlier for trial in grid.trials}
    others = [
        PlannedTrial(trial_id, result.settings, list(map(_lasting_facts, roles.get(trial_id, []))))
        for trial_id, result in results.items()
        if trial_id not in listed
    ]
    return [*lists, sorted(others, key=lambda trial: trial.settings["held_out"])]


def _lasting_facts(role: Role) -> Role:
    """The part of a role that describes the data set and method, and so outlasts the grid."""
    keys = "domain_count", "is_release", "own_settings"
    return cast(Role, {key: role.get(key) for key in keys})


def _is_part_of_selection(trial: PlannedTrial) -> bool:
    """Whether a trial only serves selection, so that it must not be ranked as a row by itself."""
    return any(role.keys() & {"varied", "validator", "domains"} for role in trial.roles)


def _complete_seeds(trials: list[PlannedTrial], store: Store) -> list[PlannedTrial]:
    """A replaced run will never be finished, so leave out the seeds that it only began."""

    def row_and_seed(trial: PlannedTrial) -> tuple[object, ...]:
        return trial.roles[0].get("family"), trial.settings["dataset"], trial.settings["seed"]

    unfinished = (
        trial for trial in trials if not (store.is_finished(trial.id) or trial.stopped_at)
    )
    incomplete = {row_and_seed(trial) for trial in unfinished if not store.has_diverged(trial.id)}
    return [trial for trial in trials if row_and_seed(trial) not in incomplete]
