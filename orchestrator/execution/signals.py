"""Signals only leave a note, so that trials can checkpoint before anything ends."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

# Slurm's warning before a time limit or a preemption.
WARNING = signal.SIGUSR2
STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, WARNING)


@contextmanager
def noting_signals() -> Iterator[list[int]]:
    received: list[int] = []
    # Under nohup, a hang-up is to be ignored.
    kept = [signal.SIGHUP] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else []
    earlier = {
        each: signal.signal(each, lambda number, _: received.append(number))
        for each in STOPPING
        if each not in kept
    }
    try:
        yield received
    finally:
        for each, handler in earlier.items():
            signal.signal(each, handler)


def hold_back_signals() -> None:
    """For this process and all that it starts. Slurm sends TERM to each of them at once."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, WARNING])


def was_terminated() -> bool:
    return signal.SIGTERM in signal.sigpending()
