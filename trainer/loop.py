"""The one training loop: step, validate, checkpoint."""

import logging
import time
from collections.abc import Callable
from typing import Any

from .checkpoint import Checkpointer
from .data.batches import TrainingBatches
from .data.splits import Splits
from .evaluation import Evaluator, mean_accuracy
from .history import History
from .methods.base import TrainedMethod
from .record import TrialFiles
from .selection import BestOnValidation
from .step import Stepper

# Looking up from the work means waiting for a GPU to catch up, and costs nothing on a CPU.
STEPS_BETWEEN_LOOKS = {"cpu": 1, "cuda": 25}

log = logging.getLogger(__name__)


class Training:
    def __init__(
        self, method: TrainedMethod, splits: Splits, evaluator: Evaluator, files: TrialFiles
    ) -> None:
        self.method = method
        self.settings = method.settings
        self.splits = splits
        self.evaluator = evaluator
        self.ranks = evaluator.ranks
        sources = [(subset, evaluator.open_images(subset.domain)) for subset in splits.train]
        self.batches = TrainingBatches(sources, self.settings, self.ranks)
        self.stepper = Stepper(method, self.ranks, evaluator.precision)
        self.selection = BestOnValidation(method)
        self.total_steps = sum(stage.steps for stage in method.stages())
        self.history = History(files if self.ranks.leads else None, self.total_steps)
        self.checkpointer = Checkpointer(files.checkpoint, self.settings.checkpoint_every)
        self.step = 0
        self.earlier_seconds = 0.0
        if state := self.checkpointer.load():
            self._load_state(state)
            log.info("Resumed from step %d.", self.step)
        self.resumed_from_step = self.step
        self.started = time.monotonic()

    @property
    def seconds(self) -> float:
        """Time spent on the steps that count, earlier attempts included."""
        return self.earlier_seconds + time.monotonic() - self.started

    def run(self, should_stop: Callable[[], bool]) -> bool:
        """Train to the end and leave the selected weights in the method. False if stopped first."""
        self.history.publish()
        try:
            stage_end = 0
            for stage in self.method.stages():
                stage_end += stage.steps
                if self.step >= stage_end:
                    continue
                self.stepper.begin(stage)
                for batch in self.batches.stream(range(self.step, stage_end)):
                    losses = self.stepper.step(batch, self.step / self.total_steps)
                    self.step += 1
                    self.history.add(self.step, losses)
                    if not self._after_step(should_stop):
                        return False
        finally:
            self.checkpointer.wait()
        self.selection.restore()
        return True

    def _after_step(self, should_stop: Callable[[], bool]) -> bool:
        is_last = self.step == self.total_steps
        validates = is_last or self.step % self.settings.eval_every == 0
        saves = self.checkpointer.is_due_at(self.step)
        if not (validates or saves or self.step % STEPS_BETWEEN_LOOKS[self.ranks.device.type] == 0):
            return True
        self.history.fetch()
        if validates:
            self._validate()
        stops, overdue = self.ranks.agree(should_stop(), self.checkpointer.is_overdue())
        if self.ranks.leads and (stops or ((saves or overdue) and not is_last)):
            self.checkpointer.save(self._state())
        self.history.publish(now=validates or stops)
        return not stops

    def _validate(self) -> None:
        scores = self.evaluator.validate(self.splits.val, self.step)
        accuracy = mean_accuracy(scores)
        self.selection.observe(self.step, accuracy)
        row = self.history.rows[-1]
        row["val_acc"] = accuracy
        if self.settings.target_curves:
            for split, subsets in (("test", self.splits.test), ("rest", self.splits.rest)):
                for subset in subsets:
                    if len(subset.rows):
                        (target,) = self.evaluator.score([subset])
                        row[f"{split}_acc/{subset.domain.name}"] = target.accuracy
        log.info("Step %d: loss %.4f, validation accuracy %.4f", self.step, row["loss"], accuracy)

    def _stateful(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "stepper": self.stepper,
            "selection": self.selection,
            "history": self.history,
        }

    def _state(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name, part in self._stateful().items()}
        return {**parts, "step": self.step, "seconds": self.seconds}

    def _load_state(self, state: dict[str, Any]) -> None:
        for name, part in self._stateful().items():
            part.load_state_dict(state[name])
        self.step, self.earlier_seconds = state["step"], state["seconds"]
