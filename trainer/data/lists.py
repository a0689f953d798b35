"""Read lists of images and of class names, as spreadsheets and data frames save them."""

import csv
import io
import posixpath
import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import InputError, blaming, unknown
from .listing import Entry, Listing
from .names import composed, fold, some, spellings

PARQUET_SUFFIXES = (".parquet", ".pq")
DELIMITERS = ",;\t|"
MOST_ROWS_ABOVE_HEADER = 20

# Each column's own name, which wins, and then the others that it goes by.
COLUMNS = {
    "path": ("path", "file", "file_name", "file_path", "image", "image_path"),
    "domain": ("domain", "domain_name"),
    "class": ("class", "label", "category"),
    "name": ("display_name", "class_name", "name"),
    "caption": ("caption", "text", "description"),
}

Row = tuple[str, list[str]]  # where it is, for messages, and its cells

_reader = partial(csv.reader, skipinitialspace=True)


def list_images(path: Path) -> Listing:
    """Read a list of path, domain and class. Relative paths start from the list's folder."""
    listing = Listing(path, path.parent)
    with blaming(path):
        listing.fill(_images(path, listing))
        for group in spellings(listing.images):
            raise InputError(f"the domains {' and '.join(map(repr, group))} differ in spelling.")
        if len(listing.images) < 2:
            raise InputError(f"needs at least two domains, and has {len(listing.images)}.")
    return listing


def read_display_names(path: Path, listing: Listing) -> None:
    classes = listing.classes
    by_folded = {fold(name): name for name in classes}
    with blaming(path):
        for place, (name, shown) in read_columns(path, ("class", "name"), (), listing):
            with blaming(place):
                if fold(name) not in by_folded:
                    raise InputError(unknown("class", name, classes))
                meant = composed(name) if composed(name) in classes else by_folded[fold(name)]
                _set_display_name(listing, meant, shown)


def _images(path: Path, listing: Listing) -> Iterator[tuple[str, str, list[Entry]]]:
    seen: dict[str, str] = {}
    root = f"{listing.root}/"
    for place, cells in read_columns(path, ("path", "domain", "class"), ("name",), listing):
        typed, domain, name, shown = cells
        file = posixpath.normpath(typed.replace("\\", "/"))
        file = str(Path(file).expanduser()) if file.startswith("~/") else file
        file = file.removeprefix(root)
        if not file.isascii():
            file = _as_on_disk(file, listing.root)
        if seen.setdefault(file, place) != place:
            raise InputError(f"{place}: {typed} is also on {seen[file]}. List each image once.")
        domain, name = _tidy(domain), _tidy(name)
        if shown:
            with blaming(place):
                _set_display_name(listing, name, shown)
        folder, _, file_name = composed(file).rpartition("/")
        yield domain, name, [(folder, file_name, file)]


def _as_on_disk(file: str, root: Path) -> str:
    """A list made on macOS spells accents in another way than one made on Linux."""
    forms = (file, composed(file), unicodedata.normalize("NFD", file))
    return next((form for form in forms if (root / form).exists()), file)


@lru_cache(maxsize=4096)
def _tidy(name: str) -> str:
    """With plain spaces, and 3 where a spreadsheet or a data frame has written 3.0."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", " ".join(composed(name).split()))


def _set_display_name(listing: Listing, name: str, shown: str) -> None:
    earlier = listing.display_names.setdefault(name, _tidy(shown))
    if earlier != _tidy(shown):
        raise InputError(f"the class {name!r} has two display names, {earlier!r} and {shown!r}.")


def read_columns(
    path: Path, required: tuple[str, ...], optional: tuple[str, ...], listing: Listing
) -> Iterator[Row]:
    """Each row that is not empty, with just these columns, in this order."""
    try:
        is_parquet = path.suffix.lower() in PARQUET_SUFFIXES
        rows = _parquet_rows(path) if is_parquet else _text_rows(path, required)
        _, header = next(rows)
        found = _find_columns(header, required + optional)
        if absent := [key for key in required if key not in found]:
            raise _no_header(absent, header)
        if unused := [name for at, name in enumerate(header) if name and at not in found.values()]:
            listing.notes.append(f"Columns of {path.name} that are not used: {some(unused)}.")
        for place, cells in rows:
            if not any(cells) or cells == header:
                continue
            if any(cells[len(header) :]):
                raise InputError(f"{place} has more cells than the header. Quote its text.")
            cells += [""] * (len(header) - len(cells))
            for key in required:
                if not cells[found[key]]:
                    raise InputError(f"{place} has no {key}: {some(filter(None, cells))}")
            yield place, [cells[found[key]] if key in found else "" for key in required + optional]
    except UnicodeDecodeError as error:
        raise InputError(_NOT_UTF8) from error
    except (OSError, csv.Error, pa.ArrowException) as error:
        raise InputError(f"cannot be read: {error}") from error


_NOT_UTF8 = "this is not UTF-8 text. Save it as CSV UTF-8, or as Parquet."


def _no_header(absent: list[str], header: list[str]) -> InputError:
    return InputError(
        f"needs a header row with the columns {', '.join(absent)}. "
        f"It has: {some(repr(name[:60]) for name in header) or 'nothing'}."
    )


def _find_columns(header: list[str], keys: tuple[str, ...]) -> dict[str, int]:
    folded, found = [fold(name) for name in header], {}
    for key in keys:
        own, *others = map(fold, COLUMNS[key])
        places = [at for at, name in enumerate(folded) if name == own]
        places = places or [at for at, name in enumerate(folded) if name in others]
        if len(places) > 1:
            raise InputError(
                f"the columns {' and '.join(repr(header[at]) for at in places)} could each be "
                f"the {key}. Call just one of them {COLUMNS[key][0]!r}."
            )
        if places:
            found[key] = places[0]
    return found


def _text_rows(path: Path, required: tuple[str, ...]) -> Iterator[Row]:
    """From the header on: the first row that names most columns, which also shows the delimiter."""
    text = path.read_text(encoding="utf-8-sig")
    if "\0" in text:
        raise InputError(_NOT_UTF8)
    lines = io.StringIO(text).readlines()
    candidates = [
        (len(_find_columns(next(_reader([line], delimiter=each)), required)), each, at)
        for each in DELIMITERS
        for at, line in enumerate(lines[:MOST_ROWS_ABOVE_HEADER])
    ]
    if not candidates:
        raise _no_header(list(required), [])
    _, delimiter, at = max(candidates, key=lambda each: each[0])
    return _records(lines, at, delimiter)


def _records(lines: list[str], header: int, delimiter: str) -> Iterator[Row]:
    reader, start = _reader(lines[header:], delimiter=delimiter), header
    try:
        for cells in reader:
            end = header + reader.line_num
            if end > start + 1:  # a lenient reader lets a stray quote swallow the rows after it
                next(_reader(lines[start:end], delimiter=delimiter, strict=True))
            yield f"line {start + 1}", [cell.strip() for cell in cells]
            start = end
    except csv.Error as error:
        raise InputError(f"line {start + 1} opens a quote that is not closed.") from error


def _parquet_rows(path: Path) -> Iterator[Row]:
    file = pq.ParquetFile(path)
    header = file.schema_arrow.names
    yield "the header", header
    known = {fold(name) for names in COLUMNS.values() for name in names}
    batches = file.iter_batches(columns=[name for name in header if fold(name) in known])
    for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
        yield f"row {number}", [_cell(row.get(name), name) for name in header]


def _cell(value: object, column: str) -> str:
    if not isinstance(value, str | int | float | None):
        raise InputError(f"the column {column!r} holds {type(value).__name__}, and not text.")
    return "" if value is None or value != value else str(value).strip()
