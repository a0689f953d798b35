"""How far apart the two sides' weights are after five steps from equal weights and batches."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from trainer.runtime.hardware import Precision
from trainer.runtime.randomness import METHOD_STREAM, seed_generators, seed_of_step
from trainer.training.acceleration.paths import StepPath

from .adapters import ADAPTERS
from .sides import SIZES, Ours, Theirs, draw_batch

STEPS, SWITCH = 5, 2
CPU = torch.device("cpu")
SIZE = replace(SIZES["small"], classes=4)
# Besides shrinking the batch, these turn on the terms that are zero by default.
CHOSEN = {"image_size": 8, "batch_per_domain": 6, "gradient_penalty": 0.1, "weight_decay": 1e-4}
CHOSEN["later_lr"] = 5e-4  # at the default, the steps after a burn-in would hardly count


def gap_after_steps(name: str, *, mended: bool) -> float:
    """The distance between the sides' weights, over the distance that DomainBed's have moved.

    Both run in fp64. In fp32, Adam turns the rounding of a tiny gradient into a whole step.
    """
    torch.set_default_dtype(torch.float64)
    with (
        mock.patch.object(Tensor, "float", Tensor.double),
        mock.patch("trainer.models.winograd.FEWEST_CELLS", 0),  # as on a batch of full size
    ):
        torch.manual_seed(0)
        adapter = ADAPTERS[name]
        chosen = CHOSEN | ({"weight_decay": 0.0} if name == "ADRMX" else {})  # it ignores theirs
        ours = Ours(name, SIZE, Precision(CPU, "fp32"), StepPath.OFF, SWITCH, **chosen)
        theirs = Theirs(name, SIZE, ours.settings, CPU)
        pairs = list(_paired_weights(ours.method, theirs.algorithm, adapter.layers))
        for own, other in pairs:
            other.data.copy_(own)
        if adapter.prepare:
            adapter.prepare(ours.method, theirs.algorithm)
        start = _flat(other for _, other in pairs)
        for images, labels in [draw_batch(ours.settings, SIZE.classes, CPU) for _ in range(STEPS)]:
            ours.step(images, labels)
            seed_generators(seed_of_step(0, METHOD_STREAM, ours.steps - 1), CPU)
            with ExitStack() as patches:
                draws = adapter.draws(ours.method, labels) if adapter.draws else {}
                for function, results in draws.items():
                    patches.enter_context(mock.patch(function, side_effect=iter(results)))
                if mended and adapter.mend:
                    patches.enter_context(adapter.mend(ours.method, theirs.algorithm, labels))
                theirs.algorithm.update(theirs.minibatches(images, labels))
    if average := getattr(theirs.algorithm, "network_sma", None):
        theirs.algorithm.network.load_state_dict(average.state_dict())
    with ours.selection.validated_weights():
        own, other = (_flat(side) for side in zip(*pairs, strict=True))
    return float((own - other).norm() / (other - start).norm())


def _paired_weights(ours: nn.Module, theirs: nn.Module, names: Any) -> Iterator[tuple[Any, Any]]:
    """Where a norm follows, we have no bias, and theirs has no effect."""
    paired = set()
    for own_name, other_name in names.items():
        parts = ours.get_submodule(own_name), theirs.get_submodule(other_name)
        for own, other in zip(*map(_layers, parts), strict=True):
            for name, weight in own.named_parameters():
                paired.add(weight)
                yield weight, other.get_parameter(name)
    assert paired == set(ours.parameters()), "the adapter leaves some of our weights out"


def _layers(module: nn.Module) -> list[Any]:
    """In order, but with the norms last, since DomainBed's small network lists them so."""
    layers: list[Any] = [layer for layer in module.modules() if hasattr(layer, "weight")]
    return sorted(layers, key=lambda layer: layer.weight.ndim == 1)


def _flat(tensors: Any) -> Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in tensors])
