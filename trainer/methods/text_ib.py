"""The text-anchored information bottleneck: equations 4 and 10 to 12 of the paper."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from ..errors import InputError
from ..models.mapper import Mapper
from ..settings import AnchorSettings, TrainingSettings, setting
from .base import Parts, Tensors, TrainedMethod, cosines


@dataclass(frozen=True, kw_only=True)
class TextIBSettings(TrainingSettings, AnchorSettings):
    beta_align: float = setting(0.1, "Weight of the alignment term (equation 11).", ge=0)
    beta_comp: float = setting(1.0, "Weight of the compression term (equation 10).", ge=0)
    temperature: float = setting(0.07, "Divides the cosines of equation 4.", gt=0)
    mapper_layers: int = setting(1, "Transformer layers in the mapper.", ge=0, le=48)
    mapper_width: int = setting(256, "The mapper's width.", ge=1, le=8192)
    mapper_heads: int = setting(4, "The mapper's attention heads.", ge=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mapper_width % self.mapper_heads:
            raise InputError(
                f"mapper_width: {self.mapper_width} must be a multiple of "
                f"mapper_heads, which is {self.mapper_heads}."
            )


class TextIB(TrainedMethod):
    settings: TextIBSettings
    anchors: Tensor

    @classmethod
    def defaults(cls, benchmark: str | None, model: str) -> dict[str, Any]:
        """Appendix E's learning rates and schedule."""
        if "clip" in model:
            lr = 1e-6
        elif "resnet" in model or "efficientnet" in model:
            lr = 1e-4
        else:
            lr = 1e-5
        return {"lr": lr, "head_lr": 1e-4, "schedule": "cosine"}

    def __init__(self, settings: TextIBSettings, parts: Parts) -> None:
        super().__init__(settings, parts)
        self.register_buffer("anchors", parts.anchors["classes"])
        self.mapper = Mapper(
            parts.backbone.token_width,
            settings.mapper_width,
            settings.mapper_layers,
            settings.mapper_heads,
            out=self.anchors.shape[1],
        )
        # CLIP's images already lie beside its text, so training starts from zero-shot CLIP.
        self.is_residual = parts.backbone.is_clip and settings.anchors == "clip"
        if self.is_residual:
            self.mapper.start_at_zero()

    def embed(self, images: Tensor) -> Tensor:
        features = self.backbone(images)
        mapped = self.mapper(self.backbone.tokens(features))
        return mapped + self.backbone.clip_embedding(features) if self.is_residual else mapped

    def encode(self, images: Tensor, keys: Tensor) -> Tensors:
        return {"embeddings": self.embed(images)}

    def losses(self, outputs: Tensors, labels: Tensor) -> Tensors:
        unit = normalize(outputs["embeddings"])
        semantic = cross_entropy(unit @ self.anchors.T / self.settings.temperature, labels)
        align, comp = bottleneck_terms(unit, labels, self.anchors)
        total = semantic + self.settings.beta_align * align + self.settings.beta_comp * comp
        return {"loss": total, "loss_sem": semantic, "loss_align": align, "loss_comp": comp}

    def logits(self, images: Tensor) -> Tensor:
        return cosines(self.embed(images), self.anchors) / self.settings.temperature


def bottleneck_terms(unit: Tensor, labels: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
    """The alignment and compression terms, averaged over the classes in the batch.

    Shapes are fixed: an absent class has a mean of zero, which adds nothing to either sum.
    """
    members = (torch.arange(len(anchors), device=labels.device)[:, None] == labels).to(unit.dtype)
    counts = members.sum(dim=1, keepdim=True)
    means = members @ unit / counts.clamp(min=1)
    present = (counts > 0).sum()
    return -(normalize(means) * anchors).sum() / present, -means.norm(dim=1).sum() / present
