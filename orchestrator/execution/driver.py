"""Hand trials to Ray Tune. Import this only once Ray has been started."""

import io
import logging
import os
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from ray import tune

from trainer.files import write_json
from trainer.record import TrialFiles

from .resources import TrialShape


def run_with_tune(folders: list[Path], shape: TrialShape, at_once: int, storage: Path) -> None:
    """What became of the trials is in their folders. Tune's own verdict cannot be trusted."""

    def trainable(config: dict[str, str]) -> None:
        from .worker import lead_trial  # torch loads in the workers only

        lead_trial(Path(config["folder"]), shape)

    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    os.environ["TUNE_GLOBAL_CHECKPOINT_S"] = str(10**9)  # its state is never restored
    bundle = {"CPU": shape.cpus_per_rank, "GPU": shape.gpus_per_rank}
    tuner = tune.Tuner(
        tune.with_resources(trainable, tune.PlacementGroupFactory([bundle] * shape.ranks)),
        param_space={"folder": tune.grid_search([str(folder) for folder in folders])},
        tune_config=tune.TuneConfig(
            reuse_actors=True,
            max_concurrent_trials=at_once,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="grid", storage_path=str(storage), verbose=0, callbacks=[_RecordLostWorkers()]
        ),
    )
    with redirect_stdout(io.StringIO()):  # Tune prints a banner whatever its verbosity
        tuner.fit()


class _RecordLostWorkers(tune.Callback):
    """A worker that is killed cannot record its own failure."""

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        files = TrialFiles(Path(trial.config["folder"]))
        if not files.failure.exists():
            write_json(files.failure, {"error": f"The worker was lost: {trial.get_error()}"})
