"""Images decoded once, into one memory-mapped file per domain that all trials share.

`pixels.bin` fills from its start, and `sizes.npy` has a row for each image that is safely in it.
So a build resumes after any interruption. Builders write the same bytes at the same places and
never truncate, so two at once do no harm: the lock only saves work, and need not hold on NFS.
"""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..errors import InputError
from ..files import replacing
from ..spec import PREPROCESSING_VERSION
from .dataset import Domain, digest_image
from .decode import canvas_side, decode, tolerating_damage
from .progress import counting, in_parallel

BYTES_AT_ONCE = 2**22
MOST_IMAGES_AT_ONCE = 64
SECONDS_BETWEEN_SAVES = 10
SECONDS_BETWEEN_TRIES = 0.2


@dataclass(frozen=True)
class DecodedImages:
    pixels: np.ndarray  # (images, 3, side, side) uint8, see `decode`
    sizes: np.ndarray  # (images, 2) each original's width and height


@dataclass(frozen=True)
class _Files:
    folder: Path
    side: int

    @property
    def pixels(self) -> Path:
        return self.folder / "pixels.bin"

    @property
    def sizes(self) -> Path:
        return self.folder / "sizes.npy"

    @property
    def image_bytes(self) -> int:
        return 3 * self.side**2

    def done(self) -> np.ndarray:
        """The sizes of the images stored so far. A purge of old files may have taken either."""
        try:
            return np.load(self.sizes)[: self.pixels.stat().st_size // self.image_bytes]
        except (OSError, ValueError, EOFError):
            return np.zeros((0, 2), np.int64)


def open_decoded(root: Path, domain: Domain, image_size: int, cache: Path) -> DecodedImages:
    """A domain's decoded images, built first if no process has done so."""
    files, count = _files(domain, image_size, cache), len(domain.paths)
    if len(sizes := files.done()) < count:
        with writing_to(cache):
            files.folder.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(files.pixels, os.O_RDWR | os.O_CREAT, 0o666)
            with os.fdopen(descriptor, "r+b") as stream:
                _wait_for_lock(stream, domain, files)
                sizes = _build(root, domain, files, stream)
    shape = (count, 3, files.side, files.side)
    return DecodedImages(np.memmap(files.pixels, np.uint8, "r", shape=shape), sizes)


def bytes_to_decode(domain: Domain, image_size: int, cache: Path) -> int:
    """How much disk `open_decoded` would still take."""
    files = _files(domain, image_size, cache)
    return (len(domain.paths) - len(files.done())) * files.image_bytes


def require_space(needed: int, folder: Path, what: str) -> None:
    nearest = next(each for each in (folder, *folder.parents) if each.exists())
    if needed > (free := shutil.disk_usage(nearest).free):
        raise InputError(
            f"{what} needs {needed / 1e9:,.2f} GB in {folder}, which has {free / 1e9:,.2f} GB free."
        )


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """A full disk, a quota or a read-only folder is the user's to fix."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror or error}.") from error


def _files(domain: Domain, image_size: int, cache: Path) -> _Files:
    side = canvas_side(image_size)
    return _Files(cache / "decoded" / f"{domain.fingerprint}-{side}-v{PREPROCESSING_VERSION}", side)


def _wait_for_lock(stream: BinaryIO, domain: Domain, files: _Files) -> None:
    """Show the other builder's progress meanwhile. Some shared file systems have no locks."""
    what, shown = f"Another process is decoding {domain.name}", 0
    with counting(what, len(domain.paths)) as advance, suppress(OSError):
        while True:
            with suppress(BlockingIOError):
                return fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(SECONDS_BETWEEN_TRIES)
            done = len(files.done())
            advance(done - shown)
            shown = done


def _build(root: Path, domain: Domain, files: _Files, stream: BinaryIO) -> np.ndarray:
    """Plain writes, where a memory map would meet a full disk with SIGBUS."""
    count, parts = len(domain.paths), [files.done()]
    first = len(parts[0])
    if first == count:
        return parts[0]
    at_once = min(MOST_IMAGES_AT_ONCE, 1 + BYTES_AT_ONCE // files.image_bytes)

    def decode_from(start: int) -> tuple[np.ndarray, np.ndarray]:
        rows = range(start, min(start + at_once, count))
        pixels = np.zeros((len(rows), 3, files.side, files.side), np.uint8)
        return pixels, np.array([_decode(root, domain, row, pixels[row - start]) for row in rows])

    def save() -> float:
        stream.flush()
        os.fsync(stream.fileno())
        with replacing(files.sizes) as scratch, scratch.open("wb") as sizes:
            np.save(sizes, np.concatenate(parts))
        return time.monotonic()

    stream.seek(first * files.image_bytes)
    saved = time.monotonic()
    # The scan has named any damaged file, and refused it unless a benchmark publishes it.
    with tolerating_damage(), counting(f"Decoding {domain.name}", count) as advance:
        advance(first)
        for pixels, sizes in in_parallel(decode_from, range(first, count, at_once)):
            stream.write(pixels.data)
            parts.append(sizes)
            advance(len(sizes))
            if time.monotonic() - saved > SECONDS_BETWEEN_SAVES:
                saved = save()
    save()
    return np.concatenate(parts)


def _decode(root: Path, domain: Domain, row: int, canvas: np.ndarray) -> tuple[int, int]:
    path = root / domain.paths[row]
    try:
        content = path.read_bytes()
        if digest_image(content) != domain.digests[row]:
            raise InputError(f"{path} has changed since the grid was planned. Run it again.")
        return decode(content, canvas)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error
