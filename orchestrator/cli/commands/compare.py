"""`orchestrate compare`."""

from typing import Annotated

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
def compare(
    grid: OptionalGridPath = None,
    against: Annotated[
        str | None, Option(metavar="METHOD", help="Compare with this row only, not all pairs.")
    ] = None,
    every_column: Annotated[
        bool, Option("--every-column", help="Compare on each column, not only on the average.")
    ] = False,
    all_pairs: Annotated[
        bool, Option("--all-pairs", help="Print every pair, however many rows there are.")
    ] = False,
    assignments: Assignments = None,
    format_name: Format = None,
    out: Out = None,
    standalone: Standalone = False,
    select: Select = None,
    only: Only = None,
    metric: Metrics = None,
    *,
    folders: Folders,
) -> None:
    """Say which differences between a table's rows are beyond the noise of seeds."""
    from ...reports import comparison
    from ...reports.output import Output
    from ...reports.report import Request, build_report

    request = Request(
        grid, assignments or (), only or (), select, with_quotes=False, typed_metrics=metric or ()
    )
    built = build_report(request, folders.workspace())
    found = comparison.compare(built, against, every_column, all_pairs)
    Output(format_name, out, standalone).write(
        built,
        lambda: list(comparison.comparison_sheets(built, found).values()),
        lambda: comparison.comparison_records(built, found),
    )
