"""A user's method may have a setting named like one that reports interpret."""

import pytest

from ..orchestrator.test_current import Project, own_cache  # noqa: F401
from ..support import TINY

METHOD = """
from dataclasses import dataclass
from trainer.methods.{module} import {base}
from trainer.methods.erm import ERM
from trainer.settings import setting

@dataclass(frozen=True, kw_only=True)
class MineSettings({base}):
    {setting}

class Mine(ERM):
    settings: MineSettings
"""


@pytest.fixture
def report(tmp_path, own_cache, monkeypatch):  # noqa: F811
    """The grid's table and the leaderboard, for ERM and a method with one more setting."""
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path, own_cache)
    axes = {"dataset": "first", "method": ["erm", "mine.py"], "backbone": TINY["backbone"]}
    project.content |= {"grid": axes | {"held_out": "art"}, "overrides": []}
    project.save()

    def text(setting, module="erm", base="ERMSettings"):
        project.method.write_text(METHOD.format(setting=setting, module=module, base=base))
        project.finish()
        return project.command("report", project.grid).stdout + project.command("report").stdout

    return text


@pytest.mark.parametrize(
    "declared",
    [
        "epochs: int = setting(3, 'Of an inner loop.')",
        "epochs: str = setting('few', 'Of an inner loop.')",
        "context_size: int = setting(16, 'Prompt tokens.')",
        "open_set: bool = setting(True, 'Adds a class for outliers.')",
    ],
)
def test_an_own_setting_is_not_read_as_protocol(report, declared):
    text = report(declared)
    assert "mine" in text
    assert not [sign for sign in ("‡", "epochs", "at test time") if sign in text]


def test_an_own_method_that_does_use_context_is_marked(report):
    declared = "context_size: int = setting(16, 'Images seen together.')"
    assert report(declared, "context", "ContextSettings").count("at test time") == 2
