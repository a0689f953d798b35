"""Expand a grid into each trial's settings, with the defaults filled in."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import MISSING, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from trainer.common.files import find_path
from trainer.common.names import some
from trainer.discovery.catalogue import Source
from trainer.errors import InputError, blaming
from trainer.held_out import DOMAIN_KEYS
from trainer.methods import load_method
from trainer.resolution import default_settings
from trainer.settings import Settings

from ..common.workspace import Workspace
from ..common.yamlfile import as_list
from .candidates import Candidates
from .checks import MOST_TRIALS, check_count, check_draft
from .combinations import Members, with_combinations
from .conditions import Condition, Conditions
from .draft import NAMED, Draft, Rule
from .entries import Entry, Values, typed_values
from .epochs import Epochs
from .file import Grid, GridFile
from .method_defaults import check_defaults
from .roles import REPEATS, Origin, own_settings
from .rounds import add_rounds
from .targets import Ends, published_names, tasks
from .trials import Role


@dataclass(frozen=True)
class Expansion:
    trials: dict[Settings, list[Role]]
    sources: dict[str, Source]  # by the `dataset` setting
    models: dict[str, str]  # timm ids, by the `backbone` setting
    methods: dict[str, str]  # for `load_method`, by the `method` setting
    idle: dict[Rule, str]  # an error message for each condition that matches no trial
    members: Members  # of each trial with `combine`

    def refuse_idle_conditions(self) -> None:
        """Refuse a condition that matches no trial. Reports skip this: the results are valid."""
        for message in self.idle.values():
            raise InputError(message)


def expand(grid: Grid, workspace: Workspace) -> Expansion:
    """The grid's trials, with `--set` applied, and their roles."""
    own = _expand(grid, workspace)
    if own.idle and grid.assignments:
        # A condition is at fault only if it also matches nothing without `--set`.
        as_written: dict[Rule, str] = {}
        with suppress(InputError):
            as_written = _expand(replace(grid, assignments={}), workspace).idle
        own = replace(own, idle={rule: own.idle[rule] for rule in own.idle if rule in as_written})
    others = {key: value for key, value in grid.assignments.items() if key not in REPEATS}
    if others != grid.assignments and (grid.file.overrides or grid.file.search):
        # If `--set` picks seeds or targets, their trials keep the roles that they have in the
        # whole grid, so that reports average them with the rest.
        if "seed" in grid.assignments:
            in_file = (grid.file.settings | grid.file.grid).get("seed", 0)
            others["seed"] = as_list(in_file) + as_list(grid.assignments["seed"])
        with suppress(InputError):  # the file's targets may not exist in a `--set` data set
            whole = _expand(replace(grid, assignments=others), workspace).trials
            if own.trials.keys() <= whole.keys():
                own = replace(own, trials={settings: whole[settings] for settings in own.trials})
    for settings, roles in own.trials.items():
        source = own.sources[settings.dataset]
        is_other_task = (
            "held_out" in grid.assignments and settings.held_out not in source.target_groups
        )
        for role in roles:
            role["domain_count"] = len(source.domains)
            if source.root:
                role["is_release"] = source.version is not None
            if is_other_task and not role.get("validator"):
                role["other_task"] = True
            if names := own_settings(type(settings)):  # type: ignore[arg-type]
                role["own_settings"] = names
    return own


def without_idle_conditions(content: Values, path: Path, workspace: Workspace) -> Values:
    """Remove the overrides, searches and exclusions that match no trial from a grid's content."""
    idle = _expand(Grid(path, GridFile.model_validate(content), {}), workspace).idle
    return content | {
        section: [rule for at, rule in enumerate(content[section]) if (section, at) not in idle]
        for section, _ in idle
    }


def _expand(grid: Grid, workspace: Workspace) -> Expansion:
    check_draft(draft := Draft(grid, workspace))
    matched: set[Rule] = set()
    unbounded = (
        origin
        for source in draft.sources.values()
        for method in draft.names(draft.axes["method"])
        for origin in _expand_method(draft, source, method, matched)
    )
    origins = list(itertools.islice(unbounded, MOST_TRIALS + 1))
    if not origins:
        raise InputError(f"{draft.grid.path}: exclude: this leaves no trial.")
    check_count(draft, len(origins))
    taken = cache(lambda key: _values_taken(key, origins))
    idle = {
        rule: _why_idle(draft, rule, taken)
        for rule, condition in draft.conditions.items()
        if rule not in matched and not any(entry.key in grid.assignments for entry in condition)
    }
    trials, members = with_combinations(origins, grid)
    add_rounds(trials, grid)
    return Expansion(trials, draft.sources, draft.models, draft.methods, idle, members)


def _values_taken(key: str, origins: list[Origin]) -> str:
    values = (getattr(origin.settings, key, MISSING) for origin in origins)
    return some(dict.fromkeys(str(value) for value in values if value is not MISSING))


def _why_idle(draft: Draft, rule: Rule, taken: Callable[[str], str]) -> str:
    section, position = rule
    which = " that has the settings which it changes" if section == "overrides" else ""
    has = "; ".join(f"{entry.key}: {taken(entry.key)}" for entry in draft.conditions[rule])
    return (
        f"{draft.grid.path}: {section}[{position}]: its condition matches no trial{which}, so it "
        f"would do nothing. Correct it or remove it. The trials have {has or 'other settings'}."
    )


def _expand_method(draft: Draft, source: Source, name: str, matched: set[Rule]) -> Iterator[Origin]:
    """Yield one method's trials on one data set. Rules that apply are added to `matched`."""
    settings_class = load_method(draft.methods[name]).settings_class()
    declared, epochs = settings_class.__dataclass_fields__, Epochs(draft)

    def values_of(entry: Entry) -> list[Any]:
        values = typed_values(settings_class, entry)
        if not (kind := declared[entry.key].metadata.get("may_be_file")):
            return values
        with blaming(entry.place):
            named = (value for value in values if value and (kind is True or value.endswith(kind)))
            paths = {value: str(find_path(value, draft.search) or value) for value in named}
        return [paths.get(value, value) for value in values]

    def typed(entries: Iterable[Entry]) -> dict[str, list[Any]]:
        return {
            entry.key: values_of(entry) if entry.key in declared else []
            for entry in entries
            if entry.key not in DOMAIN_KEYS
        }

    def condition(entries: list[Entry]) -> Condition:
        targets = (entry for entry in entries if entry.key in DOMAIN_KEYS)
        groups = {e.key: [published_names(v, source) for v in e.values] for e in targets}
        listed: dict[str, list[Any]] = typed(entries) | groups
        for key in listed.keys() & NAMED:
            listed[key] = [own for name in listed[key] for own in draft.spellings(key, name)]
        return [(entry.key, frozenset(listed[entry.key]), entry.is_negated) for entry in entries]

    def with_defaults(chosen: Values) -> Values:
        model = draft.models[chosen["backbone"]]
        check_defaults(draft.methods[name], source.benchmark, model)
        defaults = default_settings(draft.methods[name], source.benchmark, model, chosen)
        return defaults | source.defaults | chosen

    def overridden(chosen: Values) -> tuple[Values, Ends]:
        """Apply the overrides in order: each condition sees the changes made before it."""
        ends, at = draft.axes, when_overridden.first(with_defaults(chosen))
        while at is not None:
            changes, targets = overrides[at]
            if targets or (changes and "held_out" in chosen):
                matched.add(("overrides", at))
            chosen, ends = {**chosen, **changes}, ends | targets
            at = when_overridden.first(with_defaults(chosen), at + 1)
        return chosen, ends

    def ends_given(chosen: Values, more: Values) -> Ends:
        return overridden(chosen | more)[1]

    def matching(section: str, conditions: Conditions, values: Values) -> list[int]:
        positions = conditions.all(values)
        matched.update((section, at) for at in positions)
        return positions

    def choices(edited: Values) -> Iterator[Values]:
        values = with_defaults(edited)
        return candidates.of(matching("search", when_searched, values), values, edited)

    when_overridden = Conditions([condition(when) for when, _ in draft.overrides])
    when_searched = Conditions([condition(when) for when, _ in draft.searches])
    when_excluded = Conditions([condition(when) for when in draft.exclusions])
    candidates = Candidates(draft, draft.methods[name], source.benchmark, values_of)
    overrides = []
    for _, entries in draft.overrides:
        kept = [entry for entry in entries if entry.key not in draft.grid.assignments]
        changes = {key: values[0] for key, values in typed(kept).items() if values}
        overrides.append((changes, {e.key: e for e in kept if e.key in DOMAIN_KEYS}))
    axes = {key: values for key, values in typed(draft.axes.values()).items() if values}
    axes |= {"dataset": [source.name], "method": [name]}
    rule = draft.grid.file.selection.rule
    # Selection rules other than `source` need accuracies on the held-out domains.
    curves = {"target_curves": True} if rule != "source" and "target_curves" in declared else {}

    for combination in itertools.product(*axes.values()):
        chosen = dict(zip(axes, combination, strict=True))
        # Overrides may choose the targets, and may also depend on the target.
        for task in tasks(partial(ends_given, chosen), source):
            edited = overridden(chosen | task)[0]
            for choice in choices(edited):
                values = with_defaults(edited | choice | curves)
                if not matching("exclude", when_excluded, values):
                    is_edited = bool(choice) or edited != chosen | task
                    with blaming(draft.grid.path):
                        settings = _construct(settings_class, values)
                        if length := epochs.length(settings, edited | choice):
                            values = with_defaults(edited | choice | curves | length)
                            settings = _construct(settings_class, values)
                        origin = Origin(settings, chosen, choice, is_edited)
                        yield from origin.with_validators(rule, source.domains)


def _construct(settings_class: type[Settings], values: Values) -> Settings:
    for key, value in values.items():
        if value is MISSING:
            raise InputError(f"{key}: {values['method']} needs this setting.")
    return settings_class(**values)
