"""mtsweep's commands in the background, with all the processes that they start."""

import re
import signal
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from support import clean_environment, command

BIN = Path(sys.executable).parent


def _heed_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs inherit "ignore"


class Watched:
    def __init__(self, *arguments, program=None, env=(), **streams):
        self.mark = uuid.uuid4().hex
        self.home = Path(f"home-{self.mark}").resolve()
        self.home.mkdir()
        self._output = self.home.with_suffix(".out")
        # Ray's process titles would overwrite the environment that marks them.
        ours = {"MARK": self.mark, "SPT_NOENV": "1", "HOME": str(self.home), "TERM": "xterm"}
        self.env = clean_environment(**ours | dict(env))
        line = [*program, *map(str, arguments)] if program else command(*arguments)
        with self._output.open("w") as file:
            streams = streams or {"stdout": file, "stderr": file}
            self.process = subprocess.Popen(line, env=self.env, preexec_fn=_heed_ctrl_c, **streams)

    @property
    def output(self):
        return self._output.read_text()

    def is_running(self):
        return self.process.poll() is None

    def family(self, title=""):
        return marked(self.mark, title)

    def wait_for(self, condition, seconds=300):
        deadline = time.monotonic() + seconds
        while not condition():
            assert self.process.poll() is None and time.monotonic() < deadline, self.output
            time.sleep(0.05)

    def finish(self, seconds=600, grace=0):
        """Its exit status and output. `grace` is how long its processes may outlive it."""
        try:
            self.process.wait(seconds)
            assert becomes_true(lambda: not self.family(), grace), self.family()
        finally:
            self.kill_family()
        return self.process.returncode, self.output

    def kill_family(self):
        for process in self.family():
            with suppress(psutil.Error):
                process.kill()


def marked(mark, title=""):
    """The processes whose environment has this MARK."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_ours = process.environ().get("MARK") == mark
            if is_ours and re.search(title, "".join(process.cmdline()[:1])):
                found.append(process)
    return found


def becomes_true(condition, seconds):
    deadline = time.monotonic() + seconds
    while not (is_true := condition()) and time.monotonic() < deadline:
        time.sleep(0.2)
    return is_true


def records(kind, folder="run"):
    files = Path(folder).glob("ledger/[0-9]*.json")
    return sum(f'"kind": "{kind}"' in file.read_text() for file in files)


@contextmanager
def local_head(cpus, **env):
    """`mtsweep head`, which only clients with its `.env` can find."""
    with TemporaryDirectory(dir="/tmp") as temporary:
        env["RAY_TMPDIR"] = temporary
        head = Watched("head", "--port", 0, "--cpus", cpus, program=[BIN / "mtsweep"], env=env)
        try:
            head.wait_for(lambda: "Ctrl-C stops" in head.output)
            head.dashboard = re.search(r"http://\S+", head.output)[0]
            head.token = (head.home / ".ray" / "auth_token").read_text()
            yield head
        finally:
            head.process.terminate()
            head.finish(grace=30)


def ray_job(head, *arguments, cwd=None):
    line = [BIN / "ray", "job", *map(str, arguments)]
    return subprocess.run(line, env=head.env, cwd=cwd, capture_output=True, text=True, timeout=600)
