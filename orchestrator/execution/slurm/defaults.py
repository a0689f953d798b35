"""Fill in what a profile leaves out, from what the cluster's nodes have."""

import math
import re
from dataclasses import dataclass
from typing import Any

from trainer.errors import InputError

from ..resources import MOST_CPUS_PER_TRIAL, Capacity, Request, TrialShape
from .commands import ask, table
from .profile import Profile, parse_minutes

# A short job starts sooner, and a job that runs out of time is requeued.
LONGEST_MINUTES = 4 * 60
MEGABYTES_PER_CPU = 4096
LONGEST_WARNING_SECONDS = 120
NODE_FORMAT = "%P|%a|%l|%c|%m|%G"
GPUS = r"(?:^|[,|])gpu:(?:([^:,(\n]+):)?(\d+)"  # the type, if any, and the count


@dataclass(frozen=True)
class NodeKind:
    partition: str
    is_default: bool
    minutes: float
    cpus: int
    megabytes: int
    gpus: int


def with_defaults(profile: Profile, request: Request, trial_count: int) -> Profile:
    """The profile with its defaults filled in. Refuses a request that the job could never meet."""
    needed = (profile.gpus_per_node, profile.cpus_per_node, profile.memory, profile.time)
    if None in needed:
        listing = ask(
            "sinfo", "--noheader", "--exact", f"--format={NODE_FORMAT}", cluster=profile.clusters
        )
        chosen = choose(profile, request, trial_count, node_kinds(listing, profile.gpu_type))
        if profile.gpu_type and profile.gpus_per_node is None and not chosen["gpus_per_node"]:
            # Without this error, the job would get no GPU and train on CPUs.
            types = sorted({kind for kind, _ in re.findall(GPUS, listing) if kind})
            raise InputError(
                f"gpu_type: no node of {profile.partition or 'this cluster'} has a GPU of type "
                f"{profile.gpu_type!r}. The cluster's types: {', '.join(types) or 'none'}."
            )
        profile = profile.model_copy(update=chosen | profile.model_dump(exclude_none=True))
    assert profile.time and profile.cpus_per_node and profile.gpus_per_node is not None
    nodes = [Capacity(profile.cpus_per_node, profile.gpus_per_node)] * profile.nodes
    jobs = min(profile.jobs, math.ceil(trial_count / TrialShape.fit(nodes, request).at_once))
    warning = profile.warning_seconds or min(LONGEST_WARNING_SECONDS, profile.time * 60 // 4)
    if warning > profile.time * 60 // 2:
        raise InputError(
            f"warning_seconds: {warning} is over half of the job's {profile.time} min."
        )
    return profile.model_copy(update={"warning_seconds": warning, "jobs": jobs})


def node_kinds(listing: str, gpu_type: str | None) -> list[NodeKind]:
    kinds = []
    for partition, available, limit, cpus, megabytes, gres in table(listing):
        if available == "up":
            found = re.findall(GPUS, gres)
            gpus = sum(int(count) for kind, count in found if gpu_type in (None, kind))
            # Slurm prints a limit under an hour as minutes and seconds.
            limit = f"0:{limit}" if limit.count(":") == 1 else limit
            minutes = parse_minutes(limit) if limit[0].isdigit() else math.inf
            name, sizes = partition.rstrip("*"), (int(cpus.rstrip("+")), int(megabytes.rstrip("+")))
            kinds.append(NodeKind(name, name != partition, minutes, *sizes, gpus))
    return kinds


def choose(
    profile: Profile, request: Request, trial_count: int, kinds: list[NodeKind]
) -> dict[str, Any]:
    """Pick the resources. CPUs per GPU ignore the trial count, since threads affect rounding."""
    if profile.partition:
        kinds = [kind for kind in kinds if kind.partition in profile.partition.split(",")]
    if not kinds:  # sbatch will say what is wrong
        kinds = [
            NodeKind("", True, math.inf, MOST_CPUS_PER_TRIAL, 2**15, profile.gpus_per_node or 0)
        ]
    for_one_trial = math.ceil(request.ranks / profile.nodes)
    wanted = for_one_trial if profile.gpus_per_node is None else profile.gpus_per_node
    kind = max(
        kinds,
        key=lambda kind: (
            min(kind.gpus, wanted),
            kind.is_default,
            min(kind.minutes, LONGEST_MINUTES),
            -kind.gpus,
        ),
    )
    gpus = profile.gpus_per_node
    if gpus is None:
        useful = math.ceil(trial_count * request.ranks / request.owners_per_gpu / profile.nodes)
        # The point of several jobs is that each is small enough to start soon.
        gpus = min(kind.gpus, useful if profile.jobs == 1 else for_one_trial)
    per_gpu = max(min(kind.cpus // max(kind.gpus, 1), MOST_CPUS_PER_TRIAL), 1)
    cpus = profile.cpus_per_node or (gpus * per_gpu or min(kind.cpus, MOST_CPUS_PER_TRIAL))
    # Some of a node's memory is often kept back for the system.
    share = min(cpus / kind.cpus, 0.9) * kind.megabytes
    return {
        "partition": None if kind.is_default else kind.partition,
        "gpus_per_node": gpus,
        "cpus_per_node": cpus,
        "memory": int(min(share, max(cpus, gpus * MOST_CPUS_PER_TRIAL) * MEGABYTES_PER_CPU)),
        "time": int(min(kind.minutes, LONGEST_MINUTES)),
    }
