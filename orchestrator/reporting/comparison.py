"""Paired differences between a table's rows, with intervals that hold for all of them at once."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from trainer.errors import InputError, counted, unknown

from .captions import describe_selection
from .cells import Cell, Column, Row, Table
from .names import is_same, plain
from .protocol import protocol_differences
from .records import Record
from .report import Report
from .sheets import EMPTY, UNLIKE, Line, Sheet, Text, headings_of, labels_of, signed, title_of
from .statistics import margin


@dataclass(frozen=True)
class Difference:
    """The first minus the second, over the seeds that both have."""

    by_seed: list[float]
    margin: float | None

    @property
    def mean(self) -> float:
        return fmean(self.by_seed)

    @property
    def winner(self) -> int | None:
        """0 or 1, or None while the interval includes zero."""
        if self.margin is None or abs(self.mean) <= self.margin:
            return None
        return int(self.mean < 0)


@dataclass(frozen=True)
class Comparison:
    table: Table
    column: Column
    rows: tuple[Row, Row]
    difference: Difference

    @property
    def unlike(self) -> list[str]:
        """How the second row's protocol differs from the first's."""
        found = protocol_differences([row.cells[self.column] for row in self.rows])
        return list(dict.fromkeys(each for own in found for each in own))


def paired_differences(pairs: list[tuple[dict[int, float], dict[int, float]]]) -> list[Difference]:
    """Each pair has two sets of figures by seed."""
    gaps = [[a[seed] - b[seed] for seed in a if seed in b] for a, b in pairs]
    tested = sum(len(each) > 1 for each in gaps)
    return [Difference(each, margin(each, tested)) for each in gaps]


def compare(report: Report, against: str | None, every_column: bool) -> list[Comparison]:
    pairs = [
        (table, column, rows)
        for table in report.tables
        for rows in _pairs(table, against)
        for column in _columns(table, every_column)
        if _can_pair(*(row.cells[column] for row in rows))
    ]
    if not pairs:
        every_row = [row for table in report.tables for row in table.rows]
        if against and not any(_is_called(row, against) for row in every_row):
            names = [plain(value) for row in every_row for _, value in row.place]
            raise InputError(f"--against: {unknown('row', against, names)}")
        raise InputError("there are no two complete rows with a seed in common to compare.")
    figures = [(a.cells[column].by_seed, b.cells[column].by_seed) for _, column, (a, b) in pairs]
    differences = paired_differences(figures)
    return [Comparison(*pair, each) for pair, each in zip(pairs, differences, strict=True)]


def comparison_sheets(report: Report, comparisons: list[Comparison]) -> list[Sheet]:
    sheets = []
    tested = sum(len(each.difference.by_seed) > 1 for each in comparisons)
    comparisons_tested = counted(tested, "comparison")
    for _, run in itertools.groupby(comparisons, lambda each: id(each.table)):
        own = list(run)
        table = own[0].table
        headings = [["A - B"], ["95% interval"], ["n"], ["Higher"]]
        sheet = Sheet(f"Differences, {title_of(table, report)}", ["A", "B", "On"], headings)
        columns = headings_of(table, report.names)
        for each in own:
            names, gap = _names(each, report), each.difference
            ends = [signed(gap.mean + side * (gap.margin or 0)) for side in (-1, 1)]
            interval = EMPTY if gap.margin is None else " to ".join(ends)
            verdict = _verdict(gap) + UNLIKE * bool(each.unlike)
            texts = [signed(gap.mean), interval, str(len(gap.by_seed)), verdict]
            line = Line([*names, ", ".join(columns[each.column])], list(map(Text, texts)))
            sheet.blocks.setdefault(report.names.place(each.rows[0].block), []).append(line)
        sheet.notes = [
            "Points of accuracy, paired by seed, with targets averaged within each seed. The "
            f"intervals are Student's, widened by Bonferroni's rule for {comparisons_tested}.",
            "They cover the noise of seeds on these targets, not how other domains would fare. "
            "With few seeds they are wide: no winner does not mean no difference.",
            describe_selection(table, report.rule),
        ]
        if any(row.imported for each in own for row in each.rows):
            sheet.notes.append("§ Imported, not run by Anchorbench.")
        if unlike := dict.fromkeys(remark for each in own for remark in each.unlike):
            sheet.notes.append(f"{UNLIKE} Not measured alike: {'; '.join(unlike)}.")
        sheet.notes += table.notes
        sheets.append(sheet)
    return sheets


def comparison_records(report: Report, comparisons: list[Comparison]) -> list[Record]:
    records = []
    for each in comparisons:
        gap, names = each.difference, _names(each, report)
        record = {
            "table": title_of(each.table, report),
            "block": report.names.place(each.rows[0].block),
            "a": names[0],
            "b": names[1],
            "on": ", ".join(headings_of(each.table, report.names)[each.column]),
            "selection": report.rule,
            "difference": 100 * gap.mean,
            "low": None if gap.margin is None else 100 * (gap.mean - gap.margin),
            "high": None if gap.margin is None else 100 * (gap.mean + gap.margin),
            "seeds": len(gap.by_seed),
            "winner": None if gap.winner is None else names[gap.winner],
            "not_comparable": "; ".join(each.unlike),
            "notes": " ".join(each.table.notes),
        }
        records.append(record)
    return records


def _names(comparison: Comparison, report: Report) -> list[str]:
    return [", ".join(labels_of(row, report)) for row in comparison.rows]


def _verdict(gap: Difference) -> str:
    if gap.margin is None:
        return "needs 2 seeds" if len(gap.by_seed) < 2 else "no spread to judge by"
    return "within noise" if gap.winner is None else "AB"[gap.winner]


def _is_called(row: Row, name: str) -> bool:
    return any(is_same(key, value, name) for key, value in row.place)


def _pairs(table: Table, against: str | None) -> Iterator[tuple[Row, Row]]:
    for rows in table.blocks.values():
        for first, second in itertools.combinations(rows, 2):
            if against is None or _is_called(second, against):
                yield first, second
            elif _is_called(first, against):
                yield second, first


def _columns(table: Table, every_column: bool) -> list[Column]:
    averages = [column for column in table.columns if column.is_average]
    return averages if averages and not every_column else table.columns


def _can_pair(first: Cell, second: Cell) -> bool:
    are_complete = first.is_complete and second.is_complete
    return are_complete and not first.by_seed.keys().isdisjoint(second.by_seed)
