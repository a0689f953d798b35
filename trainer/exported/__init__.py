"""Use a model that `orchestrate export` wrote. It needs no results folder, network or pickle."""

from .model import Model, Prediction, load_model

__all__ = ["Model", "Prediction", "load_model"]
