"""The lines of `plan` that say what is left to do, and what it will take."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from statistics import median
from typing import Any

from rich.filesize import decimal

from trainer.common.files import hash_value
from trainer.data.decode import canvas_side

from ..common.console import console
from ..plan.resolve import Plan
from ..results.halving import states_of, with_losers_marked
from ..results.store import Store
from .filling import describe_filling
from .order import describe_order
from .savings import Job, jobs_of, with_lengths
from .work import Sizes, domain_sizes, weight_bytes, work_of

Kind = tuple[str, int, str, str]  # model, image size, precision, method


@dataclass(frozen=True)
class Rates:
    """Seconds on one device for each of `Work.units`, by kind of trial."""

    by_kind: dict[Kind, float]
    hardware: str
    source: str

    def of(self, kind: Kind) -> float | None:
        """For a method with no timing, use the median of other methods on the same backbone."""
        if kind in self.by_kind:
            return self.by_kind[kind]
        alike = [rate for other, rate in self.by_kind.items() if other[:-1] == kind[:-1]]
        return median(alike) if alike else None


def describe_cost(
    plan: Plan,
    store: Store,
    workers: int,
    *,
    time_it: bool,
    device: str | None = None,
    fills_gpus: bool = False,
) -> str:
    """With `time_it`, a few steps of each kind of trial run here. Otherwise nothing trains."""
    states = states_of(plan.trials, store)
    trials = with_losers_marked(plan.trials, store, guess=True)
    remaining = [trial for trial in trials if states[trial.id] not in ("finished", "stopped")]
    counts = Counter(states[trial.id] for trial in trials)
    stopped = f"{counts['stopped']:,} stopped early, " if counts["stopped"] else ""
    lines = [f"Trials: {counts['finished']:,} finished, {stopped}{len(remaining):,} to run."]
    sizes = cache(lambda name: domain_sizes(name, plan))
    datasets = {trial.settings["dataset"] for trial in remaining}
    if absent := sorted(name for name in datasets if not sizes(name)):
        lines.append(f"Not counted below, as they are not on disk yet: {', '.join(absent)}.")
    kinds: dict[Kind, list[Job]] = defaultdict(list)
    all_jobs, savings = jobs_of(remaining, plan, sizes)
    for trial, work in all_jobs:
        model = plan.expansion.models[trial.settings["backbone"]]
        kinds[_kind(model, trial.settings)].append((trial, work))
    if kinds:
        works = [work for _, work in all_jobs]
        trained, scored = sum(work.trained for work in works), sum(work.scored for work in works)
        rates = _timed_rates(plan, kinds, device) if time_it else _stored_rates(store, sizes)
        lines += [
            *savings,
            *(describe_filling(all_jobs, store) if fills_gpus else ()),
            *describe_order(with_lengths(all_jobs, plan), workers),
            f"Images: {trained:,} to train on, {scored:,} to score.",
            _describe_disk(plan, kinds, sizes),
            _describe_time(kinds, rates),
        ]
    return "\n".join(lines)


def _kind(model: str, settings: dict[str, Any]) -> Kind:
    return model, settings["image_size"], settings["precision"], settings["method"]


def _describe_disk(
    plan: Plan, kinds: dict[Kind, list[Job]], sizes: Callable[[str], Sizes | None]
) -> str:
    records = sum(work.record_bytes for jobs in kinds.values() for _, work in jobs)
    weights = sum(
        kept * weight_bytes(kind[0], plan.workspace.cache)
        for kind, jobs in kinds.items()
        if (kept := sum(trial.settings["keep_weights"] * work.models for trial, work in jobs))
    )
    canvases = {
        (trial.settings["dataset"], canvas_side(trial.settings["image_size"]))
        for jobs in kinds.values()
        for trial, _ in jobs
    }
    decoded = sum(3 * side**2 * sum((sizes(name) or {}).values()) for name, side in canvases)
    saving = f", of which `keep_weights: false` would save {decimal(weights)}" if weights else ""
    return (
        f"Disk: about {decimal(records + weights)} of results{saving}. "
        f"The decoded images take {decimal(decoded)} of cache."
    )


def _describe_time(kinds: dict[Kind, list[Job]], rates: Rates | None) -> str:
    known = {kind: rate for kind in kinds if rates and (rate := rates.of(kind)) is not None}
    advice = "`plan --time` measures a few steps on this machine."
    if not rates or not known:
        return f"Time: unknown, as no finished trial has such a backbone and image size. {advice}"
    hours = sum(rate * work.units for kind, rate in known.items() for _, work in kinds[kind]) / 3600
    unit = "hours" if rates.hardware.startswith("CPU") else "GPU-hours"
    amount = f"{hours:,.0f}" if hours >= 10 else f"{hours:.2g}"
    line = f"Time: about {amount} {unit} on {rates.hardware}, from {rates.source}."
    if borrowed := sum(len(kinds[kind]) for kind in known if kind not in rates.by_kind):
        line += f" {borrowed:,} trials go by another method's timing."
    if untimed := sum(len(jobs) for kind, jobs in kinds.items() if kind not in known):
        line += f" This leaves out {untimed:,} trials with no timing: {advice}"
    return line


def _stored_rates(store: Store, sizes: Callable[[str], Sizes | None]) -> Rates | None:
    """Rates from finished trials, on the most recently used hardware only."""
    timed = [
        result
        for result in store.results().values()
        if result.seconds and sizes(result.settings["dataset"])
        if not (result.members or result.trained_with)  # these took no steps of their own
    ]
    if not timed:
        return None
    hardware = max(timed, key=lambda result: result.finished_at or "").hardware or ""
    rates = defaultdict(list)
    for result in timed:
        if result.hardware == hardware and result.model and result.seconds and result.ranks:
            work = work_of(result.settings, sizes(result.settings["dataset"]) or {})
            rate = result.seconds * result.ranks / work.units
            rates[_kind(result.model, result.settings)].append(rate)
    source = f"the stored timings of {sum(map(len, rates.values())):,} finished trials"
    return Rates({kind: median(values) for kind, values in rates.items()}, hardware, source)


def _timed_rates(plan: Plan, kinds: dict[Kind, list[Job]], asked: str | None) -> Rates:
    from trainer.runtime.devices import choose_device
    from trainer.runtime.hardware import device_name

    from .timing import time_trial

    typed = {hash_value(vars(settings)): settings for settings in plan.expansion.trials}
    device, rates = choose_device(asked), {}
    for number, (kind, jobs) in enumerate(kinds.items(), 1):
        settings = jobs[0][0].settings
        work = work_of(settings, domain_sizes(settings["dataset"], plan) or {})
        console.print(f"Timing {settings['method']} on {kind[0]} ({number} of {len(kinds)}).")
        rates[kind] = time_trial(plan, typed[hash_value(settings)], work, device) / work.units
    return Rates(rates, device_name(device), "a short timing run, without start-up")
