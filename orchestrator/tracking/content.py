"""What MLflow shows of a trial. No MLflow import here."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from statistics import fmean
from typing import Any, NamedTuple

from trainer.files import read_json
from trainer.record import Row
from trainer.settings import flat_settings

from ..store import PlannedTrial, Store

POINTS_PER_CURVE = 200
LONGEST_NAME = 250
LONGEST_TEXT = 5000

# A pending trial that has a run was interrupted.
STATUS = {"running": "RUNNING", "finished": "FINISHED", "failed": "FAILED", "pending": "KILLED"}
RESULT_TAGS = ("hardware", "precision_used", "ranks", "resumed_from_step", "data_fingerprint")


class Point(NamedTuple):
    key: str
    step: int
    value: float


@dataclass
class Content:
    """One MLflow run. Times are in milliseconds."""

    name: str
    status: str
    started: int
    ended: int | None
    params: dict[str, str]
    tags: dict[str, str] = field(default_factory=dict)
    points: list[Point] = field(default_factory=list)


def trial_content(store: Store, trial_id: str) -> Content:
    files, state = store.trial(trial_id), store.state(trial_id)
    result = read_json(files.result) if state == "finished" else None
    settings = (result or read_json(files.spec))["settings"]
    now = round(datetime.now().timestamp() * 1000)
    content = Content(
        name=PlannedTrial(trial_id, _short_names(settings)).label[:LONGEST_NAME],
        status=STATUS[state],
        started=now,
        ended=None if state == "running" else now,
        params=as_texts(flat_settings(settings)),
        points=list(curve_points(files.read_metrics(), settings.get("steps") or 0)),
    )
    if result:
        _add_result(content, result)
    elif state == "failed":
        content.tags = as_texts({"error": read_json(files.failure)["error"]})
    return content


def curve_points(rows: list[Row], steps: int) -> Iterator[Point]:
    """Evenly spaced steps, every validation, and the newest step, so that a curve is never late."""
    stride = max(1, -(-steps // POINTS_PER_CURVE))
    for row in rows:
        step = row["step"]
        if step % stride == 0 or "val_acc" in row or row is rows[0] or row is rows[-1]:
            for key, value in row.items():
                if key != "step":
                    yield Point(valid_name(key), step, value)


def valid_name(name: str) -> str:
    """MLflow allows few characters in a key, and reads it as a path. Others become `:hex:`."""
    escaped = re.sub(r"[^\w\- /.]|(?<![^/])[./]|/$", lambda odd: f":{ord(odd[0]):x}:", name)
    return escaped[:LONGEST_NAME].rstrip("/")


def as_texts(values: dict[str, Any]) -> dict[str, str]:
    return {valid_name(key): str(value)[:LONGEST_TEXT] for key, value in values.items()}


def _short_names(settings: dict[str, Any]) -> dict[str, Any]:
    """In a narrow column, a path would hide the rest of the run's name."""
    return settings | {key: settings[key].rpartition("/")[2] for key in ("dataset", "method")}


def _add_result(content: Content, result: dict[str, Any]) -> None:
    # An imported trial may lack any of these.
    if finished_at := result.get("finished_at"):
        content.ended = round(datetime.fromisoformat(finished_at).timestamp() * 1000)
        content.started = content.ended - round(1000 * (result.get("seconds") or 0))
    content.tags = as_texts({key: result[key] for key in RESULT_TAGS if key in result})
    content.tags["finished_at"] = finished_at or "unknown"
    targets = {each["target_domain"]: each["test_acc"] for each in result["targets"]}
    # MLflow's tables show a curve's last value, so the selected model's figures have own names.
    figures = {
        "test_acc": fmean(targets.values()),
        "selected_val_acc": result.get("val_acc"),
        "selected_step": result.get("selected_step"),
    }
    if len(targets) > 1:
        figures |= {f"selected_test_acc/{domain}": each for domain, each in targets.items()}
    step = result.get("selected_step") or 0
    content.points += [
        Point(valid_name(key), step, value) for key, value in figures.items() if value is not None
    ]
