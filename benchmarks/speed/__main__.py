"""`python -m benchmarks.speed`: run the CUDA checks, time each case, and write one JSON file."""

import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from rich.console import Console

from trainer.common.files import write_json
from trainer.data.cache import open_decoded
from trainer.discovery.catalogue import locate, read_dataset
from trainer.errors import unknown
from trainer.runtime import hardware

from .cases import CASES, CLASSES, DOMAINS, Case, Job, write_dataset
from .isolation import in_new_process
from .limit import images_per_second_at_limit
from .ours import our_trials
from .peers import SIDE, domainbed_recipe, expert_loop
from .summary import as_table, summarise

ROOT = Path(__file__).parents[2]
STEPS = {"cpu": 3, "cuda": 80}
IMAGES_PER_CLASS = {"cpu": 4, "cuda": 357}  # on a GPU, about as many images as PACS
PEERS = {"domainbed": domainbed_recipe, "expert": expert_loop}


def main(
    out: Path = Path("speed.json"),
    case: Annotated[list[str] | None, typer.Option(help=", ".join(CASES))] = None,
    method: Annotated[list[str] | None, typer.Option(help="Time ours on these methods.")] = None,
    steps: Annotated[int | None, typer.Option(min=2)] = None,
    batch: Annotated[int | None, typer.Option(min=3, help="In place of each case's.")] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Take the median of this many.")] = 1,
    checks: Annotated[bool, typer.Option(help="Run the CUDA tests first, on a GPU.")] = True,
    peers: Annotated[bool, typer.Option(help="Time the other two loops as well.")] = True,
) -> None:
    for name in set(case or ()) - set(CASES):
        raise typer.BadParameter(unknown("case", name, list(CASES)))
    cases = {name: CASES[name] for name in case or CASES}
    if batch:
        sources = len(DOMAINS) - 1
        if batch % sources:
            raise typer.BadParameter(f"--batch must divide among {sources} source domains.")
        cases = {name: replace(setup, batch=batch) for name, setup in cases.items()}
    if method:
        cases = {
            f"{name} {choice}": replace(setup, method=choice)
            for name, setup in cases.items()
            for choice in method
        }
    started, device = time.monotonic(), "cuda" if torch.cuda.is_available() else "cpu"
    report: dict[str, Any] = {
        "hardware": hardware.device_name(torch.device(device)),
        "cores": len(os.sched_getaffinity(0)),
        "versions": hardware.versions(),
        "steps": steps or STEPS[device],
        "images": IMAGES_PER_CLASS[device] * len(DOMAINS) * len(CLASSES),
        "cuda_checks": _run_cuda_checks() if checks and device == "cuda" else "not run",
        "cases": {},
    }
    with tempfile.TemporaryDirectory() as folder:
        # Start with an empty compiler cache, so that timings include compiling.
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{folder}/compiled"
        for name, setup in cases.items():
            typer.echo(f"Timing {name}.", err=True)
            root = _dataset(Path(folder), setup.source_images, IMAGES_PER_CLASS[device])
            job = Job(setup, root, Path(folder), device, report["steps"])
            report["cases"][name] = _time_case(job, rounds, report["images"], peers)
            write_json(out, report | {"seconds": time.monotonic() - started})
    Console(width=160).print(report["hardware"], as_table(report["cases"]))
    raise typer.Exit(report["cuda_checks"] == "failed")


def _run_cuda_checks() -> str:
    # The gauge's tests need the card to themselves.
    parts = ["--numprocesses", "8", "tests/cuda"], ["tests/cuda/test_gauge.py"]
    commands = ([sys.executable, "-m", "pytest", "-q", *part] for part in parts)
    statuses = [subprocess.run(each, cwd=ROOT, stdout=sys.stderr).returncode for each in commands]
    return "failed" if any(statuses) else "passed"


@cache
def _dataset(folder: Path, source_images: str, per_class: int) -> Path:
    """Write and decode the images before timing, as `run` does before a grid's first trial."""
    root = write_dataset(folder / source_images, source_images, per_class)
    for domain in read_dataset(locate(str(root), folder), folder / "cache").domains:
        open_decoded(root, domain, SIDE, folder / "cache")
    return root


def _time_case(job: Job, rounds: int, images: int, peers: bool) -> dict[str, Any]:
    contenders = [("ours", our_trials, False)]
    if peers and job.case.has_peers:
        contenders += [(name, loop, False) for name, loop in PEERS.items()]
        if job.device == "cpu":
            contenders += [(f"{name}, our allocator", loop, True) for name, loop in PEERS.items()]
    timings = defaultdict(list)
    for name, loop, keeps_memory in contenders * rounds:
        *earlier, last = in_new_process(loop, job, keeps_memory)
        timings[name].append(last)
        if earlier:
            timings[f"{name}, a worker's first"] += earlier
    return {
        **asdict(job.case),
        "limit": _limit(replace(job, case=Case(job.case.backbone))),
        "contenders": {
            name: summarise(job.case, name, measured, job.steps, images)
            for name, measured in timings.items()
        },
    }


@cache
def _limit(job: Job) -> float:
    return in_new_process(images_per_second_at_limit, job, keeps_memory=True)


if __name__ == "__main__":
    typer.run(main)
