"""Sort trials into pools. A pool is one configuration, whose trials may be averaged.

A pool has a slot for each seed and target. A slot holds one trial, or the candidates of a search.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from trainer.held_out import HeldOut, task_of
from trainer.result import TrialResult

from ..common.privacy import short_name
from ..grid.trials import PlannedTrial, Role
from ..results.added_settings import with_added_settings
from .conditions import SPLIT_SETTINGS, Condition, inputs_of, protocol_of

Results = dict[str, TrialResult]
Slot = tuple[int, HeldOut]  # a seed, and the domains held out

# The input versions that a result records. Trials that differ in one go to different pools.
PROVENANCE = (
    "data_fingerprint",
    "split_key",
    "weights_sha256",
    "method_version",
    "preprocessing_version",
    "prompts_key",
    "augmentation_version",
)
# The settings behind each input. If a search varies one, that input may differ within a pool.
DEPENDS_ON = {
    "prompts_key": {"prompt", "descriptions", "anchors"},
    "split_key": set(SPLIT_SETTINGS),
    "weights_sha256": {"backbone", "pretrained", "weights"},
    "augmentation_version": {"augmentation"},
}
# Settings that may differ within a pool. The second group does not affect any score by itself.
NOT_POOLED_ON = (
    *("seed", "held_out", "sources"),
    *("keep_weights", "checkpoint_every", "combine_candidates"),
)
PATH_SETTINGS = ("dataset", "method", "descriptions", "augmentation", "weights")
VERSION = " (version "
SEARCHED, OVERRIDDEN = "searched", "varied"


@dataclass(frozen=True)
class Candidate:
    trial: PlannedTrial
    role: Role
    result: TrialResult | None

    @cached_property
    def protocol(self) -> dict[Condition, None]:
        return protocol_of(self.trial.shared_settings, self.result)

    @cached_property
    def inputs(self) -> dict[Condition, None]:
        found = inputs_of(self.trial.shared_settings, self.result) if self.result else ()
        return dict.fromkeys(found)


@dataclass
class Search:
    """The searched settings of one point of a grid, over all of its seeds and targets."""

    keys: set[str] = field(default_factory=set)
    scope: str | None = None
    inputs: set[str] = field(default_factory=set)  # inputs that differ between its candidates


@dataclass(eq=False)
class Pool:
    settings: dict[str, Any]  # plus PROVENANCE. A value that varies is SEARCHED or OVERRIDDEN.
    families: set[str] = field(default_factory=set)
    slots: dict[Slot, list[Candidate]] = field(default_factory=dict)

    @property
    def candidates(self) -> list[Candidate]:
        return [candidate for slot in self.slots.values() for candidate in slot]

    def add(self, candidate: Candidate) -> None:
        trial = candidate.trial
        slot = self.slots.setdefault((trial.settings["seed"], task_of(trial.settings)), [])
        if not trial.id or all(other.trial.id != trial.id for other in slot):
            slot.append(candidate)
        if family := candidate.role.get("family"):
            self.families.add(family)


def pool_trials(
    grids: Iterable[Sequence[PlannedTrial]], results: Results, shown: Collection[str] = ()
) -> list[Pool]:
    """Pool the trials of some grids. A searched setting in `shown` gets a pool for each value."""
    pools: dict[str, Pool] = {}
    seen: dict[tuple[str, ...], Pool] = {}  # a quicker key, which depends on the settings' order
    grids = list(grids)
    searches = _searches(grids, results)
    for trials in grids:
        # An unfinished trial is given the input versions of a similar finished one in its grid.
        finished = {_inputs(trial): results[trial.id] for trial in trials if trial.id in results}
        versions = {key[0]: result.data_fingerprint for key, result in finished.items()}
        for trial in trials:
            result = results.get(trial.id or "")
            like = result or finished.get(_inputs(trial))
            provenance = {key: getattr(like, key) if like else None for key in PROVENANCE}
            if not like:
                provenance["data_fingerprint"] = versions.get(trial.settings["dataset"])
            for role in trial.roles or [Role()]:
                if not role.get("validator"):
                    settings = _pooled_settings(trial, role, provenance, shown, searches)
                    if not (pool := seen.get(key := (repr([*settings.values()]), *settings))):
                        pool = pools.setdefault(repr(sorted(settings.items())), Pool(settings))
                        seen[key] = pool
                    pool.add(Candidate(trial, role, result))
    return list(pools.values())


def name_versions(pools: list[Pool]) -> None:
    """Where one name stands for several versions of a data set, add each one's fingerprint."""
    versions = defaultdict(set)
    for pool in pools:
        if fingerprint := pool.settings["data_fingerprint"]:
            versions[pool.settings["dataset"]].add(fingerprint)
    for pool in pools:
        name, fingerprint = pool.settings["dataset"], pool.settings["data_fingerprint"]
        if fingerprint and len(versions[name]) > 1:
            pool.settings["dataset"] = f"{name}{VERSION}{fingerprint[:8]})"


def unversioned(name: str) -> str:
    return name.partition(VERSION)[0]


def distinguishing_keys(pools: Sequence[Pool]) -> list[str]:
    """A few settings that are enough to tell these pools apart."""
    keys: list[str] = []
    kinds = 1
    known = dict.fromkeys(key for pool in pools for key in pool.settings)
    # A setting tells the reader more than the hash that follows from it.
    for key in sorted(known, key=PROVENANCE.__contains__):
        if kinds == len(pools):
            break
        count = len({repr([pool.settings.get(k) for k in (*keys, key)]) for pool in pools})
        if count > kinds:
            keys, kinds = [*keys, key], count
    return keys


def _inputs(trial: PlannedTrial) -> tuple[Any, ...]:
    names = ("dataset", "backbone", "method", "pretrained", "anchors", "prompt", "descriptions")
    others = ("open_set", "augmentation", "weights")
    return tuple(map(trial.shared_settings.get, (*names, *others, *SPLIT_SETTINGS)))


def _point(trial: PlannedTrial, role: Role) -> tuple[Any, ...]:
    return role.get("family"), role.get("pool"), trial.settings["dataset"]


def _searches(grids: list[Sequence[PlannedTrial]], results: Results) -> dict[Any, Search]:
    searches: dict[Any, Search] = defaultdict(Search)
    for trials in grids:
        rivals: dict[Any, dict[str, list[str | None]]] = defaultdict(lambda: defaultdict(list))
        for trial, role in ((t, role) for t in trials for role in t.roles if role.get("choice")):
            search = searches[point := _point(trial, role)]
            search.keys |= role["choice"].keys()
            search.scope = role.get("scope")
            slot = trial.settings["seed"], task_of(trial.settings)
            rivals[point, slot][repr(role["choice"])].append(trial.id)
        # A user's method may build its prompts from a searched setting that DEPENDS_ON lacks.
        for (point, _), by_choice in rivals.items():
            if all(len(ids) == 1 for ids in by_choice.values()):  # several ids may be two runs
                finished = [results[i] for (i,) in by_choice.values() if i and i in results]
                if len({result.prompts_key for result in finished}) > 1:
                    searches[point].inputs.add("prompts_key")
    return searches


def _pooled_settings(
    trial: PlannedTrial,
    role: Role,
    provenance: dict[str, Any],
    shown: Collection[str],
    searches: dict[Any, Search],
) -> dict[str, Any]:
    settings = {**with_added_settings(trial.settings), **role.get("spelling", {}), **provenance}
    if trial.shared_settings.get("anchors") == "random":  # a seed must not split the pool
        settings["prompts_key"] = None
    for key in NOT_POOLED_ON:
        settings.pop(key, None)
    for key in PATH_SETTINGS:
        if key in settings:
            settings[key] = short_name(settings[key])
    if varied := [key for key in role.get("varied", ()) if key in settings and key not in shown]:
        search = searches[_point(trial, role)]
        settings |= {key: SEARCHED if key in search.keys else OVERRIDDEN for key in varied}
        dependent = (key for key, causes in DEPENDS_ON.items() if causes.intersection(varied))
        settings |= dict.fromkeys([*dependent, *search.inputs])
        settings |= {"search": role["pool"], "chosen_per": search.scope}
        if entrant := role.get("halving"):
            settings["halving"] = f"{len(entrant['steps'])} × 1/{entrant['factor']}"
    return settings
