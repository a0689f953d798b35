"""What CLIPood, RISE and VL2V share: one linear step from the backbone to the anchors' space."""

from dataclasses import dataclass

from torch import Tensor, nn

from ..settings import PromptSettings, TrainingSettings
from .base import CLIP_SCALE, Parts, TrainedMethod, cosines


@dataclass(frozen=True, kw_only=True)
class ProjectedSettings(TrainingSettings, PromptSettings):
    @property
    def has_head(self) -> bool:
        """Whether anything trains besides the backbone."""
        return not self.in_clip_space

    @property
    def frozen_steps(self) -> int:
        return super().frozen_steps if self.has_head else 0

    def unused(self) -> set[str]:
        return super().unused() | (set() if self.has_head else {"head_lr"})


class ProjectedMethod(TrainedMethod):
    """CLIP brings its own projection, which trains with it. Other backbones get a new one."""

    settings: ProjectedSettings

    def __init__(self, settings: ProjectedSettings, parts: Parts) -> None:
        super().__init__(settings, parts)
        widths = parts.backbone.pooled_width, self.anchors.shape[1]
        self.project = nn.Identity() if settings.in_clip_space else nn.Linear(*widths)

    def features(self, images: Tensor) -> Tensor:
        pool = self.backbone.clip_embedding if self.settings.in_clip_space else self.backbone.pooled
        return pool(self.backbone.features_to_pool(images))

    def embed(self, images: Tensor) -> Tensor:
        return self.project(self.features(images))

    def representation(self, images: Tensor) -> Tensor:
        return self.embed(images)

    def classify(self, features: Tensor) -> Tensor:
        return CLIP_SCALE * cosines(self.project(features), self.anchors)
