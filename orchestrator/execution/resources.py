"""What the nodes offer, and what each trial takes of them."""

import getpass
import json
import math
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil

from trainer.errors import InputError, counted, unknown
from trainer.spec import DISTRIBUTION

# A trial's matrices are small, so more cores than this hardly speed it up.
MOST_CPUS_PER_TRIAL = 8
MOST_TRIALS_PER_GPU = 64
MOST_RANKS = 1024
MEBIBYTE = 2**20
GPU_NUMBERS = "ANCHORBENCH_GPU_NUMBERS"
BORROWED_GPU = "ANCHORBENCH_BORROWED_GPU"


@dataclass(frozen=True)
class Request:
    """How the user wants each trial to run."""

    ranks: int = 1
    cpus_per_rank: int | None = None
    trials_per_gpu: int | None = None  # None: as many as their measured use allows
    scratch: str | None = None  # its variables are expanded on each node
    device: str | None = None  # "cpu" or "cuda"; None takes GPUs where there are any
    hang_seconds: int = 900  # a trial none of whose ranks moves for this long has hung

    def __post_init__(self) -> None:
        _check_count("--ranks", self.ranks, MOST_RANKS)
        if self.trials_per_gpu is not None:
            _check_count("--trials-per-gpu", self.trials_per_gpu, MOST_TRIALS_PER_GPU)
        if self.cpus_per_rank is not None:
            _check_count("--cpus-per-rank or ORCHESTRATE_CPUS_PER_RANK", self.cpus_per_rank)
        _check_count("ORCHESTRATE_HANG_SECONDS", self.hang_seconds, 10**7)
        if self.device not in (None, "cpu", "cuda"):
            raise InputError(
                f"{unknown('device for a grid', self.device, ['cpu', 'cuda'])} "
                "CUDA_VISIBLE_DEVICES chooses among the GPUs."
            )
        if self.ranks > 1 and self.owners_per_gpu > 1:
            raise InputError(
                f"A trial with {self.ranks} ranks needs whole GPUs, and {self.trials_per_gpu} "
                "trials were asked to share each. Set --ranks or --trials-per-gpu to 1."
            )

    @property
    def owners_per_gpu(self) -> int:
        """The workers that each GPU has from the start."""
        return self.trials_per_gpu or 1

    @property
    def fills_gpus(self) -> bool:
        return self.trials_per_gpu is None and self.ranks == 1


@dataclass(frozen=True)
class Capacity:
    """The resources of one node, or of this job's share of it."""

    cpus: int
    gpus: int
    memory: int | None = None  # bytes; None leaves it to Ray, which sees the whole machine
    missing_gpus: int = 0  # those that Slurm allocated, and PyTorch does not find

    @classmethod
    def here(cls, device: str | None = None) -> Self:
        """Detect this node's resources. With `device` "cpu", GPUs are not checked."""
        if "SLURM_CPUS_ON_NODE" not in os.environ:
            return cls(os.process_cpu_count() or 1, 0 if device == "cpu" else _usable_gpus())
        gpus, missing = (0, 0) if device == "cpu" else _allocated_gpus()
        cpus = _slurm_number("CPUS_ON_NODE")
        megabytes = (
            _slurm_number("MEM_PER_NODE")
            or _slurm_number("MEM_PER_CPU") * cpus
            or _slurm_number("MEM_PER_GPU") * gpus
        )
        memory = min(megabytes * MEBIBYTE, psutil.virtual_memory().total)
        return cls(cpus, gpus, memory or None, missing)

    def describe_missing_gpus(self) -> str:
        return (
            f"Slurm gave this job {self.gpus + self.missing_gpus} GPUs on "
            f"{os.environ.get('SLURMD_NODENAME')}, and PyTorch can use {self.gpus}. "
            "Check `nvidia-smi` there."
        )


@dataclass(frozen=True)
class TrialShape:
    """The resources that each trial gets, and how many trials run at once."""

    ranks: int
    threads: int  # of each rank
    cpus: float  # what Ray sets aside for each rank: less than `threads` on a crowded node
    gpus: float
    at_once: int

    @classmethod
    def fit(cls, nodes: Sequence[Capacity], request: Request) -> Self:
        """The thread count affects rounding, so it must not depend on the size of the grid."""
        ranks = request.ranks
        with_gpus = [node for node in nodes if node.gpus and request.device != "cpu"]
        if request.device == "cuda" and not with_gpus:
            raise InputError("--device cuda: there is no GPU where these trials would run.")
        if with_gpus:
            slots = sum(node.gpus for node in with_gpus) * request.owners_per_gpu
            if slots < ranks:
                raise InputError(f"--ranks {ranks} needs as many GPUs, and there are {slots}.")
            cpus = min(node.cpus / node.gpus for node in with_gpus) / request.owners_per_gpu
            threads = request.cpus_per_rank or max(int(min(cpus, MOST_CPUS_PER_TRIAL)), 1)
            gpus = _schedulable(1 / request.owners_per_gpu)
            return cls(ranks, threads, _schedulable(min(threads, cpus)), gpus, slots // ranks)

        fewest = min(node.cpus for node in nodes)
        threads = request.cpus_per_rank or max(min(fewest, MOST_CPUS_PER_TRIAL) // ranks, 1)
        slots = sum(node.cpus // threads for node in nodes)
        if slots >= ranks:
            return cls(ranks, threads, threads, 0, slots // ranks)
        return cls(ranks, threads, _schedulable(fewest / math.ceil(ranks / len(nodes))), 0, 1)

    def count_devices(self, node_count: int) -> int:
        """How many workers run at once with no GPU, or no host, in common."""
        if self.gpus:
            return self.at_once // int(1 / self.gpus)
        return min(self.at_once, node_count)


def describe_nodes(nodes: Sequence[Capacity]) -> str:
    cpus, gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
    devices = [counted(gpus, "GPU")] if gpus else []
    return ", ".join([counted(len(nodes), "node"), *devices, counted(cpus, "CPU core")])


def remember_gpu_numbers() -> None:
    """Note the node's own numbers for the GPUs. Slurm often shows each job its GPUs from 0 up."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    if len(numbers := _slurm_gpu_numbers()) == len(visible):
        os.environ[GPU_NUMBERS] = json.dumps(dict(zip(visible, numbers, strict=True)))


def name_device(gpu: str | None) -> str:
    """A name for this host, or for the GPU with this entry in CUDA_VISIBLE_DEVICES."""
    host = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
    if gpu is None:
        return host
    return f"GPU {json.loads(os.environ.get(GPU_NUMBERS, '{}')).get(gpu, gpu)} of {host}"


def host_of(device: str) -> str:
    return device.split()[-1]


def scratch_folder(scratch: str) -> Path:
    """This user's folder inside `scratch`, with variables expanded on this node."""
    folder = Path(os.path.expandvars(scratch)).expanduser()
    if "$" in str(folder) or not folder.is_absolute():
        raise InputError(
            f"scratch: {scratch!r} is {str(folder)!r} on {socket.gethostname()}. "
            "It must be a full path, and its variables must be set there."
        )
    return folder / f"{DISTRIBUTION}-{getpass.getuser()}"


def _check_count(option: str, count: object, most: float = math.inf) -> None:
    if not (isinstance(count, int) and 1 <= count <= most):
        limit = f"from 1 to {most}" if most < math.inf else "of 1 or more"
        raise InputError(f"{option}: expected a whole number {limit}, not {count!r}.")


def _schedulable(amount: float) -> float:
    """Round down to what Ray accepts: a whole number, or a fraction with four decimals."""
    return math.floor(amount) if amount >= 1 else math.floor(amount * 10_000) / 10_000


def _slurm_number(name: str) -> int:
    return int(os.environ.get(f"SLURM_{name}", 0))


def _slurm_gpu_numbers() -> list[str]:
    listed = os.environ.get("SLURM_STEP_GPUS") or os.environ.get("SLURM_JOB_GPUS", "")
    return listed.replace(",", " ").split()


def _allocated_gpus() -> tuple[int, int]:
    """How many can be used, and how many more should be."""
    if not (given := _slurm_number("GPUS_ON_NODE") or len(_slurm_gpu_numbers())):
        # Slurm may not manage GPUs here.
        return _usable_gpus() if os.environ.get("CUDA_VISIBLE_DEVICES") else 0, 0
    if not (usable := min(_usable_gpus(), given)):
        problem = Capacity(0, 0, missing_gpus=given).describe_missing_gpus()
        raise InputError(f"{problem} To train on CPUs, set `gpus_per_node: 0`.")
    return usable, given - usable


def _usable_gpus() -> int:
    from trainer.runtime.devices import count_gpus

    return count_gpus()
