"""Time `status`, `report`, `plan` and `--help` on results folders of many made-up trials.

python -m benchmarks.report_scale 2000 20000
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import yaml

from orchestrator.common.workspace import Workspace
from orchestrator.grid.expansion import expand
from orchestrator.grid.file import load_grid
from orchestrator.grid.trials import PlannedTrial
from orchestrator.results.store import Store, StoredGrid
from trainer.common.files import hash_value, write_json
from trainer.record import write_parquet
from trainer.result import TargetScore, TrialResult

REPEATS = 3
STEPS = 5000
TRIALS_PER_RATE = 400  # the product of the axes below, with four targets each


def write_results(folder: Path, count: int) -> Path:
    """Returns the grid's path. Each learning rate is on an axis, and so adds rows to the table."""
    axes = {
        "dataset": ["pacs", "vlcs"],
        "backbone": ["resnet50", "vit_b16"],
        "method": ["erm", "coral", "miro", "vl2v", "text_ib"],
        "lr": [(at + 1) / 1e6 for at in range(count // TRIALS_PER_RATE)],
        "seed": list(range(5)),
    }
    path = folder / "scale.yaml"
    path.write_text(yaml.safe_dump({"grid": axes}, sort_keys=False))
    curve = [
        {"step": step, "loss": random.random()} | ({} if step % 300 else {"val_acc": 0.9})
        for step in range(1, STEPS + 1)
    ]
    write_parquet(folder / "metrics.parquet", curve)
    grid, store, trials = load_grid(path), Store(folder / "results"), []
    workspace = Workspace(store.root, folder / "data", folder / "cache")
    for settings, roles in expand(grid, workspace).trials.items():
        trial_id = hash_value(vars(settings))
        trials.append(PlannedTrial(trial_id, vars(settings), roles))
        target = TargetScore(target_domain=settings.held_out[0], test_acc=random.random(), n_test=9)
        result = TrialResult(
            trial_id=trial_id,
            settings=vars(settings),
            targets=[target],
            selected_step=300,
            val_acc=random.random(),
            data_fingerprint=hash_value(settings.dataset),
            versions=dict.fromkeys(("python", "anchorbench", "torch", "timm", "numpy"), "1.0"),
        )
        # Pad the result to the size of a real one.
        padding = {f"other_key_{at}": hash_value(at) for at in range(14)}
        write_json(store.trial(trial_id).result, result.to_json() | padding, durable=False)
        store.trial(trial_id).metrics.hardlink_to(folder / "metrics.parquet")
    store.save_grid(StoredGrid(grid.name, grid.digest, {}, trials))
    return path


def show_time(*arguments: str, results: Path | None = None) -> None:
    """The median of a few runs, each in a new process: elapsed time, and time on a core."""
    # Use an empty data folder: with the real PACS there, the made-up trials would be out of date.
    options = ["--results", str(results), "--data", str(results / "none")] if results else []
    command = [sys.executable, "-m", "orchestrator", *arguments, *options]
    elapsed, busy = [], []
    for _ in range(REPEATS):
        started, before = time.perf_counter(), os.times()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        elapsed.append(time.perf_counter() - started)
        busy.append(sum(os.times()[2:4]) - sum(before[2:4]))
    name = " ".join("GRID" if word.endswith(".yaml") else word for word in arguments)
    print(f"  {name:<28}{median(elapsed):6.2f} s elapsed{median(busy):7.2f} s of CPU", flush=True)


def main() -> None:
    print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores.")
    show_time("--help")
    for count in map(int, sys.argv[1:] or (2000, 20000)):
        folder = Path(tempfile.mkdtemp())
        grid, results = str(write_results(folder, count)), folder / "results"
        print(f"{len(Store(results).trial_ids()):,} trials")
        for arguments in (
            ["status"],
            ["status", grid],
            ["report"],
            ["report", grid],
            ["plan", grid],
        ):
            show_time(*arguments, results=results)
        for kind in ("latex", "csv", "html"):
            show_time("report", grid, "--format", kind, results=results)
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
