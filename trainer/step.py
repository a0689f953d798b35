"""One optimizer step: augmentation, precision, DDP and the learning-rate schedule."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from .acceleration import Acceleration
from .capture import CapturedStep
from .data.batches import TrainingBatch
from .data.render import render
from .hardware import Precision
from .methods.base import Stage, Tensors, TrainedMethod
from .ranks import Ranks
from .settings import TrainingSettings

SGD_MOMENTUM = 0.9
STEP_SCHEDULE_DROP_AT = 0.8


class Objective(nn.Module):
    """From one rank's images to the losses of the global batch."""

    def __init__(
        self,
        method: TrainedMethod,
        encode: Callable[..., Tensors],
        ranks: Ranks,
        precision: Precision,
    ) -> None:
        super().__init__()
        self.method = method
        self.encode = encode
        self.ranks = ranks
        self.precision = precision

    def forward(self, images: Tensor, keys: Tensor, labels: Tensor) -> Tensors:
        with self.precision.autocast():
            outputs = self.encode(images, keys)
        gathered = {
            name: self.ranks.gather(share.float(), len(labels)) for name, share in outputs.items()
        }
        return self.method.losses(gathered, labels)


class Stepper:
    """Takes steps without ever waiting for the device."""

    def __init__(
        self,
        method: TrainedMethod,
        ranks: Ranks,
        precision: Precision,
        acceleration: Acceleration | None = None,
    ) -> None:
        self.method = method
        self.ranks = ranks
        self.precision = precision
        self.acceleration = acceleration or Acceleration.choose(method, ranks)
        self.render = self.acceleration.compiled(render)
        self.encode = self.acceleration.compiled(method.encode)
        groups = [group for group in method.parameter_groups() if group["params"]]
        self.peak_rates = [group["lr"] for group in groups]
        self.scaler = torch.amp.GradScaler(ranks.device.type, enabled=precision.name == "fp16")
        self.parameters = [parameter for group in groups for parameter in group["params"]]
        # The CPU's fused optimizers would copy channels-last tensors to and fro at every step.
        self.aliases = {parameter: _in_memory_order(parameter) for parameter in self.parameters}
        aliased = [
            {**group, "params": [self.aliases[p] for p in group["params"]]} for group in groups
        ]
        self.optimizer = _make_optimizer(aliased, method.settings, ranks.device)
        self.objective: nn.Module | None = None
        self.captured: CapturedStep | None = None

    def begin(self, stage: Stage) -> None:
        frozen = {parameter for module in stage.frozen for parameter in module.parameters()}
        for parameter in self.parameters:
            parameter.requires_grad_(parameter not in frozen)
        self.objective = None  # the last stage's DDP must take its hooks off first
        self.objective = Objective(self.method, self.encode, self.ranks, self.precision)
        self.captured = CapturedStep(self.ranks.device) if self.acceleration.graph else None
        if self.ranks.count > 1:
            # Some timm models hold parameters that their features do not use.
            self.objective = DistributedDataParallel(self.objective, find_unused_parameters=True)
            # The ranks agree already, and a method may keep a whole backbone in its buffers.
            self.objective.broadcast_buffers = False

    def step(self, batch: TrainingBatch, progress: float) -> Tensors:
        """`progress` is the share of the schedule that has passed."""
        factor = schedule_factor(self.method.settings.schedule, progress)
        for group, peak in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
            group["lr"].fill_(peak * factor)
        return self.captured(self._update, batch) if self.captured else self._update(batch)

    def compute_gradients(self, batch: TrainingBatch) -> Tensors:
        images = self.render(
            batch.pixels, batch.boxes, batch.colours, self.method.settings.image_size
        )

        def backward() -> Tensors:
            assert self.objective is not None
            for parameter, alias in self.aliases.items():
                parameter.grad = alias.grad = None
            losses = self.objective(images, batch.keys, batch.labels)
            self.scaler.scale(losses["loss"]).backward()
            self._rescale_gradients(-1)
            return {name: loss.detach() for name, loss in losses.items()}

        if not self.method.settings.freeze_bn:
            self.method.backbone.unfreeze_batch_norm()
        losses = self.method.gradients(backward)
        if not self.method.settings.freeze_bn:
            self.method.backbone.eval()
        return losses

    def state_dict(self) -> dict[str, Any]:
        return {"moments": self.optimizer.state_dict()["state"], "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state["moments"]})
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])

    def _update(self, batch: TrainingBatch) -> Tensors:
        losses = self.compute_gradients(batch)
        self._rescale_gradients(1)
        for parameter, alias in self.aliases.items():
            if parameter.grad is not None:
                alias.grad = _in_memory_order(parameter.grad)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return losses

    def _rescale_gradients(self, power: int) -> None:
        """Methods see true gradients; the scaler expects scaled ones. Its powers of 2 are exact."""
        if self.scaler.is_enabled():
            scale = self.scaler.scale(torch.ones((), device=self.ranks.device))
            gradients = [each.grad for each in self.parameters if each.grad is not None]
            torch._foreach_mul_(gradients, scale**power)


def schedule_factor(schedule: str, progress: float) -> float:
    if schedule == "cosine":
        return (1 + math.cos(math.pi * progress)) / 2
    if schedule == "step" and progress >= STEP_SCHEDULE_DROP_AT:
        return 0.1
    return 1.0


def _in_memory_order(tensor: Tensor) -> Tensor:
    """A view that is contiguous if the tensor is channels-last."""
    return tensor.detach().permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor.detach()


def _make_optimizer(
    groups: list[dict[str, Any]], settings: TrainingSettings, device: torch.device
) -> torch.optim.Optimizer:
    # Rates are tensors, so that a captured step reads the current ones.
    groups = [{**group, "lr": torch.tensor(group["lr"], device=device)} for group in groups]
    decay = settings.weight_decay
    if settings.optimizer == "sgd":
        sgd = torch.optim.SGD(groups, momentum=SGD_MOMENTUM, weight_decay=decay, fused=True)
        # Its own buffers would stay unfilled if the first step overflowed in fp16.
        for parameter in (each for group in groups for each in group["params"]):
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return sgd
    adam = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    return adam(groups, weight_decay=decay, fused=True, capturable=device.type == "cuda")
