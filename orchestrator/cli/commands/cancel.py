"""`orchestrate cancel`."""

from typer import Exit, Typer

from ...console import console
from ..options import GridPath, Results

app = Typer()


@app.command()
def cancel(grid: GridPath, results: Results = None) -> None:
    """Stop a grid's runs and Slurm jobs. Running trials checkpoint first."""
    from ...execution import activity
    from ...execution.launch import Launch
    from ...grids.file import load_grid
    from ...store import Store
    from ...workspace import Workspace

    launches = Launch.all_of(load_grid(grid), Store(Workspace.at(results).results))
    raise Exit(0 if activity.cancel(launches, console.print) else 1)
