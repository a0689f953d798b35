"""Import large libraries faster, and detect another package that is named `trainer`."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module


@contextmanager
def pausing_collector() -> Iterator[None]:
    """For work that makes many objects and keeps them, which the garbage collector only slows."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def loading_libraries() -> Iterator[None]:
    """The garbage collector takes a sixth of import time, and frees nothing."""
    known = len(sys.modules)
    with pausing_collector():
        yield
        if len(sys.modules) > known:  # if nothing was imported, freezing would only keep garbage
            gc.freeze()


def check_trainer_is_ours() -> None:
    trainer = import_module("trainer")
    try:
        is_ours = import_module("trainer.spec").DISTRIBUTION == "anchorbench"
    except ImportError, AttributeError:
        is_ours = False
    if not is_ours:
        raise ImportError(
            f"another `trainer` hides anchorbench's: {trainer.__file__}\n"
            "Install anchorbench in a virtual environment of its own."
        )
