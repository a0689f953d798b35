"""Compare our methods with DomainBed's own code: `python -m benchmarks.domainbed --help`.

DomainBed's Fishr needs backpack-for-pytorch==1.3.0, and no later one.
"""

import sys
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import torch
import typer

from trainer.methods import usual_spelling
from trainer.runtime.devices import choose_device
from trainer.runtime.hardware import Precision, device_name, keep_freed_memory
from trainer.training.acceleration.paths import StepPath

from .adapters import ADAPTERS
from .defaults import differences
from .sides import SIZES
from .speed import step_seconds
from .steps import gap_after_steps

ROUNDING = 1e-6

app = typer.Typer(help=__doc__, pretty_exceptions_enable=False)
Checkout = Annotated[Path, typer.Argument(help="A clone of DomainBed.", exists=True)]
Methods = Annotated[list[str] | None, typer.Argument(help="By default, all 34.")]


@app.command()
def steps(checkout: Checkout, methods: Methods = None) -> None:
    """The gap between the weights after five steps, as a share of how far they moved."""

    def row(name: str) -> list[str]:
        kinds = [False, True] if ADAPTERS[name].mend else [False]
        gaps = [gap_after_steps(name, mended=mended) for mended in kinds]
        if not gaps[-1] < ROUNDING:
            raise ValueError(f"the gap is {gaps[-1]:.1e}")
        return [*(f"{gap:.0e}" for gap in gaps), ""][:2]

    _finish(_table(["Gap", "With its departure undone"], _open(checkout, methods), row))


@app.command()
def defaults(checkout: Checkout, methods: Methods = None) -> None:
    """The defaults and search ranges that differ, on any data set."""
    names = _open(checkout, methods)
    _finish(_table(["Differences"], names, lambda name: ["; ".join(differences(name)) or "none"]))


@app.command()
def speed(
    checkout: Checkout,
    methods: Methods = None,
    sizes: Annotated[list[str] | None, typer.Option("--size", help="small or full.")] = None,
    device: str | None = None,
    precision: Annotated[str | None, typer.Option(help="Ours. `mixed` on a GPU.")] = None,
    path: Annotated[StepPath | None, typer.Option(help="Ours. `graph` on a GPU.")] = None,
    batch: Annotated[int | None, typer.Option(help="Images from each domain.")] = None,
    rounds: Annotated[int, typer.Option(min=1, max=12, help="The median of this many.")] = 3,
    profile: Annotated[bool, typer.Option(help="Show where our step's time goes.")] = False,
) -> None:
    """Milliseconds a step: the MNIST network at 28 pixels, and ResNet-50 at 224."""
    on = choose_device(device)
    is_gpu = on.type == "cuda"
    ours = Precision.choose(precision or ("mixed" if is_gpu else "fp32"), on)
    path = path or (StepPath.GRAPH if is_gpu else StepPath.OFF)
    chosen: dict[str, Any] = {"profile": profile} | ({"batch_per_domain": batch} if batch else {})
    names, failed = _open(checkout, methods, on_gpu=is_gpu), []
    keep_freed_memory()

    def row(size: str, name: str) -> list[str]:
        own, other = step_seconds(name, SIZES[size], ours, path, rounds, **chosen)
        return [f"{1000 * own:.1f}", f"{1000 * other:.1f}", f"{own / other:.2f}"]

    for size in sizes or SIZES:
        print(f"\n{size} on {device_name(on)}, ours in {ours.name} on the path `{path}`\n")
        failed += _table(["Ours, ms", "DomainBed, ms", "Ratio"], names, partial(row, size))
    _finish(failed)


def _open(checkout: Path, methods: list[str] | None, *, on_gpu: bool = False) -> list[str]:
    """Make DomainBed importable, and give its names for the methods."""
    if not (checkout / "domainbed" / "algorithms.py").exists():
        raise typer.BadParameter(f"{checkout} has no domainbed/algorithms.py.")
    sys.path.insert(0, str(checkout))
    sys.dont_write_bytecode = True
    warnings.simplefilter("ignore")
    # BackPACK 1.3 imports this, which torch has dropped. Fishr's linear head never calls it.
    vars(import_module("torch.nn.grad")).setdefault("_grad_input_padding", None)
    if not on_gpu:  # RDM and TRM ask for one regardless
        torch.Tensor.cuda = torch.nn.Module.cuda = lambda self: self  # type: ignore[assignment,method-assign,misc]
    known = {usual_spelling(name): name for name in ADAPTERS}
    if unknown := [name for name in methods or () if usual_spelling(name) not in known]:
        raise typer.BadParameter(f"DomainBed has no {', '.join(unknown)}.")
    return [known[usual_spelling(name)] for name in methods or ADAPTERS]


def _table(headings: list[str], names: Iterable[str], row: Callable[[str], list[str]]) -> list[str]:
    """Print Markdown a row at a time. Returns the methods that failed, which stop no other."""
    print(f"| Method | {' | '.join(headings)} |\n|{'---|' * (len(headings) + 1)}")
    failed = []
    for name in names:
        try:
            cells = row(name)
        except Exception as error:
            cells = [f"FAILED: {type(error).__name__}: {error}".splitlines()[0]]
            failed.append(name)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return failed


def _finish(failed: list[str]) -> None:
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


app()
