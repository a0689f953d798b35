"""Train every method briefly from published weights, on a CPU: a check that each one learns.

The runs are far too short to rank the methods.
"""

import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

import torch
import typer

from trainer.files import read_json
from trainer.ranks import Ranks
from trainer.record import TrialFiles
from trainer.trial import run_trial

from .published import CACHE, published_spec

SMALL: dict[str, Any] = {"backbone": "resnet18.a1_in1k", "image_size": 64, "batch_per_domain": 8}
SHORT = SMALL | {"steps": 40, "lr": 1e-4, "head_lr": 1e-3}
ON_CLIP = SMALL | {"backbone": "clip_vit_b16", "steps": 20, "batch_per_domain": 4}
PRESET = SMALL | {"method": "text_ib", "steps": 40}

RUNS: dict[str, dict[str, Any]] = {
    **{
        name: SHORT | {"method": name}
        for name in ("text_ib", "erm", "linear_probe", "coral", "miro", "sagm", "gestur", "clipood")
    },
    "erm-swad": SHORT | {"method": "erm", "swad": True, "eval_every": 10},
    "rise": SHORT | {"method": "rise", "head_lr": 1e-2},
    "vl2v": SHORT | {"method": "vl2v"},
    **{
        f"{name}-clip": ON_CLIP | {"method": name}
        for name in ("text_ib", "clipood", "vl2v", "rise")
    },
    **{name: PRESET | {"backbone": name} for name in ("resnet50", "efficientnet_b0", "deit_b16")},
    "dinov2_b14": PRESET | {"backbone": "dinov2_b14", "image_size": 56},
}


def main(
    images: Path,
    runs: Annotated[list[str] | None, typer.Argument(help=", ".join(RUNS))] = None,
    target: str = "photo",
    cache: Path = CACHE,
) -> None:
    print(f"{'run':<18}validation  target  CPU seconds")
    for name in runs or RUNS:
        spec = published_spec(images, cache, target=target, keep_weights=False, **RUNS[name])
        with tempfile.TemporaryDirectory() as folder:
            files, started = TrialFiles(Path(folder)), time.process_time()
            run_trial(spec, files, Ranks(torch.device("cpu")))
            seconds, result = time.process_time() - started, read_json(files.result)
        val, test = 100 * result["val_acc"], 100 * result["targets"][0]["test_acc"]
        print(f"{name:<18}{val:10.1f}{test:8.1f}{seconds:13.0f}", flush=True)


if __name__ == "__main__":
    typer.run(main)
