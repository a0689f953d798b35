"""Decide when a GPU takes guests: extra workers beside the one that owns it. No Ray here."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from trainer.common.files import write_json
from trainer.spec import TrialSpec

from ..cost.filling import Measurements, Room, kind_of
from ..grid.trials import PlannedTrial
from ..results.claims import ClaimedFiles
from .backlog import Backlog
from .failures import UNRELATED_TO_CROWDING, Failure
from .journal import Devices
from .resources import Capacity, Request


def room_for_guests(nodes: Sequence[Capacity], request: Request) -> Room | None:
    with_gpus = [node for node in nodes if node.gpus]
    if not (with_gpus and request.fills_gpus):
        return None
    cores = min(node.cpus / node.gpus for node in with_gpus)
    memory = min((node.memory or math.inf) / node.gpus for node in with_gpus)
    return Room(cores, memory, request.cpus_per_rank or 0)


@dataclass
class Card:
    workers: int = 1  # even one with no trial holds memory
    running: dict[str, int] = field(default_factory=dict)  # the most workers that each has met
    takes_guests: bool = True


class Cards:
    """Hands out the backlog's trials, each to a card with no more workers than it can bear."""

    def __init__(self, backlog: Backlog, room: Room | None, record: Path) -> None:
        """With no `room`, there are no guests."""
        self.backlog, self.room, self.record = backlog, room, record
        self.cards: dict[Devices, Card] = defaultdict(Card)
        self.measurements = Measurements()
        self.limits: dict[str, int] = {}  # by kind, after a failure
        self.alone: set[str] = set()
        self._known: dict[str, int] = {}  # a cache for `_at_once`

    def take(self, devices: Devices) -> ClaimedFiles | None:
        if not self.room:
            return self.backlog.take(devices)
        card, files = self.cards[devices], None
        if card.running and self._are_all_for_empty_cards():
            return None
        if not self.is_too_crowded(devices):
            files = self.backlog.take(devices, lambda spec: self._at_once(spec) >= card.workers)
        if files:
            card.running[files.folder.name] = card.workers
        return files

    def should_measure(self, devices: Devices, files: ClaimedFiles) -> bool:
        """Not the rest of a trial that has begun: a few steps would look like an idle card."""
        is_alone = self.cards[devices].workers == 1
        return bool(self.room) and is_alone and not files.checkpoint.exists()

    def settle(
        self, devices: Devices, trial: str, failure: Failure | None, load: dict[str, float] | None
    ) -> None:
        spec, workers = self.backlog.specs[trial], self.cards[devices].running.pop(trial, 1)
        # A lack of memory shows in many ways: as an error of cuDNN, say, or as a killed worker.
        is_suspect = failure and failure.cause not in UNRELATED_TO_CROWDING
        if failure and is_suspect and workers > 1 and not self.backlog.is_stop(failure):
            kind = kind_of(spec.settings)
            self.limits[kind] = min(self.limits.get(kind, workers), workers - 1)
            self.alone.add(trial)
            self._known.clear()
            next_step = (
                f"It was one of {workers} there, so it will resume alone, and such trials will "
                f"run at most {self.limits[kind]} at once."
            )
            self.backlog.put_back(trial, failure, next_step)
            return
        if self.room and load and workers == 1 and not failure:
            self._note(spec, load, self.room.holds(load))
        self.backlog.settle(trial, failure)

    def add_guests(self) -> Iterator[Devices]:
        """The cards that could use one more worker, which is counted until `remove_guest`."""
        for devices, card in self.cards.items():
            if (
                card.takes_guests
                and len(card.running) == card.workers
                and all(self._at_once(self.backlog.specs[t]) > card.workers for t in card.running)
                and self.backlog.may_start(devices)
                and not self._are_all_for_empty_cards()
                and self._has_trial_for(devices, card.workers + 1)
            ):
                card.workers += 1
                card.running = {t: max(met, card.workers) for t, met in card.running.items()}
                yield devices

    def remove_guest(self, devices: Devices, *, could_start: bool = True) -> None:
        self.cards[devices].workers -= 1
        self.cards[devices].takes_guests &= could_start

    def is_too_crowded(self, devices: Devices) -> bool:
        """Whether the next trials have to wait for a guest to leave."""
        workers = self.cards[devices].workers
        is_needed = workers > 1 and bool(self.backlog.waiting)
        return is_needed and not self._has_trial_for(devices, workers)

    def _has_trial_for(self, devices: Devices, workers: int) -> bool:
        """Heavier trials may be overtaken, but not by a later seed's."""
        waiting = self.backlog.waiting
        due = takewhile(lambda spec: spec.settings["seed"] == waiting[0].settings["seed"], waiting)
        return any(
            self._at_once(spec) >= workers and self.backlog.blame.may_try(devices, spec.id)
            for spec in due
        )

    def _are_all_for_empty_cards(self) -> bool:
        empty = [devices for devices, card in self.cards.items() if not card.running]
        return 0 < len(self.backlog.waiting) <= sum(map(self.backlog.may_start, empty))

    def _at_once(self, spec: TrialSpec) -> int:
        if spec.id not in self._known:
            count = 1 if spec.id in self.alone else self.measurements.at_once(spec.settings) or 1
            self._known[spec.id] = min(count, self.limits.get(kind_of(spec.settings), count))
        return self._known[spec.id]

    def _note(self, spec: TrialSpec, load: dict[str, float], count: int) -> None:
        if count == (before := self.measurements.at_once(spec.settings)):
            return
        if count > (before or 1) and kind_of(spec.settings) not in self.limits:
            self.backlog.say(
                f"{PlannedTrial(spec.id, spec.settings).label} kept its GPU busy for "
                f"{load['busy']:.0%} of the time, with {load['gpu_memory']:.0%} of its memory. "
                f"Up to {count} such trials will share one."
            )
        self.measurements.note(spec.settings, count)
        self._known.clear()
        with suppress(OSError):  # only `plan` reads it
            write_json(self.record, self.measurements.by_kind)
