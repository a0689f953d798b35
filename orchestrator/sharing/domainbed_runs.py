"""Read one run of a DomainBed sweep: a folder with `results.jsonl`."""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from trainer.discovery.benchmarks import find_benchmark
from trainer.errors import InputError
from trainer.held_out import HeldOut
from trainer.record import Row

from ..common.privacy import without_paths
from ..common.yamlfile import describe, key_path

RESULTS = "results.jsonl"
PREFIX = "domainbed_"  # keeps its settings apart from ours, which may mean something else
# Later flags win, as in DomainBed's own choice of a network.
BACKBONE_FLAGS = ("resnet18", "resnet50_augmix", "vit", "dinov2")
# DomainBed logs those flags for MNIST too, where it ignores them.
MNIST_NETWORKS = {"ColoredMNIST": "mnist_cnn_2ch", "RotatedMNIST": "mnist_cnn_1ch"}


class Arguments(BaseModel):
    algorithm: str
    dataset: str
    test_envs: list[int]
    trial_seed: int
    hparams_seed: int
    steps: int | None = None
    holdout_fraction: float = 0.2
    uda_holdout_fraction: float = 0
    task: str = "domain_generalization"
    checkpoint_freq: int | None = None
    hparams: str | None = None  # those fixed on the command line, as JSON


class Evaluation(BaseModel):
    model_config = ConfigDict(extra="allow")

    args: Arguments
    hparams: dict[str, Any] = Field(default_factory=dict)
    step: int
    loss: float | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        count, targets = self.domain_count, set(self.args.test_envs)
        if not count or not targets <= set(range(count)):
            raise ValueError("test_envs does not fit the keys env0_in_acc, env1_in_acc and so on.")
        for key in (f"env{at}_{split}_acc" for at in range(count) for split in ("in", "out")):
            value = getattr(self, key, None)
            if not isinstance(value, int | float) or not 0 <= value <= 1:
                raise ValueError(f"{key} must be a number from 0 to 1.")
        return self

    @property
    def domain_count(self) -> int:
        return sum(k.startswith("env") and k.endswith("_out_acc") for k in self.model_extra or ())

    def accuracy(self, index: int, split: str) -> float:
        return float(getattr(self, f"env{index}_{split}_acc"))


@dataclass(frozen=True)
class Run:
    folder: Path
    evaluations: list[Evaluation]
    is_done: bool
    remark: str = ""  # shown to the user, such as why the run counts as unfinished

    @property
    def args(self) -> Arguments:
        return self.evaluations[0].args

    @property
    def last_step(self) -> int:
        return self.evaluations[-1].step

    @property
    def domains(self) -> list[str]:
        count, benchmark = self.evaluations[0].domain_count, find_benchmark(self.args.dataset)
        if benchmark and len(benchmark.domains) == count:
            return list(benchmark.domains)
        return [f"env{index}" for index in range(count)]

    def fixed_settings(self) -> dict[str, Any]:
        """The settings that all runs of one search share."""
        args, hparams = self.args, self.evaluations[0].hparams
        benchmark = find_benchmark(args.dataset)
        mnist = "MNIST" in args.dataset and MNIST_NETWORKS.get(args.dataset, "mnist_cnn")
        resnet = ["resnet50", *filter(hparams.get, BACKBONE_FLAGS)][-1]
        others = {"task", "uda_holdout_fraction", "checkpoint_freq", "hparams"}
        return {
            "dataset": benchmark.name if benchmark else args.dataset,
            "backbone": mnist or resnet,
            "method": args.algorithm,
            "holdout_fraction": args.holdout_fraction,
            "steps": args.steps,
            "target_curves": True,
        } | _prefixed(args.model_dump(include=others) | {"hparams": _fixed_hparams(args)})

    def settings(self) -> dict[str, Any]:
        args, domains = self.args, self.domains
        held_out = HeldOut(domains[index] for index in sorted(set(args.test_envs)))
        drawn = _prefixed({"hparams_seed": args.hparams_seed, **self.evaluations[0].hparams})
        return self.fixed_settings() | {"held_out": held_out, "seed": args.trial_seed} | drawn

    def metrics(self) -> list[Row]:
        domains, targets = self.domains, self.args.test_envs
        sources = [index for index in range(len(domains)) if index not in targets]
        return [
            {"step": logged.step, "loss": logged.loss}
            | {"val_acc": fmean(logged.accuracy(index, "out") for index in sources)}
            | {f"test_acc/{domains[index]}": logged.accuracy(index, "in") for index in targets}
            | {f"rest_acc/{domains[index]}": logged.accuracy(index, "out") for index in targets}
            for logged in self.evaluations
        ]


def read_run(folder: Path) -> Run | None:
    """None if the run has logged nothing yet. Raises `InputError` if it cannot be imported."""
    has_done_file = (folder / "done").exists()
    attempts, fault = _read_attempts(folder / RESULTS, has_done_file)
    if not attempts:
        if fault:
            raise InputError(fault)
        return None
    last = attempts[-1]
    if len(set(last[0].args.test_envs)) in (0, last[0].domain_count):
        raise InputError(f"test_envs is {last[0].args.test_envs}: it needs a target and a source.")
    _fixed_hparams(last[0].args)
    if fault or not has_done_file:
        return Run(folder, last, False, fault and f"unfinished, as {fault}")
    # DomainBed leaves `done` in place when a run starts again, so it may be an earlier attempt's.
    # Where `steps` was not given, only the longest attempt shows how long a whole one is.
    furthest = max([1, *(attempt[-1].step for attempt in attempts if not attempt[0].args.steps)])
    for attempt in reversed(attempts):
        steps = attempt[0].args.steps
        if attempt[-1].step >= (steps - 1 if steps else furthest):
            restart = f"its last attempt stops at step {last[-1].step:,}, so the whole one counts."
            return Run(folder, attempt, True, "" if attempt is last else restart)
    return Run(folder, last, False, stopped_early(last[-1].step))


def stopped_early(step: int) -> str:
    return f"unfinished, as its log stops at step {step:,} in spite of its `done` file."


def _read_attempts(path: Path, has_done_file: bool) -> tuple[list[list[Evaluation]], str]:
    """The log split into attempts, and what is wrong with the last attempt's lines, if anything.

    DomainBed appends to the same log when a run is started again.
    """
    try:
        lines = path.read_bytes().splitlines()
    except OSError as error:
        raise InputError(f"{path.name}: {error.strerror}.") from error
    attempts: list[list[Evaluation]] = []
    fault = ""
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            evaluation = _parse(line)
        except InputError as error:
            is_being_written = number == len(lines) and not has_done_file
            if not (is_being_written and not line.rstrip().endswith(b"}")):
                fault = fault or f"line {number}: {error}"
            continue
        if attempts and _continues(attempts[-1][-1], evaluation):
            attempts[-1].append(evaluation)
        else:
            if attempts and fault:  # drop the damaged attempt, which this one replaces
                attempts.pop()
                fault = "" if evaluation.step == 0 else fault
            attempts.append([evaluation])
    return attempts, fault


def _parse(line: bytes) -> Evaluation:
    try:
        return Evaluation.model_validate(json.loads(line))
    except ValidationError as error:
        problem = error.errors()[0]
        reason = ": ".join(filter(None, [key_path(problem["loc"]), describe(problem)]))
        raise InputError(reason) from error
    except (ValueError, RecursionError) as error:
        raise InputError("this is not JSON in UTF-8.") from error


def _continues(earlier: Evaluation, later: Evaluation) -> bool:
    first, second = ((own.args, own.domain_count) for own in (earlier, later))
    return later.step > earlier.step and first == second


def _fixed_hparams(args: Arguments) -> Any:
    try:
        return json.loads(args.hparams or "null")
    except ValueError as error:
        raise InputError(f"args.hparams is not JSON: {args.hparams!r:.80}") from error


def _prefixed(values: dict[str, Any]) -> dict[str, str]:
    """Values become text: a Parquet column has one type, and algorithms use different ones."""
    return {
        PREFIX + key: value if isinstance(value, str) else json.dumps(value, sort_keys=True)
        for key, value in without_paths(values).items()
    }
