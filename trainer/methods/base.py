"""What a method is: settings, a model, named losses and a prediction. The loop does the rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, get_type_hints

from torch import Tensor, nn
from torch.nn.functional import normalize

from ..models.anchors import Prompts
from ..models.backbone import Backbone
from ..settings import AnchorSettings, Settings, TrainingSettings

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Parts:
    """What a method is built from."""

    backbone: Backbone
    teachers: dict[str, Backbone]
    anchors: Tensors
    class_count: int
    source_count: int


@dataclass(frozen=True)
class Stage:
    steps: int
    frozen: Sequence[nn.Module] = ()


class Method(nn.Module):
    """Subclasses name their settings class by annotating `settings`."""

    settings: Settings

    # Raise this whenever a change to the method changes its numbers.
    version: ClassVar[int] = 1

    def __init__(self, settings: Settings, parts: Parts) -> None:
        super().__init__()
        self.settings = settings
        self.backbone = parts.backbone

    @classmethod
    def settings_class(cls) -> type[Settings]:
        return get_type_hints(cls)["settings"]

    @classmethod
    def defaults(cls, benchmark: str | None, model: str) -> dict[str, Any]:
        """Defaults that depend on the benchmark or on the backbone's timm id."""
        return {}

    @classmethod
    def teachers(cls, settings: Any) -> dict[str, str]:
        """The backbones, by role, that it wants in `Parts.teachers`."""
        return {}

    @classmethod
    def prompts(
        cls, settings: Any, class_names: Sequence[str], sources: Sequence[str]
    ) -> dict[str, Prompts]:
        """The texts of each set of anchors that it wants in `Parts.anchors`."""
        if not isinstance(settings, AnchorSettings):
            return {}
        texts = tuple((settings.prompt.replace("{class}", name),) for name in class_names)
        return {"classes": Prompts(settings.anchors, texts)}

    def logits(self, images: Tensor) -> Tensor:
        """`(images, classes)`, from images in [0, 1]. Each row depends on its own image only."""
        raise NotImplementedError


class TrainedMethod(Method):
    """A method that takes gradient steps.

    A step has two halves. `encode` runs in mixed precision on one rank's images. `losses` runs in
    fp32 on the outputs of all ranks, so batch statistics are global without a method's help.
    Neither may wait for the device: no `.item()`, `unique` or selection by mask.
    """

    settings: TrainingSettings

    def stages(self) -> list[Stage]:
        frozen_steps = min(self.settings.freeze_backbone_steps, self.settings.steps)
        return [Stage(frozen_steps, [self.backbone]), Stage(self.settings.steps - frozen_steps)]

    def parameter_groups(self) -> list[dict[str, Any]]:
        """The optimizer's groups, each with `params` and `lr`."""
        in_backbone = set(self.backbone.parameters())
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return [
            {"params": [p for p in trained if p in in_backbone], "lr": self.settings.lr},
            {"params": [p for p in trained if p not in in_backbone], "lr": self.settings.head_lr},
        ]

    def encode(self, images: Tensor, keys: Tensor) -> Tensors:
        """Outputs with one row per image. `keys` are for `keyed_dropout`."""
        raise NotImplementedError

    def losses(self, outputs: Tensors, labels: Tensor) -> Tensors:
        """Scalars to log, with the one to minimise as "loss". Rows come domain by domain."""
        raise NotImplementedError

    def gradients(self, backward: Callable[[], Tensors]) -> Tensors:
        """Leave the step's gradients in `.grad`, and return its losses.

        Each call of `backward` makes one pass over the batch, and replaces `.grad` with true,
        unscaled gradients of the global loss. Override this to edit them or to pass again.
        """
        return backward()


def cosines(embeddings: Tensor, anchors: Tensor) -> Tensor:
    """`(images, anchors)` cosines, in fp32 even under autocast: bf16 would make close ones tie."""
    return (normalize(embeddings.float())[:, None] * normalize(anchors)).sum(dim=2)
