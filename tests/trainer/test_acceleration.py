"""What can be checked of the GPU's levers without one. tests/cuda has the rest."""

import pytest
import torch

from trainer.acceleration import SWITCH, Acceleration
from trainer.data.render import render
from trainer.errors import InputError
from trainer.methods.erm import ERM
from trainer.ranks import Ranks

from ..devices import prepare_step
from ..methods.cases import CONVOLUTIONAL, TRANSFORMER, case_spec
from ..support import CPU

GPU = torch.device("cuda:0")


class Counting(ERM):
    """A user's method, which might count its steps in Python."""


class Declared(ERM):
    same_every_step = True


class Derived(Declared):
    pass


@pytest.mark.parametrize(
    ("method", "rank_count", "replays"),
    [
        (ERM, 1, True),
        (ERM, 2, False),
        (Counting, 1, False),
        (Declared, 1, True),
        (Derived, 1, False),
    ],
)
def test_a_step_is_replayed_only_where_that_is_safe(monkeypatch, method, rank_count, replays):
    monkeypatch.setenv(SWITCH, "graph")
    assert Acceleration.choose(method.__new__(method), Ranks(GPU, 0, rank_count)).graph == replays


def test_a_misspelt_choice_is_named(monkeypatch):
    monkeypatch.setenv(SWITCH, "grpah")
    with pytest.raises(InputError, match="'graph'"):
        Acceleration.choose(ERM.__new__(ERM), Ranks(CPU))


@pytest.mark.slow
@pytest.mark.parametrize("backbone", [CONVOLUTIONAL, TRANSFORMER])
@pytest.mark.parametrize(
    "case", ["erm", "coral", "miro", "clipood", "rise", "vl2v", "text_ib-guided"]
)
def test_a_forward_pass_is_one_graph_with_no_breaks(images, tmp_path, case, backbone):
    torch.compiler.reset()
    stepper, batches = prepare_step(case_spec(images, tmp_path, case, backbone=backbone), CPU)
    method, batch = stepper.method, batches.draw(0)

    def forward():
        drawn = render(batch.pixels, batch.boxes, batch.colours, method.settings.image_size)
        return method.losses(method.encode(drawn, batch.keys), batch.labels)

    torch.testing.assert_close(torch.compile(forward, fullgraph=True, backend="eager")(), forward())
