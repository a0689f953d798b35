"""Time a few steps of a trial on this machine, on noise and random weights: no data is needed."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from trainer import hardware
from trainer.assembly import build_method
from trainer.data.batches import TrainingBatches
from trainer.data.benchmarks import BENCHMARKS
from trainer.data.cache import DecodedImages
from trainer.data.dataset import Dataset, Domain
from trainer.data.decode import canvas_side
from trainer.data.splits import Subset
from trainer.evaluation import IMAGES_AT_ONCE, Evaluator
from trainer.methods.base import Method, TrainedMethod
from trainer.models.anchors import save_noise_anchors
from trainer.models.weights import Weights, resolve_model
from trainer.ranks import Ranks
from trainer.resolution import make_spec
from trainer.settings import Settings
from trainer.step import Stepper

from ..planning import Plan
from .work import Work

WARM_UP_CALLS = {"cpu": 1, "cuda": 10}
SECONDS_TIMED = 1.0


def time_trial(plan: Plan, settings: Settings, work: Work) -> float:
    """The seconds that the whole trial would spend training and scoring."""
    device = hardware.choose_device()
    ranks, precision = Ranks(device), hardware.Precision.choose(settings.precision, device)
    hardware.tune_process(precision)
    count, side = IMAGES_AT_ONCE[device.type], canvas_side(settings.image_size)
    noise = np.random.default_rng(0).integers(256, size=(count, 3, side, side), dtype=np.uint8)
    images = DecodedImages(noise, np.full((count, 2), side))
    dataset = _stand_in(plan, settings.dataset, count)
    method = _random_method(plan, settings, dataset, device)
    sources = [
        Subset(domain, np.arange(count))
        for domain in dataset.domains
        if domain.name not in settings.held_out
    ]
    evaluator = Evaluator(method, precision, ranks, lambda _: images)
    seconds = _seconds(partial(evaluator.score, sources[:1]), device) * work.scored / count
    if isinstance(method, TrainedMethod):
        batches = TrainingBatches([(each, images) for each in sources], method.settings, ranks)
        stepper, stream = Stepper(method, ranks, precision), batches.stream(range(10**9))
        for stage in (each for each in method.stages() if each.steps):
            stepper.begin(stage)
            seconds += stage.steps * _seconds(lambda: stepper.step(next(stream), 0), device)
    return seconds


def _seconds(call: Callable[[], object], device: torch.device) -> float:
    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter()

    for _ in range(WARM_UP_CALLS[device.type]):
        call()
    calls, started = 0, now()
    while time.perf_counter() - started < SECONDS_TIMED:
        call()
        calls += 1
    return (now() - started) / calls


def _stand_in(plan: Plan, name: str, count: int) -> Dataset:
    """The data set's domains and classes, with `count` blank entries for each domain's images."""
    source = plan.expansion.sources[name]
    if real := plan.dataset(name):
        classes, names = real.classes, real.class_names
    else:
        benchmark = BENCHMARKS[source.benchmark or ""]
        classes, names = benchmark.classes, list(map(benchmark.prompt_name, benchmark.classes))
    labels, digests = np.zeros(count, np.int64), [b""] * count
    domains = [Domain(each, [""] * count, labels, digests, digests) for each in source.domains]
    return Dataset(Path(), domains, classes, names)


def _random_method(plan: Plan, settings: Settings, data: Dataset, device: torch.device) -> Method:
    def random_weights(name: str, _pretrained: bool) -> Weights:
        return Weights(resolve_model(name, plan.workspace.cache))

    with tempfile.TemporaryDirectory() as folder:
        cache, reference = Path(folder), plan.expansion.methods[settings.method]
        made = make_spec(reference, settings, data, cache, random_weights, cache)
        assert made is not None
        spec, all_prompts = made
        save_noise_anchors(all_prompts, cache)
        return build_method(spec, data, device)
