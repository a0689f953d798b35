"""Any timm model, behind one interface."""

import copy
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..runtime.torch_internals import BatchNorm, Dropout
from .class_token import class_token, pools_class_token
from .folding import fold_batch_norm
from .mnist_cnn import MnistCNN
from .small_maps import multiply_small_maps
from .weight_files import load_own_weights
from .weights import CLIP, MNIST_CNNS, Weights
from .winograd import use_winograd


class Backbone(nn.Module):
    """Takes images in [0, 1] and gives timm's unpooled features, for `tokens` and `pooled`."""

    mean: Tensor
    std: Tensor
    pools_after_projection = False
    skips_last_patches = False
    fixed_names: frozenset[str] = frozenset()  # of the parameters that `finetune` leaves alone

    def __init__(self, weights: Weights, image_size: int) -> None:
        super().__init__()
        self.is_clip = weights.model == CLIP
        self.image_size = image_size
        self.net = _create(weights, image_size, keep_head=self.is_clip)
        if weights.path and weights.own_prefix is not None:
            load_own_weights(self.net, weights.model, Path(weights.path), weights.own_prefix)
        _switch_off_dropout(self.net)
        for name in ("mean", "std"):
            values = torch.tensor(self.net.pretrained_cfg[name]).view(3, 1, 1)
            self.register_buffer(name, values, persistent=False)
        self.eval()
        try:
            with torch.no_grad():
                features = self(torch.zeros(1, 3, image_size, image_size))
                self.pooled_width = self.pooled(features).shape[-1]
        except (AssertionError, RuntimeError) as error:
            raise InputError(
                f"image_size: {weights.model} cannot take {image_size} pixels: {error}"
            ) from error
        self.channels_first = features.ndim == 4 and (
            getattr(self.net, "output_fmt", "NCHW") == "NCHW"
            and features.shape[1] == self.net.num_features
        )
        self.token_width = self.tokens(features).shape[-1]

    def forward(self, images: Tensor) -> Tensor:
        return self.net.forward_features(self.normalised(images))

    def normalised(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)

    def tokens(self, features: Tensor) -> Tensor:
        """`(images, tokens, token_width)`: feature-map cells, or patches."""
        if self.channels_first:
            features = features.permute(0, 2, 3, 1)
        return features.reshape(len(features), -1, features.shape[-1])

    def pooled(self, features: Tensor) -> Tensor:
        """`(images, pooled_width)`: the input of timm's own classifier."""
        return self.net.forward_head(features, pre_logits=not self.pools_after_projection)

    def embed(self, images: Tensor) -> Tensor:
        return self.pooled(self.features_to_pool(images))

    def features_to_pool(self, images: Tensor) -> Tensor:
        """`self(images)`, without the work that pooling would throw away."""
        if self.skips_last_patches:
            return class_token(self.net, self.normalised(images))
        return self(images)

    def pool_after_projection(self) -> None:
        """Make `pooled` give `clip_embedding`. Only where `is_clip`."""
        self.pools_after_projection, self.pooled_width = True, self.net.num_classes

    def clip_embedding(self, features: Tensor) -> Tensor:
        """CLIP's projection into the space of its text embeddings. Only where `is_clip`."""
        return self.net.forward_head(features)

    def fixed_parameters(self) -> set[Tensor]:
        return {p for name, p in self.net.named_parameters() if name in self.fixed_names}

    def freeze_statistics(self, *, also_2d: bool) -> None:
        """Have BatchNorm use its stored statistics, until the next `train()`."""
        for module in self.modules():
            if isinstance(module, BatchNorm) and (
                also_2d or not isinstance(module, nn.BatchNorm2d)
            ):
                module.training = False


def load_backbone(weights: Weights, image_size: int, seed: int, *, tuned: bool = True) -> Backbone:
    """A fresh copy of a backbone. The original is cached, since the next trial often uses it too.

    `tuned` swaps some layers for faster ones, which is safe only if nobody edits the network.
    """
    return copy.deepcopy(_original(weights, image_size, 0 if weights.path else seed, tuned))


@lru_cache(maxsize=2)  # a student and a teacher
def _original(weights: Weights, image_size: int, seed: int, tuned: bool) -> Backbone:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        backbone = Backbone(weights, image_size)
    if tuned:
        from .fused_blocks import fuse_blocks  # it imports timm, which planning must not wait for

        backbone.skips_last_patches = pools_class_token(backbone.net)
        fuse_blocks(backbone)
        fold_batch_norm(backbone, torch.zeros(1, 3, image_size, image_size))
        multiply_small_maps(backbone)
        use_winograd(backbone.net)
    return backbone


def _switch_off_dropout(net: nn.Module) -> None:
    """Some timm models come with dropout or stochastic depth, which no method here asks for."""
    for module in net.modules():
        rates = ("p",) if isinstance(module, Dropout) else ("drop_prob", "drop_rate")
        for name in vars(module).keys() & rates:
            setattr(module, name, 0.0)


def _create(weights: Weights, image_size: int, *, keep_head: bool) -> Any:
    if weights.model in MNIST_CNNS:
        return MnistCNN(MNIST_CNNS[weights.model])
    import timm  # slow, and planning imports this module

    config = timm.get_pretrained_cfg(weights.model)
    return timm.create_model(
        weights.model,
        pretrained=weights.path is not None and weights.own_prefix is None,
        pretrained_cfg_overlay={"file": weights.path, "custom_load": False},
        num_classes=None if keep_head else 0,
        img_size=image_size if config and config.fixed_input_size else None,
    )
