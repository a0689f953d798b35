"""`orchestrate status`."""

from typer import Typer

from ..listing import print_trials
from ..options import AsJson, Assignments, Cache, Data, OptionalGridPath, Results

app = Typer()


@app.command()
def status(
    grid: OptionalGridPath = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
    results: Results = None,
    data: Data = None,
    cache: Cache = None,
) -> None:
    """Show the state of a grid's trials, or of all trials in the results folder."""
    from ...grid import load_grid
    from ...lookup import all_trials, trials_of
    from ...store import Store
    from ...workspace import Workspace

    workspace = Workspace.at(results, data, cache)
    store = Store(workspace.results)
    if grid:
        trials = trials_of(load_grid(grid, assignments or ()), workspace, store)
    else:
        trials = all_trials(store)
    print_trials(trials, store, as_json=as_json)
