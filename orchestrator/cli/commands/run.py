"""`orchestrate run`."""

from typing import Annotated

from typer import Exit, Option, Typer

from ..options import Assignments, Cache, Data, GridPath, Results, console

app = Typer()


@app.command()
def run(
    grid: GridPath,
    assignments: Assignments = None,
    ranks: Annotated[int, Option(min=1, help="Processes per trial.")] = 1,
    cpus_per_rank: Annotated[
        int | None,
        Option(min=1, envvar="ORCHESTRATE_CPUS_PER_RANK", help="Threads of each process."),
    ] = None,
    cluster: Annotated[str, Option(help="Where to run.")] = "local",
    results: Results = None,
    data: Data = None,
    cache: Cache = None,
) -> None:
    """Run the trials of a grid that are not finished."""
    from ...grid import load_grid
    from ...workspace import Workspace

    loaded = load_grid(grid, assignments or ())
    from ...execution.running import run_grid
    from ...planning import Plan

    plan = Plan(loaded, Workspace.at(results, data, cache), fetch=True)
    raise Exit(0 if run_grid(plan, ranks, cpus_per_rank, console) else 1)
