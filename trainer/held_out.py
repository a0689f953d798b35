"""The domains that a trial holds out, and those that it trains on."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

DOMAIN_KEYS = ("held_out", "sources")  # the settings whose value is a group of domains
ARROW = "→"
REST = "rest"  # as `held_out`: every domain that is not a source, scored by one trial


class HeldOut(tuple[str, ...]):
    """Domains that a trial holds out together, or trains on, in the data set's order.

    JSON stores it as a list. As text, in tables and messages, it reads `autumn+rock`.
    """

    __slots__ = ()

    def __str__(self) -> str:
        return "+".join(self)


class Transfer(HeldOut):
    """Held-out domains, with the sources that the grid named for them: `amazon→webcam`.

    It equals no group with other sources, so whatever reports keep apart by target, they also
    keep apart by source.
    """

    sources: HeldOut

    def __new__(cls, targets: Iterable[str], sources: Iterable[str] = ()) -> Self:
        made = super().__new__(cls, targets)
        made.sources = HeldOut(sources)
        return made

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Transfer) and (*self, self.sources) == (*other, other.sources)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((*self, self.sources))

    def __str__(self) -> str:
        return f"{self.sources}{ARROW}{super().__str__()}"

    __repr__ = __str__


def task_of(settings: Mapping[str, Any]) -> HeldOut:
    """A trial's targets, as a `Transfer` if its sources are named."""
    targets = HeldOut(settings["held_out"])
    named = source_names(settings, settings.get("sources") or ())
    return Transfer(targets, named) if named else targets


def named_sources(task: HeldOut) -> HeldOut:
    """Empty if the trial trains on every other domain."""
    return task.sources if isinstance(task, Transfer) else HeldOut()


def source_names(settings: Mapping[str, Any], domains: Iterable[str]) -> list[str]:
    """Which of `domains` a trial trains on. Leave-one-domain-out may hold out a named source."""
    named, targets = settings.get("sources"), settings["held_out"]
    return [name for name in domains if name not in targets and (not named or name in named)]


def settings_from_json(stored: dict[str, Any]) -> dict[str, Any]:
    """Settings that were read from a file, with their groups of domains as `HeldOut` again."""
    return stored | _groups_as(HeldOut, stored)


def flat_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Settings as one row of a table, with their groups of domains as text."""
    return settings | _groups_as("+".join, settings)


def _groups_as(convert: Any, settings: dict[str, Any]) -> dict[str, Any]:
    keys = DOMAIN_KEYS if "sources" in settings else ("held_out",)
    return {key: convert(settings[key]) for key in keys}
