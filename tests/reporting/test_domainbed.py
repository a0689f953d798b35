import itertools
import json
import re
import shutil

import pandas as pd
import pytest

from .support import PACS, fill, markdown_rows, means, write_grid


def write_run(sweep, targets, config, seed=0, *, done=True, algorithm="ERM", **hparams):
    """Each rule prefers another configuration and step, and the test accuracy spells them."""
    folder = sweep / f"{algorithm}-{targets}-{config}-{seed}-{len(hparams)}"
    folder.mkdir(parents=True)
    args = {"algorithm": algorithm, "dataset": "PACS", "test_envs": targets, "trial_seed": seed}
    args |= {"hparams_seed": config, "data_dir": "/private/data", "steps": 301}
    lines = []
    for look in (1, 2, 3):
        line = {"args": args, "hparams": {"lr": (1 + config + seed) / 1e5, **hparams}, "loss": 1.0}
        for env in range(4):
            inside = outside = 0.9 if (config, look) == (0, 1) else 0.5
            if env in targets:
                left_out = 0.9 if (config, look) == (1, 2) else 0.5
                inside = (1 + config) / 10 + look / 100 if len(targets) == 1 else left_out
                outside = 0.9 if (config, look) in ((1, 1), (0, 3)) else 0.5
            line |= {f"env{env}_in_acc": inside, f"env{env}_out_acc": outside}
        lines.append(json.dumps(line | {"step": 150 * (look - 1)}) + "\n")
    (folder / "results.jsonl").write_text("".join(lines))
    if done:
        (folder / "done").write_text("done")
    return folder / "results.jsonl"


@pytest.fixture
def sweep(tmp_path):
    pairs = map(list, itertools.combinations(range(4), 2))
    for targets, config in itertools.product([*([env] for env in range(4)), *pairs], range(2)):
        write_run(tmp_path / "sweep", targets, config)
    return tmp_path / "sweep"


def test_the_three_rules(orchestrate, sweep):
    assert orchestrate("import-domainbed", sweep).stdout.startswith("20 runs imported, 0 already")
    assert orchestrate("import-domainbed", sweep).stdout.startswith("0 runs imported, 20 already")
    for rule, figure in (("source", 11), ("leave_one_out", 22), ("oracle", 13)):
        assert means(orchestrate, "--select", rule) == dict.fromkeys([*PACS, "average"], figure)
    assert not any(b"private" in p.read_bytes() for p in orchestrate.results.rglob("*.json"))


def test_imported_rows_are_marked_and_never_pool_with_ours(orchestrate, sweep):
    grid = write_grid(orchestrate, tables=[{"columns": "dataset", "imported": True}])
    fill(orchestrate, grid, lambda s: 0.8)
    orchestrate("import-domainbed", sweep)
    text = orchestrate("report").stdout
    assert [markdown_rows(text)[rank][0] for rank in "12"] == ["erm", "ERM §"]
    assert "§ Imported from DomainBed" in text
    rows = markdown_rows(orchestrate("report", grid).stdout)
    assert (rows["ERM"], rows["ERM §"]) == (["**80.0** ± 0.0 (n=3)"], ["<ins>11.0</ins> (n=1)‡"])


def test_unfinished_runs_and_other_networks_do_not_share_a_cell(orchestrate, sweep):
    partial = write_run(sweep, [0], 2, done=False)
    partial.write_text(partial.read_text()[:-40])
    write_run(sweep, [1], 0, resnet18=True)
    assert "1 unfinished" in orchestrate("import-domainbed", sweep).stdout
    rows = [line for line in orchestrate("report").stdout.splitlines() if "ERM §" in line]
    assert ["resnet18" in rows[0], r"(n=1 of 1)\*" in rows[1]] == [True, True]


@pytest.mark.parametrize(
    ("dataset", "backbone"),
    [
        ("PACS", "resnet50_augmix"),
        ("ColoredMNIST", "mnist_cnn_2ch"),
        ("RotatedMNIST", "mnist_cnn_1ch"),
        ("MyMNIST", "mnist_cnn"),
    ],
)
def test_a_run_is_named_by_the_network_that_it_trained(orchestrate, tmp_path, dataset, backbone):
    log = write_run(tmp_path / "sweep", [0], 0, resnet50_augmix=True)
    log.write_text(log.read_text().replace("PACS", dataset))
    orchestrate("import-domainbed", tmp_path / "sweep")
    assert list(pd.read_parquet(orchestrate.results / "trials.parquet").backbone) == [backbone]


def test_only_the_last_attempt_of_a_restarted_run_counts(orchestrate, tmp_path):
    path = write_run(tmp_path / "sweep", [0], 0)
    lines = path.read_text()
    path.write_text(lines.replace("0.9", "1.0").replace("0.11", "0.77") + lines)
    orchestrate("import-domainbed", path.parent)
    assert means(orchestrate) == {"art_painting": 11}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"trial_seed"', '"seed"', "line 1: args.trial_seed: this key is required"),
        ('"env2_in_acc": 0.9', '"env2_in_acc": 90', "env2_in_acc must be a number from 0 to 1"),
        ('"test_envs": [0]', '"test_envs": []', "needs a target and a source"),
        ("_out_acc", "_out", "test_envs does not fit"),
        ('"step": 300}', '"step": 3', "line 3: this is not JSON"),
    ],
)
def test_a_bad_run_is_named_and_the_others_are_imported(orchestrate, sweep, old, new, message):
    path = write_run(sweep, [0], 0, algorithm="CORAL")
    path.write_text(path.read_text().replace(old, new))
    summary, remark = orchestrate("import-domainbed", sweep).stdout.splitlines()
    assert summary.startswith("20 runs imported")
    assert message in remark and remark.startswith(str(path.parent))


def test_a_sweep_of_bad_runs_stores_nothing(orchestrate, tmp_path):
    write_run(tmp_path / "sweep", [], 0)
    assert "needs a target" in orchestrate("import-domainbed", "sweep", expect=2).stderr
    assert not orchestrate.results.exists()


@pytest.mark.parametrize("steps", ["301", "null"])
def test_a_done_file_does_not_vouch_for_a_later_attempt(orchestrate, tmp_path, steps):
    restarted, cut = (write_run(tmp_path / "sweep", [env], 0) for env in (0, 1))
    for path in (restarted, cut):
        lines = path.read_text().replace("301", steps).splitlines(keepends=True)
        again = "".join(lines[:2]).replace("0.11", "0.77")
        path.write_text("".join(lines) + again if path == restarted else again)
    said = orchestrate("import-domainbed", "sweep").stdout
    assert "1 unfinished" in said and "stops at step 150 in spite of" in said
    assert [
        r["test_acc"]
        for r in pd.read_parquet(orchestrate.results / "trials.parquet").to_dict("records")
    ] == [0.11]


def test_a_copy_of_a_run_counts_once_at_any_depth(orchestrate, tmp_path):
    path = write_run(tmp_path / "sweep" / "pacs" / "erm", [0], 0)
    copy = shutil.copytree(path.parent, tmp_path / "sweep" / "saved")
    assert "1 runs imported" in orchestrate("import-domainbed", "sweep").stdout
    (copy / path.name).write_text(path.read_text().replace("0.11", "0.77"))
    assert "different results" in orchestrate("import-domainbed", "sweep", expect=2).stderr


def test_columns_are_in_the_benchmarks_order_whichever_run_comes_first(orchestrate, tmp_path):
    for env in range(4):
        write_run(tmp_path / "sweep", [env], env, algorithm=f"Own{env % 2}")
    orchestrate("import-domainbed", "sweep")
    assert re.search(".*".join(PACS), orchestrate("report").stdout)


def test_a_run_that_finished_again_replaces_its_earlier_import(orchestrate, tmp_path):
    path = write_run(tmp_path / "sweep", [0], 0)
    orchestrate("import-domainbed", "sweep")
    path.write_text(
        path.read_text() + path.read_text().replace("0.11", "0.77").replace("0.9", "0.8")
    )
    orchestrate("import-domainbed", "sweep")
    said = orchestrate("report").stdout
    assert "77.0" in said and "11.0" not in said
    assert len(list(orchestrate.results.glob("superseded/*/result.json"))) == 1
