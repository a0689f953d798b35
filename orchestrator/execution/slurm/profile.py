"""A cluster profile: what to ask Slurm for. `cluster/example.yaml` explains each key."""

import math
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from ...common.yamlfile import Section
from ..resources import MOST_TRIALS_PER_GPU
from .commands import CLUSTER_VARIABLES

MINUTES_IN = {"m": 1, "min": 1, "h": 60, "d": 24 * 60}
MEGABYTES_IN = {"m": 1, "g": 2**10, "t": 2**20}

# sbatch options that a profile sets through a key, or that the job depends on.
KEY_FOR_OPTION = {
    **{key: key for key in ("partition", "account", "qos", "constraint", "nodes", "time")},
    **dict.fromkeys(("gpus", "gpus-per-node", "gpus-per-task"), "gpus_per_node"),
    **dict.fromkeys(("cpus-per-task", "cpus-per-gpu"), "cpus_per_node"),
    "mem": "memory",
    "signal": "warning_seconds",
}
RESERVED_OPTIONS = {
    *("job-name", "output", "error", "open-mode", "array", "wrap"),
    *("ntasks", "ntasks-per-node", "parsable", "quiet", "test-only", "wait"),
}
# One option with its value: up to the end of the line, or the next option outside quotes.
_OPTION = re.compile(r"""\S(?:[= ]"[^"\n]*"|[= ]'[^'\n]*'|(?!\s--?[A-Za-z]).)*""")


def _with_unit_attached(typed: Any) -> str:
    return re.sub(r"\s+(?=[a-z])", "", str(typed).strip().lower())


def parse_minutes(typed: Any) -> int:
    text = _with_unit_attached(typed)
    if short := re.fullmatch(r"(\d+(?:\.\d+)?)(m|min|h|d|)", text):
        return math.ceil(float(short[1]) * MINUTES_IN[short[2] or "m"])
    with_days = re.fullmatch(r"(\d+)-(\d+)(?::(\d+))?(?::(\d+))?", text)
    if long := with_days or re.fullmatch(r"()(\d+):(\d+):(\d+)", text):
        days, hours, minutes, seconds = (int(part or 0) for part in long.groups())
        return (days * 24 + hours) * 60 + minutes + math.ceil(seconds / 60)
    problem = "could be hours or minutes" if re.fullmatch(r"\d+:\d+", text) else "is not a time"
    raise ValueError(f"{typed!r} {problem}. Write 4h, 90m, 04:00:00 or 2-00:00:00.")


def parse_megabytes(typed: Any) -> int:
    text = _with_unit_attached(typed)
    if size := re.fullmatch(r"(\d+(?:\.\d+)?)([mgt])(?:i?b)?", text):
        return math.ceil(float(size[1]) * MEGABYTES_IN[size[2]])
    if text == "0":  # Slurm's word for all of a node's memory
        return 0
    raise ValueError(f"{typed!r} needs a number and a unit, such as 64G or 500M.")


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _joined(given: Any) -> Any:
    return ",".join(map(str, given)) if isinstance(given, list) else given


def _typed_options(given: Any) -> Iterator[tuple[str, Any]]:
    """Names and values, from `mail-type: END`, `--mail-type=END` or lines of an sbatch script."""
    if isinstance(given, dict):
        yield from ((name, _joined(value)) for name, value in given.items())
    elif isinstance(given, list):
        for item in given:
            yield from _typed_options(item)
    elif given is None:
        raise ValueError("an item is empty. To YAML, #SBATCH starts a comment: leave it out.")
    else:
        for option in _OPTION.findall(re.sub(r"(?m)^\s*#SBATCH\b", "", given)):
            name, *value = re.split(r"\s*=\s*|\s+", option.strip(), maxsplit=1)
            yield name, value[0] if value else None


def _unquoted(value: Any) -> Any:
    """Remove the quotes around a value, as sbatch would. An apostrophe inside it is kept."""
    if not (isinstance(value, str) and value.startswith(tuple("\"'“‘"))):
        return value
    with suppress(ValueError):
        if value[0].isascii() and len(words := shlex.split(value, comments=True)) == 1:
            return words[0]
    raise ValueError(f"{value} needs one pair of straight quotes, around all of it.")


# A line break would end the option's line in the job script.
Line = Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$")]
Minutes = Annotated[int, BeforeValidator(parse_minutes), Field(ge=1, le=10**6)]
Megabytes = Annotated[int, BeforeValidator(parse_megabytes)]


class Profile(Section):
    """GPUs, CPUs, memory and time that are left out are chosen to suit the partition."""

    partition: Annotated[Line, BeforeValidator(_joined)] | None = None
    account: Line | None = None
    qos: Line | None = None
    constraint: Line | None = None
    jobs: int = Field(default=1, ge=1, le=200)
    nodes: int = Field(default=1, ge=1, le=1000)
    gpus_per_node: int | None = Field(default=None, ge=0, le=1000)
    gpu_type: Line | None = None
    cpus_per_node: int | None = Field(default=None, ge=1, le=10**5)
    memory: Megabytes | None = None
    time: Minutes | None = None
    warning_seconds: int | None = Field(default=None, ge=1, le=3600)
    trials_per_gpu: int | None = Field(default=None, ge=1, le=MOST_TRIALS_PER_GPU)
    scratch: Line | None = None
    setup: Annotated[list[str], BeforeValidator(_listed)] = Field(default_factory=list)
    sbatch: dict[str, Line | None] = Field(default_factory=dict)
    on_end: str | None = None

    @property
    def clusters(self) -> str:
        """The clusters that the profile or else the shell names. Empty for this host's own."""
        named = [self.sbatch.get("clusters"), *map(os.environ.get, CLUSTER_VARIABLES)]
        return next(filter(None, named), "")

    @field_validator("sbatch", mode="before")
    @classmethod
    def _read_options(cls, given: Any) -> dict[str, Any]:
        options, seen = {}, set()
        for typed, quoted in _typed_options(given):
            name, value = typed.removeprefix("--").replace("_", "-"), _unquoted(quoted)
            if not re.fullmatch(r"[a-z][a-z-]+", name):
                raise ValueError(f"{typed!r} is not a long option, such as --mail-type=END.")
            name = "clusters" if name == "cluster" else name
            if name in seen:
                raise ValueError(f"--{name} is given twice. Join its values with commas.")
            seen.add(name)
            # sbatch accepts abbreviations, such as --part for --partition.
            taken = sorted([*KEY_FOR_OPTION, *RESERVED_OPTIONS])
            name = next((option for option in taken if option.startswith(name)), name)
            if name in KEY_FOR_OPTION or (name == "gres" and "gpu" in str(value)):
                key = KEY_FOR_OPTION.get(name, "gpus_per_node")
                raise ValueError(f"use the profile's key `{key}` in place of --{name}.")
            if name in RESERVED_OPTIONS:
                raise ValueError(f"--{name} cannot be set: the job would not be found, or not run.")
            if str(value).lower() != "false":
                options[name] = None if str(value).lower() == "true" else value
        return options
