"""Work out each trial's `Role`, so that reports can group trials without loading methods."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

from trainer.common.files import hash_value
from trainer.errors import InputError
from trainer.held_out import DOMAIN_KEYS, HeldOut, task_of
from trainer.settings import AnchorSettings, OpenSetSettings, PromptSettings, Settings, taken_over

from .file import Grid
from .search import Rule
from .trials import Role

REPEATS = ("seed", *DOMAIN_KEYS)  # these repeat an experiment; other settings make a new one


@dataclass(frozen=True)
class Origin:
    """A trial, and how the grid arrived at it."""

    settings: Settings
    chosen: dict[str, Any]  # the values from the axes and `settings`
    choice: dict[str, Any]  # the values from searches
    is_edited: bool  # by an override or a search
    domains: Sequence[str] = ()  # set only for leave-one-domain-out selection
    is_validator: bool = False  # an extra run that serves only that selection

    def with_validators(self, rule: Rule, domains: Sequence[str]) -> Iterator[Self]:
        """This trial and, for leave-one-domain-out, one more for each source that is left out."""
        if rule != "leave_one_out":
            yield self
            return
        targets = self.settings.held_out
        sources = self.settings.source_names(domains)
        domains = [domain for domain in domains if domain in (*sources, *targets)]
        if len(sources) < 2:
            raise InputError("selection.rule: leave_one_out needs at least two source domains.")
        yield replace(self, domains=domains)
        for source in sources:
            held_out = HeldOut(domain for domain in domains if domain in (*targets, source))
            settings = replace(self.settings, held_out=held_out)
            yield replace(self, settings=settings, is_validator=True)


def roles_of(origins: list[Origin], grid: Grid) -> dict[Settings, list[Role]]:
    """Each distinct trial, in order. A trial that two points of the grid share has two roles."""
    roles: dict[Settings, list[Role]] = {origin.settings: [] for origin in origins}
    points: dict[str, dict[str, list[Origin]]] = defaultdict(lambda: defaultdict(list))
    for origin in origins:
        if origin.is_validator:
            _add(roles[origin.settings], {"validator": True})
        else:
            point = {k: v for k, v in origin.chosen.items() if k not in ("dataset", *REPEATS)}
            points[repr(sorted(point.items()))][origin.settings.dataset].append(origin)
    edits = [grid.digest, [key for key in grid.edited_keys if key in grid.assignments]]
    conditions = [rule.when for rule in grid.file.overrides + grid.file.search]
    may_edit_others = "dataset" in grid.assignments and any("dataset" in c for c in conditions)
    for name, by_dataset in points.items():
        # A point that no override or search edits gets the same family in every grid.
        is_edited = any(origin.is_edited for group in by_dataset.values() for origin in group)
        family = hash_value([name, edits if is_edited or may_edit_others else None])
        for members in by_dataset.values():
            shared = Role(family=family) | _variation(members)
            for origin in members:
                role = shared.copy()
                if origin.choice:
                    role |= Role(choice=origin.choice, scope=grid.file.selection.per)
                if origin.domains:
                    role["domains"] = list(origin.domains)
                _add(roles[origin.settings], role)
    return roles


@lru_cache
def own_settings(kind: type[Settings]) -> list[str]:
    """Of the names that reports interpret, those to which a method gives its own meaning."""
    from trainer.methods.context import ContextSettings

    families = {
        ContextSettings: {"context_size"},
        PromptSettings: {"prompt", "descriptions"},
        AnchorSettings: {"anchors"},
        OpenSetSettings: {"open_set", "known_classes"},
    }
    own = taken_over(kind, ("epochs", "wise_ft", "weights", "augmentation"))
    for family, names in families.items():
        if not issubclass(kind, family):
            own |= names & kind.__dataclass_fields__.keys()
    return sorted(own)


def respelled(roles: list[Role], settings: Settings, same_as: Settings) -> list[Role]:
    """`roles`, adapted for the trial `same_as`, whose settings differ but give the same id."""
    if (settings.dataset, settings.backbone) != (same_as.dataset, same_as.backbone):
        return []  # two names for one data set or backbone would count twice in an average
    spelling = {k: v for k, v in vars(settings).items() if v != vars(same_as).get(k)}
    return [role | Role(spelling=spelling) for role in roles]


def _variation(members: list[Origin]) -> Role:
    """Which settings differ among one point's trials, and a hash of the values that they take."""
    rows = [vars(origin.settings) for origin in members]
    keys = (key for key in rows[0] if key not in REPEATS)
    varied = [key for key in keys if any(row[key] != rows[0][key] for row in rows)]
    if not varied:
        return {}
    taken = defaultdict(set)
    for row in rows:
        taken[repr(task_of(row))].add(repr([row[key] for key in varied]))
    by_target = {target: sorted(values) for target, values in taken.items()}
    first, *others = by_target.values()
    # If all targets have the same values, hash them once, so that adding a target keeps the hash.
    values = first if all(other == first for other in others) else by_target
    return {"varied": varied, "pool": hash_value(values)}


def _add(roles: list[Role], role: Role) -> None:
    if role not in roles:
        roles.append(role)
