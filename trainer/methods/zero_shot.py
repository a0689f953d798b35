"""CLIP as published: the class whose text lies nearest to the image."""

from dataclasses import dataclass

from torch import Tensor

from ..errors import InputError
from ..settings import OpenSetSettings
from .base import CLIP_SCALE, Method, cosines


@dataclass(frozen=True, kw_only=True)
class ZeroShotSettings(OpenSetSettings):
    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.on_clip:
            raise InputError(
                f"zero_shot needs `backbone: clip_vit_b16`, not {self.backbone}. To keep other "
                "backbones in the grid, list this pair under `exclude`."
            )


class ZeroShot(Method):
    settings: ZeroShotSettings

    def features(self, images: Tensor) -> Tensor:
        return self.backbone.features_to_pool(images)

    def representation(self, images: Tensor) -> Tensor:
        return self.backbone.clip_embedding(self.features(images))

    def classify(self, features: Tensor) -> Tensor:
        return CLIP_SCALE * cosines(self.backbone.clip_embedding(features), self.anchors)
