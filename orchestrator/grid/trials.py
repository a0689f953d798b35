"""A row of an expanded grid: a trial's settings, its id, and the part that it plays in the grid."""

from dataclasses import dataclass, field
from typing import Any, TypedDict

from trainer.held_out import flat_settings


class Entrant(TypedDict):
    """A trial's part in successive halving."""

    contest: str  # shared by the trials among which one winner is chosen
    candidate: int  # its position in the search. A candidate has a trial for each seed and target.
    factor: int
    steps: list[int | None]  # where each round judges it, or None if it sits that round out
    after: int  # validations up to this step do not count


class Role(TypedDict, total=False):
    """How a trial came about in its grid. Reports use it to decide which trials to average."""

    family: str  # shared by all data sets, targets and seeds of one point of the grid
    varied: list[str]  # settings that the grid searches, or overrides by target or seed
    pool: str  # a hash of the values that the `varied` settings take
    choice: dict[str, Any]  # the values of this candidate of a search
    scope: str  # the grid's `selection.per`: which trials must share one winner
    halving: Entrant
    stopped_at: int  # the step at which this candidate lost a round. This is never stored.
    domains: list[str]  # the data set's domains, if the grid has leave-one-domain-out runs
    validator: bool  # this is such a run: it helps to select, and is not reported itself
    spelling: dict[str, Any]  # other settings in the grid that resolve to the same id
    domain_count: int  # how many domains the data set has
    is_release: bool  # the data is a known release of a benchmark. Unset if it was not on disk.
    other_task: bool  # `--set` chose a target that `held_out: each` does not have
    own_settings: list[str]  # of a user's method, named like a setting that reports interpret


@dataclass(frozen=True)
class PlannedTrial:
    id: str | None  # None if it cannot be computed, as when the data or weights are absent
    settings: dict[str, Any]
    roles: list[Role] = field(default_factory=list)
    reason: str = ""  # why the trial has to run again, if it does. This is never stored.

    @property
    def shared_settings(self) -> dict[str, Any]:
        """Without those that mean something else in a user's method, such as its own `epochs`."""
        own = self.roles[0].get("own_settings") if self.roles else None
        return {k: v for k, v in self.settings.items() if k not in own} if own else self.settings

    @property
    def entrants(self) -> list[Entrant]:
        return [role["halving"] for role in self.roles if "halving" in role]

    @property
    def stopped_at(self) -> int:
        """After `with_losers_marked`: the last step that the grid needs, or 0 if it needs all."""
        steps = [role.get("stopped_at", 0) for role in self.roles]
        return max(steps, default=0) if all(steps) else 0

    @property
    def label(self) -> str:
        return "{dataset} {backbone} {method} {sources}→{held_out} seed {seed}".format_map(
            {"sources": ""} | flat_settings(self.settings)
        )
