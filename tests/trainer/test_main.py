"""`python -m trainer`: one trial from its spec file, with no orchestrator."""

import os
import subprocess
import sys

import pandas as pd
import pytest
import typer

from trainer.__main__ import main
from trainer.record import TrialFiles

from ..support import ROOT, train

ON_LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


@pytest.mark.parametrize(
    "launcher",
    [
        [],
        pytest.param(
            ["-m", "torch.distributed.run", "--nproc-per-node=2", *ON_LOOPBACK],
            marks=pytest.mark.slow,
        ),
    ],
    ids=["alone", "torchrun"],
)
def test_a_spec_file_is_enough_to_run_a_trial(make_spec, tmp_path, launcher):
    spec, files = make_spec(method="text_ib"), TrialFiles(tmp_path / "launched")
    files.write_spec(spec)
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, *launcher, "-m", "trainer", files.spec]
    subprocess.run(command, cwd=ROOT, env=environment, check=True)
    losses = [
        pd.read_parquet(each.metrics).loss for each in (files, train(spec, tmp_path / "here"))
    ]
    pd.testing.assert_series_equal(*losses, atol=1e-3)
    assert "Finished" in files.log.read_text()


def test_bad_input_is_named_without_a_traceback(make_spec, tmp_path, monkeypatch, capsys):
    (files := TrialFiles(tmp_path)).write_spec(make_spec())
    monkeypatch.setenv("ORCHESTRATE_ACCELERATION", "grpah")
    with pytest.raises(typer.Exit) as stop:
        main(files.spec)
    assert stop.value.exit_code == 2 and "Did you mean 'graph'" in capsys.readouterr().err
