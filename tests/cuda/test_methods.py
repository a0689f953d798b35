"""Every method on a GPU."""

import json

import pytest
import torch

from trainer.training.acceleration.paths import SWITCH

from ..methods.cases import CASES, CATALOGUE, CONVOLUTIONAL, TRANSFORMER, case_spec
from ..support import train
from .test_trials import GPU, assert_similar_losses

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize(
    ("case", "backbone", "precision"),
    [
        (name, case.get("backbone", backbone), precision)
        for name, case in (CASES | CATALOGUE).items()
        for backbone, precision in [(CONVOLUTIONAL, "fp32"), (TRANSFORMER, "mixed")]
    ],
)
def test_a_graph_replays_each_method(images, tmp_path, monkeypatch, case, backbone, precision):
    settings = {"backbone": backbone, "precision": precision, "steps": 10, "projection_steps": 5}
    spec = case_spec(images, tmp_path / "cache", case, **settings)
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    monkeypatch.setenv(SWITCH, "graph")
    replayed = train(spec, tmp_path / "graph", GPU)
    assert len(replays) >= 3
    assert json.loads(replayed.result.read_text())["acceleration"] == "graph"
    monkeypatch.setenv(SWITCH, "off")
    assert_similar_losses(replayed, train(spec, tmp_path / "plain", GPU), 1e-5)
    # URM draws its noise on the device, so a CPU's differs.
    if precision == "fp32" and case != "urm":
        assert_similar_losses(replayed, train(spec, tmp_path / "cpu"), 5e-3)
