"""Reports on a grid that ran more than once: in parts, with `--set`, or after an edit."""

import pytest

from .support import PACS, fill, means, records, write_grid

BY_DATASET = [{"columns": "dataset"}]
SEARCH = [{"when": {"method": "erm"}, "over": {"lr": [0.1, 0.2]}}]


def validation_disagrees(s):
    return {"acc": s.lr, "val_acc": 1 - s.lr} if s.method == "erm" else 0.05


def board(orchestrate, *arguments):
    rows = records(orchestrate, "report", *arguments)
    return [(row["method"], row["mean"]) for row in rows if row["held_out"] == "average"]


def test_holding_out_two_domains_is_no_part_of_holding_out_each(orchestrate):
    grid = write_grid(orchestrate, tables=BY_DATASET)
    fill(orchestrate, grid, lambda s: 0.8)
    fill(orchestrate, grid, lambda s: 0.2, "held_out=[[photo,sketch]]")
    assert means(orchestrate, grid, by="dataset") == {"pacs": 80}


def test_one_domain_is_no_part_of_a_benchmark_that_holds_out_pairs(orchestrate):
    grid = write_grid(orchestrate, grid={"dataset": "nico++"}, tables=BY_DATASET)
    fill(orchestrate, grid, lambda s: 0.8)
    fill(orchestrate, grid, lambda s: 0.2, "held_out=water")
    assert list(means(orchestrate, grid, by="dataset").values()) == [80]


@pytest.mark.parametrize(
    "runs",
    [
        [[], ["held_out=photo"]],
        [[f"held_out={name}"] for name in PACS],
        [[f"seed={seed}"] for seed in range(3)],
    ],
)
def test_parts_of_a_grid_with_overrides_make_one_row(orchestrate, runs):
    overrides = [{"when": {"held_out": "sketch", "seed": 1}, "set": {"lr": 0.1}}]
    grid = write_grid(orchestrate, overrides=overrides)
    for assignments in runs:
        fill(orchestrate, grid, lambda s: 0.5, *assignments)
    assert board(orchestrate, grid) == board(orchestrate) == [("erm", "50")]


def test_a_search_stays_chosen_on_validation_after_its_grid_is_edited(orchestrate, tmp_path):
    fill(orchestrate, write_grid(orchestrate, search=SEARCH), validation_disagrees)
    for method in ("coral", "miro"):
        fill(orchestrate, write_grid(orchestrate, grid={"method": method}), validation_disagrees)
    expected = [("erm", "10"), ("coral", "5"), ("miro", "5")]
    assert board(orchestrate) == expected

    orchestrate("bundle", "shared")
    orchestrate("merge", "shared", "--results", tmp_path / "theirs")
    assert board(orchestrate, "--results", tmp_path / "theirs") == expected


def test_a_search_stays_one_row_after_its_data_change(orchestrate):
    grid = write_grid(orchestrate, search=SEARCH)
    for version in ("v1", "v2"):
        fill(orchestrate, grid, validation_disagrees, version=version)
    assert board(orchestrate) == [("erm", "10")] * 2
    assert board(orchestrate, grid) == [("erm", "10")]


def test_a_widened_search_replaces_the_narrower_one(orchestrate):
    fill(orchestrate, write_grid(orchestrate, search=SEARCH), validation_disagrees)
    wider = write_grid(orchestrate, search=[{"over": {"lr": [0.1, 0.2, 0.05]}}])
    fill(orchestrate, wider, validation_disagrees)
    assert board(orchestrate) == [("erm", "5")]


def test_a_method_that_is_added_and_run_alone_joins_the_table(orchestrate):
    fill(orchestrate, write_grid(orchestrate, search=SEARCH), validation_disagrees)
    grid = write_grid(orchestrate, grid={"method": ["erm", "coral"]}, search=SEARCH)
    fill(orchestrate, grid, validation_disagrees, "method=coral")
    assert board(orchestrate, grid) == [("erm", "10"), ("coral", "5")]
    assert board(orchestrate, grid, "--set", "method=coral") == [("coral", "5")]


def test_a_layout_may_name_a_setting_that_the_part_which_ran_lacks(orchestrate):
    tables = [{"rows": ["method", "objective"]}]
    grid = write_grid(orchestrate, grid={"method": ["erm", "text_ib"]}, tables=tables)
    fill(orchestrate, grid, lambda s: 0.5, "method=erm")
    assert board(orchestrate, grid) == [("erm", "50")]
