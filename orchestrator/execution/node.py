"""The process that runs Ray on one node. On the head node it also runs the Tune driver.

It reads its `NodeConfig` from standard input, which keeps the token off the command line. One more
line asks it to checkpoint and stop, and closing the input ends it at once. It writes JSON lines.
"""

import json
import os
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import psutil

from trainer.errors import InputError, counted

from ..common.imports import loading_libraries
from . import ray_start
from .backlog import Backlog
from .blame import Blame
from .cards import Cards, room_for_guests
from .launch import Launch
from .memory import report_kills
from .resources import Capacity, TrialShape, describe_nodes
from .signals import hold_back_signals, was_terminated
from .threads import in_background

# Ray adds up to 64 characters to its folder's path, and a socket's path is limited to 107.
LONGEST_TEMP_ROOT = 28
SECONDS_FOR_NODES_TO_JOIN = 300
POLL_SECONDS = 0.2

Tell = Callable[..., None]


@dataclass(frozen=True)
class NodeConfig:
    launch: str
    token: str
    lane: int = 0
    capacity: dict[str, Any] | None = None  # None: detect it on the node
    node_count: int = 1
    peer: str | None = None  # for the head: a host that will join it
    head: str | None = None  # for the other nodes: the address to join
    ray_address: str | None = None  # the user's own cluster: no Ray is started


def main() -> NoReturn:
    """Fork, and run Ray in a new session. If either process dies, the other kills the session."""
    hold_back_signals()
    config = NodeConfig(**json.loads(sys.stdin.readline()))
    root = tempfile.gettempdir()
    fits = len(os.fsencode(root)) <= LONGEST_TEMP_ROOT
    folder = Path(tempfile.mkdtemp(prefix="ab-", dir=root if fits else "/tmp"))
    if child := os.fork():
        os.waitpid(child, 0)
        _kill_and_exit(child, folder)
    os.setsid()
    try:
        _serve(config, folder)
    except BaseException:
        traceback.print_exc()
    finally:
        _kill_and_exit(os.getpid(), folder)


def _serve(config: NodeConfig, folder: Path) -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Tune prints even with verbose=0
    os.chdir(folder)  # workers import from here, and must not find a user's trainer.py
    stop_line = in_background(sys.stdin.readline)

    def exit_when_input_ends() -> None:
        if stop_line.result():
            sys.stdin.read()
        _kill_and_exit(os.getpid(), folder)

    def tell(**message: Any) -> None:
        answers.write(json.dumps(message) + "\n")

    in_background(exit_when_input_ends)
    if "SLURM_JOB_ID" in os.environ:
        in_background(lambda: report_kills(lambda line: tell(say=line)))
    try:
        if config.head:
            node = ray_start.join_head(folder, config.token, _capacity(config, tell), config.head)
            _exit_when_ray_dies(node, folder)
        _drive(config, folder, tell, lambda: stop_line.done() or was_terminated())
    except InputError as error:
        tell(refusal=str(error))


def _capacity(config: NodeConfig, tell: Tell) -> Capacity:
    if config.capacity:
        capacity = Capacity(**config.capacity)
    else:
        capacity = Capacity.here(Launch(Path(config.launch)).request.device)
    if capacity.missing_gpus:
        tell(say=capacity.describe_missing_gpus())
    return capacity


def _drive(config: NodeConfig, folder: Path, tell: Tell, should_stop: Callable[[], bool]) -> None:
    if config.ray_address:
        ray_start.connect_to(config.ray_address)
    else:
        node = ray_start.start_head(folder, config.token, _capacity(config, tell), config.peer)
        in_background(lambda: _exit_when_ray_dies(node, folder))
        tell(head=node.gcs_address)
    with loading_libraries():
        from .driver import nodes_of_cluster, run_with_tune

    deadline = time.monotonic() + SECONDS_FOR_NODES_TO_JOIN
    while len(nodes := nodes_of_cluster()) < config.node_count:
        if should_stop():
            return
        if time.monotonic() > deadline:
            raise TimeoutError(f"Only {len(nodes)} of {config.node_count} nodes came up.")
        time.sleep(POLL_SECONDS)

    def say(line: str) -> None:
        tell(say=line)

    launch = Launch(Path(config.launch), config.lane)
    shape = TrialShape.fit(nodes, launch.request)
    at_once = counted(min(shape.at_once, len(launch.specs)), "trial")
    say(f"Ray is up on {describe_nodes(nodes)}: {at_once} at a time.")
    blame = Blame(say, launch.journal(), shape.count_devices(len(nodes)) * launch.lane_count)
    backlog = Backlog(
        launch.store, launch.specs_in_order(shape.at_once), say, blame, launch.halving()
    )
    # The user's own Ray would not know of guests, and could give their GPU to other work.
    room = None if config.ray_address else room_for_guests(nodes, launch.request)
    cards = Cards(backlog, room, launch.sharing_record)
    ending = run_with_tune(cards, shape, launch.request, folder, should_stop)
    if not should_stop():
        tell(done=ending)


def _exit_when_ray_dies(node: Any, folder: Path) -> NoReturn:
    while not ray_start.has_failed(node):
        time.sleep(POLL_SECONDS)
    _kill_and_exit(os.getpid(), folder)


def _kill_and_exit(session: int, folder: Path) -> NoReturn:
    """Kill the session and exit. Ray's own shutdown is slow, and leaves agents for a minute."""
    try:
        while members := _members(session):
            for member in members:
                with suppress(psutil.Error):
                    member.send_signal(signal.SIGKILL)
            time.sleep(0.02)
        shutil.rmtree(folder, ignore_errors=True)
    finally:
        os._exit(0)


def _members(session: int) -> list[psutil.Process]:
    """The living processes of a session, besides this one."""
    members = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if pid != os.getpid() and os.getsid(pid) == session:
                process = psutil.Process(pid)
                if process.status() != psutil.STATUS_ZOMBIE:
                    members.append(process)
    return members


if __name__ == "__main__":
    main()
