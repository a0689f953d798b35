"""`orchestrate status`."""

from dataclasses import replace

from ...common.console import console
from ...common.imports import pausing_collector
from ..options import AsJson, Assignments, Folders, OptionalGridPath
from ..registry import command


@command
@pausing_collector()
def status(
    grid: OptionalGridPath = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
    *,
    folders: Folders,
) -> None:
    """Show the state of a grid's trials, or of all trials in the results folder."""
    from ...execution.activity import describe_activity
    from ...execution.launch import Launch
    from ...execution.nfs import refresh_trials
    from ...execution.summary import describe_failures
    from ...grid.file import load_grid
    from ...results.halving import states_of
    from ...results.history import all_trials, states_in_all
    from ...results.lookup import outdated, trials_of
    from ...results.reasons import describe_outdated
    from ...results.store import Store
    from ..listing import print_trials

    workspace = folders.workspace()
    store = Store(workspace.results)
    if grid:
        loaded = load_grid(grid, assignments or ())
        trials, launches = trials_of(loaded, workspace, store), Launch.all_of(loaded, store)
    else:
        trials, launches = all_trials(store), Launch.all_in(store)
        reasons = outdated(trials, workspace, store)
        trials = [replace(trial, reason=reasons.get(trial.id or "", "")) for trial in trials]
        for line in describe_outdated(reasons.values()):
            console.print(line)
    refresh_trials(store, (trial.id for trial in trials))
    states = (states_of if grid else states_in_all)(trials, store)
    print_trials(trials, states, store, as_json=as_json)
    if not as_json:
        describe_failures(store, trials, console.print)
        for line in describe_activity(launches):
            console.print(line)
