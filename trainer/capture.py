"""Replay a whole step as one CUDA graph, so that the GPU never waits for Python."""

from collections.abc import Callable
from functools import cache

import torch

from .data.batches import TrainingBatch
from .methods.base import Tensors

# These tune kernels, compile, and create the optimizer's state, none of which can be captured.
STEPS_BEFORE_CAPTURE = 2


class CapturedStep:
    """Every call takes one real step, and its losses hold until the next call."""

    def __init__(self, device: torch.device) -> None:
        self.stream = _capture_stream(device)
        self.calls = 0
        self.graph = torch.cuda.CUDAGraph()

    def __call__(self, update: Callable[[TrainingBatch], Tensors], batch: TrainingBatch) -> Tensors:
        self.calls += 1
        if self.calls <= STEPS_BEFORE_CAPTURE:
            main = torch.cuda.current_stream()
            self.stream.wait_stream(main)
            with torch.cuda.stream(self.stream):
                losses = update(batch)
            main.wait_stream(self.stream)
            return losses
        if self.calls == STEPS_BEFORE_CAPTURE + 1:
            self.inputs = TrainingBatch(*(tensor.clone() for tensor in batch))
            # Other threads go on copying the next batches meanwhile.
            with torch.cuda.graph(
                self.graph, stream=self.stream, capture_error_mode="thread_local"
            ):
                self.losses = update(self.inputs)
        for fixed, tensor in zip(self.inputs, batch, strict=True):
            fixed.copy_(tensor)
        self.graph.replay()
        return self.losses


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """One for the process, since cuBLAS keeps a workspace for each stream that it has seen."""
    return torch.cuda.Stream(device)
