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


def test_a_part_is_not_widened_by_trials_that_the_edit_made_stale(orchestrate):
    for lr in (0.1, 0.2):
        grid = write_grid(orchestrate, settings={"lr": lr})
        fill(orchestrate, grid, lambda s: s.lr, "seed=0")
    assert board(orchestrate, grid) == [("erm", "20")]


def test_a_seed_that_was_begun_and_then_dropped_is_not_waited_for(orchestrate):
    def interrupted(s):
        return None if (s.seed, *s.held_out) == (2, "sketch") else validation_disagrees(s)

    fill(orchestrate, write_grid(orchestrate, search=SEARCH), interrupted)
    fill(orchestrate, write_grid(orchestrate, grid={"seed": [0, 1]}, search=SEARCH), interrupted)
    rows = records(orchestrate, "report")
    assert {(row["rank"], row["mean"], row["complete"]) for row in rows} == {("1", "10", "true")}


def test_leave_one_out_selects_with_runs_on_the_same_data(orchestrate):
    def best_at(best):
        def outcome(s):
            def row(step):
                accuracy = step / 10 if len(s.held_out) == 1 else float(step == best)
                return {"step": step, "val_acc": 0.5} | {
                    f"test_acc/{d}": accuracy for d in s.held_out
                }

            return {"acc": 0.5, "curve": [row(1), row(2)]}

        return outcome

    grid = write_grid(orchestrate, grid={"seed": 0}, selection={"rule": "leave_one_out"})
    for best in (1, 2):
        fill(orchestrate, grid, best_at(best), version=f"v{best}")
    assert sorted(board(orchestrate, "--select", "leave_one_out")) == [("erm", "10"), ("erm", "20")]


def test_data_sets_that_ran_one_by_one_are_ranked_overall(orchestrate):
    overrides = [{"when": {"dataset": "vlcs"}, "set": {"steps": 10}}]
    grid = write_grid(orchestrate, grid={"dataset": ["pacs", "vlcs"]}, overrides=overrides)
    for name, accuracy in (("pacs", 0.8), ("vlcs", 0.6)):
        fill(orchestrate, grid, lambda s, given=accuracy: given, f"dataset={name}")
    assert means(orchestrate, by="dataset")["average"] == 70


def test_an_edited_grid_finds_trials_on_a_sample_that_is_not_on_this_machine(orchestrate):
    on_a_sample = write_grid(orchestrate, settings={"exclude_leaks": True})
    fill(orchestrate, on_a_sample, lambda s: 0.5)
    assert board(orchestrate, write_grid(orchestrate)) == [("erm", "50")]
    with_leaks = write_grid(orchestrate, settings={"exclude_leaks": False})
    assert board(orchestrate, with_leaks) == [("erm", "")]


def test_a_misspelt_layout_is_refused_after_a_narrowed_run(orchestrate):
    grid = write_grid(orchestrate, tables=[{"rows": "metod"}])
    fill(orchestrate, grid, lambda s: 0.5, "seed=0")
    assert "Did you mean 'method'" in orchestrate("report", grid, expect=2).stderr
