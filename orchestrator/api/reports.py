"""Get the tables of a grid, or the leaderboard. No torch here."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from trainer.errors import InputError, unknown

from ..common.imports import pausing_collector
from ..common.workspace import Workspace
from ..grid.layout import ErrorBar
from ..grid.search import Rule
from ..reports.comparison import compare, compare_with_baseline, comparison_sheets
from ..reports.markdown import to_markdown
from ..reports.output import BY_SUFFIX, Output
from ..reports.records import cell_records
from ..reports.report import Report, Request, build_report
from ..reports.sheets import Sheet, make_sheet
from .arguments import AnyPath, GridSource, Strings, as_list, explaining_system_errors, path_or_dict

if TYPE_CHECKING:  # pandas would slow the start of `orchestrate report`
    from pandas import DataFrame

SEE_DIFFERENCES = "Error bars do not show whether two rows differ. The table of differences does."


class ReportTables:
    """A report's tables. Printing it gives Markdown, which a notebook renders."""

    def __init__(self, report: Report, against: str | None = None) -> None:
        self._report = report
        self._comparisons = compare(report, against, False, False) if against else []

    @property
    @pausing_collector()
    def cells(self) -> DataFrame:
        """One row per cell, as in `report --format csv`. Figures are in the tables' units."""
        from pandas import DataFrame

        return DataFrame(cell_records(self._report))

    @pausing_collector()
    def write(
        self, out: AnyPath | None = None, *, format: str | None = None, standalone: bool = False
    ) -> None:
        """Write to a file, by default in the format of its suffix, or else to standard output."""
        _check_choice("format", format, list(dict.fromkeys(BY_SUFFIX.values())))
        output = Output(format, Path(out).expanduser() if out else None, standalone)
        if (chosen := output.chosen_format) == "csv" and self._comparisons:
            raise InputError("--against adds tables, which CSV cannot. Use `orchestrate compare`.")
        output.write(self._report, lambda: self._sheets(chosen), lambda: cell_records(self._report))

    def __str__(self) -> str:
        return to_markdown(self._sheets("markdown"))

    _repr_markdown_ = __str__

    def _sheets(self, format: str) -> list[Sheet]:
        """Each table, followed by its differences from the baseline if those are shown."""
        report, comparisons, sheets = self._report, self._comparisons, []
        if format == "html" and not comparisons:
            comparisons = compare_with_baseline(report)
        differences = comparison_sheets(report, comparisons)
        for table in report.tables:
            sheets.append(make_sheet(table, report, seeds_once=format != "markdown"))
            if id(table) in differences:
                sheets[-1].notes.insert(1, SEE_DIFFERENCES)
                sheets.append(differences[id(table)])
        return sheets


@explaining_system_errors()
@pausing_collector()
def load_tables(
    grid: GridSource | None = None,
    results: AnyPath | None = None,
    *,
    set: Strings | None = None,
    select: Rule | None = None,
    only: Strings | None = None,
    metric: Strings | None = None,
    against: str | None = None,
    error_bar: ErrorBar | None = None,
    quoted: bool = True,
    data: AnyPath | None = None,
    cache: AnyPath | None = None,
) -> ReportTables:
    """A grid's tables, or with no grid the leaderboard, as `orchestrate report` builds them."""
    _check_choice("selection rule", select, get_args(Rule))
    _check_choice("error bar", error_bar, get_args(ErrorBar))
    source = None if grid is None else path_or_dict(grid)
    request = Request(
        source, as_list(set), as_list(only), select, error_bar, quoted, as_list(metric)
    )
    return ReportTables(build_report(request, Workspace.at(results, data, cache)), against)


def load_report(
    grid: GridSource | None = None, results: AnyPath | None = None, **options: Any
) -> DataFrame:
    """The `cells` of `load_tables`, which takes the same arguments."""
    return load_tables(grid, results, **options).cells


def _check_choice(kind: str, value: str | None, choices: Any) -> None:
    if value is not None and value not in choices:
        raise InputError(unknown(kind, value, choices))
