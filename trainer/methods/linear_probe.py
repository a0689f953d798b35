"""A linear head on a frozen backbone."""

from dataclasses import dataclass
from typing import Any

from .erm import ERM, ERMSettings


@dataclass(frozen=True, kw_only=True)
class LinearProbeSettings(ERMSettings):
    @property
    def frozen_steps(self) -> int:
        return self.steps


class LinearProbe(ERM):
    settings: LinearProbeSettings

    @classmethod
    def defaults(cls, benchmark: str | None, model: str) -> dict[str, Any]:
        """Adam's usual rate: the paper gives none. The head takes `lr`."""
        return {"lr": 1e-3}
