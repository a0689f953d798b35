"""Validation images' embeddings, kept at each validation for `store_embeddings`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save
from torch.nn.functional import normalize

from .data.batches import stack_pixels
from .data.render import render
from .data.splits import Subset
from .data.views import whole_boxes
from .evaluation import IMAGES_AT_ONCE, Evaluator
from .files import replacing

MOST_IMAGES = 4096


@torch.no_grad()
def store_embeddings(evaluator: Evaluator, subsets: Sequence[Subset], path: Path) -> None:
    """Write unit embeddings and labels of the same images every time. Every rank calls this.

    The file is on disk before any checkpoint of its step, so a resumed trial lacks none.
    """
    method, ranks = evaluator.method, evaluator.ranks
    # A publisher's list is sorted by class. Any other split has shuffled its rows.
    shuffled = np.random.RandomState(0).permutation if method.settings.official_split else np.array
    picks = [
        (evaluator.open_images(subset.domain), row, subset.domain.labels[row])
        for subset in subsets
        for row in shuffled(subset.rows)[: MOST_IMAGES // len(subsets)]
    ]
    share, at_once, parts = ranks.share(len(picks)), IMAGES_AT_ONCE[ranks.device.type], []
    for start in range(0, len(share), at_once):
        batch = [picks[at] for at in share[start : start + at_once]]
        pixels = stack_pixels([images.pixels[row] for images, row, _ in batch], ranks.device)
        sizes = np.stack([images.sizes[row] for images, row, _ in batch])
        boxes = torch.from_numpy(whole_boxes(sizes, pixels.shape[-1])).to(ranks.device)
        rendered = render(pixels.to(ranks.device), boxes, None, method.settings.image_size)
        with evaluator.precision.autocast():
            parts.append(normalize(method.representation(rendered).float()))
    embeddings = ranks.gather(torch.cat(parts), len(picks))
    if ranks.leads:
        labels = torch.tensor([label for *_, label in picks])
        with replacing(path) as scratch:
            scratch.write_bytes(save({"embeddings": embeddings.half().cpu(), "labels": labels}))
