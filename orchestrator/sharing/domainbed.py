"""Store a DomainBed sweep as finished trials, with its search, under a grid of its own."""

from pathlib import Path
from typing import Any

from trainer.errors import InputError
from trainer.files import hash_value
from trainer.record import Row, write_parquet

from ..reporting.pivot import group
from ..store import PlannedTrial, Role, Store, StoredGrid
from .domainbed_runs import RESULTS, Run, read_run

SOURCE = "DomainBed"


def import_sweep(folder: Path, store: Store) -> str:
    """Returns a summary. Importing the same folder again adds only what has finished since."""
    paths = sorted([*folder.glob(RESULTS), *folder.glob(f"*/{RESULTS}")])
    runs = [run for path in paths if (run := read_run(path.parent))]
    if not runs:
        raise InputError(f"{folder} holds no run: expected folders with a {RESULTS} in each.")
    # Of two configurations that tie, DomainBed takes the later, and a report takes the first.
    runs.sort(key=lambda run: (-run.args.hparams_seed, run.args.test_envs, run.args.trial_seed))
    _check_distinct(runs)
    searches = group(runs, lambda run: hash_value(run.fixed_settings()))
    planned = [each for _, own in sorted(searches.items()) for each in _plan(own)]
    store.create()
    added = 0
    for run, trial in planned:
        if trial.id and run.is_done and store.state(trial.id) != "finished":
            files, rows = store.trial(trial.id), run.metrics()
            write_parquet(files.metrics, rows)
            files.write_result(_result(trial, rows))
            added += 1
    name = f"domainbed-{hash_value(str(folder.resolve()))[:8]}"
    store.save_grid(StoredGrid(name, SOURCE, {}, [trial for _, trial in planned]))
    store.rebuild_table()
    done = sum(run.is_done for run in runs)
    return (
        f"{added:,} runs imported, {done - added:,} already here, "
        f"{len(paths) - done:,} unfinished (no `done` file)."
    )


def _check_distinct(runs: list[Run]) -> None:
    for first, *others in group(runs, lambda run: hash_value(run.settings())).values():
        if others:
            raise InputError(f"{first.folder} and {others[0].folder} are the same run. Keep one.")


def _plan(runs: list[Run]) -> list[tuple[Run, PlannedTrial]]:
    """The runs of one search: one algorithm, network and data set."""
    fixed, rows = runs[0].fixed_settings(), [run.settings() for run in runs]
    drawn = dict.fromkeys(key for row in rows for key in row)
    drawn_keys = [key for key in drawn if key not in (*fixed, "seed", "held_out")]
    varied = [key for key in drawn_keys if len({row.get(key) for row in rows}) > 1]
    role = Role(family=hash_value(fixed | {"dataset": None}), domains=runs[0].domains)
    if varied:
        role |= Role(varied=varied, pool=hash_value(sorted(map(hash_value, rows))), scope="seed")
    planned = []
    for run, settings in zip(runs, rows, strict=True):
        # The figures are in the id: nothing else says whether two sweeps had the same data.
        trial_id = hash_value([SOURCE, settings, run.metrics()]) if run.is_done else None
        own = role | Role(choice={key: settings.get(key) for key in varied})
        roles = [own if len(settings["held_out"]) == 1 else Role(validator=True)]
        planned.append((run, PlannedTrial(trial_id, settings | {"imported": SOURCE}, roles)))
    return planned


def _result(trial: PlannedTrial, rows: list[Row]) -> dict[str, Any]:
    best = max(rows, key=lambda row: row["val_acc"])
    return {
        "trial_id": trial.id,
        "settings": trial.settings,
        "targets": [
            {"target_domain": domain, "test_acc": best[f"test_acc/{domain}"], "n_test": None}
            for domain in trial.settings["held_out"]
        ],
        "selected_step": best["step"],
        "val_acc": best["val_acc"],
        "versions": {},
    }
