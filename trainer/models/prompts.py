"""The texts that stand for each class: a template, an ensemble of them, or descriptions."""

import runpy
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

from ..errors import InputError, blaming
from ..settings import CLASS_SLOT, PromptSettings
from .anchors import Prompts
from .descriptions import describe_classes

# The subset of CLIP's ImageNet templates that its authors recommend, and RISE uses.
SEVEN_TEMPLATES = (
    "itap of a {class}.",
    "a bad photo of the {class}.",
    "a origami {class}.",
    "a photo of the large {class}.",
    "a {class} in a video game.",
    "art of the {class}.",
    "a photo of the small {class}.",
)


def class_prompts(settings: PromptSettings, class_names: Sequence[str]) -> Prompts:
    if settings.encoder == "random":  # each text seeds one vector
        texts = tuple((f"{settings.seed} {index}",) for index in range(len(class_names)))
        return Prompts("random", texts)
    if settings.descriptions:
        with blaming("descriptions"):
            return Prompts(settings.encoder, describe_classes(settings.descriptions, class_names))
    return _filled(settings.encoder, settings.prompt, tuple(class_names))


@lru_cache  # most of a grid's trials share their prompts, and hashing an ensemble takes a while
def _filled(encoder: str, prompt: str, class_names: tuple[str, ...]) -> Prompts:
    is_seven = prompt == "imagenet7"
    templates = SEVEN_TEMPLATES if is_seven else _imagenet() if prompt == "imagenet" else (prompt,)
    texts = tuple(
        tuple(template.replace(CLASS_SLOT, name) for template in templates) for name in class_names
    )
    return Prompts(encoder, texts, raw_mean=is_seven)  # as RISE averages them


@cache
def _imagenet() -> tuple[str, ...]:
    """CLIP's 80 templates, from open_clip's file of them: importing the package takes seconds."""
    package = find_spec("open_clip")
    if package is None or package.origin is None:
        raise InputError("prompt: `imagenet` needs the open_clip_torch package.")
    metadata = runpy.run_path(str(Path(package.origin).with_name("zero_shot_metadata.py")))
    return tuple(template(CLASS_SLOT) for template in metadata["OPENAI_IMAGENET_TEMPLATES"])
