"""Images decoded once, into one memory-mapped file per domain that all trials share."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from ..errors import InputError
from ..files import replacing
from .dataset import Domain, digest_image
from .decode import canvas_side, decode


@dataclass(frozen=True)
class DecodedImages:
    pixels: np.ndarray  # (images, 3, side, side) uint8, see `decode`
    sizes: np.ndarray  # (images, 2) each original's width and height


def open_decoded(root: Path, domain: Domain, image_size: int, cache: Path) -> DecodedImages:
    """A domain's decoded images, built first if no process has done so."""
    side = canvas_side(image_size)
    folder = cache / "decoded" / f"{domain.fingerprint}-{side}"
    if not (folder / "sizes.npy").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            if not (folder / "sizes.npy").exists():
                _build(root, domain, side, folder)
    return DecodedImages(np.load(folder / "pixels.npy", "r"), np.load(folder / "sizes.npy"))


def _build(root: Path, domain: Domain, side: int, folder: Path) -> None:
    def store(row: int) -> tuple[int, int]:
        path = root / domain.paths[row]
        try:
            content = path.read_bytes()
            if digest_image(content) != domain.digests[row]:
                raise InputError(f"{path} has changed since the grid was planned. Run it again.")
            return decode(content, pixels[row])
        except OSError as error:
            raise InputError(f"{path} cannot be read as an image: {error}") from error

    with replacing(folder / "pixels.npy") as scratch, ThreadPoolExecutor() as pool:
        shape = (len(domain.paths), 3, side, side)
        pixels = np.lib.format.open_memmap(scratch, "w+", np.uint8, shape)
        sizes = list(pool.map(store, range(len(pixels))))
        pixels.flush()
    with replacing(folder / "sizes.npy") as scratch, scratch.open("wb") as stream:
        np.save(stream, np.array(sizes))
