"""Two methods' trials, matched by seed and target."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from trainer.errors import InputError

from ..finished import FinishedTrial, find_finished
from ..grids.file import parse_assignment
from ..reporting.cells import Score
from ..reporting.names import Names
from ..reporting.pivot import check_keys, group, keep
from ..reporting.pooling import Pool, telling_keys
from ..reporting.report import Request
from ..workspace import Workspace
from .study import Need, Study


@dataclass(frozen=True)
class Pair:
    subject: str
    labels: tuple[str, str]
    trials: list[tuple[FinishedTrial, FinishedTrial]]


def find_pair(
    request: Request, workspace: Workspace, typed: tuple[str, str] | None, baseline: str
) -> Pair:
    """`typed` is two trials, or two of a method's name and KEY=VALUE. `baseline` is the paper's."""
    if typed and all(_is_trial(each) for each in typed):
        pair = _of_trials(*(find_finished(each, workspace) for each in typed))
    else:
        study = Study.open(request, workspace, Need("of two methods on one target", "table1"))
        pair = _of_study(study, typed, baseline)
    for first, second in pair.trials:
        images = [each.predictions.query("split == 'test'").path for each in (first, second)]
        is_same_data = first.result["data_fingerprint"] == second.result["data_fingerprint"]
        if not (is_same_data and set(images[0]) == set(images[1])):
            raise InputError(
                f"{first.label} and {second.label} were scored on different images. Choose trials "
                "with the same data set, target, seed and split."
            )
    return pair


def _is_trial(typed: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]+", typed)) or Path(typed, "result.json").is_file()


def _of_trials(first: FinishedTrial, second: FinishedTrial) -> Pair:
    names = Names(with_titles=True)
    a, b = (
        f"{names.value('method', Path(each.settings['method']).name)} ({each.id[:6]})"
        for each in (first, second)
    )
    if first.id == second.id:
        raise InputError("--pair names one trial twice.")
    return Pair("", (a, b), [(first, second)])


def _of_study(study: Study, typed: tuple[str, str] | None, baseline: str) -> Pair:
    sides = list(group(study.scores, lambda score: score.pool).values())
    if len(sides) < 2:
        raise study.lacking()
    if typed or len(sides) > 2:
        sides = [_side(study, each) for each in typed or ("text_ib", baseline)]
    if sides[0][0].pool is sides[1][0].pool:
        raise InputError("--pair names one configuration twice.")
    first, second = (
        {(each.settings["seed"], each.settings["held_out"]): each for each in study.selected(side)}
        for side in sides
    )
    if not (trials := [(first[slot], second[slot]) for slot in first if slot in second]):
        raise replace(study, scores=sides[0] + sides[1]).lacking()
    a, b = study.labels(side[0].pool for side in sides).values()
    return Pair(study.subject, (a, b), trials)


def _side(study: Study, typed: str) -> list[Score]:
    key, value = parse_assignment(typed, "--pair") if "=" in typed else ("method", typed)
    every: list[Pool] = list({each.pool: None for each in study.scores})
    check_keys([key], every)
    scores = keep(study.scores, {key: [value]})
    if not (pools := list({each.pool: None for each in scores})):
        known = dict.fromkeys(str(each.at(key)) for each in study.scores)
        raise InputError(
            f"no trial here has {key}={value}. They have {', '.join(known)}. Choose two with "
            f"--pair A B, or run a grid that has it, such as grids/{study.need.grid}.yaml."
        )
    if len(pools) > 1:
        raise InputError(
            f"{len(pools)} configurations have {key}={value}. They differ in "
            f"{', '.join(telling_keys(pools))}. Narrow them with --only KEY=VALUE."
        )
    return scores
