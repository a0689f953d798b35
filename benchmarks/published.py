"""Trials with published weights and real text anchors, without a grid or Ray."""

import tempfile
from pathlib import Path
from typing import Any

from trainer.models.anchors import ensure_anchors
from trainer.spec import TrialSpec

from .synthetic import direct_spec

CACHE = Path(tempfile.gettempdir()) / "anchorbench-published"


def published_spec(
    root: Path, cache: Path, method: str, backbone: str, target: str, **chosen: Any
) -> TrialSpec:
    """Downloads whatever weights are not cached."""
    chosen |= {"pretrained": True, "held_out": (target,)}
    spec, all_prompts = direct_spec(root.resolve(), cache, method, backbone, **chosen)
    for prompts in all_prompts:
        ensure_anchors(prompts, cache)
    return spec
