"""Score a method on subsets of images, shared out among the ranks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from .data.batches import VALIDATION_STREAM, prefetched, read_pixels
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
MOST_KEPT_BYTES = 2 * 2**30


@dataclass(frozen=True)
class Scores:
    subset: Subset
    predicted: np.ndarray
    probability: np.ndarray  # of the predicted class
    loss: np.ndarray  # cross-entropy

    @property
    def accuracy(self) -> float:
        return float((self.predicted == self.subset.labels).mean())

    def accuracy_among(self, chosen: np.ndarray) -> float:
        return float((self.predicted == self.subset.labels)[chosen].mean())


def mean_loss(scores: Sequence[Scores]) -> float:
    return float(np.mean([each.loss.mean() for each in scores]))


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


@dataclass
class Evaluator:
    method: Method
    precision: Precision
    ranks: Ranks
    open_images: Callable[[Domain], DecodedImages]
    # The features and labels of the first validation batches, or None if they would go stale.
    kept: list[tuple[Tensor, Tensor]] | None = field(default=None, init=False)

    def reuse_features(self, backbone_is_frozen: bool) -> None:
        """Say whether validation features hold from now on. Any kept so far are dropped."""
        is_split = type(self.method).logits is Method.logits
        self.kept = [] if backbone_is_frozen and is_split else None

    def validate(self, subsets: Sequence[Subset], step: int) -> list[Scores]:
        """Choose among the classes that training sees."""
        settings, known = self.method.settings, self.method.known_count
        if not (isinstance(settings, TrainingSettings) and settings.augment_validation):
            return self._score(subsets, _whole_views, known, self.kept)
        rng = np.random.default_rng([settings.seed, VALIDATION_STREAM, step])
        return self._score(
            subsets,
            lambda sizes, side: (
                draw_boxes(rng, sizes, side, settings),
                draw_colours(rng, len(sizes), settings),
            ),
            known,
        )

    def score(self, subsets: Sequence[Subset]) -> list[Scores]:
        return self._score(subsets, _whole_views)

    def _score(
        self,
        subsets: Sequence[Subset],
        make_views: Callable[[np.ndarray, int], tuple[np.ndarray, ...]],
        class_count: int | None = None,
        kept: list[tuple[Tensor, Tensor]] | None = None,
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
            pixels = read_pixels([picks[at] for at in positions], device)
            return [pixels, *(torch.from_numpy(each[positions]) for each in (*views, labels))]

        parts = []
        batches = np.split(padded, range(at_once, len(padded), at_once))
        loaded = prefetched(load, batches[len(kept or ()) :], device)
        for logs, truth in self._predict(loaded, kept):
            if class_count and class_count < logs.shape[1]:
                logs = logs[:, :class_count].log_softmax(dim=1)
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

    @torch.no_grad()
    def _predict(
        self, batches: Iterable[list[Tensor]], kept: list[tuple[Tensor, Tensor]] | None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Log-probabilities and labels: of what is `kept`, then of `batches`, which join it."""
        if kept is None:
            for *inputs, truth in batches:
                yield log_probabilities(self.method, self.precision, *inputs), truth
            return

        def classified(features: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
            with self.precision.autocast():
                logits = self.method.classify(features)
            return logits.float().log_softmax(dim=1), truth

        yield from (classified(*each) for each in kept)
        held = sum(features.nbytes for features, _ in kept)
        for pixels, boxes, truth in batches:
            images = render(pixels, boxes, None, self.method.settings.image_size)
            with self.precision.autocast():
                features = self.method.features(images)
            held += features.nbytes
            if held <= MOST_KEPT_BYTES:
                kept.append((features.clone(), truth))  # a class token is a view of all tokens
            yield classified(features, truth)


def _whole_views(sizes: np.ndarray, side: int) -> tuple[np.ndarray, ...]:
    return (whole_boxes(sizes, side),)
