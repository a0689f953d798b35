"""Project the time of a full trial from the timings of short ones, and tabulate it."""

from statistics import median
from typing import Any

from rich.table import Table

from trainer.training.checkpoint import TIME_SHARE

from .cases import Case
from .timeline import Timing

# A PACS trial under DomainBed's protocol.
FULL_STEPS, FULL_EVALUATIONS, FULL_IMAGES = 5000, 17, 9991


def summarise(case: Case, name: str, rounds: list[Timing], steps: int, images: int) -> dict:
    measured = Timing(
        **{key: median(vars(timing)[key] for timing in rounds) for key in vars(rounds[0])}
    )
    short_scoring = measured.evaluation + measured.target
    once = measured.trial - steps * measured.step - short_scoring
    scoring = (FULL_EVALUATIONS * measured.evaluation + measured.target) * FULL_IMAGES / images
    # A short trial writes no checkpoint, so add the largest share of time that ours may take.
    checkpoints = TIME_SHARE if name.startswith("ours") else 0
    return {
        **vars(measured),
        "images_per_second": case.batch / measured.step,
        "projected_trial": (once + FULL_STEPS * measured.step + scoring) * (1 + checkpoints),
    }


def as_table(cases: dict[str, Any]) -> Table:
    headings = ("img/s", "of limit", "waiting", "peak MB", "short trial", "projected", "× ours")
    table = Table("case", "batch", "contender", "step ± sd, ms", *headings, box=None)
    for name, case in cases.items():
        ours = case["contenders"]["ours"]["projected_trial"]
        for contender, figures in case["contenders"].items():
            table.add_row(
                name,
                str(case["batch"]),
                contender,
                f"{1000 * figures['step']:,.1f} ± {1000 * figures['step_spread']:,.1f}",
                f"{figures['images_per_second']:,.1f}",
                f"{figures['images_per_second'] / case['limit']:.0%}",
                f"{figures['waiting_share']:.1%}",
                f"{figures['peak_memory_mb']:,.0f}",
                f"{figures['trial']:.1f} s",
                f"{figures['projected_trial']:,.0f} s",
                f"{figures['projected_trial'] / ours:.2f}",
            )
    return table
