"""The committed results behind docs/evidence.md."""

import math
import re
import shlex
import shutil

import pandas as pd
import pytest
from scipy import stats

from orchestrator import load_trials
from orchestrator.results.store import Store

from ..support import ROOT

BUNDLE = "results/evidence"
PAGE = (ROOT / "docs/evidence.md").read_text()


def test_the_page_shows_what_its_commands_print(orchestrate):
    for folder in ("grids", BUNDLE):
        shutil.copytree(ROOT / folder, orchestrate.folder / folder)
    shown = re.findall(r"```sh\norchestrate (report .*)\n```\n\n((?:\|.*\n)+)", PAGE)
    assert len(shown) == PAGE.count("orchestrate report") > 0
    for command, table in shown:
        assert table in orchestrate(*shlex.split(command)).stdout


def assert_headline(mean, half_width):
    assert f"| {100 * mean:.1f} ± {100 * half_width:.1f} |" in PAGE
    assert f"{100 * mean:.1f}" in (ROOT / "README.md").read_text()


@pytest.mark.parametrize(
    ("chosen", "targets"),
    [
        ("method == 'zero_shot'", 4),
        ("dataset == 'rotatedmnist'", 6),
        ("dataset == 'pacs' and method == 'erm'", 1),
        ("objective == 'full'", 1),
    ],
)
def test_the_headlines_follow_from_the_stored_predictions(chosen, targets):
    store, ids = Store(ROOT / BUNDLE), load_trials(ROOT / BUNDLE).query(chosen).trial_id
    scored = pd.concat(pd.read_parquet(store.trial(each).predictions) for each in ids)
    test = scored.query("split == 'test'")
    right = (test.label == test.predicted).groupby(test.domain, observed=True)
    accuracy = right.mean()
    assert len(accuracy) == len(ids) == targets
    error = math.sqrt((accuracy * (1 - accuracy) / right.size()).sum()) / targets
    assert_headline(accuracy.mean(), 1.96 * error)


def test_the_coloredmnist_headline_follows_from_its_seeds():
    chosen = "dataset == 'coloredmnist' and method == 'erm' and eval_every == 100"
    seeds = load_trials(ROOT / BUNDLE).query(chosen).groupby("seed").test_acc
    assert seeds.size().tolist() == [3, 3, 3]
    assert_headline(seeds.mean().mean(), stats.t.ppf(0.975, 2) * seeds.mean().sem())


def test_the_curves_are_named_by_settings_and_not_by_hashes(orchestrate):
    shutil.copytree(ROOT / BUNDLE, orchestrate.folder / BUNDLE)
    orchestrate(*shlex.split(re.search(r"orchestrate (analyze .*)", PAGE)[1]))
    (numbers,) = (orchestrate.folder / BUNDLE).glob("analysis/*/numbers.csv")
    assert set(pd.read_csv(numbers).iloc[:, 0]) == {
        "ERM",
        "Text-anchored IB, anchors=clip, objective=contrastive",
        "Text-anchored IB, anchors=random, objective=contrastive",
        "Text-anchored IB, anchors=clip, objective=full",
    }
