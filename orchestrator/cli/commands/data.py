"""`orchestrate data get` and `orchestrate data check`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from ...common.imports import pausing_collector
from ...common.workspace import Workspace
from .. import BAD_INPUT
from ..options import AsJson, Cache, Data
from ..registry import command_group

if TYPE_CHECKING:
    from trainer.discovery.catalogue import Source

subcommand = command_group("data", "Get a data set, or check one.")


@subcommand
def get(
    name: Annotated[str, Argument(help="A benchmark, or with --from a name of your own.")],
    given: Annotated[
        list[str] | None,
        Option(
            "--from",
            metavar="SOURCE",
            help="An archive, a folder or a link (repeatable); or `publisher` or `mirror`.",
        ),
    ] = None,
    data: Data = None,
    cache: Cache = None,
) -> None:
    """Download or import a data set, then check it."""
    from ...datasets.fetch import fetch

    workspace = Workspace.at(None, data, cache)
    _report(fetch(name, workspace, given or ()), workspace.cache)


@subcommand
@pausing_collector()
def check(
    name: Annotated[
        str, Argument(metavar="NAME_OR_PATH", help="A data set's name, a folder or a list.")
    ],
    seed: Annotated[int, Option(min=0, help="The seed whose split is searched for copies.")] = 0,
    sheet: Annotated[
        Path | None, Option(help="Where to write the contact sheet.", show_default="the cache")
    ] = None,
    as_json: AsJson = False,
    data: Data = None,
    cache: Cache = None,
) -> None:
    """Count a data set's images, and find unreadable and identical ones."""
    from trainer.discovery.catalogue import locate_present

    workspace = Workspace.at(None, data, cache)
    _report(locate_present(name, workspace.data), workspace.cache, seed, sheet, as_json)


def _report(
    source: Source, cache: Path, seed: int = 0, sheet: Path | None = None, as_json: bool = False
) -> None:
    from trainer.common.files import hash_value
    from trainer.discovery.catalogue import scan_source

    from ...datasets.summary import as_text, summarise

    scanned = scan_source(source, cache)
    dataset = scanned.dataset
    key = hash_value([dataset.fingerprint, dataset.class_names])
    path = sheet or cache / "sheets" / f"{key}.png"
    if sheet or not path.exists():
        from ...datasets.sheet import write_sheet  # it imports matplotlib

        write_sheet(dataset, path)
    summary = summarise(source, scanned, seed, path)
    print(json.dumps(summary) if as_json else "\n".join(as_text(summary)))
    if scanned.problems:
        raise Exit(BAD_INPUT)
