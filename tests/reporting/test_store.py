"""Reading the results folder quickly must not change what is read."""

import gc
import json
from dataclasses import replace

import pytest

from orchestrator.common.imports import pausing_collector
from orchestrator.grid.trials import PlannedTrial
from orchestrator.reports.pooling import pool_trials
from orchestrator.results.store import Store, StoredGrid
from trainer.held_out import HeldOut

SETTINGS = {"dataset": "pacs", "held_out": HeldOut(["art"]), "seed": 0, "lr": 1}
GRID = StoredGrid("g", "a", {}, [PlannedTrial("1", SETTINGS)])


def test_a_grids_record_is_parsed_once_until_another_process_changes_it(tmp_path):
    reader = Store(tmp_path)
    Store(tmp_path).save_grid(GRID)
    assert reader.grid("g") is reader.grids()[0] == GRID
    Store(tmp_path).save_grid(replace(GRID, digest="b"))
    assert reader.grid("g").digest == "b"
    (tmp_path / "grids/g.json").unlink()
    assert reader.grid("g") is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("odd", [float("inf"), 0.1 + 0.2, 10**30, "caf\udce9"])
def test_a_record_reads_as_it_was_written(tmp_path, encoding, odd):
    (tmp_path / "grids").mkdir()
    record = {"name": "g", "digest": "a", "assignments": {"odd": odd}, "trials": []}
    (tmp_path / "grids/g.json").write_text(json.dumps(record), encoding)
    assert Store(tmp_path).grid("g").assignments == {"odd": odd}


def test_the_order_of_settings_does_not_split_a_pool_and_their_names_do():
    settings = SETTINGS | {"a": 1, "b": 2}
    reordered, swapped = dict(reversed(settings.items())), SETTINGS | {"b": 1, "a": 2}
    trials = [PlannedTrial(str(at), own) for at, own in enumerate([settings, reordered, swapped])]
    assert [len(pool.candidates) for pool in pool_trials([trials], {})] == [2, 1]


def test_the_garbage_collector_is_left_as_it_was_found():
    with pausing_collector():
        with pausing_collector():
            pass
        assert not gc.isenabled()
    assert gc.isenabled()
