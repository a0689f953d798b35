"""Text anchors: one unit vector per class, computed once and kept in the cache."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import normalize

from ..files import hash_value, replacing
from .weights import CLIP, find_weights

CLIP_ARCHITECTURE = "ViT-B-16-quickgelu"
ENCODERS = {"clip": f"{CLIP_ARCHITECTURE}/openai"}
TEXTS_AT_ONCE = 64


@dataclass(frozen=True)
class Prompts:
    """The texts of a set of anchors. An anchor with several texts is their mean."""

    encoder: str
    texts: tuple[tuple[str, ...], ...]

    @cached_property
    def key(self) -> str:
        return hash_value([ENCODERS[self.encoder], self.texts])


def load_anchors(key: str, cache: Path) -> Tensor:
    return load_file(_path(key, cache))["anchors"]


def save_anchors(anchors: Tensor, key: str, cache: Path) -> None:
    with replacing(_path(key, cache)) as scratch:
        save_file({"anchors": anchors}, scratch)


@torch.no_grad()
def ensure_anchors(prompts: Prompts, cache: Path) -> None:
    """Fill the cache. This is the only place that needs a text encoder."""
    if _path(prompts.key, cache).exists():
        return
    model, tokenize = _clip(cache)
    tokens = tokenize([text for texts in prompts.texts for text in texts])
    embedded = torch.cat([model.encode_text(part) for part in tokens.split(TEXTS_AT_ONCE)])
    per_anchor = normalize(embedded).split([len(texts) for texts in prompts.texts])
    save_anchors(normalize(torch.stack([each.mean(0) for each in per_anchor])), prompts.key, cache)


@lru_cache(maxsize=1)
def _clip(cache: Path) -> tuple[Any, Any]:
    import open_clip

    # One file holds both of CLIP's towers.
    weights = find_weights(CLIP, cache, download=True)
    assert weights is not None
    model = open_clip.create_model(CLIP_ARCHITECTURE, pretrained=weights.path)
    return model.eval(), open_clip.get_tokenizer(CLIP_ARCHITECTURE)


def _path(key: str, cache: Path) -> Path:
    return cache / "anchors" / f"{key}.safetensors"
