"""Which candidates successive halving stops. It follows from their validations alone.

No decision is stored. A trial is stopped only for one grid, and another may need it to finish.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import cache
from statistics import fmean
from typing import NamedTuple

from trainer.metrics import VAL, merit
from trainer.record import TrialFiles

from ..grid.trials import Entrant, PlannedTrial, Role
from .store import State, Store, read_table, read_validations


class Halt(Enum):
    WAITS = auto()  # for its rivals to reach the round
    STOPPED = auto()


Turn = Halt | int | None  # a step at which to pause, or None to train to the end


class Standing(NamedTuple):
    undecided: int  # the first round that lacks a score, or else the number of rounds
    lost_in: dict[int, int]  # the round, by candidate


class Span(NamedTuple):
    """As shares of a trial's steps."""

    reached: float = 0  # at its last pause
    expected: float = 1


class Halving:
    """The contests among one run's trials. `look` is called before a trial's folder is read."""

    def __init__(
        self,
        store: Store,
        trials: Iterable[PlannedTrial],
        look: Callable[[TrialFiles], None] = lambda _: None,
    ) -> None:
        self.store, self.look = store, look
        self.roles: dict[str, list[Role]] = {}  # of the trials that take part, by id
        self.contests: dict[str, dict[int, list[tuple[str | None, Entrant]]]] = {}
        for trial in trials:
            for entrant in trial.entrants:
                candidates = self.contests.setdefault(entrant["contest"], defaultdict(list))
                candidates[entrant["candidate"]].append((trial.id, entrant))
                if trial.id:
                    self.roles[trial.id] = trial.roles
        # For each trial: the step that it is known to have reached, and its merits by step.
        self._known: dict[str, tuple[float, list[list[float]]]] = {}

    def standing(self, contest: str, *, guess: bool = False) -> Standing:
        """With `guess`, every round is decided, as if each score still to come were 0."""
        candidates, lost_in = self.contests[contest], dict[int, int]()
        _, first = next(iter(candidates.values()))[0]
        for at in range(len(first["steps"])):
            judged = [
                candidate
                for candidate, trials in sorted(candidates.items())
                if candidate not in lost_in and all(each["steps"][at] for _, each in trials)
            ]
            scores = defaultdict(list)
            for candidate in judged if len(judged) > 1 else ():
                for trial_id, entrant in candidates[candidate]:
                    score = self._score(trial_id, entrant["after"], entrant["steps"][at] or 0)
                    if score is None and not guess:
                        return Standing(at, lost_in)
                    scores[candidate].append(score or 0)
            ranked = sorted(scores, key=lambda each: -fmean(scores[each]))  # the first wins a tie
            lost_in |= dict.fromkeys(ranked[math.ceil(len(ranked) / first["factor"]) :], at)
        return Standing(len(first["steps"]), lost_in)

    def turns(self, trial_ids: Iterable[str]) -> dict[str, Turn]:
        """What each of these unfinished trials is to do next."""
        standing, turns = cache(self.standing), dict[str, Turn]()
        for trial_id in trial_ids:
            roles = self.roles.get(trial_id, [Role()])
            asked = [self._turn(trial_id, role.get("halving"), standing) for role in roles]
            if pauses := [step for step in asked if isinstance(step, int)]:
                turns[trial_id] = min(pauses)
            else:
                turns[trial_id] = next(
                    each for each in (None, Halt.WAITS, Halt.STOPPED) if each in asked
                )
        return turns

    def states(self, trial_ids: Iterable[str | None]) -> dict[str | None, State]:
        """As `Store.state` gives them, or `stopped`."""
        states = {trial_id: self.store.state(trial_id) for trial_id in trial_ids}
        open_ids = (key for key in states if states[key] in ("pending", "running"))
        for trial_id, turn in self.turns(key for key in open_ids if key in self.roles).items():
            if turn is Halt.STOPPED:
                states[trial_id] = "stopped"
        return states

    def left_to_run(self, trial_ids: Collection[str]) -> list[str]:
        """With the stopped rivals of any that has failed, since its retry may change a round."""
        states = self.states(trial_ids)

        def contests(trial_id: str) -> set[str]:
            return {r["halving"]["contest"] for r in self.roles.get(trial_id, ()) if "halving" in r}

        retried = set().union(*(contests(key) for key in trial_ids if states[key] == "failed"))
        return [
            key
            for key in trial_ids
            if states[key] != "finished" and (states[key] != "stopped" or contests(key) & retried)
        ]

    def marked(self, trials: Iterable[PlannedTrial], *, guess: bool = False) -> list[PlannedTrial]:
        """With `stopped_at` in the role of each candidate that lost a round."""
        lost_in = {key: self.standing(key, guess=guess).lost_in for key in self.contests}

        def mark(role: Role) -> Role:
            own = role.get("halving")
            if own and own["candidate"] in (lost := lost_in.get(own["contest"], {})):
                return role | Role(stopped_at=own["steps"][lost[own["candidate"]]] or 0)
            return role

        return [replace(t, roles=list(map(mark, t.roles))) if t.entrants else t for t in trials]

    def spans(self, trials: Iterable[PlannedTrial]) -> dict[str | None, Span]:
        """Of the trials that take part. Who will be stopped is a guess, but not how many."""
        spans = {}
        for trial in self.marked((trial for trial in trials if trial.entrants), guess=True):
            steps = trial.entrants[0]["after"] + trial.settings["steps"]
            reached, _ = self._known.get(trial.id or "", (0, []))
            spans[trial.id] = Span(min(reached / steps, 1), (trial.stopped_at or steps) / steps)
        return spans

    def _turn(
        self, trial_id: str, entrant: Entrant | None, standing: Callable[[str], Standing]
    ) -> Turn:
        if not entrant:
            return None
        undecided, lost_in = standing(entrant["contest"])
        if entrant["candidate"] in lost_in:
            return Halt.STOPPED
        step = next(filter(None, entrant["steps"][undecided:]), None)
        return Halt.WAITS if step and self._merits(trial_id, step) is not None else step

    def _score(self, trial_id: str | None, after: int, step: int) -> float | None:
        """The best validation up to this step, as the trial itself selects. None if yet to come."""
        if trial_id and (merits := self._merits(trial_id, step)) is not None:
            return max((value for at, value in merits if after < at <= step), default=-math.inf)
        return -math.inf if self.store.has_diverged(trial_id) else None

    def _merits(self, trial_id: str, step: int) -> list[list[float]] | None:
        """None unless the trial has paused at this step or later, or has finished."""
        reached, merits = self._known.get(trial_id, (0, []))
        if reached < step:
            self.look(files := self.store.trial(trial_id))
            # In this order, because finishing writes the result and then deletes the record.
            if paused := read_validations(files):
                reached, merits = paused["step"], paused["merits"]
            if result := self.store.result(trial_id):
                name = result.settings.get("select_by", "acc")
                table = read_table(files.metrics, ["step", VAL + name])
                rows = table.drop_null().to_pylist()
                reached, merits = math.inf, [[row["step"], merit(row, name)] for row in rows]
            self._known[trial_id] = reached, merits
        return merits if reached >= step else None


def states_of(trials: Sequence[PlannedTrial], store: Store) -> dict[str | None, State]:
    """The state of each trial of one run of a grid, by id."""
    return Halving(store, trials).states(trial.id for trial in trials)


def with_losers_marked(
    trials: Sequence[PlannedTrial], store: Store, *, guess: bool = False
) -> list[PlannedTrial]:
    """`Halving.marked`, for all the trials of one run."""
    return Halving(store, trials).marked(trials, guess=guess)
