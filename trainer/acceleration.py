"""Which of a GPU's faster ways to take a step a trial uses. They change rounding only."""

import os
from dataclasses import dataclass

from .errors import InputError, unknown
from .hardware import Precision
from .methods.base import TrainedMethod
from .ranks import Ranks

SWITCH = "ORCHESTRATE_ACCELERATION"
CHOICES = ("auto", "graph", "compile", "off")
# Compiling takes a worker about as long as it saves on this many images.
IMAGES_THAT_PAY_FOR_COMPILING = 200_000


@dataclass(frozen=True)
class Acceleration:
    graph: bool = False
    compile: bool = False

    @classmethod
    def choose(
        cls, method: TrainedMethod, ranks: Ranks, precision: Precision, images: int
    ) -> "Acceleration":
        """`images` is how many the trial will train on."""
        choice = os.environ.get(SWITCH) or "auto"
        if choice not in CHOICES:
            raise InputError(unknown(f"value of {SWITCH}", choice, CHOICES))
        if ranks.device.type != "cuda" or choice == "off":
            return cls()
        pays = precision.name == "bf16" and images / ranks.count >= IMAGES_THAT_PAY_FOR_COMPILING
        return cls(
            graph=ranks.count == 1 and _can_be_replayed(type(method)),
            compile=choice == "compile" or (choice == "auto" and pays),
        )


def _can_be_replayed(method: type[TrainedMethod]) -> bool:
    """A graph repeats no Python, so a method that counts its steps would silently go wrong.

    Ours are tested. A user's says so itself: it does not inherit the answer.
    """
    is_ours = method.__module__.startswith(f"{__package__}.methods.")
    return vars(method).get("same_every_step", is_ours)
