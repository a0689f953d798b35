"""Which of a GPU's faster ways to take a step a trial uses. They change rounding only."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from .errors import InputError, unknown
from .methods.base import TrainedMethod
from .ranks import Ranks

SWITCH = "ORCHESTRATE_ACCELERATION"
CHOICES = ("off", "graph", "compile", "both")
MOST_COMPILED_VARIANTS = 128


@dataclass(frozen=True)
class Acceleration:
    graph: bool = False
    compile: bool = False

    @classmethod
    def choose(cls, method: TrainedMethod, ranks: Ranks) -> "Acceleration":
        choice = os.environ.get(SWITCH) or "off"
        if choice not in CHOICES:
            raise InputError(unknown(f"value of {SWITCH}", choice, CHOICES))
        if ranks.device.type != "cuda":
            return cls()
        can_replay = ranks.count == 1 and _is_same_every_step(type(method))
        return cls(can_replay and choice in ("graph", "both"), choice in ("compile", "both"))

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if not self.compile:
            return function
        # A worker goes through many backbones, stages and batch sizes, and each compiles anew.
        torch._dynamo.config.recompile_limit = MOST_COMPILED_VARIANTS
        return torch.compile(function, dynamic=False)


def _is_same_every_step(method: type[TrainedMethod]) -> bool:
    """A graph repeats no Python, so a method that counts its steps would silently go wrong.

    Ours are tested. A user's says so itself: it does not inherit the answer.
    """
    is_ours = method.__module__.startswith(f"{__package__}.methods.")
    return vars(method).get("same_every_step", is_ours)
