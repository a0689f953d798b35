"""`orchestrate plan`."""

from typing import Annotated

from typer import Option, Typer

from ..listing import print_trials
from ..options import AsJson, Assignments, Cache, Data, GridPath, Results, console

app = Typer()


@app.command()
def plan(
    grid: GridPath,
    assignments: Assignments = None,
    as_json: AsJson = False,
    time_it: Annotated[
        bool, Option("--time", help="Time a few steps of each kind of trial on this machine.")
    ] = False,
    results: Results = None,
    data: Data = None,
    cache: Cache = None,
) -> None:
    """List a grid's trials and their cost. Trains nothing and downloads nothing."""
    from ...costing.estimate import describe_cost
    from ...grid import load_grid
    from ...planning import Plan
    from ...store import Store
    from ...workspace import Workspace

    workspace = Workspace.at(results, data, cache)
    planned = Plan(load_grid(grid, assignments or ()), workspace, fetch=False)
    store = Store(workspace.results)
    print_trials(planned.trials, store, as_json=as_json)
    if not as_json:
        print(describe_cost(planned, store, time_it=time_it))
    elif time_it:
        console.print(describe_cost(planned, store, time_it=True))
