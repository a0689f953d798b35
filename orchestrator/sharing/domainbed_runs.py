"""Read one run of a DomainBed sweep: a folder with `results.jsonl`."""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from trainer.data.benchmarks import find_benchmark
from trainer.errors import InputError
from trainer.record import Row

from ..privacy import without_paths
from ..yamlfile import describe, key_path

RESULTS = "results.jsonl"
PREFIX = "domainbed_"  # keeps its settings apart from ours, which may mean something else
# Later flags win, as in DomainBed's own choice of a network.
BACKBONE_FLAGS = ("resnet18", "resnet50_augmix", "vit", "dinov2")


class Arguments(BaseModel):
    algorithm: str
    dataset: str
    test_envs: list[int] = Field(min_length=1)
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
        if not targets < set(range(count)):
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

    @property
    def args(self) -> Arguments:
        return self.evaluations[0].args

    @property
    def domains(self) -> list[str]:
        count, benchmark = self.evaluations[0].domain_count, find_benchmark(self.args.dataset)
        if benchmark and len(benchmark.domains) == count:
            return list(benchmark.domains)
        return [f"env{index}" for index in range(count)]

    def fixed_settings(self) -> dict[str, Any]:
        """What all the runs of one search share."""
        args, hparams = self.args, self.evaluations[0].hparams
        benchmark = find_benchmark(args.dataset)
        usual = "mnist_cnn" if "MNIST" in args.dataset else "resnet50"
        others = {"task", "uda_holdout_fraction", "checkpoint_freq", "hparams"}
        return {
            "dataset": benchmark.name if benchmark else args.dataset,
            "backbone": [usual, *filter(hparams.get, BACKBONE_FLAGS)][-1],
            "method": args.algorithm,
            "holdout_fraction": args.holdout_fraction,
            "steps": args.steps,
            "target_curves": True,
        } | _prefixed(args.model_dump(include=others) | {"hparams": _fixed_hparams(args)})

    def settings(self) -> dict[str, Any]:
        args, domains = self.args, self.domains
        held_out = [domains[index] for index in sorted(set(args.test_envs))]
        drawn = _prefixed({"hparams_seed": args.hparams_seed, **self.evaluations[0].hparams})
        return self.fixed_settings() | {"held_out": held_out, "seed": args.trial_seed} | drawn

    def metrics(self) -> list[Row]:
        domains, targets = self.domains, self.args.test_envs
        sources = [index for index in range(len(domains)) if index not in targets]
        return [
            {"step": each.step, "loss": each.loss}
            | {"val_acc": fmean(each.accuracy(index, "out") for index in sources)}
            | {f"test_acc/{domains[index]}": each.accuracy(index, "in") for index in targets}
            | {f"rest_acc/{domains[index]}": each.accuracy(index, "out") for index in targets}
            for each in self.evaluations
        ]


def read_run(folder: Path) -> Run | None:
    """None if it has not logged anything yet."""
    path, is_done = folder / RESULTS, (folder / "done").exists()
    try:
        lines = path.read_bytes().splitlines()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    evaluations: list[Evaluation] = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            evaluation = Evaluation.model_validate(json.loads(line))
        except ValidationError as error:
            problem = error.errors()[0]
            reason = ": ".join(filter(None, [key_path(problem["loc"]), describe(problem)]))
            raise InputError(f"{path}: line {number}: {reason}") from error
        except (ValueError, RecursionError) as error:
            if number == len(lines) and not is_done:
                break  # it is still being written
            raise InputError(f"{path}: line {number}: this is not JSON in UTF-8.") from error
        # DomainBed appends to the file when a run starts again, and only the last attempt counts.
        if evaluations and evaluation.step <= evaluations[-1].step:
            evaluations.clear()
        if evaluations and evaluation.domain_count != evaluations[0].domain_count:
            raise InputError(f"{path}: line {number}: the number of domains has changed.")
        evaluations.append(evaluation)
    return Run(folder, evaluations, is_done) if evaluations else None


def _fixed_hparams(args: Arguments) -> Any:
    try:
        return json.loads(args.hparams or "null")
    except ValueError as error:
        raise InputError(f"args.hparams is not JSON: {args.hparams!r:.80}") from error


def _prefixed(values: dict[str, Any]) -> dict[str, str]:
    """As text, since a column of `trials.parquet` has one type and algorithms do not agree."""
    return {
        PREFIX + key: value if isinstance(value, str) else json.dumps(value, sort_keys=True)
        for key, value in without_paths(values).items()
    }
