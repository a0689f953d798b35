"""Choose a candidate and a step for each seed and target, by one of DomainBed's three rules."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from trainer.errors import InputError
from trainer.held_out import HeldOut
from trainer.metrics import METRICS, VAL
from trainer.result import TrialResult

from ..grid.search import Rule
from ..grid.trials import PlannedTrial
from ..results.figures import Figures, FinalFigures, LoggedFigures
from ..results.store import Store, read_table
from .grouping import group
from .pooling import PROVENANCE, Candidate, Pool, Slot

FINAL = -1  # used as a step number, it means the model that the trial ended with


@dataclass(frozen=True, slots=True)
class Outcome:
    """The step that a selection rule picks in one finished trial, with its metrics."""

    merit: float  # by which the rule compares candidates. Higher is better.
    step: int
    figures: Figures


@dataclass(frozen=True, slots=True)
class Pick:
    """The choice for one seed and target. While anything is `missing`, it may still change."""

    candidate: Candidate | None
    outcome: Outcome | None
    candidate_count: int  # including the chosen one
    missing: tuple[PlannedTrial, ...]
    diverged: tuple[PlannedTrial, ...]  # these are not `missing`: a rerun would diverge again
    is_across_targets: bool  # several targets of one data set shared the choice

    @property
    def all_diverged(self) -> bool:
        return bool(self.diverged) and not (self.candidate or self.missing)


Picks = dict[Pool, dict[Slot, Pick]]


class Selector:
    """Applies a selection rule to pools of trials.

    A validator is a leave-one-domain-out run: a candidate's settings, with one source domain
    held out as well. `trials` is where validators are looked for.
    """

    def __init__(self, store: Store, rule: Rule, trials: Iterable[PlannedTrial]) -> None:
        self.store = store
        self.results = store.results()
        self.rule = rule
        self._finals: dict[str, FinalFigures] = {}
        self.validators: dict[str, list[PlannedTrial]] = defaultdict(list)
        for trial in trials if rule == "leave_one_out" else ():
            if any(role.get("validator") for role in trial.roles):
                key = _validator_key(trial.settings, trial.settings["held_out"])
                self.validators[key].append(trial)

    def select(self, pools: Iterable[Pool]) -> Picks:
        picks: Picks = {pool: {} for pool in pools}
        slots = ((pool, slot) for pool in picks for slot in pool.slots)
        for members in group(slots, lambda member: _choice_key(*member)).values():
            targets = {(pool.settings["dataset"], slot[1]) for pool, slot in members}
            is_across_targets = len(targets) > len({dataset for dataset, _ in targets})
            decided = self._decide([pool.slots[slot] for pool, slot in members], is_across_targets)
            for (pool, slot), pick in zip(members, decided, strict=True):
                picks[pool][slot] = pick
        return picks

    def can_judge(self, pool: Pool) -> bool:
        """Whether the pool's trials recorded what the rule needs."""
        candidates = pool.candidates
        if self.rule == "leave_one_out" and not all("domains" in c.role for c in candidates):
            return False
        curves = (candidate.trial.settings.get("target_curves", True) for candidate in candidates)
        return self.rule == "source" or all(curves)

    def _decide(self, slots: list[list[Candidate]], is_across_targets: bool) -> list[Pick]:
        """Choose one candidate for all these slots: the best on average, and the first in a tie.

        Every slot lists the same candidates in the same order. One that diverged in any cannot win.
        """
        outcomes = [list(map(self._outcome, slot)) for slot in slots]
        missing: list[PlannedTrial] = []
        diverged: list[PlannedTrial] = []
        merits: dict[int, float] = {}
        for at, across_slots in enumerate(zip(*slots, strict=True)):
            unfinished = [trial for candidate in across_slots for trial in self._missing(candidate)]
            if lost := [trial for trial in unfinished if self.store.has_diverged(trial.id)]:
                diverged += lost
                continue
            if any("stopped_at" in candidate.role for candidate in across_slots):
                continue  # even if another grid has finished it, so that the table stays the same
            missing += unfinished
            known = [outcome.merit for judged in outcomes if (outcome := judged[at])]
            merits[at] = fmean(known) if known else -math.inf
        best = max(merits, key=merits.__getitem__, default=None)
        shared = tuple(missing), tuple(diverged), is_across_targets
        return [
            Pick(None, None, len(slot), *shared)
            if best is None or not judged[best]
            else Pick(slot[best], judged[best], len(slot), *shared)
            for slot, judged in zip(slots, outcomes, strict=True)
        ]

    def _missing(self, candidate: Candidate) -> list[PlannedTrial]:
        missing = [] if candidate.result else [candidate.trial]
        if self.rule == "leave_one_out":
            validators = self._validators(candidate).values()
            missing += [trial for trial in validators if trial.id not in self.results]
        return missing

    def _validators(self, candidate: Candidate) -> dict[str, PlannedTrial]:
        """For each source domain, the run that holds it out too."""
        settings, validators = candidate.trial.settings, {}
        for source in candidate.role["domains"]:
            if source not in settings["held_out"]:
                held_out = HeldOut(sorted([*settings["held_out"], source]))
                absent = PlannedTrial(None, settings | {"held_out": held_out})
                planned = self.validators.get(_validator_key(settings, held_out), ())
                usable = [trial for trial in planned if self._has_same_inputs(candidate, trial)]
                validators[source] = max(usable, key=lambda t: t.id in self.results, default=absent)
        return validators

    def _has_same_inputs(self, candidate: Candidate, validator: PlannedTrial) -> bool:
        """True unless both results exist and differ. Prompts may differ: they can name sources."""
        own, other = candidate.result, self.results.get(validator.id or "")
        keys = (key for key in PROVENANCE if key != "prompts_key")
        return not (own and other) or all(getattr(own, key) == getattr(other, key) for key in keys)

    def _outcome(self, candidate: Candidate) -> Outcome | None:
        if (result := candidate.result) is None:
            return None
        trial = candidate.trial
        name = trial.settings.get("select_by", "acc")
        if self.rule == "source":
            figures = self._final(result)
            merit = _merit(name, [figures.get(VAL + name)], trial)
            return Outcome(merit, result.selected_step, figures)
        curve = self._curve(trial)
        if self.rule == "oracle":
            merits = {max(curve): self._set_aside_merit(trial, curve[max(curve)], name)}
        else:
            others = {source: self._curve(t) for source, t in self._validators(candidate).items()}
            merits = {
                step: _merit(name, [other[step].get(name, d) for d, other in others.items()], trial)
                for step in curve
                if all(step in other for other in others.values())
            }
        if not merits:
            return None
        step = max(merits, key=merits.__getitem__)
        return Outcome(merits[step], result.selected_step if step == FINAL else step, curve[step])

    def _final(self, result: TrialResult) -> FinalFigures:
        """A trial's final metrics, cached so that its predictions are read once for all tables."""
        if result.trial_id not in self._finals:
            self._finals[result.trial_id] = FinalFigures(result, self.store)
        return self._finals[result.trial_id]

    def _curve(self, trial: PlannedTrial) -> dict[int, Figures]:
        """The metrics of each step that a rule may choose."""
        if not trial.id or not (result := self.results.get(trial.id)):
            return {}
        settings = trial.shared_settings
        is_mixed = settings.get("swad") or settings.get("wise_ft") or result.members
        if is_mixed or "target_curves" not in settings:
            # Only the final model counts: mixed weights are not logged, and zero-shot has no curve.
            return {FINAL: self._final(result)}
        table = read_table(_require(self.store.trial(trial.id).metrics))
        rows = table.filter(table["val_acc"].is_valid()).to_pylist()
        return {row["step"]: LoggedFigures(result, row) for row in rows}

    def _set_aside_merit(self, trial: PlannedTrial, figures: Figures, name: str) -> float:
        """The oracle rule's score: on the target images that the reported score leaves out."""
        targets = trial.settings["held_out"]
        if isinstance(figures, FinalFigures):
            _require(self.store.trial(trial.id or "").predictions)
        if any(figures.get("acc", domain, "rest") is None for domain in targets):
            raise InputError(
                "the oracle rule selects on the target's share that is set aside, and "
                f"{trial.label} has none. Use `test_split: in`."
            )
        return _merit(name, [figures.get(name, domain, "rest") for domain in targets], trial)


def _merit(name: str, by_domain: list[float | None], trial: PlannedTrial) -> float:
    known = [value for value in by_domain if value is not None]
    if len(known) == len(by_domain):
        return METRICS[name].sign * METRICS[name].over_domains(known)
    if any(role.get("choice") for role in trial.roles):
        raise InputError(f"{trial.label} stored too little to be selected by {name}.")
    return -math.inf  # it is not in a search, so it competes with no other trial


def _require(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"this rule needs {path}, which is missing. Is this a small bundle?")
    return path


def _choice_key(pool: Pool, slot: Slot) -> Any:
    """A key that is equal for the slots which must share one winner, by the grid's `per`."""
    candidates = pool.slots[slot]
    scope = candidates[0].role.get("scope", "seed")
    if len(candidates) == 1 or scope == "seed":
        return pool, slot
    choices = repr([candidate.role.get("choice") for candidate in candidates])
    if scope == "target":
        return pool, slot[1], choices
    return pool if scope == "dataset" else candidates[0].role["family"], choices


def _validator_key(settings: dict[str, Any], held_out: Iterable[str]) -> str:
    return repr(sorted((settings | {"held_out": sorted(held_out)}).items()))
