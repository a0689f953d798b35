"""Fill in a method's default settings, and turn a trial's settings into its spec and id."""

from collections.abc import Callable
from dataclasses import MISSING, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from .data.dataset import Dataset
from .data.splits import split_identity
from .discovery.benchmarks import BENCHMARKS
from .errors import InputError
from .methods import METHODS, load_method, method_version
from .methods.augmentation_file import augmentation_version, copy_augmentation
from .methods.helpers import files_beside
from .methods.source import names_used
from .models.anchors import Prompts
from .models.own_weights import own_weights, require_unseen_targets
from .models.weights import MNIST_CNN_RATE, MNIST_CNNS, Weights
from .settings import ADDED_LATER, Settings, TrainingSettings, shared_setting
from .spec import TrialSpec, trial_id

# At the rates that suit a whole backbone, adapters and norms would hardly move.
FEW_PARAMETERS_RATE = 3e-4


def default_settings(
    method: str, benchmark: str | None, model: str, chosen: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Every setting of a method, with its default on this benchmark and timm model.

    Switches that are on in `chosen`, such as `swad`, bring defaults of their own.
    """
    method_class, chosen = load_method(method), chosen or {}
    defaults = dict(_plain_defaults(method, benchmark, model))
    for switch, changes in method_class.switched_defaults(benchmark).items():
        if chosen.get(switch, defaults[switch]):
            defaults |= changes
    defaults |= method_class.dependent_defaults(benchmark, model, defaults | chosen)
    values, shared = defaults | chosen, _shared_names(method)
    if "weights" in shared and values["weights"]:
        defaults["pretrained"] = True
    if "finetune" in shared and values["finetune"] in ("lora", "norms"):
        defaults["lr"] = max(defaults["lr"], FEW_PARAMETERS_RATE)
    return defaults


@lru_cache
def _shared_names(method: str) -> set[str]:
    """The shared settings that the method has, and does not declare itself."""
    declared = load_method(method).settings_class().__dataclass_fields__
    return {name for name, _ in declared.items() & TrainingSettings.__dataclass_fields__.items()}


@lru_cache
def _plain_defaults(method: str, benchmark: str | None, model: str) -> dict[str, Any]:
    method_class = load_method(method)
    declared = {field.name: field.default for field in fields(method_class.settings_class())}
    usual = BENCHMARKS[benchmark].defaults if benchmark in BENCHMARKS else {}
    if model in MNIST_CNNS:
        usual = usual | {"pretrained": False, "lr": MNIST_CNN_RATE}
    declared |= {name: value for name, value in usual.items() if name in declared}
    return declared | method_class.defaults(benchmark, model)


def make_spec(
    method: str,
    settings: Settings,
    dataset: Dataset,
    manifest: Path,
    find_weights: Callable[[str, bool], Weights | None],
    cache: Path,
    version: str | None = None,
) -> tuple[TrialSpec, list[Prompts]] | None:
    """The spec and the prompts whose anchors it needs, or None while weights are absent.

    `find_weights` takes a backbone's name, and whether it is pretrained. Pass `version` if stored
    trials know the method by a version other than `method_version(method)`.
    """
    method_class = load_method(method)
    if own := own_weights(settings, cache):
        require_unseen_targets(own, settings, dataset.fingerprint)
    found = {"backbone": own or find_weights(settings.backbone, settings.pretrained)}
    for role, name in method_class.teachers(settings).items():
        found[role] = find_weights(name, True)
    weights = {role: present for role, present in found.items() if present}
    if len(weights) < len(found):
        return None
    sources = settings.source_names(domain.name for domain in dataset.domains)
    if len(sources) < method_class.least_sources:
        raise InputError(
            f"{settings.method} needs {method_class.least_sources} source domains, and this trial "
            f"has {len(sources)}. List it under `exclude`."
        )
    prompts = method_class.prompts(settings, dataset.class_names, sources)
    anchors = {name: texts.key for name, texts in prompts.items()}
    version = version or method_version(method)
    identity = settings.identity() | _used_by_own_method(method, settings)
    identity |= split_identity(dataset, settings)
    own_file, own_version = _own_augmentation(settings, cache)
    if own_version:
        identity["augmentation"] = own_version
    spec = TrialSpec(
        id=trial_id(identity, version, dataset.fingerprint, weights, anchors),
        settings=vars(settings),
        method=method,
        method_version=version,
        data_fingerprint=dataset.fingerprint,
        weights=weights,
        anchors=anchors,
        manifest=manifest,
        cache=cache,
        augmentation_file=own_file,
        augmentation_version=own_version,
    )
    return spec, list(prompts.values())


def _own_augmentation(settings: Settings, cache: Path) -> tuple[str | None, str | None]:
    """The copy of the user's file and its version, if the augmentation is one."""
    if not (name := shared_setting(settings, "augmentation")).endswith(".py"):
        return None, None
    copy = copy_augmentation(name, cache)
    return str(copy), augmentation_version(copy.read_bytes())


def _used_by_own_method(method: str, settings: Settings) -> dict[str, Any]:
    """Settings that a user's method may use, although `Settings.unused` keeps them out of the id.

    `unused` only knows the built-in code. For example, it drops `lr` if the backbone stays frozen,
    but a user's own `stages` could unfreeze it.
    """
    if method in METHODS:
        return {}
    ours: Any = next(c for c in type(settings).__mro__ if c.__module__.startswith("trainer."))
    unused = ours.unused(settings)
    used = unused & _names_in(method)
    own = {
        name
        for base in load_method(method).__mro__
        if not base.__module__.startswith("trainer.")
        for name in vars(base)
    }
    if isinstance(settings, TrainingSettings) and own & {"stages", "parameter_groups"}:
        unfrozen = replace(settings, freeze_backbone_steps=0)
        used |= {"lr", *(unused - ours.unused(unfrozen))}
    if "stages" in own:  # custom stages may add up to more than `steps`
        used |= {"freeze_backbone_steps"} & _names_in(method)
    values = {name: getattr(settings, name) for name in used}
    return {key: value for key, value in values.items() if value != ADDED_LATER.get(key, MISSING)}


@lru_cache
def _names_in(method: str) -> frozenset[str]:
    files = Path(method), *files_beside(Path(method))
    return frozenset(name for file in files for name in names_used(file.read_bytes()))
