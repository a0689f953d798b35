"""What the gauge reads of a real GPU."""

import os
import time

import pytest
import torch

from trainer.runtime.gauge import measured

from ..support import assert_same_outcome, train

pytestmark = pytest.mark.cuda

GPU = torch.device("cuda:0")


@pytest.fixture(autouse=True)
def nvml():
    pytest.importorskip("pynvml")


@pytest.fixture
def card_to_itself():
    if "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("other tests use the card; run this file alone")


def multiply(seconds):
    square, end = torch.ones(8192, 8192, device=GPU), time.monotonic() + seconds
    while time.monotonic() < end:
        square @ square
        torch.cuda.synchronize()


def test_a_busy_card_is_told_from_a_mostly_idle_one(card_to_itself):
    _, idle = measured(lambda: (time.sleep(3), multiply(1), time.sleep(1)))
    _, busy = measured(lambda: multiply(4))
    print(idle, busy)
    assert 0.05 < idle.busy < 0.45 and busy.busy > 0.7


def test_memory_that_was_freed_again_counts_for_its_own_trial_only(card_to_itself):
    def hold(share):
        torch.empty(int(torch.cuda.mem_get_info()[1] * share), dtype=torch.uint8, device=GPU)
        torch.cuda.empty_cache()
        time.sleep(0.5)

    (_, large), (_, small) = measured(lambda: hold(0.3)), measured(lambda: hold(0.1))
    assert large.gpu_memory - small.gpu_memory == pytest.approx(0.2, abs=0.02)


def test_measuring_changes_no_trial(make_spec, tmp_path):
    spec = make_spec(steps=40)
    files, load = measured(lambda: train(spec, tmp_path / "measured", GPU))
    print(load)
    assert load.gpu_memory > 0 and files.read_result().acceleration == "graph"
    assert_same_outcome(files, train(spec, tmp_path / "plain", GPU))
