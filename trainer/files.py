"""Whole-or-nothing writes, content hashes, and paths as users type them."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import InputError


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` if the block succeeds.

    `durable` waits for the disk, so that a node's crash cannot leave an empty file behind the name.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
        if durable:
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_json(path: Path, value: Any, *, durable: bool = True) -> None:
    with replacing(path, durable=durable) as scratch:
        scratch.write_text(json.dumps(value), encoding="utf-8")


def read_json(path: Path) -> Any:
    """The file's value, or None if there is no such file."""
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return None


def find_path(typed: str, search: Sequence[Path]) -> Path | None:
    """Where a path exists. A relative one is tried from each of `search`."""
    try:
        candidates = [base / Path(typed).expanduser() for base in search if typed]
        found = list(dict.fromkeys(path.resolve() for path in candidates if path.exists()))
    except (OSError, RuntimeError) as error:  # the second is for `~name` with no such user
        raise InputError(f"{typed!r:.200}: {getattr(error, 'strerror', error)}") from error
    if len(found) > 1:
        raise InputError(f"{typed!r} could be {found[0]} or {found[1]}. Give the full path.")
    return found[0] if found else None


def hash_value(value: Any) -> str:
    """A short hash of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def hash_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
