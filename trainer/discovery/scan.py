"""Hash and decode every image. An index in the cache lets later scans skip unchanged files."""

import os
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..common.files import hash_value, replacing, writing_to
from ..common.names import some
from ..common.progress import counting, in_parallel
from ..data.dataset import DIGEST_BYTES, Dataset, Domain, digest_image
from ..data.decode import TOO_DIM, Reading, read_image, tolerating_damage
from ..errors import InputError
from ..spec import PREPROCESSING_VERSION
from .listing import Listing
from .near_copies import NO_SIGNATURE, find_near_copies, signature_of

FILES_AT_ONCE = 32
SECONDS_BETWEEN_SAVES = 60
INDEX_VERSION = 2  # raise this when `FileInfo` changes


class FileInfo(NamedTuple):
    stamp: int  # a hash of the file's size and times, or 0 to retry an unreadable file
    digest: bytes
    pixel_digest: bytes
    signature: bytes
    state: int  # a `Reading`
    reason: str = ""


@dataclass(frozen=True)
class Scan:
    dataset: Dataset
    notes: list[str]
    problems: list[str]  # any of these stops a run
    faults: list[str]  # every damaged or unreadable file, with the reason

    def usable(self, name: str) -> Dataset:
        if self.problems:
            lines = [f"{name} cannot be used as it is.", *self.problems]
            raise InputError("\n".join([*lines, "`orchestrate data check` gives the full report."]))
        return self.dataset


def scan(listing: Listing, cache: Path, *, keep_damaged: bool) -> Scan:
    classes = listing.classes
    domains: list[Domain] = []
    found: dict[int, list[str]] = {state: [] for state in Reading}
    notes, problems, signatures = list(listing.notes), list(listing.problems), []
    for name, images in listing.images.items():
        paths = [path for label in classes for path in images.get(label, ())]
        labels = np.repeat(np.arange(len(classes)), [len(images.get(c, ())) for c in classes])
        if listing.order:
            order = np.argsort([listing.order[path] for path in paths])
            paths, labels = [paths[row] for row in order], labels[order]
        seen = _scan_domain(paths, name, listing, cache)
        signatures.append(seen["signature"])
        states = np.array(seen["state"].to_pylist())  # `to_numpy` would import pandas
        # A few dim images may be dark scenes. If most are dim, they hold 12-bit values or the like.
        if len(dim := np.flatnonzero(states == Reading.DIM)) > (states == Reading.DEEP).sum():
            problems.append(
                f"In {len(dim):,} images of {name}, such as {paths[dim[0]]}, {TOO_DIM}."
            )
        for row in np.flatnonzero(states).tolist():
            path, state, reason = (seen[key][row].as_py() for key in ("path", "state", "reason"))
            found[state].append(f"{path}: {reason}" if reason else path)
        domains.append(
            Domain(
                name,
                paths,
                labels,
                _digests(seen["digest"]),
                _digests(seen["pixel_digest"]),
                np.array([listing.parts.get(p, 0) for p in paths], "u1") if listing.parts else None,
                {column: [own[path] for path in paths] for column, own in listing.columns.items()},
            )
        )

    if adjusted := found[Reading.ADJUSTED] + found[Reading.DEEP] + found[Reading.DIM]:
        notes.append(
            "Read as a viewer shows them (upright, on white, in 8 bits), which a plain conversion "
            f"to RGB does not: {len(adjusted):,} images, such as {adjusted[0]}."
        )
    if dark := found[Reading.DIM]:
        notes.append(f"Nearly black once in 8 bits: {some(dark)}.")
    faults = found[Reading.UNREADABLE] + found[Reading.DAMAGED]
    if keep_damaged and (damaged := found[Reading.DAMAGED]):
        notes.append(_listed("Damaged, and read as far as they go, as DomainBed does", damaged))
    if refused := found[Reading.UNREADABLE] if keep_damaged else faults:
        problems.append(_listed(f"Files that cannot be read, from {listing.root}", refused))
    names = listing.prompt_names
    if numbers := [name for name in names if name.isdigit()]:
        notes.append(f"Prompts will call classes {some(numbers)}. Display names can say more.")
    dataset = Dataset(listing.root, domains, classes, names, has_two_lists=listing.has_two_lists)
    dataset = replace(dataset, near_copies=find_near_copies(dataset, signatures, cache))
    return Scan(dataset, notes, problems, faults)


def _digests(column: pa.ChunkedArray) -> list[bytes]:
    """Ten times as quick as `to_pylist`."""
    whole = column.combine_chunks()
    start = whole.offset * DIGEST_BYTES
    return np.frombuffer(whole.buffers()[1], f"V{DIGEST_BYTES}", len(whole), start).tolist()


def _listed(heading: str, files: list[str]) -> str:
    return f"{heading} ({len(files):,}):\n  " + some(files, "\n  ")


def _scan_domain(paths: list[str], domain: str, listing: Listing, cache: Path) -> pa.Table:
    """A table of each path and its `FileInfo`, in order. Only new or changed files are read."""
    root = listing.root
    key = hash_value([str(listing.origin), str(root), domain, PREPROCESSING_VERSION, INDEX_VERSION])
    index = cache / "index" / f"{key}.parquet"
    table, stamps = _load_index(index), list(map(partial(_stamp, str(root)), paths))
    if all(stamps) and (table["path"].to_pylist(), table["stamp"].to_pylist()) == (paths, stamps):
        return table
    indexed, *columns = (column.to_pylist() for column in table.columns)
    known = dict(zip(indexed, map(FileInfo, *columns), strict=True))
    stale = [
        path
        for path, stamp in zip(paths, stamps, strict=True)
        if (seen := known.get(path)) is None or not stamp or seen.stamp != stamp
    ]

    def inspect(batch: list[str]) -> dict[str, FileInfo]:
        return {path: _inspect(root, path) for path in batch}

    batches = (stale[at : at + FILES_AT_ONCE] for at in range(0, len(stale), FILES_AT_ONCE))
    saved = time.monotonic()
    try:
        with tolerating_damage(False), counting(f"Checking {domain}", len(stale)) as advance:
            for inspected in in_parallel(inspect, batches):
                known |= inspected
                advance(len(inspected))
                if time.monotonic() - saved > SECONDS_BETWEEN_SAVES:
                    _save_index(index, list(known), known)
                    saved = time.monotonic()
        # Retry failures as truncated images. Pillow's switch is global, hence after the threads.
        with tolerating_damage():
            for path in stale:
                failed = known[path]
                if failed.state == Reading.UNREADABLE and (again := _inspect(root, path)).stamp:
                    known[path] = again._replace(state=Reading.DAMAGED, reason=failed.reason)
    finally:
        # One row per entry of `paths`, which lists an image twice if it has two classes.
        table = _save_index(index, [path for path in paths if path in known], known)
    return table


def _stamp(root: Path | str, path: str) -> int:
    """Includes the change time, because copying tools restore the modification time."""
    try:
        status = os.stat(path if path[0] == "/" else f"{root}/{path}")  # noqa: PTH116 (3× quicker)
    except (OSError, ValueError):
        return 0
    return hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def _inspect(root: Path, path: str) -> FileInfo:
    stamp = _stamp(root, path)
    try:
        if stamp and not (root / path).is_file():
            raise OSError("not a file")
        content = (root / path).read_bytes()
        image, reading = read_image(content)
    except (OSError, ValueError) as error:  # ValueError: an invalid file name
        # Hash the path, so that unreadable files do not count as copies of each other.
        own = digest_image(path.encode())
        reason = getattr(error, "strerror", "") or str(error)
        return FileInfo(0, own, own, NO_SIGNATURE, Reading.UNREADABLE, reason)
    pixels = digest_image(repr(image.size).encode() + digest_image(image.tobytes()))
    return FileInfo(stamp, digest_image(content), pixels, signature_of(image), reading)


_DIGEST = pa.binary(DIGEST_BYTES)
_SIGNATURE = pa.binary(len(NO_SIGNATURE))
_TYPES = [pa.string(), pa.int64(), _DIGEST, _DIGEST, _SIGNATURE, pa.int8(), pa.string()]
_SCHEMA = pa.schema(zip(("path", *FileInfo._fields), _TYPES, strict=True))


def _load_index(index: Path) -> pa.Table:
    try:
        return pq.ParquetFile(index).read()
    except (OSError, pa.ArrowException):
        return _SCHEMA.empty_table()


def _save_index(index: Path, paths: list[str], known: dict[str, FileInfo]) -> pa.Table:
    columns = ([known[path][at] for path in paths] for at in range(len(FileInfo._fields)))
    table = pa.table([paths, *columns], schema=_SCHEMA)
    with writing_to(index.parent), replacing(index) as scratch:
        pq.write_table(table, scratch)
    return table
