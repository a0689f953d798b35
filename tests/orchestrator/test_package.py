"""The package as it is installed, and the direction of its imports."""

import ast
import json
import subprocess
import sys
import zipfile

import pytest

from ..support import ROOT

ON_A_BARE_GPU_HOST = {
    *("torch", "torchvision", "timm", "numpy", "PIL", "pandas", "pyarrow", "safetensors"),
    *("yaml", "rich", "typer", "filelock", "huggingface_hub"),
    *("trainer", "benchmarks", *sys.stdlib_module_names),
}
ORCHESTRATION = {"orchestrator", "ray", "mlflow", "submitit", "pydantic", "platformdirs"}


def imported(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def modules_loaded_by(orchestrate, *arguments):
    done = orchestrate.spawn(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize("package", ["trainer", "benchmarks/speed"])
def test_the_trainer_needs_only_what_a_bare_gpu_host_has(package):
    for path in (ROOT / package).rglob("*.py"):
        tree = ast.parse(path.read_text())
        assert set(imported(tree.body)) <= ON_A_BARE_GPU_HOST, path
        assert not set(imported(ast.walk(tree))) & ORCHESTRATION, path


def test_help_imports_nothing_heavy(orchestrate):
    loaded = modules_loaded_by(orchestrate, "--help")
    assert "typer" in loaded
    assert not loaded & {"torch", "ray", "mlflow", "pandas", "numpy", "pydantic"}


def test_init_writes_the_shipped_files_and_keeps_edits(orchestrate):
    folder = orchestrate.folder / "new project"
    orchestrate("init", folder)
    quickstart = folder / "grids" / "quickstart.yaml"
    assert quickstart.read_text() == (ROOT / "grids" / "quickstart.yaml").read_text()
    assert list((folder / "cluster").glob("*.yaml"))
    quickstart.write_text("edited")
    orchestrate("init", folder)
    assert quickstart.read_text() == "edited"


@pytest.mark.parametrize(
    "command", ["init {}", "run GRID --results {}", "run GRID --cache {}", "plan GRID --cache {}"]
)
def test_a_folder_that_cannot_be_made_is_named_without_a_traceback(orchestrate, command):
    (orchestrate.folder / "a-file").touch()
    arguments = command.format("a-file/inside").replace("GRID", orchestrate.grid().name).split()
    error = orchestrate(*arguments, expect=2).stderr.splitlines()[-1]
    assert error.startswith("Error: ") and "a-file/inside" in error


@pytest.mark.slow
def test_a_built_wheel_runs_the_quickstart_outside_the_checkout(orchestrate, tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path / "dist", ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = (tmp_path / "dist").iterdir()
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")

    def installed(*arguments):
        return orchestrate.spawn(*arguments, env={"PYTHONPATH": str(tmp_path / "site")}).stdout

    installed("init", ".")
    shorter = ("grids/quickstart.yaml", "--set", "steps=25", "--set", "held_out=rot15")
    installed("run", *shorter, "--cluster", "local")
    trials = json.loads(installed("status", "--json"))["trials"]
    assert [trial["state"] for trial in trials] == ["finished"] * 2
    assert "text_ib" in installed("report", *shorter)
    assert "96.9" in installed("report", "grids/table1.yaml")  # a quoted figure
