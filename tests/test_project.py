"""The project as it is installed elsewhere."""

import shutil
import site
import subprocess
import sys

import pytest
from support import REPOSITORY, clean_environment


def run(*arguments, cwd=None):
    done = subprocess.run(
        list(map(str, arguments)), cwd=cwd, env=clean_environment(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout_the_shipped_sweep_runs(tmp_path, source):
    copy = tmp_path / "copy"
    shutil.copytree(REPOSITORY, copy, ignore=shutil.ignore_patterns(".*", "runs", "__pycache__"))
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", cwd=copy)
        (requirement,) = (copy / "dist").glob("*.whl")
    else:
        run("git", "init", cwd=copy)
        run("git", "add", ".", cwd=copy)
        run(
            "git",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.com",
            "commit",
            "-m.",
            cwd=copy,
        )
        requirement = f"git+file://{copy}"
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    python, work = tmp_path / "venv/bin/python", tmp_path / "work"
    run(python, "-m", "pip", "install", "--no-deps", requirement)
    # The libraries are borrowed; the checkout, which another .pth file there adds, is not.
    (packages,) = (tmp_path / "venv/lib").glob("python*/site-packages")
    (packages / "libraries.pth").write_text(site.getsitepackages()[0])
    shutil.rmtree(copy)
    (work / "mtmodel").mkdir(parents=True)
    (work / "mtmodel" / "__init__.py").write_text("raise ImportError('not the installed one')")

    output = run(python.with_name("mtsweep"), "sweep", "ablation", cwd=work)
    assert "16 trials" in output and "pruned" in output and "failed" not in output
    assert (work / "runs/ablation-sample/best/model.safetensors").exists()
