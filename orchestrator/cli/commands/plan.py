"""`orchestrate plan`."""

from typer import Typer

from ..listing import print_trials
from ..options import AsJson, Assignments, Cache, Data, GridPath, Results

app = Typer()


@app.command()
def plan(
    grid: GridPath,
    assignments: Assignments = None,
    as_json: AsJson = False,
    results: Results = None,
    data: Data = None,
    cache: Cache = None,
) -> None:
    """List a grid's trials. Trains nothing and downloads nothing."""
    from ...grid import load_grid
    from ...planning import Plan
    from ...store import Store
    from ...workspace import Workspace

    workspace = Workspace.at(results, data, cache)
    planned = Plan(load_grid(grid, assignments or ()), workspace, fetch=False)
    print_trials(planned.trials, Store(workspace.results), as_json=as_json)
