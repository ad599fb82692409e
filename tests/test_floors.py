"""The lowest versions that pyproject.toml admits install together, and run a sweep.

Torch is the exception, and stays as it is installed: its lowest version is several GB on PyPI,
and conda-forge has no CPU build of it.
"""

import importlib.metadata
import json
import shutil
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from support import REPOSITORY, clean_environment

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
EXTRAS = ["deepspeed", "dashboards", "trackers"]
TEST_TOOLS = ["hypothesis", "pytest", "selenium"]
# For the libraries that the sweep does not use: those of S3, the hub and the dashboards.
TESTS = [
    "tests/mtmodel/common",
    "tests/orchestrator/views/test_guard.py",
    "tests/orchestrator/test_services.py::test_both_dashboards_follow_a_run_in_a_browser",
]


def floors():
    extras = [line for name in EXTRAS for line in PROJECT["optional-dependencies"][name]]
    return {
        canonicalize_name(each.name): Version(bound.version)
        for each in map(Requirement, PROJECT["dependencies"] + extras)
        for bound in each.specifier
        if bound.operator == ">="
    }


def test_every_dependency_has_a_floor():
    names = {canonicalize_name(Requirement(line).name) for line in PROJECT["dependencies"]}
    assert names <= floors().keys()


@pytest.mark.slow
def test_a_sweep_runs_at_the_lowest_versions(sweep_file, tmp_path):
    env = clean_environment(
        MLFLOW_TRACKING_URI=f"sqlite:///{tmp_path}/mlflow.db",
        MLFLOW_DISABLE_TELEMETRY="true",
        WANDB_MODE="offline",
        WANDB_ERROR_REPORTING="false",
    )
    env.pop("WANDB_SERVICE", None)  # an earlier test's, of a newer version

    def run(*line, cwd=None):
        done = subprocess.run(line, cwd=cwd, env=env, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    tools, torch = tmp_path / "lowest/bin", importlib.metadata.distribution("torch")
    run(sys.executable, "-m", "venv", tools.parent)
    run(tools / "pip", "install", "uv")  # which installs the rest several times as fast
    (packages,) = tools.parent.glob("lib/python*/site-packages")
    for name in {file.parts[0] for file in torch.files} - {".."}:
        shutil.copytree(
            torch.locate_file(name), packages / name
        )  # through a link, uv could harm it
    lowest = floors() | {"torch": Version(torch.version)}
    pip, target = [tools / "uv", "pip"], ["--python", tools / "python"]
    pins = [f"{name}=={version}" for name, version in lowest.items()]
    project = f"{REPOSITORY}[{','.join(EXTRAS)}]"
    run(*pip, "install", *target, "--editable", project, *pins, *TEST_TOOLS)
    installed = json.loads(run(*pip, "list", *target, "--format", "json"))
    versions = {canonicalize_name(each["name"]): Version(each["version"]) for each in installed}
    assert {name: versions[name] for name in lowest} == lowest

    file = sweep_file("space: {lr: [1e-2, 1e-3]}\ntrack: [mlflow, wandb]")
    output = run(tools / "mtsweep", "sweep", file, "--out", "run", "--set", "search.pruner=none")
    assert "2 trials: 2 complete" in output and "Not every trial" not in output
    assert "image/svg" in (tmp_path / "run/report.html").read_text()
    rows = REPOSITORY / "search_spaces/tasks/sample/sts-dev.tsv"
    run(tools / "mtsweep", "predict", "run", rows, "--task", "sts", "-o", "out.csv")
    assert (tmp_path / "out.csv").read_text().count("\n") == rows.read_text().count("\n")
    options = ["-p", "no:cacheprovider", "--basetemp", tmp_path / "tests"]
    run(tools / "pytest", *options, *TESTS, cwd=REPOSITORY)
