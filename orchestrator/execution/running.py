"""Run a grid: subtract the finished trials, and hand the rest to Ray Tune."""

from rich.console import Console

from trainer.files import read_json

from ..planning import Plan
from ..store import PlannedTrial, Store, StoredGrid
from ..tracking import mirroring
from .progress import showing_progress
from .ray_start import local_ray
from .resources import Capacity, TrialShape


def run_grid(plan: Plan, ranks: int, cpus_per_rank: int | None, console: Console) -> bool:
    """Whether every trial of the grid has finished."""
    store = Store(plan.workspace.results)
    remaining = [trial for trial in plan.trials if store.state(trial.id) != "finished"]
    specs = [plan.specs[trial.id] for trial in remaining if trial.id]
    for spec in specs:
        spec.check_rank_count(ranks)
    capacity = Capacity.here()
    shape = TrialShape.fit(capacity, ranks, cpus_per_rank)
    console.print(f"{plan.grid.name}: {len(plan.trials)} trials, {len(remaining)} to run.")
    plan.prepare(specs, console.print)

    store.create()
    store.save_grid(
        StoredGrid(plan.grid.name, plan.grid.digest, plan.grid.assignments, plan.trials)
    )
    for spec in specs:
        files = store.trial(spec.id)
        files.write_spec(spec)
        files.failure.unlink(missing_ok=True)
    try:
        if remaining:
            with mirroring(store.root):
                _run_here(store, remaining, capacity, shape, console)
    finally:
        store.rebuild_table()
    return _summarise(store, remaining, console)


def _run_here(
    store: Store,
    trials: list[PlannedTrial],
    capacity: Capacity,
    shape: TrialShape,
    console: Console,
) -> None:
    at_once = min(shape.at_once(capacity), len(trials))
    devices = f"{capacity.gpus} GPUs" if capacity.gpus else f"{capacity.cpus} CPU cores"
    console.print(f"Running on this machine ({devices}), {at_once} at a time.")
    cpus = at_once * shape.ranks * shape.cpus_per_rank
    with showing_progress(store, trials, console), local_ray(cpus, capacity.gpus) as folder:
        from .driver import run_with_tune

        folders = [store.trial(trial.id).folder for trial in trials if trial.id]
        run_with_tune(folders, shape, at_once, folder)


def _summarise(store: Store, trials: list[PlannedTrial], console: Console) -> bool:
    unfinished = [trial for trial in trials if store.state(trial.id) != "finished"]
    for trial in unfinished:
        files = store.trial(trial.id or "")
        if failure := read_json(files.failure):
            console.print(f"{trial.label} failed: {failure['error']}\n  Log: {files.log}")
    if unfinished:
        console.print(f"{len(unfinished)} trials are not finished. Run the grid again to resume.")
    else:
        console.print(f"All trials are finished. Results are in {store.root}.")
    return not unfinished
