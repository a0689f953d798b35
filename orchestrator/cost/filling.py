"""How many trials can share a GPU, by what similar ones used. No torch or Ray here."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from trainer.common.files import hash_value, read_json
from trainer.training.acceleration.shape import NOT_IN_THE_STEP

from ..results.store import Store

if TYPE_CHECKING:
    from .savings import Job

# Each worker costs a start-up and a CUDA context, and gains less than the one before it.
MOST_AT_ONCE = 4
# Processes take turns on a GPU, so only its idle time can be gained.
MOST_BUSY = 0.9
MOST_MEMORY = 0.8
RECORD = "gpu-sharing-{lane}.json"  # in a launch's folder
# These count besides the step's switches. Other numbers, which searches vary, matter little.
SIZES = (
    *("dataset", "backbone", "method", "combine", "image_size", "steps", "eval_every"),
    *("finetune_blocks", "freeze_backbone_steps", "lp_ft"),
)


@dataclass(frozen=True)
class Room:
    """What a host has for each of its GPUs."""

    cores: float
    host_bytes: float
    reserved_cores: int = 0  # for each trial, if the user has said

    def holds(self, load: dict[str, float]) -> int:
        """How many trials fit if each has this `Load`."""
        shares = (
            load["busy"] / MOST_BUSY,
            load["gpu_memory"] / MOST_MEMORY,
            max(load["cores"], self.reserved_cores) / self.cores,
            load["host_bytes"] / self.host_bytes / MOST_MEMORY,
        )
        return max(math.floor(1 / max(*shares, 1 / MOST_AT_ONCE)), 1)


def kind_of(settings: dict[str, Any]) -> str:
    """A hash shared by trials that load a GPU alike, if their batches are alike."""
    switches = {
        name: value
        for name, value in settings.items()
        if isinstance(value, str | bool) and name not in NOT_IN_THE_STEP
    }
    return hash_value([switches, list(map(settings.get, SIZES))])


class Measurements:
    def __init__(self) -> None:
        self.by_kind: dict[str, dict[int, int]] = defaultdict(dict)  # trials at once, by batch

    @classmethod
    def stored_in(cls, store: Store) -> Self:
        """The latest of each. They come from other jobs and cards, so a run does not use them."""
        found = cls()
        paths = sorted(store.root.glob(f"launches/*/{RECORD.format(lane='*')}"))
        for path in paths:
            for kind, counts in read_json(path).items():
                found.by_kind[kind] |= {int(batch): count for batch, count in counts.items()}
        return found

    def note(self, settings: dict[str, Any], count: int) -> None:
        self.by_kind[kind_of(settings)][_batch(settings)] = count

    def at_once(self, settings: dict[str, Any]) -> int | None:
        """As for the nearest measured batch that is no smaller, if there is one."""
        counts = self.by_kind.get(kind_of(settings), {})
        larger = [batch for batch in counts if batch >= _batch(settings)]
        return counts[min(larger)] if larger else None


def describe_filling(jobs: list[Job], store: Store) -> list[str]:
    found = Measurements.stored_in(store)
    counts = [(found.at_once(trial.settings), work.units) for trial, work in jobs]
    parts = []
    if light := [(count, units) for count, units in counts if count and count > 1]:
        saved = 1 - sum(units / count for count, units in light) / sum(units for _, units in light)
        parts.append(
            f"{len(light):,} of these left a GPU mostly idle in an earlier run, so up to "
            f"{max(light)[0]} will share one. That saves up to {saved:.0%} of their time below."
        )
    if unknown := sum(count is None for count, _ in counts):
        parts.append(
            f"{unknown:,} trials are of a kind that no run has measured. They will share a GPU if "
            "the first ones leave it mostly idle."
        )
    return [f"Filling GPUs: {' '.join(parts)}"] if parts else []


def _batch(settings: dict[str, Any]) -> int:
    return settings.get("batch_per_domain", 0)
