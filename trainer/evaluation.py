"""Score a method on subsets of images, shared out among the ranks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .data.batches import VALIDATION_STREAM, prefetched, stack_pixels
from .data.cache import DecodedImages
from .data.dataset import Domain
from .data.render import render
from .data.splits import Subset
from .data.views import draw_boxes, draw_colours, whole_boxes
from .errors import DivergedError
from .hardware import Precision
from .methods.base import Method
from .ranks import Ranks
from .settings import TrainingSettings

IMAGES_AT_ONCE = {"cpu": 32, "cuda": 128}


@dataclass(frozen=True)
class Scores:
    subset: Subset
    predicted: np.ndarray
    probability: np.ndarray  # of the predicted class
    loss: np.ndarray  # cross-entropy

    @property
    def accuracy(self) -> float:
        return float((self.predicted == self.subset.labels).mean())


def mean_accuracy(scores: Sequence[Scores]) -> float:
    """Each domain counts the same, whatever its size."""
    return float(np.mean([each.accuracy for each in scores]))


@torch.no_grad()
def log_probabilities(
    method: Method,
    precision: Precision,
    pixels: Tensor,
    boxes: Tensor,
    colours: Tensor | None = None,
) -> Tensor:
    """From decoded images to classes: the one path of both evaluation and prediction."""
    images = render(pixels, boxes, colours, method.settings.image_size)
    with precision.autocast():
        logits = method.logits(images)
    return logits.float().log_softmax(dim=1)


@dataclass(frozen=True)
class Evaluator:
    method: Method
    precision: Precision
    ranks: Ranks
    open_images: Callable[[Domain], DecodedImages]

    def validate(self, subsets: Sequence[Subset], step: int) -> list[Scores]:
        settings = self.method.settings
        if not (isinstance(settings, TrainingSettings) and settings.augment_validation):
            return self.score(subsets)
        rng = np.random.default_rng([settings.seed, VALIDATION_STREAM, step])
        return self._score(
            subsets,
            lambda sizes, side: (
                draw_boxes(rng, sizes, side, settings),
                draw_colours(rng, len(sizes), settings),
            ),
        )

    def score(self, subsets: Sequence[Subset]) -> list[Scores]:
        return self._score(subsets, lambda sizes, side: (whole_boxes(sizes, side),))

    def _score(
        self,
        subsets: Sequence[Subset],
        make_views: Callable[[np.ndarray, int], tuple[np.ndarray, ...]],
    ) -> list[Scores]:
        device = self.ranks.device
        opened = [(self.open_images(subset.domain), subset.rows) for subset in subsets]
        picks = [(images.pixels, row) for images, rows in opened for row in rows]
        labels = np.concatenate([subset.labels for subset in subsets])
        sizes = np.concatenate([images.sizes[rows] for images, rows in opened])
        views = make_views(sizes, opened[0][0].pixels.shape[-1])

        share = self.ranks.share(len(picks))
        at_once = IMAGES_AT_ONCE[device.type]
        # On a GPU, a last batch of another size would have its kernels tuned afresh.
        padded = (
            np.pad(share, (0, -len(share) % at_once), "edge") if device.type == "cuda" else share
        )

        def load(positions: np.ndarray) -> list[Tensor]:
            pixels = stack_pixels([picks[at][0][picks[at][1]] for at in positions], device)
            return [pixels, *(torch.from_numpy(each[positions]) for each in (*views, labels))]

        parts = []
        batches = np.split(padded, range(at_once, len(padded), at_once))
        for *inputs, truth in prefetched(load, batches, device):
            logs = log_probabilities(self.method, self.precision, *inputs)
            best, predicted = logs.max(dim=1)
            loss = -logs.gather(1, truth[:, None])[:, 0]
            parts.append(torch.stack([predicted.float(), best.exp(), loss], dim=1))
        table = self.ranks.gather(torch.cat(parts)[: len(share)], len(picks)).cpu().numpy()
        if np.isnan(table).any():
            raise DivergedError("the model's predictions are not finite")

        ends = np.cumsum([len(subset.rows) for subset in subsets])
        return [
            Scores(subset, rows[:, 0].astype(np.int64), rows[:, 1], rows[:, 2])
            for subset, rows in zip(subsets, np.split(table, ends[:-1]), strict=True)
        ]
