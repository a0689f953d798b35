"""The arguments and options that commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from ..common.workspace import Workspace

GridPath = Annotated[Path, Argument(metavar="GRID", help="A grid file.")]
OptionalGridPath = Annotated[Path | None, Argument(metavar="[GRID]", help="A grid file.")]
Results = Annotated[
    Path | None,
    Option(help="The results folder.", show_default="$ORCHESTRATE_RESULTS, else results"),
]
Data = Annotated[
    Path | None,
    Option(help="The folder that holds named data sets.", show_default="$ORCHESTRATE_DATA"),
]
Cache = Annotated[
    Path | None,
    Option(help="The folder for decoded images and anchors.", show_default="$ORCHESTRATE_CACHE"),
]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Replace a setting or an axis. Repeatable."),
]
TrialId = Annotated[
    str, Argument(metavar="TRIAL", help="A trial's id, its first characters, or its folder.")
]
Device = Annotated[
    str | None,
    Option(help="cpu, cuda or cuda:N.", show_default="$ORCHESTRATE_DEVICE, else a GPU if any"),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Run the Python file of someone else's own method.")
]

# Where and how trials run.
Cluster = Annotated[
    str | None,
    Option(
        help="local, slurm or a profile file.",
        show_default="$ORCHESTRATE_CLUSTER, else this allocation, else slurm if any, else local",
    ),
]
GridDevice = Annotated[
    str | None, Option(help="cpu or cuda.", show_default="$ORCHESTRATE_DEVICE, else GPUs if any")
]

# What a report shows.
Format = Annotated[
    Literal["markdown", "latex", "csv", "html"] | None,
    Option("--format", help="By default, what --out ends in, else markdown."),
]
Out = Annotated[
    Path | None, Option(dir_okay=False, help="Write to this file, not to standard output.")
]
Standalone = Annotated[bool, Option("--standalone", help="Make LaTeX a whole document.")]
Select = Annotated[
    Literal["source", "leave_one_out", "oracle"] | None,
    Option(help="The selection rule. By default the grid's, else source."),
]
Metrics = Annotated[
    list[str] | None,
    Option(
        "--metric",
        metavar="NAME",
        help="Show this in place of each table's metric: macro_f1, ece, class_acc. Repeatable.",
    ),
]
Only = Annotated[
    list[str] | None,
    Option(metavar="KEY=VALUE", help="Keep only these trials: dataset=pacs. Repeatable."),
]


@dataclass(frozen=True)
class Placement:
    cluster: Cluster = None
    device: GridDevice = None
    ranks: Annotated[int, Option(min=1, max=1024, help="Processes per trial.")] = 1
    trials_per_gpu: Annotated[
        int | None, Option(min=1, max=64, help="Trials on each GPU. By default, light ones share.")
    ] = None


@dataclass(frozen=True)
class Folders:
    """The three folder options. `registry.command` shows each field as an option."""

    results: Results = None
    data: Data = None
    cache: Cache = None

    def workspace(self, trust_code: bool = False) -> Workspace:
        return Workspace.at(self.results, self.data, self.cache, trust_code)
