"""Check a grid and expand it into each trial's settings, with the defaults filled in."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import MISSING, dataclass, fields, replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any

from trainer.data.benchmarks import find_benchmark
from trainer.data.catalogue import DATASET_NAMES, Source, locate
from trainer.errors import InputError, blaming, unknown
from trainer.files import find_path
from trainer.methods import METHODS, load_method, locate_method
from trainer.models.weights import resolve_model
from trainer.resolution import default_settings
from trainer.settings import Settings

from .entries import (
    Entry,
    Values,
    conditions_of,
    entries_of,
    only,
    takes_whole_numbers,
    typed_values,
)
from .grid import Grid
from .roles import Origin, roles_of
from .store import Role
from .workspace import Workspace

MOST_TRIALS = 100_000
EACH = "each"
NAMED = ("dataset", "backbone", "method")

# Holds when each of its keys has one of the values listed or, if negated, none of them.
Condition = list[tuple[str, list[Any], bool]]


@dataclass(frozen=True)
class Expansion:
    trials: dict[Settings, list[Role]]
    sources: dict[str, Source]  # by the `dataset` setting
    models: dict[str, str]  # timm ids, by the `backbone` setting
    methods: dict[str, str]  # for `load_method`, by the `method` setting


def expand(grid: Grid, workspace: Workspace) -> Expansion:
    return _Expander(grid, workspace).expand()


class _Expander:
    def __init__(self, grid: Grid, workspace: Workspace) -> None:
        self.grid = grid
        self.workspace = workspace
        self.search = [Path.cwd(), grid.path.parent]
        file, origin = grid.file, f"{grid.path}: "
        self.assigned = entries_of(grid.assignments, "--set ")
        self.in_file = [
            *entries_of(file.settings, f"{origin}settings.", single=True),
            *entries_of(file.grid, f"{origin}grid."),
        ]
        self.axes = {entry.key: entry for entry in (*self.in_file, *self.assigned)}
        self.axes.setdefault("held_out", Entry("held_out", [EACH], f"{origin}grid.held_out"))
        self.overrides = [
            (
                conditions_of(override.when, f"{origin}overrides[{at}].when."),
                entries_of(override.set, f"{origin}overrides[{at}].set.", single=True),
            )
            for at, override in enumerate(file.overrides)
        ]
        self.exclusions = [
            conditions_of(when, f"{origin}exclude[{at}].") for at, when in enumerate(file.exclude)
        ]
        self.searches = [
            (
                conditions_of(search.when, f"{origin}search[{at}].when."),
                entries_of(search.outline(), f"{origin}search[{at}].over."),
            )
            for at, search in enumerate(file.search)
        ]
        self.conditions = [when for when, _ in self.overrides + self.searches] + self.exclusions
        self.changes = [entry for _, each in self.overrides + self.searches for entry in each]

    def expand(self) -> Expansion:
        self._check_keys_required()
        self._check_size()
        self._check_keys_known()
        self._check_conditions()
        unbounded = (
            origin
            for source in self.sources.values()
            for method in self._names(self.axes["method"])
            for origin in self._expand_method(source, method)
        )
        origins = list(itertools.islice(unbounded, MOST_TRIALS + 1))
        if not origins:
            raise InputError(f"{self.grid.path}: exclude: this leaves no trial.")
        self._check_count(len(origins))
        return Expansion(roles_of(origins, self.grid), self.sources, self.models, self.methods)

    @cached_property
    def sources(self) -> dict[str, Source]:
        entry = self.axes["dataset"]
        names = self._names(entry)
        with blaming(entry.place):
            return {name: locate(name, self.workspace.data, self.search) for name in names}

    @cached_property
    def models(self) -> dict[str, str]:
        models = {}
        for entry in only("backbone", [self.axes["backbone"], *self.changes]):
            for name in self._names(entry):
                with blaming(entry.place):
                    models[name] = resolve_model(name, self.workspace.cache)
        return models

    @cached_property
    def methods(self) -> dict[str, str]:
        """A method that `--set` replaces still counts: the file's settings were written for it."""
        methods = {}
        for entry in only("method", self.in_file + self.assigned):
            for name in self._names(entry):
                with blaming(entry.place):
                    methods[name] = locate_method(name, self.search, self.workspace.cache)
                    load_method(methods[name])
        return methods

    def _names(self, entry: Entry) -> list[str]:
        return list(dict.fromkeys(typed_values(Settings, entry)))

    def _spellings(self, key: str, name: str) -> list[str]:
        """What the grid calls the thing that a condition names: `pacs` may be there as a path."""
        meanings: dict[str, Any]
        if key == "dataset":
            meanings = {each: source.benchmark for each, source in self.sources.items()}
            meant = benchmark.name if (benchmark := find_benchmark(name)) else name
        elif key == "backbone":
            meanings, meant = self.models, resolve_model(name, self.workspace.cache)
        else:
            meanings, meant = self.methods, locate_method(name, self.search, self.workspace.cache)
        return [name] if name in meanings else [k for k, v in meanings.items() if v == meant]

    def _check_keys_required(self) -> None:
        for key in NAMED:
            if key not in self.axes:
                for typed in get_close_matches(key, self.axes, n=1):
                    raise InputError(f"{self.axes[typed].place}: {unknown('key', typed, [key])}")
                raise InputError(f"{self.grid.path}: grid.{key}: this key is required.")
        for entry in self.changes:
            if entry.key in ("dataset", "method"):
                raise InputError(f"{entry.place}: an override cannot change this. Use `exclude`.")

    def _check_size(self) -> None:
        others = (e for key, e in self.axes.items() if key not in ("dataset", "held_out"))
        per_target = math.prod(len(entry.values) for entry in others)
        self._check_count(per_target)
        held_out = self.axes["held_out"]
        self._check_count(per_target * len(held_out.values))
        if held_out.values == [EACH]:
            targets = sum(len(source.target_groups) for source in self.sources.values())
        else:
            targets = len(held_out.values) * len(self.sources)
        self._check_count(per_target * targets)

    def _check_count(self, count: int) -> None:
        if count > MOST_TRIALS:
            raise InputError(
                f"{self.grid.path}: grid: at least {count:,} trials, over the limit of "
                f"{MOST_TRIALS:,}. Split it into several grids."
            )

    def _check_keys_known(self) -> None:
        classes = [load_method(each).settings_class() for each in self.methods.values()]
        known = {declared.name for each in classes for declared in fields(each)}
        conditions = itertools.chain(*self.conditions)
        for entry in (*self.in_file, *self.assigned, *self.changes, *conditions):
            if entry.key not in known:
                raise InputError(f"{entry.place}: {_unknown_setting(entry.key, known)}")
            for each in classes:
                if entry.key != "held_out" and entry.key in each.__dataclass_fields__:
                    typed_values(each, entry)

    def _check_conditions(self) -> None:
        """A misspelt name would match nothing, and so change nothing, in silence."""
        for condition in self.conditions:
            named = (e.values for e in only("dataset", condition) if not e.is_negated)
            datasets = next(named, self.sources)
            sources = [self.sources[s] for n in datasets for s in self._spellings("dataset", n)]
            for entry in condition:
                with blaming(entry.place):
                    self._check_condition(entry, sources)

    def _check_condition(self, entry: Entry, sources: list[Source]) -> None:
        listed = [v for each in only(entry.key, self.in_file + self.assigned) for v in each.values]
        for value in entry.values:
            names = [*listed, *DATASET_NAMES]
            if entry.key == "dataset" and value not in names and not find_benchmark(value):
                raise InputError(unknown("data set", value, names))
            if entry.key == "method":
                locate_method(str(value), self.search, self.workspace.cache)
            if entry.key == "backbone":
                resolve_model(str(value), self.workspace.cache)
            if entry.key == "held_out" and sources and "dataset" not in self.grid.assignments:
                _group(value, sources)

    def _expand_method(self, source: Source, name: str) -> Iterator[Origin]:
        settings_class = load_method(self.methods[name]).settings_class()
        declared = settings_class.__dataclass_fields__

        def values_of(entry: Entry) -> list[Any]:
            values = typed_values(settings_class, entry)
            if not declared[entry.key].metadata.get("may_be_file"):
                return values
            with blaming(entry.place):
                return [value and str(find_path(value, self.search) or value) for value in values]

        def typed(entries: Iterable[Entry]) -> dict[str, list[Any]]:
            return {
                entry.key: values_of(entry) if entry.key in declared else []
                for entry in entries
                if entry.key != "held_out"
            }

        def condition(entries: list[Entry]) -> Condition:
            targets = only("held_out", entries)
            groups = {e.key: [_published(v, source) for v in e.values] for e in targets}
            listed: dict[str, list[Any]] = typed(entries) | groups
            for key in listed.keys() & NAMED:
                listed[key] = [each for name in listed[key] for each in self._spellings(key, name)]
            return [(entry.key, listed[entry.key], entry.is_negated) for entry in entries]

        def with_defaults(chosen: Values) -> Values:
            model = self.models[chosen["backbone"]]
            return default_settings(self.methods[name], source.benchmark, model, chosen) | chosen

        def overridden(chosen: Values) -> tuple[Values, Entry]:
            held_out = self.axes["held_out"]
            for when, changes, targets in overrides:
                if _holds(when, with_defaults(chosen)):
                    chosen, held_out = {**chosen, **changes}, targets or held_out
            return chosen, held_out

        def choices(values: Values) -> Iterator[Values]:
            matching = [each for when, each in searches if _holds(when, values)]
            self._check_count(math.prod(map(len, matching)))
            for parts in itertools.product(*matching):
                yield {key: value for part in parts for key, value in part.items()}

        searches = []
        for search, (when, entries) in zip(self.grid.file.search, self.searches, strict=True):
            usable = {e.key: e for e in entries if e.key in declared.keys() - self.grid.assignments}
            whole = {key for key in usable if takes_whole_numbers(settings_class, key)}
            self._check_count(search.size)
            candidates = [
                {key: values_of(replace(usable[key], values=[each[key]]))[0] for key in each}
                for each in search.candidates(list(usable), whole)
            ]
            searches.append((condition(when), candidates))
        overrides = []
        for when, entries in self.overrides:
            kept = [entry for entry in entries if entry.key not in self.grid.assignments]
            changes = {key: values[0] for key, values in typed(kept).items() if values}
            overrides.append((condition(when), changes, next(only("held_out", kept), None)))
        exclusions = [condition(when) for when in self.exclusions]
        axes = {key: values for key, values in typed(self.axes.values()).items() if values}
        axes |= {"dataset": [source.name], "method": [name]}
        rule = self.grid.file.selection.rule
        # The other rules pick a step by accuracies on held-out domains.
        curves = {"target_curves": True} if rule != "source" and "target_curves" in declared else {}

        for combination in itertools.product(*axes.values()):
            chosen = dict(zip(axes, combination, strict=True))
            # Overrides may choose the targets, and may also depend on the target.
            for group in _target_groups(overridden(chosen)[1], source):
                edited = overridden({**chosen, "held_out": group})[0]
                for choice in choices(with_defaults(edited)):
                    values = with_defaults(edited | choice | curves)
                    if not any(_holds(when, values) for when in exclusions):
                        is_edited = bool(choice) or edited != {**chosen, "held_out": group}
                        with blaming(self.grid.path):
                            settings = _construct(settings_class, values)
                            origin = Origin(settings, chosen, choice, is_edited)
                            yield from origin.with_validators(rule, source.domains)


def _construct(settings_class: type[Settings], values: Values) -> Settings:
    for key, value in values.items():
        if value is MISSING:
            raise InputError(f"{key}: {values['method']} needs this setting.")
    return settings_class(**values)


def _unknown_setting(key: str, known: set[str]) -> str:
    users = [
        name for name in METHODS if key in load_method(name).settings_class().__dataclass_fields__
    ]
    if users:
        return f"no method in this grid has this setting. It belongs to {', '.join(users)}."
    return unknown("setting", key, sorted(known))


def _holds(condition: Condition, values: Values) -> bool:
    return all(
        key in values
        and ((_members(values[key]) if key == "held_out" else values[key]) in listed) != is_negated
        for key, listed, is_negated in condition
    )


def _members(group: Any) -> frozenset[str]:
    return frozenset(map(str, group if isinstance(group, list | tuple) else [group]))


def _published(group: Any, source: Source) -> frozenset[str]:
    """A benchmark's domains may be typed as any copy spells them."""
    return frozenset(map(source.domain_called, _members(group)))


def _group(value: Any, sources: list[Source]) -> tuple[str, ...]:
    """A held-out domain, or a list of them, in the data set's order."""
    domains = [domain for source in sources for domain in source.domains]
    for member in sorted(_members(value)):
        if not any(source.domain_called(member) in source.domains for source in sources):
            raise InputError(unknown("domain", member, [*domains, EACH]))
    return tuple(d for source in sources for d in source.domains if d in _published(value, source))


def _target_groups(entry: Entry, source: Source) -> list[tuple[str, ...]]:
    groups: list[tuple[str, ...]] = []
    with blaming(f"{entry.place}: in {source.name}"):
        for value in entry.values:
            groups += source.target_groups if value == EACH else [_group(value, [source])]
        if any(len(group) in (0, len(source.domains)) for group in groups):
            raise InputError(
                "a group must hold out at least one domain, and leave one to train on."
            )
    return groups
