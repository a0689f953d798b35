"""`orchestrate report`."""

from typing import Annotated, Literal

from typer import Option

from ...common.imports import pausing_collector
from ..options import (
    Assignments,
    Folders,
    Format,
    Metrics,
    Only,
    OptionalGridPath,
    Out,
    Select,
    Standalone,
)
from ..registry import command


@command
@pausing_collector()
def report(
    grid: OptionalGridPath = None,
    assignments: Assignments = None,
    format_name: Format = None,
    out: Out = None,
    standalone: Standalone = False,
    select: Select = None,
    only: Only = None,
    metric: Metrics = None,
    against: Annotated[
        str | None,
        Option(metavar="METHOD", help="Add each row's paired difference from this row."),
    ] = None,
    error_bar: Annotated[
        Literal["sd", "se", "domainbed"] | None, Option(help="By default the grid's, else sd.")
    ] = None,
    quoted: Annotated[bool, Option(help="Show the figures that the grid quotes.")] = True,
    *,
    folders: Folders,
) -> None:
    """Print a grid's tables, or the leaderboard of all results."""
    from ...api.reports import load_tables

    tables = load_tables(
        grid,
        set=assignments,
        select=select,
        only=only,
        metric=metric,
        against=against,
        error_bar=error_bar,
        quoted=quoted,
        **vars(folders),
    )
    tables.write(out, format=format_name, standalone=standalone)
