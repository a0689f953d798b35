"""Run trials in a Ray worker. It is rank 0, and the other ranks are actors that it reuses."""

import faulthandler
import logging
import math
import os
import socket
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cache, partial
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import ray
import torch
from torch.distributed import FileStore, Store, TCPStore

from trainer.record import TrialFiles
from trainer.runtime.gauge import Load, measured
from trainer.runtime.ranks import Ranks
from trainer.spec import TrialSpec
from trainer.trial import logging_to, run_trial

from ..cost.filling import kind_of
from ..results.claims import BEAT_SECONDS, ClaimedFiles
from .failures import HUNG, LOST_WORKER, Failure
from .journal import Devices
from .network import keep_ranks_on
from .nfs import refresh_trial
from .ray_start import was_asked_to_stop
from .relatives import companions_of
from .resources import BORROWED_GPU, Request, TrialShape, name_device, scratch_folder
from .signals import was_terminated
from .stalls import SECONDS_BETWEEN_LOOKS, Motion, watching
from .threads import KeptThread

# After a lost connection, how long to wait for another rank to report the real error.
SECONDS_FOR_OTHER_ERRORS = 5
SECONDS_BETWEEN_CHECKS = 0.25
STOP_KEY = "stop"
# Ranks wait for one that decodes for as long as it takes. `stalls` notices if none is moving.
RANK_TIMEOUT = timedelta(days=7)
# A trial this long shows its true load even if it includes compiling.
SECONDS_TO_OUTWEIGH_START = 600

Outcome = Failure | None
Work = Callable[[], Outcome]

log = logging.getLogger("trainer")
# All trials use one thread, since torch keeps tuned kernels and CUDA graphs for each thread.
_rank_thread = KeptThread()
_motion = Motion()
_first_loads: dict[str, Load] = {}  # by kind of trial


@dataclass(frozen=True)
class Task:
    """What every rank of a trial is told."""

    spec: TrialSpec
    shape: TrialShape
    request: Request
    alike_trials: float
    companions: list[tuple[TrialSpec, TrialFiles]]
    pause_at: int | None


def find_devices(shape: TrialShape) -> Devices:
    others = ray.get([actor.device.remote() for actor in _other_ranks(shape)])
    return tuple(sorted({_own_device(), *others}))


def lead_trial(
    order: dict[str, Any], shape: TrialShape, request: Request
) -> tuple[Outcome, Load | None]:
    files = ClaimedFiles(Path(order["folder"]), order["token"])
    try:
        refresh_trial(files)
        files.check_claim()
        with _output_to_log(files):
            spec, companions = files.read_spec(), companions_of(files)
            task = Task(spec, shape, request, order["alike_trials"], companions, order["pause_at"])
            load = None

            def measuring(work: Work) -> Outcome:
                nonlocal load
                outcome, load = measured(work) if order["measure"] else (work(), None)
                return outcome

            outcome = _lead(files, task, measuring)
            return outcome, load and _typical(load, kind_of(spec.settings))
    except Exception as error:
        return Failure.of(error), None


def _typical(load: Load, kind: str) -> Load | None:
    """A worker's first trial of a kind idles as it compiles, and its check takes more memory."""
    first = _first_loads.setdefault(kind, load)
    if load is first and load.seconds < SECONDS_TO_OUTWEIGH_START:
        return None
    return replace(
        load,
        gpu_memory=max(load.gpu_memory, first.gpu_memory),
        host_bytes=max(load.host_bytes, first.host_bytes),
    )


def _lead(files: ClaimedFiles, task: Task, measuring: Callable[[Work], Outcome]) -> Outcome:
    shape = task.shape
    store, join = _host_store(shape.ranks) if shape.ranks > 1 else (None, None)
    last_check, last_claim_check, stops = -math.inf, time.monotonic(), False

    def should_stop() -> bool:
        nonlocal last_check, last_claim_check, stops
        if not stops and time.monotonic() - last_check >= SECONDS_BETWEEN_CHECKS:
            last_check = time.monotonic()
            if last_check - last_claim_check >= BEAT_SECONDS:
                last_claim_check = last_check
                files.check_claim()
            stops = was_terminated() or was_asked_to_stop()
            stops |= store is not None and store.check([STOP_KEY])
        return stops

    if should_stop():
        return _STOPPED
    others = _other_ranks(shape)
    devices = [_own_device(), *ray.get([actor.device.remote() for actor in others])]
    log.info("Running on %s.", ", ".join(devices))
    # Rank 0 runs in a thread, since it could block for ever on a rank that has died.
    # So does the measuring, which could block on a GPU that has hung.
    rank_0 = partial(_run_rank, task, files, 0, store, should_stop)
    ranks = [_rank_thread.run(lambda: measuring(rank_0))]
    for index, actor in enumerate(others, start=1):
        ranks.append(actor.run.remote(task, files.folder, join, index).future())
    with watching(partial(_any_has_moved, others, {}), task.request.hang_seconds) as has_hung:
        return _first_cause(ranks, has_hung)


def _any_has_moved(others: list[Any], asked: dict[int, Future[bool]]) -> bool:
    """Never waits for an answer, which a frozen rank would not give."""
    has_moved = _motion.has_moved()
    for index, actor in enumerate(others):
        if (answer := asked.get(index)) and answer.done():
            has_moved |= not asked.pop(index).exception() and answer.result()
        if not (has_moved or index in asked):
            asked[index] = actor.has_moved.remote().future()
    return has_moved


def own_gpu() -> str | None:
    """As in CUDA_VISIBLE_DEVICES. Ray does not know a guest's."""
    return next(map(str, ray.get_gpu_ids()), os.environ.get(BORROWED_GPU))


def _own_device() -> str:
    return name_device(own_gpu())


_STOPPED = Failure(LOST_WORKER, "The worker was told to stop.")
_HUNG = Failure(HUNG, "No rank made any progress for too long.")


class OtherRank:
    def device(self) -> str:
        return _own_device()

    def has_moved(self) -> bool:
        return _motion.has_moved()

    def run(self, task: Task, folder: Path, join: Callable[[], Store], index: int) -> Outcome:
        store = join()

        def tell_rank_0() -> bool:
            if was_terminated():
                store.set(STOP_KEY, "")
            return False

        refresh_trial(files := TrialFiles(folder))
        return _rank_thread.run(lambda: _run_rank(task, files, index, store, tell_rank_0)).result()


@cache
def _other_ranks(shape: TrialShape) -> list[Any]:
    """The actors for ranks 1 and up, cached for later trials. They share the placement group."""
    actor: Any = ray.remote(num_cpus=shape.cpus, num_gpus=shape.gpus)(OtherRank)
    # A second thread answers `has_moved` while the first is in `run`.
    return [actor.options(max_concurrency=2).remote() for _ in range(shape.ranks - 1)]


def _host_store(rank_count: int) -> tuple[Store, Callable[[], Store]]:
    """The ranks' rendezvous store, and a function by which the other ranks connect to it."""
    host = ray.util.get_node_ip_address()
    if ip_address(host).is_loopback:  # a TCPStore would ask the DNS server for the loopback's name
        path = Path(f"store-{uuid.uuid4().hex}").absolute()  # in Ray's folder for this trial
        join = partial(FileStore, str(path), rank_count)
        return join(), join
    listener = socket.create_server((host, 0))  # torch would listen on every interface
    port = listener.getsockname()[1]
    store = TCPStore(
        host, port, rank_count, True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    return store, partial(TCPStore, host, port, rank_count)


def _run_rank(
    task: Task, files: TrialFiles, index: int, store: Store | None, should_stop: Callable[[], bool]
) -> Outcome:
    shape = task.shape
    try:
        _motion.follow_this_thread()
        torch.set_num_threads(shape.threads)
        keep_ranks_on(ray.util.get_node_ip_address())
        if store:
            store.set_timeout(RANK_TIMEOUT)
        # Ray shows each rank its own GPU only.
        ranks = Ranks(torch.device("cuda:0" if shape.gpus else "cpu"), index, shape.ranks)
        with ranks.joined(store, RANK_TIMEOUT):
            scratch = scratch_folder(task.request.scratch) if task.request.scratch else None
            finished = run_trial(
                task.spec,
                files,
                ranks,
                should_stop,
                scratch,
                task.alike_trials,
                task.companions,
                task.pause_at,
            )
    except Exception as error:
        error.add_note(f"On rank {index}, {_own_device()}.")
        return replace(Failure.of(error), device=_own_device())
    return None if finished else _STOPPED


def _first_cause(ranks: list[Future[Outcome]], has_hung: Callable[[], bool]) -> Outcome:
    """Find the original failure. The other ranks only see a closed connection, or hang."""
    deadline: float | None = None
    lost, running = None, set(ranks)
    while running and (deadline is None or time.monotonic() < deadline):
        ended, running = wait(running, SECONDS_BETWEEN_LOOKS, FIRST_COMPLETED)
        if not ended and has_hung():
            return lost or _HUNG
        for rank in ended:
            error = rank.exception()
            failure = Failure.of(error, otherwise=LOST_WORKER) if error else rank.result()
            if failure and failure.cause != LOST_WORKER:
                return failure
            lost = lost or failure
            if failure and failure != _STOPPED:  # after a stop, rank 0 is writing its checkpoint
                deadline = deadline or time.monotonic() + SECONDS_FOR_OTHER_ERRORS
    return lost


@contextmanager
def _output_to_log(files: TrialFiles) -> Iterator[None]:
    """Send prints, warnings and crash stacks to the trial's log, since Ray's logs are deleted."""
    with (
        logging_to(files),
        files.log.open("a", buffering=1, encoding="utf-8") as stream,
        redirect_stdout(stream),
        redirect_stderr(stream),
    ):
        faulthandler.enable(stream)
        try:
            yield
        finally:
            faulthandler.disable()
