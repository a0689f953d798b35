"""From texts to embeddings. The libraries behind the encoders are imported only when used."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from .weights import CLIP, find_hub_file, find_weights

CLIP_ARCHITECTURE = "ViT-B-16-quickgelu"
RANDOM_WIDTH = 512
ENCODERS = {
    "clip": f"{CLIP_ARCHITECTURE}/openai",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
    "random": f"gaussian/{RANDOM_WIDTH}",
}
SENTENCE_MODEL_FILES = (
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "model.safetensors",
)
TEXTS_AT_ONCE = 64

Encoder = Callable[[list[str]], Tensor]


@torch.no_grad()
def embed_texts(encoder: str, texts: Sequence[str], cache: Path) -> Tensor:
    """`(texts, width)`, at whatever length the encoder gives."""
    embed, starts = _load(encoder, cache), range(0, len(texts), TEXTS_AT_ONCE)
    return torch.cat([embed(list(texts[start : start + TEXTS_AT_ONCE])) for start in starts])


@lru_cache(maxsize=1)
def _load(encoder: str, cache: Path) -> Encoder:
    if encoder == "random":
        return _random
    return _clip(cache) if encoder == "clip" else _sentence_model(encoder)


def _random(texts: list[str]) -> Tensor:
    rows = [np.random.RandomState(list(text.encode())).randn(RANDOM_WIDTH) for text in texts]
    return torch.from_numpy(np.stack(rows)).float()


def _clip(cache: Path) -> Encoder:
    import open_clip

    # One file holds both of CLIP's towers.
    weights = find_weights(CLIP, cache, download=True)
    assert weights is not None
    model = open_clip.create_model(CLIP_ARCHITECTURE, pretrained=weights.path).eval()
    tokenizer = open_clip.get_tokenizer(CLIP_ARCHITECTURE)
    positions, mask = model.positional_embedding.data, model.attn_mask
    del model.visual

    def embed(texts: list[str]) -> Tensor:
        lengths = [len(tokenizer.encode(text)) + 2 for text in texts]  # with start and end marks
        _check_lengths("clip", texts, lengths, len(positions))
        # Attention is causal, so the padding up to 77 tokens changes nothing but the time taken.
        longest = max(lengths)
        model.positional_embedding.data = positions[:longest]
        model.attn_mask = mask[:longest, :longest]
        return model.encode_text(tokenizer(texts)[:, :longest])

    return embed


def _sentence_model(encoder: str) -> Encoder:
    """Sentence-Transformers' embedding: the mean over a text's tokens."""
    from transformers import AutoModel, AutoTokenizer

    for name in SENTENCE_MODEL_FILES:
        path = find_hub_file(ENCODERS[encoder], (name,), download=True)
    assert path is not None
    tokenizer = AutoTokenizer.from_pretrained(path.parent)
    model = AutoModel.from_pretrained(path.parent).eval()

    def embed(texts: list[str]) -> Tensor:
        tokens = tokenizer(texts, padding=True, return_tensors="pt")
        present = tokens["attention_mask"][..., None]
        _check_lengths(encoder, texts, present.sum(dim=(1, 2)).tolist(), tokenizer.model_max_length)
        return (model(**tokens).last_hidden_state * present).sum(dim=1) / present.sum(dim=1)

    return embed


def _check_lengths(encoder: str, texts: list[str], lengths: list[int], most: int) -> None:
    for text, length in zip(texts, lengths, strict=True):
        if length > most:
            raise InputError(
                f"the {encoder} text encoder reads {most} tokens, and the text that starts "
                f"{text[:50]!r} has {length}. Shorten it, or split it into a list of descriptions."
            )
