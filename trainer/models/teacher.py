"""A frozen backbone that guides training."""

from torch import Tensor
from torch.nn.functional import interpolate

from .backbone import Backbone, load_backbone
from .weights import Weights


class Teacher:
    """Not an nn.Module, so that it stays out of the optimizer, checkpoints and stored weights."""

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone.requires_grad_(False)

    def embed(self, images: Tensor) -> Tensor:
        """CLIP's image embedding, or another model's pooled features, at its own input size."""
        size = self.backbone.image_size
        if images.shape[-1] != size:
            shrinks = images.shape[-1] > size
            images = interpolate(images, (size, size), mode="bilinear", antialias=shrinks)
        features = self.backbone.features_to_pool(images)
        if self.backbone.is_clip:
            return self.backbone.clip_embedding(features)
        return self.backbone.pooled(features)


def load_teacher(weights: Weights, seed: int, *, tuned: bool) -> Teacher:
    import timm

    config = timm.get_pretrained_cfg(weights.model)
    assert config is not None
    return Teacher(load_backbone(weights, config.input_size[-1], seed, tuned=tuned))
