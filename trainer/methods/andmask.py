"""AND-mask (Parascandolo et al., 2021): update a weight only if the domains agree on its sign."""

from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from ..models.winograd import undo_winograd
from ..settings import setting
from .base import Parts, Tensors
from .batch import Batch
from .erm import ERM, ERMSettings
from .ranges import Uniform, ranges

LEAST_SHARE = 1e-10


@dataclass(frozen=True, kw_only=True)
class ANDMaskSettings(ERMSettings):
    least_agreement: float = setting(
        1.0, "τ, the threshold for the size of the mean of the domains' signs.", ge=0, le=1
    )


class ANDMask(ERM):
    settings: ANDMaskSettings
    search_ranges = ranges(least_agreement=Uniform(0.5, 1))

    def __init__(self, settings: ANDMaskSettings, parts: Parts) -> None:
        super().__init__(settings, parts)
        undo_winograd(self.backbone)  # its rounding would give a gradient of zero a sign

    def training_step(self, batch: Batch) -> Tensors:
        risks, gradients = [], []
        for images, labels in batch.by_domain():
            risks.append(batch.risk(images, labels))
            gradients.append(batch.gradients(risks[-1]))
        batch.apply({at: self.masked([each[at] for each in gradients]) for at in gradients[0]})
        return {"loss": torch.stack(risks).mean()}

    def masked(self, slopes: list[Tensor]) -> Tensor:
        """The domains' mean gradient for one tensor, rescaled to make up for what is masked."""
        mean = reduce(torch.add, slopes) / len(slopes)
        votes = reduce(Tensor.add_, map(torch.sign, slopes))
        mask = self.mask(votes.abs_().div_(len(slopes)), slopes, mean)
        return mean.mul_(mask).div_(mask.mean() + LEAST_SHARE)

    def mask(self, agreement: Tensor, slopes: list[Tensor], mean: Tensor) -> Tensor:
        return agreement.ge_(self.settings.least_agreement)
