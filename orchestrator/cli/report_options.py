"""The options that `report` and `compare` share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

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
Only = Annotated[
    list[str] | None,
    Option(metavar="KEY=VALUE", help="Keep only these trials: dataset=pacs. Repeatable."),
]
