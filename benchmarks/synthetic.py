"""Generated images and trials that need only `trainer`: no network, Ray or text encoder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import normalize

from trainer.data.catalogue import locate, read_dataset
from trainer.methods import load_method
from trainer.models.anchors import save_anchors
from trainer.models.weights import Weights, resolve_model
from trainer.resolution import default_settings, make_spec
from trainer.spec import TrialSpec

ANCHOR_WIDTH = 512
DRAWN_SIDE = 32


def write_images(
    root: Path,
    domains: Sequence[str] = ("art", "photo", "sketch"),
    classes: Sequence[str] = ("cat", "dog", "horse"),
    per_class: int = 10,
    size: tuple[int, int] = (40, 32),
    suffix: str = "png",
    seed: int = 0,
) -> Path:
    """A learnable data set: a class is stripes at an angle, and a domain is a tint."""
    rng = np.random.default_rng(seed)
    down, across = np.mgrid[:DRAWN_SIDE, :DRAWN_SIDE]
    angles = np.linspace(0, np.pi / 2, len(classes))  # a flip turns no class into another
    for domain in domains:
        tint = rng.uniform(0, 40, 3)
        for name, angle in zip(classes, angles, strict=True):
            (root / domain / name).mkdir(parents=True, exist_ok=True)
            stripes = np.sin(across * np.cos(angle) + down * np.sin(angle)) > 0
            cells = 160 * stripes[..., None] + tint
            for index in range(per_class):
                noisy = Image.fromarray((cells + rng.uniform(0, 55, cells.shape)).astype(np.uint8))
                noisy.resize(size).save(root / domain / name / f"{index:04}.{suffix}")
    return root


def offline_spec(root: Path, cache: Path, method: str, backbone: str, **chosen: Any) -> TrialSpec:
    """A trial with random weights, teachers and anchors. It holds out the last domain."""
    source = locate(str(root), root.parent)
    dataset = read_dataset(source, cache)
    named: dict[str, Any] = {"dataset": str(root), "backbone": backbone, "method": method}
    model = resolve_model(backbone, cache)
    values = default_settings(method, source.benchmark, model, chosen) | named
    values |= {"pretrained": False, "held_out": source.domains[-1:]} | chosen
    settings = load_method(method).settings_class()(**values)

    def random_weights(name: str, _pretrained: bool) -> Weights:
        return Weights(resolve_model(name, cache))

    made = make_spec(method, settings, dataset, dataset.save(cache), random_weights, cache)
    assert made is not None
    spec, all_prompts = made
    for prompts in all_prompts:
        generator = torch.Generator().manual_seed(0)
        anchors = torch.randn(len(prompts.texts), ANCHOR_WIDTH, generator=generator)
        save_anchors(normalize(anchors), prompts.key, cache)
    return spec
