"""Whether figures that stand side by side were measured alike."""

from collections import Counter
from typing import Any

from .cells import Cell
from .names import plain
from .pooling import OVERRIDDEN, SEARCHED

# Figures in one column are comparable only if they agree on these.
PROTOCOL = (
    "steps",
    "image_size",
    "holdout_fraction",
    "test_split",
    "official_split",
    "open_set",
    "known_classes",
)


def protocol_differences(cells: list[Cell]) -> list[list[str]]:
    """For each cell of a column, how its protocol differs from the commonest on its data sets."""
    protocols = [
        [
            ((pool.settings["dataset"], key), value)
            for pool in (cell.pools if cell.mean is not None else ())
            for key in PROTOCOL
            if (value := pool.settings.get(key)) not in (None, SEARCHED, OVERRIDDEN)
        ]
        for cell in cells
    ]
    usual: dict[tuple[str, str], Any] = {}
    for (about, value), _ in Counter(each for own in protocols for each in own).most_common():
        usual.setdefault(about, value)
    return [
        [
            f"{about[1]} is {plain(value)}, not {plain(usual[about])}"
            for about, value in own
            if value != usual[about]
        ]
        for own in protocols
    ]
