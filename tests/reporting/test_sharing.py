import json
import shutil

import pandas as pd
import pytest

from orchestrator.store import Store

from ..support import train
from .support import fill, means, write_grid

FORMATS = ("markdown", "latex", "csv", "html")
BLOCKER = "raise ImportError('a report must not import this')"


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def grid(orchestrate):
    """A search on a data set that was given by its full path."""
    shutil.copytree(orchestrate.images, orchestrate.folder / "private" / "birds")
    path = write_grid(
        orchestrate, grid={"method": ["erm", "coral"]}, search=[{"over": {"lr": [0.1, 0.2]}}]
    )
    curve = [
        {"step": n, "loss": 1 / n} | ({} if n % 333 else {"val_acc": 0.9}) for n in range(1, 1000)
    ]
    store = fill(
        orchestrate,
        path,
        lambda s: {"acc": s.lr + s.seed / 10, "val_acc": s.lr, "curve": curve},
        f"dataset={orchestrate.folder}/private/birds",
        "seed=[0,1]",
    )
    for files in map(store.trial, store.trial_ids()):
        for each in (files.weights, files.log, files.spec):
            each.write_text(str(orchestrate.folder / "private"))
        files.predictions.write_text("predictions")
    return path


def test_a_bundle_gives_the_same_bytes_with_no_data_torch_or_ray(orchestrate, grid):
    folder = orchestrate.folder
    before = [orchestrate("report", grid, "--format", each).stdout for each in FORMATS]
    leaderboard = orchestrate("report").stdout
    orchestrate("bundle", "bundle")
    orchestrate("bundle", "again")
    assert contents(folder / "bundle") == contents(folder / "again")
    assert not any(b"private" in each for each in contents(folder / "bundle").values())
    assert set(pd.read_parquet(folder / "bundle/trials.parquet").dataset) == {"birds"}
    names = {path.name for path in (folder / "bundle/trials").glob("*/*")}
    assert names == {"result.json", "metrics.parquet", "predictions.parquet"}

    shutil.rmtree(orchestrate.results)
    shutil.rmtree(folder / "private")
    for name in ("torch", "ray", "timm", "mlflow"):
        (folder / "blocked" / f"{name}.py").parent.mkdir(exist_ok=True)
        (folder / "blocked" / f"{name}.py").write_text(BLOCKER)
    env = {"PYTHONPATH": f"{folder / 'blocked'}:{orchestrate.environment['PYTHONPATH']}"}

    def alone(*arguments):
        return orchestrate.spawn(*arguments, "--results", "bundle", env=env).stdout

    after = [alone("report", grid, "--format", each) for each in FORMATS]
    assert after == [each.replace("\r\n", "\n") for each in before]
    assert alone("report") == leaderboard
    for trials in (json.loads(alone("status", *each, "--json"))["trials"] for each in ([], [grid])):
        assert [trial["state"] for trial in trials] == ["finished"] * 24


def test_a_small_bundle_of_one_grid(orchestrate, grid):
    fill(orchestrate, write_grid(orchestrate, "other"), lambda s: 0.5)
    orchestrate("bundle", "small", "--small", "--grid", grid)
    store = Store(orchestrate.folder / "small")
    files = store.trial(store.trial_ids()[0])
    assert len(store.trial_ids()) == 24 and not files.predictions.exists()
    rows = files.read_metrics()
    assert len(rows) < 120 and [r["step"] for r in rows if "val_acc" in r] == [333, 666, 999]
    assert means(orchestrate, grid, "--results", "small") == means(orchestrate, grid)


def test_a_bundle_never_replaces_files(orchestrate, grid):
    before = contents(orchestrate.results)
    assert "not an empty folder" in orchestrate("bundle", "results", expect=2).stderr
    assert contents(orchestrate.results) == before


def test_merging_adds_their_part_and_reports_conflicts(orchestrate):
    grid = write_grid(orchestrate, search=[{"over": {"lr": [0.1, 0.2]}}])
    fill(orchestrate, grid, lambda s: 0.5, "seed=[0,1]")

    def theirs(s):
        return 0.8 if s.seed == 2 or (s.lr, *s.held_out) == (0.1, "photo") else 0.5

    fill(orchestrate, grid, theirs, "seed=[1,2]", results=orchestrate.folder / "theirs")
    printed = orchestrate("merge", "theirs", expect=1).stdout
    assert "→photo seed 1): kept yours, 50.00" in printed and "theirs is 80.00" in printed
    assert printed.endswith("8 trials added, 7 already here, 1 conflicts.\n")
    assert set(means(orchestrate, grid).values()) == set(means(orchestrate).values()) == {60}
    assert len(pd.read_parquet(orchestrate.results / "trials.parquet")) == 24
    before = contents(orchestrate.results)
    orchestrate("merge", "theirs", expect=1)
    assert contents(orchestrate.results) == before


def test_merging_a_whole_folder_keeps_all_that_its_trials_stored(orchestrate, make_spec):
    spec = make_spec(store_embeddings=True)
    theirs = train(spec, Store(orchestrate.folder / "theirs").trial(spec.id).folder)
    assert theirs.embeddings(3).exists()
    orchestrate("merge", "theirs")
    ours = Store(orchestrate.results).trial(spec.id)
    assert contents(ours.folder) == contents(theirs.folder)


def test_merging_ones_own_bundle_or_a_damaged_one_changes_nothing(orchestrate, grid):
    orchestrate("bundle", "bundle")
    assert "0 trials added, 24 already here, 0 conflicts" in orchestrate("merge", "bundle").stdout
    sorted((orchestrate.folder / "bundle").glob("trials/*/result.json"))[-1].write_text("{")
    assert "damaged" in orchestrate("merge", "bundle", "--results", "new", expect=2).stderr
    assert not (orchestrate.folder / "new").exists()
