"""Give a grid's trials their ids, and get what they need before they start."""

from collections.abc import Callable
from functools import cache

from trainer.data.cache import open_decoded
from trainer.data.catalogue import fetch_dataset, locate, read_dataset
from trainer.data.dataset import Dataset
from trainer.data.splits import split_dataset
from trainer.errors import blaming
from trainer.models.anchors import Prompts, ensure_anchors
from trainer.models.weights import Weights, find_weights, resolve_model
from trainer.resolution import make_spec
from trainer.settings import Settings
from trainer.spec import TrialSpec

from .expansion import expand
from .grid import Grid
from .store import PlannedTrial
from .workspace import Workspace


class Plan:
    """A grid's trials. With `fetch`, absent data and weights are fetched, so each has an id."""

    def __init__(self, grid: Grid, workspace: Workspace, *, fetch: bool) -> None:
        self.grid = grid
        self.workspace = workspace
        self.fetch = fetch
        self.expansion = expand(grid, workspace)
        self.dataset = cache(self._read_dataset)
        self._manifest = cache(lambda dataset: dataset.save(workspace.cache))
        self._weights = cache(self._find_weights)
        self._prompts: dict[str, Prompts] = {}
        self._settings: dict[str, Settings] = {}

        self.specs: dict[str, TrialSpec] = {}
        self.trials: list[PlannedTrial] = []
        with blaming(grid.path):
            for settings, roles in self.expansion.trials.items():
                spec = self._resolve(settings)
                if spec is None:
                    self.trials.append(PlannedTrial(None, vars(settings), roles))
                elif spec.id not in self.specs:  # two names can stand for the same thing
                    self.trials.append(PlannedTrial(spec.id, spec.settings, roles))
                    self.specs[spec.id], self._settings[spec.id] = spec, settings

    def prepare(
        self, specs: list[TrialSpec], say: Callable[[str], None], decode: bool = True
    ) -> None:
        """Check the splits, compute the anchors and decode the images: no network from here on.

        Without `decode`, each trial decodes what it needs on its own node.
        """
        splits = {
            (each.dataset, each.held_out, each.holdout_fraction, each.exclude_leaks): each
            for each in (self._settings[spec.id] for spec in specs)
        }
        for settings in splits.values():
            with blaming(f"{self.grid.path}: {settings.dataset}"):
                split_dataset(self._present(settings.dataset), settings)
        for key in dict.fromkeys(key for spec in specs for key in spec.anchors.values()):
            ensure_anchors(self._prompts[key], self.workspace.cache)
        if not decode:
            return
        sizes = ((spec.settings["dataset"], spec.settings["image_size"]) for spec in specs)
        for name, image_size in dict.fromkeys(sizes):
            say(f"Preparing {name} for {image_size} px.")
            dataset = self._present(name)
            for domain in dataset.domains:
                open_decoded(dataset.root, domain, image_size, self.workspace.cache)

    def _resolve(self, settings: Settings) -> TrialSpec | None:
        if (dataset := self.dataset(settings.dataset)) is None:
            return None
        method, manifest = self.expansion.methods[settings.method], self._manifest(dataset)
        made = make_spec(method, settings, dataset, manifest, self._weights, self.workspace.cache)
        if made is None:
            return None
        spec, prompts = made
        self._prompts |= {each.key: each for each in prompts}
        return spec

    def _present(self, name: str) -> Dataset:
        dataset = self.dataset(name)
        assert dataset is not None
        return dataset

    def _read_dataset(self, name: str) -> Dataset | None:
        source = self.expansion.sources[name]
        if source.root is None:
            if not self.fetch:
                return None
            fetch_dataset(source, self.workspace.data)
            source = locate(name, self.workspace.data)
        return read_dataset(source, self.workspace.cache)

    def _find_weights(self, backbone: str, pretrained: bool) -> Weights | None:
        model = resolve_model(backbone, self.workspace.cache)
        if not pretrained:
            return Weights(model)
        return find_weights(model, self.workspace.cache, download=self.fetch)
