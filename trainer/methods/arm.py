"""ARM-CML (Zhang et al., 2021): a small network sums up a domain's images as one more channel.

That network trains, as in the paper. DomainBed leaves it out of the optimizer.
"""

from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..models.mnist_cnn import MnistCNN
from ..models.whole_batch import WholeBatchNorm2d
from .base import Parts, Tensors
from .context import ContextSettings, group_means
from .erm import ERM
from .ranges import Ranges, is_mnist

CONTEXT_WIDTH, CONTEXT_KERNEL = 64, 5


class FullSizeConv2d(nn.Conv2d):
    """On a CPU in fp32, channels-last doubles the time of the weights' gradient on a large map."""

    def forward(self, inputs: Tensor) -> Tensor:
        if not inputs.is_cpu or torch.is_autocast_enabled("cpu"):
            return super().forward(inputs)
        return self._conv_forward(inputs.contiguous(), self.weight.contiguous(), self.bias)


class ARM(ERM):
    settings: ContextSettings

    @classmethod
    def defaults(cls, benchmark: str | None, model: str) -> dict[str, Any]:
        own = {} if is_mnist(benchmark) else {"batch_per_domain": 8, "context_size": 8}
        return super().defaults(benchmark, model) | own

    @classmethod
    def search_ranges(cls, benchmark: str | None) -> Ranges:
        return {} if is_mnist(benchmark) else {"batch_per_domain": None}

    def __init__(self, settings: ContextSettings, parts: Parts) -> None:
        super().__init__(settings, parts)
        self.channels = add_input_channel(self.backbone.net)
        shape: Any = {"kernel_size": CONTEXT_KERNEL, "padding": CONTEXT_KERNEL // 2}
        self.context = nn.Sequential()
        for before in (self.channels, CONTEXT_WIDTH):
            convolution = FullSizeConv2d(before, CONTEXT_WIDTH, bias=False, **shape)
            self.context.extend([convolution, WholeBatchNorm2d(CONTEXT_WIDTH), nn.ReLU()])
        self.context.append(nn.Conv2d(CONTEXT_WIDTH, 1, **shape))

    def encode(self, images: Tensor, keys: Tensor, domains: Tensor) -> Tensors:  # type: ignore[override]
        seen = self.seen(images)
        # Each rank sums up the whole batch, so that BatchNorm's statistics are the same on all.
        *layers, last = self.context
        hidden = self.whole_batch(seen)
        for layer in layers:
            hidden = layer(hidden)
        # The last layer is linear, so it can take each domain's mean in place of every image.
        contexts = last(self.by_domain(hidden).mean(dim=1))
        return {"logits": self.head(self.dropped(self.embedded(seen, contexts[domains]), keys))}

    def logits(self, images: Tensor) -> Tensor:
        return self.head(self.representation(images))

    def representation(self, images: Tensor) -> Tensor:
        seen = self.seen(images)
        return self.embedded(seen, group_means(self.context(seen), self.settings.context_size))

    def seen(self, images: Tensor) -> Tensor:
        """What the backbone's first convolution would get. On MNIST that has fewer channels."""
        seen = self.backbone.normalised(images)
        return seen.amax(dim=1, keepdim=True) if self.channels == 1 else seen[:, : self.channels]

    def embedded(self, seen: Tensor, contexts: Tensor) -> Tensor:
        both = torch.cat([seen, contexts], dim=1).contiguous(memory_format=torch.channels_last)
        return self.backbone.pooled(self.backbone.net.forward_features(both))


def add_input_channel(net: nn.Module) -> int:
    """Give the first convolution a copy of its first channel. Returns how many it had."""
    first = next((layer for layer in net.modules() if isinstance(layer, nn.Conv2d)), None)
    if first is None or first.in_channels > 3 or first.groups > 1:
        raise InputError("backbone: arm needs one that begins with a convolution.")
    wider = torch.cat([first.weight, first.weight[:, :1]], dim=1).detach()
    first.weight = nn.Parameter(wider, first.weight.requires_grad)
    first.in_channels += 1
    if isinstance(net, MnistCNN):
        net.channels += 1
    return first.in_channels - 1
