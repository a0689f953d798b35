"""What runs in a Ray worker: rank 0 of one trial after another, with kept actors as other ranks."""

import logging
import socket
import traceback
from functools import cache
from pathlib import Path
from typing import Any

import ray
import torch
from torch.distributed import TCPStore

from trainer.files import write_json
from trainer.ranks import Ranks
from trainer.record import TrialFiles
from trainer.trial import logging_to, run_trial

from ..claims import claimed
from .resources import TrialShape

# How long a failed rank 0 waits to hear whether another rank failed first.
SECONDS_FOR_OTHER_ERRORS = 3

log = logging.getLogger("trainer")


def lead_trial(folder: Path, shape: TrialShape) -> None:
    files = TrialFiles(folder)
    with claimed(files), logging_to(files):
        others: list[Any] = []
        try:
            store = None
            if shape.ranks > 1:
                store, address = _host_store(shape.ranks)
                others = [
                    actor.run.remote(folder, shape, index, address)
                    for index, actor in enumerate(_other_ranks(shape), start=1)
                ]
            _run_rank(files, shape, 0, store)
            ray.get(others)
        except Exception as error:
            _record_failure(files, _first_cause(error, others))
            raise  # Tune then replaces these processes, whose state is in doubt


class OtherRank:
    def run(self, folder: Path, shape: TrialShape, index: int, address: tuple[str, int]) -> None:
        _run_rank(TrialFiles(folder), shape, index, TCPStore(*address, shape.ranks))


@cache
def _other_ranks(shape: TrialShape) -> list[Any]:
    """Kept for this worker's next trial. Ray places them in the trial's own placement group."""
    actor: Any = ray.remote(num_cpus=shape.cpus_per_rank, num_gpus=shape.gpus_per_rank)(OtherRank)
    return [actor.remote() for _ in range(shape.ranks - 1)]


def _host_store(rank_count: int) -> tuple[TCPStore, tuple[str, int]]:
    """torch would listen on every interface, so hand it a socket on this node's Ray address."""
    listener = socket.create_server((ray.util.get_node_ip_address(), 0))
    host, port = listener.getsockname()
    store = TCPStore(
        host, port, rank_count, True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    return store, (host, port)


def _run_rank(files: TrialFiles, shape: TrialShape, index: int, store: TCPStore | None) -> None:
    torch.set_num_threads(shape.cpus_per_rank)
    # Ray shows each rank its own GPU only.
    ranks = Ranks(torch.device("cuda:0" if shape.gpus_per_rank else "cpu"), index, shape.ranks)
    with ranks.joined(store):
        run_trial(files.read_spec(), files, ranks)


def _first_cause(error: Exception, others: list[Any]) -> BaseException:
    """When another rank fails, rank 0 sees only a closed connection."""
    ended, _ = ray.wait(others, num_returns=len(others), timeout=SECONDS_FOR_OTHER_ERRORS)
    errors: list[BaseException] = [error]
    for other in ended:
        try:
            ray.get(other)
        except ray.exceptions.RayError as other_error:
            errors.append(other_error)
    return next((each for each in errors if "by peer" not in str(each)), error)


def _record_failure(files: TrialFiles, error: BaseException) -> None:
    log.error("Failed.", exc_info=error)
    summary = "".join(traceback.format_exception_only(getattr(error, "cause", error))).strip()
    write_json(files.failure, {"error": summary})
