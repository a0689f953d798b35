"""Start a private Ray that demands its own token and contacts nobody, or join the user's.

All use of Ray's private parts is in this module. pyproject.toml therefore caps Ray's version, and
test_private_apis.py checks that each part still exists.
"""

import json
import logging
import os
import socket
import sys
from pathlib import Path
from typing import Any

from trainer.errors import InputError

from ..common.imports import loading_libraries
from .network import address_facing
from .resources import Capacity, remember_gpu_numbers

# Ray reads several of these when it is imported.
QUIET_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # it would upload the working directory
    # Despite its name this works on Linux too. A process with no given address then uses the
    # loopback, instead of looking up the route to a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
}
OWN_CLUSTER_ENVIRONMENT = {
    "RAY_AUTH_MODE": "token",
    "RAY_worker_niceness": "0",
    # By default Ray starts an idle worker for each core.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # Our workers block TERM, so a discarded one holds its GPU memory until Ray sends KILL.
    "RAY_kill_worker_timeout_milliseconds": "500",
}
# Ray would kill our workers when a neighbour fills the node. The kernel enforces the job's limit.
SLURM_ENVIRONMENT = {"RAY_memory_monitor_refresh_ms": "0"}
LOOPBACK_ENVIRONMENT = {"NCCL_SOCKET_IFNAME": "lo"}
# Trials run in threads, and `keep_freed_memory` affects only glibc's main arena, so use just that.
CPU_ENVIRONMENT = {"MALLOC_ARENA_MAX": "1"}

# Trials do not use Ray's object store, which by default reserves 30% of the memory.
OBJECT_STORE_BYTES = 100 * 2**20
CONNECT_SECONDS = 10
QUIET_DRIVER: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}


def start_head(folder: Path, token: str, capacity: Capacity, peer: str | None) -> Any:
    """Start and return Ray's head node. With no `peer` host to join, it uses the loopback only."""
    _prepare(folder, token, capacity)
    if peer is None:
        os.environ.update(LOOPBACK_ENVIRONMENT)
        os.environ.pop("GLOO_SOCKET_IFNAME", None)
    import ray

    leave_out_api_server()
    _leave_out_monitors()
    _load_tune_while_waiting()
    ray.init(
        address="local",
        num_cpus=capacity.cpus,
        num_gpus=capacity.gpus,
        object_store_memory=OBJECT_STORE_BYTES,
        include_dashboard=False,
        _memory=capacity.memory,
        _node_ip_address=address_facing(peer) if peer else None,
        _temp_dir=str(folder),
        **QUIET_DRIVER,
    )
    return ray._private.worker._global_node


def join_head(folder: Path, token: str, capacity: Capacity, head: str) -> Any:
    """Start a worker node. `ray start` would look up a public route and write outside `folder`."""
    _prepare(folder, token, capacity)
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    parameters = RayParams(
        gcs_address=head,
        node_ip_address=address_facing(head.rpartition(":")[0]),
        num_cpus=capacity.cpus,
        num_gpus=capacity.gpus,
        memory=capacity.memory,
        object_store_memory=OBJECT_STORE_BYTES,
        temp_dir=str(folder),
        webui="none",  # or it waits to hear of the dashboard that was left out
    )
    return Node(parameters, head=False, shutdown_at_exit=False)


def connect_to(address: str) -> None:
    """Become a driver of the user's cluster, with the token that their environment names."""
    host, _, port = address.rpartition(":")
    os.environ.update(QUIET_ENVIRONMENT)
    import ray

    try:
        # Fail quickly on a wrong address, which Ray would retry for minutes.
        socket.create_connection((host, int(port)), CONNECT_SECONDS).close()
        ray.init(address=address, **QUIET_DRIVER)
    except (OSError, ray.exceptions.AuthenticationError) as error:
        raise InputError(
            f"cannot use the Ray cluster at {address}: {error.__cause__ or error}\n"
            "Run this command on one of its nodes, with its token if it has one."
        ) from error
    _load_tune()


def has_failed(node: Any) -> bool:
    return any(kind in ("raylet", "gcs_server") for kind, _ in node.dead_processes())


def post(name: str, value: Any) -> None:
    """Leave the workers a note in Ray's key-value store. A file could appear late, or not fit."""
    from ray.experimental.internal_kv import _internal_kv_put

    _internal_kv_put(_key(name), json.dumps(value).encode())


def posted(name: str) -> Any:
    """None until it has been posted."""
    from ray.experimental.internal_kv import _internal_kv_get

    return json.loads(_internal_kv_get(_key(name)) or "null")


def ask_workers_to_stop() -> None:
    post("stop", True)


def was_asked_to_stop() -> bool:
    return bool(posted("stop"))


def leave_out_api_server() -> None:
    """Keep Ray's head from starting the process that probes cloud metadata addresses.

    With the dashboard off, its one job is usage statistics, and it probes even when those are off.
    Ray has no switch for it.
    """
    from ray._private.node import Node

    if not hasattr(Node, "start_api_server"):
        raise RuntimeError("This version of Ray cannot be kept off the network. Install 2.61.")
    Node.start_api_server = _skip  # type: ignore[method-assign]


def _leave_out_monitors() -> None:
    """Skip Ray's autoscaler and log relay. Neither is needed, and both slow the start."""
    from ray._private.node import Node

    Node.start_monitor = Node.start_log_monitor = _skip  # type: ignore[method-assign]


def _load_tune_while_waiting() -> None:
    """Having started the raylet, `ray.init` waits a second or so for its agents to come up."""
    from ray._private.node import Node

    start_raylet = Node.start_raylet

    def start_and_load(*arguments: Any, **options: Any) -> None:
        start_raylet(*arguments, **options)
        _load_tune()

    Node.start_raylet = start_and_load  # type: ignore[method-assign]


def _load_tune() -> None:
    with loading_libraries():
        import ray.tune  # noqa: F401
        from ray.air._internal import usage

    # It imports all of MLflow and any other tracker, for statistics that are switched off.
    usage.tag_callbacks = _skip  # type: ignore[assignment]


def _skip(*_: Any, **__: Any) -> None:
    pass


def _prepare(folder: Path, token: str, capacity: Capacity) -> None:
    assert "ray" not in sys.modules, "Ray was imported before its environment was set"
    path = folder / "token"
    path.touch(mode=0o600)
    path.write_text(token)
    for name in ("RAY_AUTH_TOKEN", "RAY_ADDRESS"):
        os.environ.pop(name, None)
    os.environ.update(QUIET_ENVIRONMENT, **OWN_CLUSTER_ENVIRONMENT, RAY_AUTH_TOKEN_PATH=str(path))
    if not capacity.gpus:
        os.environ.update(CPU_ENVIRONMENT)
    if "SLURM_JOB_ID" in os.environ:
        os.environ.update(SLURM_ENVIRONMENT)
        remember_gpu_numbers()


def _key(name: str) -> str:
    import ray

    return f"anchorbench-{name}-{ray.get_runtime_context().get_job_id()}"
