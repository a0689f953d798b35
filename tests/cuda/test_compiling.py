import pytest
import torch

from trainer.hardware import tune_process

from ..devices import on, prepare_step
from ..methods.cases import CONVOLUTIONAL, TRANSFORMER
from .test_trials import GPU

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize(
    ("backbone", "precision", "tolerance"),
    [(CONVOLUTIONAL, "fp32", 1e-3), (TRANSFORMER, "bf16", 5e-2)],
)
def test_compiling_changes_neither_losses_nor_gradients(make_spec, backbone, precision, tolerance):
    seen = []
    for compiles in (False, True):
        spec = make_spec(method="text_ib", backbone=backbone)
        stepper, batches = prepare_step(spec, GPU, precision, compile=compiles)
        tune_process(stepper.precision)
        stepper.begin(stepper.method.stages()[-1])
        losses = stepper.compute_gradients(on(GPU, batches.draw(0)))
        gradients = [each.grad.flatten() for each in stepper.parameters if each.grad is not None]
        seen.append((torch.stack(list(losses.values())), torch.cat(gradients)))
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] >= 2
    for plain, compiled in zip(*seen, strict=True):
        assert (compiled - plain).norm() < tolerance * plain.norm()
