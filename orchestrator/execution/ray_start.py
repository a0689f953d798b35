"""Start a private Ray on this machine: loopback only, with its own token, contacting nobody."""

import logging
import os
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

# Ray reads several of these when it is imported.
QUIET_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # it would upload the working directory
    "RAY_AUTH_MODE": "token",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
}
LOOPBACK_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, it binds 127.0.0.1 on Linux too
    "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    "NCCL_SOCKET_IFNAME": "lo",
}

# Ray adds up to 64 characters to its folder's path, and a socket's path is limited to 107.
LONGEST_TEMP_ROOT = 28
# Trials pass nothing through it, and by default it reserves 30% of the memory.
OBJECT_STORE_BYTES = 100 * 2**20


@contextmanager
def local_ray(cpus: int, gpus: int) -> Iterator[Path]:
    """Yield a folder that lasts as long as the cluster."""
    assert "ray" not in sys.modules, "Ray was imported before its environment was set"
    root = tempfile.gettempdir() if len(tempfile.gettempdir()) <= LONGEST_TEMP_ROOT else "/tmp"
    with tempfile.TemporaryDirectory(prefix="ab-", dir=root, ignore_cleanup_errors=True) as folder:
        token = Path(folder, "token")
        token.touch(mode=0o600)
        token.write_text(secrets.token_hex(32))
        os.environ.pop("RAY_AUTH_TOKEN", None)
        os.environ.update(QUIET_ENVIRONMENT, **LOOPBACK_ENVIRONMENT, RAY_AUTH_TOKEN_PATH=str(token))
        import ray

        leave_out_api_server()
        try:
            # Workers import from the folder that this runs in, and a user's may hold a trainer.py.
            with chdir(folder):
                ray.init(
                    address="local",
                    num_cpus=cpus,
                    num_gpus=gpus,
                    object_store_memory=OBJECT_STORE_BYTES,
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                    _temp_dir=folder,
                )
            yield Path(folder)
        finally:
            ray.shutdown()


def leave_out_api_server() -> None:
    """Keep Ray's head from starting the process that probes cloud metadata addresses.

    With the dashboard off, its one job is usage statistics, and it probes even when those are off.
    Ray has no switch for it.
    """
    from ray._private.node import Node

    def skip(*_: Any, **__: Any) -> None:
        pass

    if not hasattr(Node, "start_api_server"):
        raise RuntimeError("This version of Ray cannot be kept off the network. Install 2.61.")
    Node.start_api_server = skip  # type: ignore[method-assign]
