"""The committed results behind docs/evidence.md."""

import math
import re
import shlex
import shutil

import pandas as pd
import pytest

from orchestrator import load_trials
from orchestrator.results.store import Store

from ..support import ROOT

BUNDLE = "results/evidence"
PAGE = (ROOT / "docs/evidence.md").read_text()


def test_the_page_shows_what_its_commands_print(orchestrate):
    for folder in ("grids", BUNDLE):
        shutil.copytree(ROOT / folder, orchestrate.folder / folder)
    shown = re.findall(r"```sh\norchestrate (report .*)\n```\n\n((?:\|.*\n)+)", PAGE)
    assert len(shown) == 2
    for command, table in shown:
        assert table in orchestrate(*shlex.split(command)).stdout


@pytest.mark.parametrize("method", ["zero_shot", "erm"])
def test_the_headlines_follow_from_the_stored_predictions(method):
    store, trials = Store(ROOT / BUNDLE), load_trials(ROOT / BUNDLE)
    ids = trials.trial_id[trials.method == method]
    scored = pd.concat(pd.read_parquet(store.trial(each).predictions) for each in ids)
    test = scored.query("split == 'test'")
    right = (test.label == test.predicted).groupby(test.domain, observed=True)
    accuracy = right.mean()
    error = math.sqrt((accuracy * (1 - accuracy) / right.size()).sum()) / len(accuracy)
    assert f"| {100 * accuracy.mean():.1f} ± {196 * error:.1f} |" in PAGE
    assert f"{100 * accuracy.mean():.1f}" in (ROOT / "README.md").read_text()
