"""`orchestrate report`."""

from typer import Typer

from ..options import Assignments, Cache, Data, OptionalGridPath, Results

app = Typer()


@app.command()
def report(
    grid: OptionalGridPath = None,
    assignments: Assignments = None,
    results: Results = None,
    data: Data = None,
    cache: Cache = None,
) -> None:
    """Print a grid's tables, or the leaderboard of all results."""
    from ...grid import load_grid
    from ...reporting.markdown import to_markdown
    from ...reporting.report import Options, build_report
    from ...reporting.sheets import make_sheet
    from ...workspace import Workspace

    loaded = load_grid(grid, assignments or ()) if grid else None
    built = build_report(loaded, Workspace.at(results, data, cache), Options())
    print(to_markdown([make_sheet(table, built) for table in built.tables]), end="")
