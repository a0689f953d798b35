"""Choose the fastest way to step that passes its check here and repays its start-up time."""

import gc
import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from ...common.files import hash_value
from ...data.batches import TrainingBatches
from ...errors import DivergedError
from ...methods import METHODS
from ...methods.base import TrainedMethod
from ...runtime.hardware import device_name
from ...runtime.ranks import StandInRanks
from ...spec import TrialSpec
from ..evaluation import Evaluator, Predict
from ..parallel import Survey
from ..step import Stepper, overrides, stages_with_steps
from ..survey import survey_step
from .compiling import Compiled, compile_folder
from .paths import StepPath, requested_path
from .proof import NUDGE, Proof, require_equal
from .shape import shape_of

# Rough estimates for ResNet-50 and ViT-B/16 on an H100 (docs/gpus.md).
SECONDS_TO_COMPILE, SECONDS_TO_LOAD_COMPILED = 45, 15
SHARE_SAVED_BY_COMPILING = 0.4
# A CPU gains too little from compiling, and may have no C++ compiler.
ACCELERATED_BY_DEFAULT = ("cuda",)
LONGEST_REASON = 300

log = logging.getLogger(__name__)


@dataclass
class Findings:
    """What this process knows about one stage of one shape of trial."""

    seconds: dict[StepPath, float] = field(default_factory=dict)  # per step; inf if it failed
    survey: Survey | None = None
    validation_is_right: bool | None = None
    holds_graphs: bool = False  # the compiler's own CUDA graphs, which keep their memory


FINDINGS: dict[tuple[object, ...], Findings] = {}


@dataclass
class Accelerator:
    """Sets up each stage of one trial."""

    spec: TrialSpec
    build_spare: Callable[[], Any]  # another copy of the trial's untrained model
    alike_trials: float = 1  # trials of this shape that the worker expects, including this one
    paths_used: list[StepPath] = field(default_factory=list)
    fallbacks: list[str] = field(default_factory=list)
    is_inconclusive: bool = False  # a check diverged or ran out of memory

    def begin(
        self, index: int, stepper: Stepper, batches: TrainingBatches, evaluator: Evaluator
    ) -> None:
        """Set up `stepper` and `evaluator` for the stage at `index`, counting those with steps."""
        stage, ranks = stages_with_steps(stepper.method)[index], stepper.ranks
        stepper.begin(stage)
        if ranks.device.type == "cuda":
            _forget_other_shapes_graphs(shape_of(self.spec))
            _release_memory()  # of the last trial
        trained = [p.requires_grad for p in stepper.method.parameters()]
        key = (shape_of(self.spec), hash_value([index, trained]), ranks, stepper.precision)
        findings = FINDINGS.setdefault(key, Findings())

        # A spare model for checks, built only if one is needed. It never talks to the other ranks,
        # so that a failure on one rank cannot leave the others waiting.
        @cache
        def spare() -> Stepper:
            built = Stepper(self.build_spare(), StandInRanks(**vars(ranks)), stepper.precision)
            built.begin(stages_with_steps(built.method)[index])
            return built

        if ranks.count > 1 and not findings.survey:
            findings.survey = survey_step(spare(), batches.draw(0))
        proof = cache(lambda: Proof(spare(), batches.draw))
        path = self._choose(stepper, findings, proof, stage.steps * self.alike_trials, key[:2])
        if self.is_inconclusive:  # the next trial may have other rates or more memory
            findings.seconds.clear()
        if spare.cache_info().currsize:
            proof.cache_clear()
            spare.cache_clear()
            _release_memory()

        self.paths_used.append(path)
        log.info("Acceleration: %s.", path)
        stepper.use(path, partial(self._fall_back_in_training, findings, path))
        findings.holds_graphs |= path.replays and ranks.count > 1
        if findings.survey:
            stepper.join_ranks(findings.survey)
        evaluator.fast_predict = None
        if path.compiles and evaluator.kept is None:
            evaluator.fast_predict = self._checked_prediction(evaluator, findings)

    def make_room(self, stepper: Stepper, batches: TrainingBatches, error: Exception) -> bool:
        """Give back the memory that only speed needs. False if there is none."""
        if not stepper.captured and batches.pool.on_device is None:
            return False
        self._say("The CUDA graph and the images on the GPU were given up", error)
        if stepper.captured:
            compiles = self.paths_used[-1].compiles
            self.paths_used.append(StepPath.COMPILE if compiles else StepPath.OFF)
        stepper.captured = None
        stepper.optimizer.clear_gradients()
        batches.pool.free_device()
        return True

    def record(self) -> dict[str, Any]:
        """What the trial's result says about its paths."""
        notes = {"acceleration_note": " ".join(self.fallbacks)} if self.fallbacks else {}
        return {"acceleration": "+".join(dict.fromkeys(self.paths_used)) or "off", **notes}

    def _choose(
        self,
        stepper: Stepper,
        findings: Findings,
        proof: Callable[[], Proof],
        steps_ahead: float,
        stage_key: tuple[object, ...],
    ) -> StepPath:
        ranks, asked = stepper.ranks, requested_path()
        possible = possible_paths(stepper)
        if asked:
            possible = [path for path in possible if path.is_within(asked)]
        elif ranks.device.type not in ACCELERATED_BY_DEFAULT:
            return StepPath.OFF
        elif stepper.precision.name == "fp32":  # so that fp32 repeats bit for bit
            possible = [path for path in possible if not path.compiles]
        if possible == [StepPath.OFF]:
            return StepPath.OFF

        def seconds(path: StepPath) -> float:
            if path not in findings.seconds:
                findings.seconds[path] = self._try(proof, path)
            return ranks.highest(findings.seconds[path])

        def first_working(paths: list[StepPath]) -> StepPath:
            return next((path for path in paths if seconds(path) < math.inf), StepPath.OFF)

        compiling = [path for path in possible if path.compiles]
        if asked or not compiling:
            if compiling:
                compile_folder(self.spec.cache)
            return first_working(possible[:-1])
        uncompiled = first_working([path for path in possible if not path.compiles])
        marker = self._marker(stepper, stage_key)
        is_loaded = any(path in findings.seconds for path in compiling)
        cost = SECONDS_TO_LOAD_COMPILED if marker.exists() else SECONDS_TO_COMPILE
        saving = steps_ahead * seconds(uncompiled) * SHARE_SAVED_BY_COMPILING
        if not ranks.agree(is_loaded or saving > cost)[0]:
            return uncompiled
        compiled = first_working(compiling)
        if compiled.compiles:
            with suppress(OSError):
                marker.touch()
        return min(uncompiled, compiled, key=seconds)

    def _marker(self, stepper: Stepper, stage_key: tuple[object, ...]) -> Path:
        """A file that exists once any worker has put this stage's kernels in the shared cache."""
        where = device_name(stepper.ranks.device), stepper.ranks.count, torch.__version__
        return compile_folder(self.spec.cache) / f"done-{hash_value([stage_key, where])}"

    def _try(self, proof: Callable[[], Proof], path: StepPath) -> float:
        try:
            return proof().seconds_if_right(path)
        except DivergedError:
            self.is_inconclusive = True
            return math.inf
        except Exception as error:  # whatever went wrong, the plain step is still there
            self.is_inconclusive |= isinstance(error, torch.OutOfMemoryError)
            if path is not StepPath.OFF:
                self._say(f"Acceleration `{path}` is not used", error)
            return math.inf

    def _fall_back_in_training(self, findings: Findings, path: StepPath, error: Exception) -> None:
        self._say(f"Acceleration `{path}` was given up during training", error)
        findings.seconds[path] = math.inf
        self.paths_used.append(StepPath.OFF)

    def _checked_prediction(self, evaluator: Evaluator, findings: Findings) -> Predict:
        """Compiled prediction, which is compared with the plain one on its first batch."""
        plain, precision = evaluator.predict, evaluator.precision.name

        def give_up(error: Exception) -> None:
            self._say("Validation is not compiled", error)
            findings.validation_is_right = False

        fast = Compiled(plain, give_up)

        def predict(*batch: torch.Tensor) -> torch.Tensor:
            if findings.validation_is_right is None:
                findings.validation_is_right = True
                pixels, boxes, *colours = batch
                nudged = (pixels * (1 + NUDGE[precision]), boxes, *colours)
                try:
                    outputs = fast(*batch), plain(*batch), plain(*nudged)
                    named = ({"images": output} for output in outputs)
                    require_equal("predictions", *named, precision=precision)
                except Exception as error:
                    give_up(error)
            return (fast if findings.validation_is_right else plain)(*batch)

        return predict

    def _say(self, what: str, error: Exception) -> None:
        reason = f"{type(error).__name__}: {error}".strip().splitlines()[0][:LONGEST_REASON]
        settings = self.spec.settings
        line = f"{what} for {settings['method']} on {settings['backbone']} ({reason})."
        log.warning("%s", line)
        self.fallbacks.append(line)


def possible_paths(stepper: Stepper) -> list[StepPath]:
    """From the fastest to the plain one."""
    method, ranks = stepper.method, stepper.ranks
    paths = [StepPath.BOTH, StepPath.COMPILE, StepPath.GRAPH, StepPath.OFF]
    if ranks.device.type != "cuda" or not is_same_every_step(type(method)):
        paths = [StepPath.COMPILE, StepPath.OFF]
    elif ranks.count > 1:
        # Only torch.compile's CUDA graphs leave out rank communication. Each call overwrites the
        # last one's activations, which a method's own `training_step` may still need.
        paths.remove(StepPath.GRAPH)
        if overrides(method, "training_step"):
            paths.remove(StepPath.BOTH)
    return [path for path in paths if not (path.compiles and method.second_order)]


def is_same_every_step(method: type[TrainedMethod]) -> bool:
    """Whether a CUDA graph is safe. It skips Python, so a step counter would silently stop.

    A few checked steps cannot show that. Ours are tested; a user's must set `same_every_step`.
    """
    is_ours = method.__module__ in {f"trainer.methods.{name}" for name in METHODS}
    return vars(method).get("same_every_step", is_ours)


def _forget_other_shapes_graphs(shape: str) -> None:
    """The compiler frees the memory of its graphs only when it forgets all that it compiled."""
    if any(findings.holds_graphs and key[0] != shape for key, findings in FINDINGS.items()):
        torch.compiler.reset()
        FINDINGS.clear()


def _release_memory() -> None:
    """Models that are done with are in reference cycles, so they stay until a collection."""
    gc.collect()
    torch.cuda.empty_cache()
