"""`orchestrate disk` and `orchestrate prune`."""

import json
import sys
from collections import Counter
from typing import TYPE_CHECKING, Annotated

from rich.filesize import decimal
from typer import Option, confirm

from trainer.errors import InputError, counted

from ...common.console import console
from ...common.imports import pausing_collector
from ...common.padding import plain_table
from ...common.workspace import Workspace
from ..options import AsJson, Cache, OptionalGridPath, Results
from ..registry import command

if TYPE_CHECKING:
    from ...results.pruning import Pruner


@command
@pausing_collector()
def disk(as_json: AsJson = False, results: Results = None, cache: Cache = None) -> None:
    """Show what takes the disk, and how much `prune` could free."""
    from ...results.disk_use import disk_use
    from ...results.pruning import FAILED, UNUSED, WEIGHTS, Pruner
    from ...results.store import Store

    workspace = Workspace.at(results, cache=cache)
    store = Store(workspace.results)
    use, pruner = disk_use(store, workspace.cache), Pruner(store, busy=())
    kinds = WEIGHTS, FAILED, UNUSED
    prunable = {f"--{kind}": sum(each.size for each in pruner.deletions([kind])) for kind in kinds}
    if as_json:
        print(json.dumps(vars(use) | {"prune": prunable}, indent=2))
        return
    for heading, sizes in {
        f"Results, {decimal(use.results.total())} in {store.root}": use.results,
        "By grid, with a shared trial counted for each": use.grids,
        "The most that `orchestrate prune` could free": Counter(prunable),
        f"Cache, {decimal(use.cache.total())} in {workspace.cache}": use.cache,
    }.items():
        print(heading)
        _print_rows([["", name, decimal(size)] for name, size in sizes.most_common()])


@command
def prune(
    grid: OptionalGridPath = None,
    weights: Annotated[
        bool, Option("--weights", help="The weights of finished trials. Their results stay.")
    ] = False,
    failed: Annotated[bool, Option("--failed", help="Failed trials, with checkpoints.")] = False,
    unused: Annotated[bool, Option("--unused", help="Trials that no grid uses.")] = False,
    yes: Annotated[bool, Option("--yes", help="Delete without asking.")] = False,
    results: Results = None,
) -> None:
    """List weights or trials to delete, of one grid or all, and delete them if you agree."""
    from ...grid.file import load_grid
    from ...results.pruning import FAILED, UNUSED, WEIGHTS, delete

    chosen = {WEIGHTS: weights, FAILED: failed, UNUSED: unused}
    if not (kinds := [kind for kind, is_chosen in chosen.items() if is_chosen]):
        raise InputError("say what to prune: --weights, --failed or --unused.")
    name, workspace = load_grid(grid).name if grid else None, Workspace.at(results)
    listed = (pruner := _pruner(workspace, name)).deletions(kinds)
    _print_rows([[d.kind, d.files.folder.name, decimal(d.size), d.label] for d in listed])
    for reason, count in pruner.kept.items():
        console.print(f"Keeping {counted(count, 'trial')}: {reason}.")
    if not listed:
        console.print("There is nothing to prune.")
        return
    size = decimal(sum(each.size for each in listed))
    console.print(f"This deletes {size} from {counted(len(listed), 'trial')}, for good.")
    if not (yes or (sys.stdin.isatty() and confirm("Delete?", err=True))):
        console.print("Nothing was deleted. To delete without a question, add --yes.")
        return
    done = delete(listed, _pruner(workspace, name), console.print)  # a run may have begun since
    if spared := len(listed) - len(done):
        console.print(f"Kept {counted(spared, 'trial')}: in use, or changed since the list.")
    console.print(f"Freed {decimal(sum(each.size for each in done))}.")


def _pruner(workspace: Workspace, grid: str | None) -> Pruner:
    from ...execution.activity import jobs_of
    from ...execution.launch import Launch
    from ...results.claims import is_claimed
    from ...results.pruning import Pruner
    from ...results.store import Store

    launches = Launch.all_in(store := Store(workspace.results))
    queued = jobs_of([each for each in launches if each.job_file.exists() and each.has_work_left()])
    busy = {launch.grid_name for launch in launches if launch in queued or is_claimed(launch)}
    return Pruner(store, busy, grid)


def _print_rows(rows: list[list[str]]) -> None:
    """The third column is a size."""
    if rows:
        print(plain_table(rows, right_aligned=[2]), flush=True)
