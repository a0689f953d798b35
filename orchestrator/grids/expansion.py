"""Expand a grid into each trial's settings, with the defaults filled in."""

import itertools
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import MISSING, dataclass, replace
from typing import Any

from trainer.data.catalogue import Source
from trainer.errors import InputError, blaming
from trainer.files import find_path
from trainer.methods import load_method
from trainer.resolution import default_settings
from trainer.settings import Settings

from ..store import Role
from ..workspace import Workspace
from .checks import MOST_TRIALS, check_count, check_draft
from .draft import NAMED, Draft
from .entries import (
    Entry,
    Values,
    only,
    takes_whole_numbers,
    typed_values,
)
from .file import Grid
from .roles import REPEATS, Origin, roles_of
from .targets import members_of, published_names, target_groups

# Holds when each of its keys has one of the values listed or, if negated, none of them.
Condition = list[tuple[str, list[Any], bool]]


@dataclass(frozen=True)
class Expansion:
    trials: dict[Settings, list[Role]]
    sources: dict[str, Source]  # by the `dataset` setting
    models: dict[str, str]  # timm ids, by the `backbone` setting
    methods: dict[str, str]  # for `load_method`, by the `method` setting


def expand(grid: Grid, workspace: Workspace) -> Expansion:
    """Seeds and targets that `--set` picks out keep the roles that they have among all."""
    own = _expand(grid, workspace)
    others = {key: value for key, value in grid.assignments.items() if key not in REPEATS}
    if others != grid.assignments and (grid.file.overrides or grid.file.search):
        with suppress(InputError):  # the file's own targets may be another data set's
            whole = _expand(replace(grid, assignments=others), workspace).trials
            if own.trials.keys() <= whole.keys():
                own = replace(own, trials={settings: whole[settings] for settings in own.trials})
    if "held_out" in grid.assignments:
        for settings, roles in own.trials.items():
            if settings.held_out not in own.sources[settings.dataset].target_groups:
                roles[:] = [r if r.get("validator") else r | Role(other_task=True) for r in roles]
    return own


def _expand(grid: Grid, workspace: Workspace) -> Expansion:
    check_draft(draft := Draft(grid, workspace))
    unbounded = (
        origin
        for source in draft.sources.values()
        for method in draft.names(draft.axes["method"])
        for origin in _expand_method(draft, source, method)
    )
    origins = list(itertools.islice(unbounded, MOST_TRIALS + 1))
    if not origins:
        raise InputError(f"{draft.grid.path}: exclude: this leaves no trial.")
    check_count(draft, len(origins))
    return Expansion(roles_of(origins, draft.grid), draft.sources, draft.models, draft.methods)


def _expand_method(draft: Draft, source: Source, name: str) -> Iterator[Origin]:
    settings_class = load_method(draft.methods[name]).settings_class()
    declared = settings_class.__dataclass_fields__

    def values_of(entry: Entry) -> list[Any]:
        values = typed_values(settings_class, entry)
        if not declared[entry.key].metadata.get("may_be_file"):
            return values
        with blaming(entry.place):
            return [value and str(find_path(value, draft.search) or value) for value in values]

    def typed(entries: Iterable[Entry]) -> dict[str, list[Any]]:
        return {
            entry.key: values_of(entry) if entry.key in declared else []
            for entry in entries
            if entry.key != "held_out"
        }

    def condition(entries: list[Entry]) -> Condition:
        targets = only("held_out", entries)
        groups = {e.key: [published_names(v, source) for v in e.values] for e in targets}
        listed: dict[str, list[Any]] = typed(entries) | groups
        for key in listed.keys() & NAMED:
            listed[key] = [each for name in listed[key] for each in draft.spellings(key, name)]
        return [(entry.key, listed[entry.key], entry.is_negated) for entry in entries]

    def with_defaults(chosen: Values) -> Values:
        model = draft.models[chosen["backbone"]]
        defaults = default_settings(draft.methods[name], source.benchmark, model, chosen)
        return defaults | source.defaults | chosen

    def overridden(chosen: Values) -> tuple[Values, Entry]:
        held_out = draft.axes["held_out"]
        for when, changes, targets in overrides:
            if _holds(when, with_defaults(chosen)):
                chosen, held_out = {**chosen, **changes}, targets or held_out
        return chosen, held_out

    def choices(values: Values) -> Iterator[Values]:
        matching = [each for when, each in searches if _holds(when, values)]
        check_count(draft, math.prod(map(len, matching)))
        for parts in itertools.product(*matching):
            yield {key: value for part in parts for key, value in part.items()}

    searches = []
    for search, (when, entries) in zip(draft.grid.file.search, draft.searches, strict=True):
        usable = {e.key: e for e in entries if e.key in declared.keys() - draft.grid.assignments}
        whole = {key for key in usable if takes_whole_numbers(settings_class, key)}
        check_count(draft, search.size)
        candidates = [
            {key: values_of(replace(usable[key], values=[each[key]]))[0] for key in each}
            for each in search.candidates(list(usable), whole)
        ]
        searches.append((condition(when), candidates))
    overrides = []
    for when, entries in draft.overrides:
        kept = [entry for entry in entries if entry.key not in draft.grid.assignments]
        changes = {key: values[0] for key, values in typed(kept).items() if values}
        overrides.append((condition(when), changes, next(only("held_out", kept), None)))
    exclusions = [condition(when) for when in draft.exclusions]
    axes = {key: values for key, values in typed(draft.axes.values()).items() if values}
    axes |= {"dataset": [source.name], "method": [name]}
    rule = draft.grid.file.selection.rule
    # The other rules pick a step by accuracies on held-out domains.
    curves = {"target_curves": True} if rule != "source" and "target_curves" in declared else {}

    for combination in itertools.product(*axes.values()):
        chosen = dict(zip(axes, combination, strict=True))
        # Overrides may choose the targets, and may also depend on the target.
        for group in target_groups(overridden(chosen)[1], source):
            edited = overridden({**chosen, "held_out": group})[0]
            for choice in choices(with_defaults(edited)):
                values = with_defaults(edited | choice | curves)
                if not any(_holds(when, values) for when in exclusions):
                    is_edited = bool(choice) or edited != {**chosen, "held_out": group}
                    with blaming(draft.grid.path):
                        settings = _construct(settings_class, values)
                        origin = Origin(settings, chosen, choice, is_edited)
                        yield from origin.with_validators(rule, source.domains)


def _construct(settings_class: type[Settings], values: Values) -> Settings:
    for key, value in values.items():
        if value is MISSING:
            raise InputError(f"{key}: {values['method']} needs this setting.")
    return settings_class(**values)


def _holds(condition: Condition, values: Values) -> bool:
    return all(
        key in values
        and ((members_of(values[key]) if key == "held_out" else values[key]) in listed)
        != is_negated
        for key, listed, is_negated in condition
    )
