"""Mark a trial as being worked on, for as long as its process lives."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from trainer.record import TrialFiles

BEAT_SECONDS = 2
STALE_SECONDS = 15


@contextmanager
def claimed(files: TrialFiles) -> Iterator[None]:
    claim, done = files.folder / "claim", threading.Event()

    def beat() -> None:
        while not done.wait(BEAT_SECONDS):
            claim.touch()

    claim.touch()
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        done.set()
        heart.join()
        claim.unlink(missing_ok=True)


def is_claimed(files: TrialFiles) -> bool:
    try:
        return time.time() - (files.folder / "claim").stat().st_mtime < STALE_SECONDS
    except FileNotFoundError:
        return False
