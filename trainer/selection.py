"""Which weights a trial ends with. Only source validation has a say."""

from typing import Any

from torch import Tensor, nn


class BestOnValidation:
    """The weights of the step with the best validation accuracy; the earliest wins a tie."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.step = 0
        self.accuracy = -1.0
        self.weights: dict[str, Tensor] = {}

    def observe(self, step: int, accuracy: float) -> None:
        if accuracy > self.accuracy:
            self.step, self.accuracy = step, accuracy
            self.weights = {name: each.clone() for name, each in self.model.state_dict().items()}

    def restore(self) -> None:
        self.model.load_state_dict(self.weights)

    def state_dict(self) -> dict[str, Any]:
        return {"step": self.step, "accuracy": self.accuracy, "weights": self.weights}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self.accuracy, self.weights = state["step"], state["accuracy"], state["weights"]
