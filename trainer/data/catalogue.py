"""Find the data set that a name or a path stands for, without reading its images."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError, unknown
from ..files import find_path
from . import digits
from .benchmarks import BENCHMARKS, find_benchmark
from .dataset import Dataset
from .scan import scan_folder, subfolders

DATASET_NAMES = (*BENCHMARKS, digits.NAME)


@dataclass(frozen=True)
class Source:
    """What is known of a data set before it is scanned."""

    name: str  # as the grid spells it
    benchmark: str | None  # the published benchmark that it is a copy of
    root: Path | None  # None until it is on disk
    domains: tuple[str, ...]
    target_groups: tuple[tuple[str, ...], ...]  # what `held_out: each` means


def locate(name: str, data: Path, search: Sequence[Path] = ()) -> Source:
    """`data` holds the named data sets. A relative path is looked for in `search`, then there."""
    if name == digits.NAME:
        root = data / digits.NAME
        return _source(name, root if root.exists() else None, tuple(digits.DOMAINS))
    if benchmark := find_benchmark(name):
        root = data / benchmark.name
        found = root if root.exists() else None
        return Source(name, benchmark.name, found, benchmark.domains, benchmark.target_groups)
    folder = find_path(name, [*search, data])
    if folder is None or not folder.is_dir():
        parents = [(base / name).parent for base in (*search, data)]
        nearby = [
            str(Path(name).with_name(sibling))
            for parent in parents
            if parent.is_dir()
            for sibling in subfolders(parent)
        ]
        raise InputError(unknown("data set or folder", name, [*DATASET_NAMES, *nearby]))
    domains = tuple(subfolders(folder))
    if len(domains) < 2:
        raise InputError(f"{folder} needs at least two folders, laid out as domain/class/image.")
    return _source(name, folder, domains)


def read_dataset(source: Source, cache: Path) -> Dataset:
    assert source.root is not None
    return scan_folder(source.root, source.domains)


def fetch_dataset(source: Source, data: Path) -> None:
    """Put an absent data set where `locate` finds it."""
    if source.benchmark:
        raise InputError(f"{source.name} is not in {data}.")
    digits.write_digits(data / source.name)


def _source(name: str, root: Path | None, domains: tuple[str, ...]) -> Source:
    return Source(name, None, root, domains, tuple((domain,) for domain in domains))
