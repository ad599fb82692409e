"""`mtsweep.sweep` with its child process: in a script, and in a real Jupyter kernel."""

import os
import pty
import signal
import sys
import threading
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import nbformat
import psutil
import pytest
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError
from offline import ManualSweep, OfflineSweep
from support import REPOSITORY, clean_environment
from watched import Watched, becomes_true, marked, records

import mtsweep
from orchestrator.cli import main
from orchestrator.cli.child import answer_to

SCRIPT = """
import sys
import mtsweep

print("started")
run = mtsweep.sweep("study.yaml", out="run", plugins=["own.py"])
print("winner", run.winner["best_trial"], "imported", {"torch", "ray", "datasets"} & {*sys.modules})
"""
STATE = """
import os, random, signal, sys, threading
import numpy, torch

def state():
    return (
        [signal.getsignal(number) for number in signal.valid_signals()],
        dict(os.environ),
        os.getcwd(),
        (sys.stdin, sys.stdout, sys.stderr, [os.fstat(each).st_ino for each in range(3)]),
        random.getstate(),
        numpy.random.get_state()[1].tolist(),
        numpy.random.get_state()[2],
        torch.get_rng_state().tolist(),
        torch.get_num_threads(),
        threading.active_count(),
    )

before = state()
"""


@pytest.mark.slow
def test_bad_input_has_the_commands_message(sweep_file, capfd):
    file = sweep_file("trial: {lr: fast}")
    with pytest.raises(mtsweep.InputError) as raised:
        mtsweep.sweep(file, overrides={"search.trials": "many"})
    assert capfd.readouterr() == ("", "")
    assert main(["sweep", str(file), "--set", "search.trials=many"]) == 2
    assert capfd.readouterr().err == f"error: {raised.value}\n"


def test_a_child_that_dies_is_an_error_and_shows_its_output(monkeypatch, capsys):
    monkeypatch.setattr("mtsweep.process._PROGRAM", "raise SystemExit('last words')")
    with pytest.raises(RuntimeError, match="ended with status 1"):
        mtsweep.sweep("ablation")
    assert capsys.readouterr().out == "last words\n"


def test_errors_are_raised_and_a_divergence_is_a_result(sweep_file):
    sweep = ManualSweep(sweep_file("search: {seeds: 2}"))
    outcome, coordinator = replace(sweep.outcome, history=sweep.history), sweep.coordinator
    coordinator.trial_broke(coordinator.next_trial().trial, "diverged", "not finite")
    assert answer_to(outcome) == str(sweep.folder.root)
    stopped = answer_to(replace(outcome, error=OSError(), notes=["The disk is full."]))
    assert repr(stopped) == "RuntimeError('The disk is full.')"
    coordinator.trial_broke(coordinator.next_trial().trial, "failed", "ValueError: no")
    assert repr(answer_to(outcome)).startswith("RuntimeError('No trial completed: ValueError: no")


@pytest.mark.slow
def test_a_script_needs_no_main_guard_and_lends_its_terminal(sweep_file):
    Path("own.py").write_text("# It adds nothing, but it is a part of each id.")
    finished = OfflineSweep(sweep_file("trial: {epochs: 1}"), plugins=["own.py"]).train()
    Path("script.py").write_text(SCRIPT)
    ours, theirs = pty.openpty()
    script = Watched("script.py", program=[sys.executable], stdout=theirs, stderr=theirs)
    os.close(theirs)
    screen = b""
    with suppress(OSError):  # how Linux says that the other end has closed
        while chunk := os.read(ours, 65536):
            screen += chunk
    assert script.finish()[0] == 0, screen
    assert screen.count(b"started") == 1 and b"\x1b[2K" in screen and b"constant guess" in screen
    assert f"winner {finished.trained[0]} imported set()".encode() in screen


class Kernel(NotebookClient):
    """It also keeps each state of a live display."""

    def process_message(self, msg, cell, cell_index):
        if msg["msg_type"] == "update_display_data":
            self.updates.append(msg["content"]["data"].get("text/html", ""))
        return super().process_message(msg, cell, cell_index)

    def run(self, source):
        self.updates = []
        self.nb.cells.append(cell := nbformat.v4.new_code_cell(source))
        return self.execute_cell(cell, len(self.nb.cells) - 1).outputs

    def run_until(self, source, condition, act):
        def watch():
            if becomes_true(condition, 200):
                act(self.km.provisioner.pid)

        threading.Thread(target=watch, daemon=True).start()
        self.run(source)


@pytest.mark.slow
def test_the_notebook_is_interrupted_continued_and_killed_and_leaves_its_kernel_alone(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    example = nbformat.read(REPOSITORY / "examples/ablation.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in example.cells)
    cells = [cell.source for cell in example.cells if cell.cell_type == "code"]
    at = next(number for number, cell in enumerate(cells) if "mtsweep.sweep(" in cell)
    mark, folder = uuid.uuid4().hex, "runs/notebook"
    # Ray's process titles would overwrite the environment that marks them.
    env = clean_environment(MARK=mark, SPT_NOENV="1", IPYTHONDIR=str(tmp_path / "ipython"))
    kernel = Kernel(nbformat.v4.new_notebook(), kernel_name="python3", timeout=300)
    try:
        with kernel.setup_kernel(env=env):
            for cell in [*cells[:at], STATE]:
                kernel.run(cell)
            with pytest.raises(CellExecutionError, match="KeyboardInterrupt"):
                kernel.run_until(
                    cells[at],
                    lambda: records("scored", folder) >= 2,
                    lambda pid: os.killpg(pid, signal.SIGINT),  # as Jupyter does
                )
            assert len(marked(mark)) == 1 and 2 <= records("scored", folder) < 15
            assert Path(folder, "report.html").exists()

            printed = "".join(each.get("text", "") for each in kernel.run(cells[at]))
            assert records("scored", folder) == 15  # so no trial was scored twice
            assert "15 trials: 15 complete" in printed and "\x1b" not in printed
            assert len({each for each in kernel.updates if "elapsed" in each}) > 3
            (shown,) = kernel.run(cells[at + 1])
            assert "<th>verdict</th>" in shown.data["text/html"]
            assert "constant guess" in shown.data["text/plain"]
            kernel.run("assert state() == before, [a == b for a, b in zip(state(), before)]")
            outputs = [kernel.run(cell) for cell in cells[at + 2 :]]
            assert "probabilities" in outputs[-1][-1].data["text/plain"]

            with pytest.raises(DeadKernelError):
                kernel.run_until(
                    "mtsweep.sweep(study, tasks, out='killed')",
                    lambda: marked(mark, "raylet"),
                    lambda pid: os.kill(pid, signal.SIGKILL),
                )
        assert becomes_true(lambda: not marked(mark), 10), marked(mark)
    finally:
        for process in marked(mark):
            with suppress(psutil.Error):
                process.kill()
