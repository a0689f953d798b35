"""Empirical risk minimisation: a linear head on the backbone, and cross-entropy."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ..models.dropout import keyed_dropout
from ..settings import TrainingSettings, setting
from .base import Parts, Tensors, TrainedMethod


@dataclass(frozen=True, kw_only=True)
class ERMSettings(TrainingSettings):
    dropout: float = setting(0.0, "Dropout between the backbone and the head.", ge=0, lt=1)


class ERM(TrainedMethod):
    settings: ERMSettings

    def __init__(self, settings: ERMSettings, parts: Parts) -> None:
        super().__init__(settings, parts)
        self.head = nn.Linear(parts.backbone.pooled_width, parts.class_count)

    def encode(self, images: Tensor, keys: Tensor) -> Tensors:
        pooled = self.backbone.pooled(self.backbone(images))
        return {"logits": self.head(keyed_dropout(pooled, self.settings.dropout, keys))}

    def losses(self, outputs: Tensors, labels: Tensor) -> Tensors:
        return {"loss": cross_entropy(outputs["logits"], labels)}

    def logits(self, images: Tensor) -> Tensor:
        return self.head(self.backbone.pooled(self.backbone(images)))
