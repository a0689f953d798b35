"""What a machine offers, and what each trial takes of it."""

import os
from dataclasses import dataclass
from typing import Self

from trainer.errors import InputError

# One trial's small matrices keep about this many cores busy.
MOST_CPUS_PER_TRIAL = 8


@dataclass(frozen=True)
class Capacity:
    cpus: int
    gpus: int

    @classmethod
    def here(cls) -> Self:
        import torch

        usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
        return cls(len(usable) if usable else os.cpu_count() or 1, torch.cuda.device_count())


@dataclass(frozen=True)
class TrialShape:
    ranks: int
    cpus_per_rank: int
    gpus_per_rank: float

    @classmethod
    def fit(cls, capacity: Capacity, ranks: int, cpus_per_rank: int | None) -> Self:
        """One GPU a rank where there are GPUs.

        The thread count changes rounding, so it depends on the machine and never on the grid.
        """
        if 0 < capacity.gpus < ranks:
            raise InputError(f"--ranks {ranks} needs as many GPUs, and there are {capacity.gpus}.")
        if capacity.gpus:
            fair_share = min(capacity.cpus // capacity.gpus, MOST_CPUS_PER_TRIAL)
        else:
            fair_share = min(capacity.cpus, MOST_CPUS_PER_TRIAL) // ranks
        return cls(ranks, cpus_per_rank or max(fair_share, 1), 1 if capacity.gpus else 0)

    def at_once(self, capacity: Capacity) -> int:
        if self.gpus_per_rank:
            return int(capacity.gpus / (self.gpus_per_rank * self.ranks))
        return max(capacity.cpus // (self.cpus_per_rank * self.ranks), 1)
