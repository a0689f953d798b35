"""Hand trials to Ray Tune. Import this only once Ray has been started."""

import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher

from ..common.imports import loading_libraries
from ..results.claims import LEASE_SECONDS
from .backlog import MOST_FRUITLESS_ATTEMPTS
from .cards import Cards
from .failures import LOST_WORKER, Failure
from .guests import SECONDS_BETWEEN_ASKS, Visit
from .journal import Devices
from .launch import Ending
from .ray_start import ask_workers_to_stop, post, posted
from .resources import Capacity, Request, TrialShape
from .threads import in_background

# A tuner keeps every trial that it has run in memory, so a long grid uses several in turn.
TRIALS_PER_TUNER = 5000
# The longest wait after a stop. A trial that is decoding or being scored cannot checkpoint.
SECONDS_TO_CHECKPOINT = 60
POLL_SECONDS = 0.1
# A job with nothing to do waits long enough to take over the trials of one that has died.
SECONDS_IDLE = LEASE_SECONDS + 15


def nodes_of_cluster() -> list[Capacity]:
    offers = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [
        Capacity(int(node["CPU"]), int(node.get("GPU", 0)), int(node.get("memory", 0)) or None)
        for node in offers
        if "CPU" in node
    ]


def run_with_tune(
    cards: Cards,
    shape: TrialShape,
    request: Request,
    storage: Path,
    should_stop: Callable[[], bool],
) -> Ending:
    """Return once the backlog is done, or soon after `should_stop`. Tune ends with the process.

    Read the trials' outcomes from their folders. Tune's own status for them is unreliable.
    """
    slots = _Slots(cards, shape.at_once)
    tuning = in_background(lambda: _tune(slots, shape, request, storage))
    deadline, guests = None, _Guests(slots, shape, request)
    while deadline is None or time.monotonic() < deadline:
        if deadline is None and should_stop():
            deadline = time.monotonic() + SECONDS_TO_CHECKPOINT
            cards.backlog.close()
            ask_workers_to_stop()
        if ending := slots.ending():
            return ending
        if tuning.done():
            tuning.result()
        guests.look()
        time.sleep(POLL_SECONDS)
    return Ending.DONE


def _tune(slots: _Slots, shape: TrialShape, request: Request, storage: Path) -> None:
    def trainable(config: dict[str, Any]) -> None:
        with loading_libraries():  # in the workers only
            import timm  # noqa: F401

            from .worker import find_devices, lead_trial, own_gpu

        # Ray chooses a worker's devices, so it gets its trial only once it has named them.
        devices, node = find_devices(shape), ray.get_runtime_context().get_node_id()
        while True:
            tune.report({"devices": devices, "address": (node, own_gpu())})
            if (order := posted(config["slot"])) is not None:
                break
            time.sleep(SECONDS_BETWEEN_ASKS)
        if not order:
            return
        failure, load = lead_trial(order, shape, request)
        if failure:
            tune.report({"failure": vars(failure)})
            raise RuntimeError(failure.error)  # so that Tune replaces this worker process
        if load:
            tune.report({"load": vars(load)})

    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    os.environ["TUNE_GLOBAL_CHECKPOINT_S"] = str(10**9)  # Tune's state is never restored
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(shape.at_once)
    bundles = [{"CPU": shape.cpus, "GPU": shape.gpus}] * shape.ranks
    while True:
        slots.opened = 0
        tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory(bundles)),
            tune_config=tune.TuneConfig(
                search_alg=_Feeder(slots),
                num_samples=TRIALS_PER_TUNER,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(storage_path=str(storage), verbose=0, callbacks=[slots]),
        ).fit()


@dataclass
class _Slot:
    """One of Tune's trials: a worker that starts, asks for one of ours, and trains it."""

    devices: Devices = ()
    trial: str | None = None


class _Slots(tune.Callback):
    """Limits how many workers there are, and guards the backlog that two threads use.

    A worker whose devices must not be used gets no trial. It holds them, so no other lands there.
    """

    def __init__(self, cards: Cards, count: int) -> None:
        self.cards, self.backlog = cards, cards.backlog
        self.addresses: dict[Devices, tuple[str, str]] = {}  # Ray's id for the node, and the GPU
        self.count = count
        self.lock = threading.Lock()
        self.slots: dict[str, _Slot] = {}
        self.opened = self.false_starts = 0
        self.last_needed = time.monotonic()

    def __getstate__(self) -> None:
        """Save nothing. Tune pickles its callbacks, but we never restore them."""

    def ending(self) -> Ending | None:
        with self.lock:
            backlog, blame = self.backlog, self.backlog.blame
            known = [slot.devices for slot in self.slots.values() if slot.devices]
            blame.keep_in_touch(known)
            backlog.drop_ended()
            if backlog.is_done:
                return Ending.DONE
            if not backlog.running and sum(map(blame.is_set_aside, known)) == self.count:
                return Ending.NO_DEVICES
            if not (known and backlog.is_left_to_other_jobs):
                self.last_needed = time.monotonic()
            if self.false_starts >= MOST_FRUITLESS_ATTEMPTS * self.count and not backlog.running:
                raise RuntimeError("Workers keep dying before they get a trial.")
            is_spare = time.monotonic() - self.last_needed > SECONDS_IDLE
            return Ending.LEFT_TO_OTHERS if is_spare else None

    def open(self, name: str) -> bool:
        with self.lock:
            backlog = self.backlog
            starting = sum(not slot.devices for slot in self.slots.values())
            is_wanted = starting < len(backlog.waiting) + len(backlog.elsewhere)
            if backlog.is_closed or not is_wanted or len(self.slots) == self.count:
                return False
            self.slots[name] = _Slot()
            self.opened += 1
            return True

    def order_for(self, devices: Devices) -> dict[str, Any] | None:
        """What a worker is told of its next trial, if there is one. Hold the lock."""
        if not (files := self.cards.take(devices)):
            return None
        trial_id, workers = files.folder.name, self.count * self.cards.cards[devices].workers
        return {
            "trial": trial_id,
            "folder": str(files.folder),
            "token": files.token,
            # How many trials will reuse a model that this worker compiles, to judge if it pays.
            "alike_trials": max(1, self.backlog.alike[trial_id] / workers),
            "pause_at": self.backlog.rounds.pause_at[trial_id],
            "measure": self.cards.should_measure(devices, files),
        }

    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **_: Any
    ) -> None:
        with self.lock:
            slot = self.slots[name := trial.config["slot"]]
            if slot.trial is not None:
                return
            slot.devices, self.false_starts = tuple(result["devices"]), 0
            self.addresses[slot.devices] = result["address"]
            if order := self.order_for(slot.devices):
                slot.trial = order["trial"]
                post(name, order)
            elif self.opened == TRIALS_PER_TUNER:  # the next tuner waits for every worker to end
                slot.trial = ""
                post(name, {})

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        self._free(trial, None)

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        if reported := trial.last_result.get("failure"):
            self._free(trial, Failure(**reported))
        else:
            self._free(trial, Failure.of(trial.get_error(), otherwise=LOST_WORKER))

    def _free(self, trial: Any, failure: Failure | None) -> None:
        with self.lock:
            if (slot := self.slots.pop(trial.config["slot"])).trial:
                self.cards.settle(slot.devices, slot.trial, failure, trial.last_result.get("load"))
            elif failure:
                self.false_starts += 1
                print(f"A worker died before it got a trial.\n{failure.details}", flush=True)


class _Guests:
    """Starts a guest wherever a card could use one, each served by a thread."""

    def __init__(self, slots: _Slots, shape: TrialShape, request: Request) -> None:
        self.slots, self.shape, self.request = slots, shape, request
        self.visits: list[tuple[Devices, Future[bool]]] = []
        self.next_look = 0.0

    def look(self) -> None:
        if time.monotonic() < self.next_look:
            return
        self.next_look, cards = time.monotonic() + SECONDS_BETWEEN_ASKS, self.slots.cards
        with self.slots.lock:
            for devices, visit in [each for each in self.visits if each[1].done()]:
                self.visits.remove((devices, visit))
                cards.remove_guest(devices, could_start=visit.result())
            self.visits += [(devices, self._start(devices)) for devices in cards.add_guests()]

    def _start(self, devices: Devices) -> Future[bool]:
        slots, cards = self.slots, self.slots.cards
        visit = Visit(
            *slots.addresses[devices],
            slots.lock,
            take=lambda: slots.order_for(devices),
            settle=lambda order, failure: cards.settle(devices, order["trial"], failure, None),
            should_leave=lambda: cards.is_too_crowded(devices),
        )
        return in_background(lambda: visit.run(self.shape, self.request))


class _Feeder(Searcher):
    """Uses Tune's search interface to ask for a worker whenever a slot is free."""

    def __init__(self, slots: _Slots) -> None:
        super().__init__()
        self.slots = slots

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        return {"slot": trial_id} if self.slots.open(trial_id) else None

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        pass
