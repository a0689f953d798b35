"""The private parts of Ray and submitit that we use. Run this before raising either pin."""

import ast
import inspect
import os
import re
import tomllib

import pytest
import submitit

from orchestrator.execution.activity import job_log
from orchestrator.execution.launch import Launch
from orchestrator.execution.slurm.commands import SlurmError
from orchestrator.execution.slurm.executor import Executor
from trainer.common.files import write_json

from ..support import ROOT


@pytest.fixture
def install_sbatch(tmp_path, monkeypatch):
    def install(script):
        (tmp_path / "sbatch").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "sbatch").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    return install


def test_the_script_shown_is_the_one_submitted_and_its_log_is_found(tmp_path, install_sbatch):
    install_sbatch(f'cp "$1" {tmp_path}/submitted; echo Submitted batch job 7')
    launch = Launch(tmp_path / "launch")
    executor = Executor(launch.folder)
    executor.update_parameters(partition="gpu")
    write_json(launch.job_file, {"id": executor.start(print)})
    assert (tmp_path / "submitted").read_text() == executor.script()
    assert job_log(launch) == submitit.SlurmJob(launch.folder, "7").paths.stdout


def test_the_cluster_that_sbatch_chose_is_noted(tmp_path, install_sbatch):
    install_sbatch("echo Submitted batch job 7 on cluster far")
    executor = Executor(tmp_path / "launch")
    assert (executor.start(print), executor.cluster) == ("7", "far")


def test_slurms_refusal_is_raised_and_not_printed(tmp_path, install_sbatch, capsys):
    install_sbatch("echo Invalid account >&2; exit 1")
    with pytest.raises(SlurmError, match="Invalid account"):
        Executor(tmp_path / "launch").start(print)
    assert not capsys.readouterr().err


def test_ray_has_each_private_part_that_we_use():
    """Without starting Ray. The slow tests check what the parts do."""
    import ray.tune
    from ray._private.node import Node
    from ray._private.parameter import RayParams
    from ray._private.ray_constants import PROCESS_TYPE_GCS_SERVER, PROCESS_TYPE_RAYLET
    from ray.experimental.internal_kv import _internal_kv_get, _internal_kv_put

    source = ast.parse((ROOT / "orchestrator/execution/ray_start.py").read_text())
    calls = [node for node in ast.walk(source) if isinstance(node, ast.Call)]

    def keywords_of(name):
        found = [call for call in calls if ast.unparse(call.func) == name]
        assert found
        return {keyword.arg: None for call in found for keyword in call.keywords if keyword.arg}

    inspect.signature(RayParams).bind(**keywords_of("RayParams"))
    inspect.signature(Node).bind(None, **keywords_of("Node"))
    inspect.signature(_internal_kv_put).bind("key", b"value")
    inspect.signature(_internal_kv_get).bind("key")
    # `ray.init` takes its private options out of **kwargs.
    assert all(name in inspect.getsource(ray.init) for name in keywords_of("ray.init"))
    for method in ("start_api_server", "start_monitor", "start_log_monitor", "start_raylet"):
        assert f"self.{method}(" in inspect.getsource(Node)
    assert hasattr(Node, "dead_processes") and hasattr(Node, "gcs_address")
    assert "air_usage.tag_callbacks(" in inspect.getsource(ray.tune.run)
    assert hasattr(ray._private.worker, "_global_node")
    assert (PROCESS_TYPE_RAYLET, PROCESS_TYPE_GCS_SERVER) == ("raylet", "gcs_server")


@pytest.mark.parametrize(
    ("library", "private_use", "module"),
    [
        ("ray", r"\bray\.(_|experimental)", "ray_start.py"),
        ("submitit", r"(import|from) submitit", "executor.py"),
    ],
)
def test_private_parts_stay_in_one_module_under_a_cap(library, private_use, module):
    sources = (ROOT / "orchestrator").rglob("*.py")
    assert [path.name for path in sources if re.search(private_use, path.read_text())] == [module]
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert "<" in next(line for line in required if line.startswith(library))
