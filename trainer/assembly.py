"""Build a trial's method from its spec."""

import torch

from .data.dataset import Dataset
from .methods import load_method
from .methods.base import Method, Parts
from .models.anchors import load_anchors
from .models.backbone import load_backbone
from .spec import TrialSpec


def build_method(spec: TrialSpec, dataset: Dataset, device: torch.device) -> Method:
    method_class = load_method(spec.method)
    settings = method_class.settings_class()(**spec.settings)
    backbones = {
        role: load_backbone(weights, settings.image_size, settings.seed)
        for role, weights in spec.weights.items()
    }
    parts = Parts(
        backbone=backbones.pop("backbone"),
        teachers=backbones,
        anchors={name: load_anchors(key, spec.cache) for name, key in spec.anchors.items()},
        class_count=len(dataset.classes),
        source_count=len(dataset.domains) - len(settings.held_out),
    )
    # New weights are drawn on the CPU, so that every rank and every device starts alike.
    torch.default_generator.manual_seed(settings.seed)
    method = method_class(settings, parts).eval()
    return method.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
