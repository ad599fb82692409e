"""Which of this machine's GPUs torch can compute on, and why not on the others.

Ray counts any GPU, and torch counts those that its driver or its kernels do not serve.
"""

import functools
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import warnings
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch

from mtmodel.common.errors import InputError, excerpt
from mtmodel.common.hardware import best_precision

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_IN_USE = ("out of memory", "busy")  # another program's doing, which may end at any time


@dataclass(frozen=True)
class Gpus:
    usable: list[int] = field(default_factory=list)  # torch's numbers
    problem: str | None = None  # why some GPU is not among them
    precision: str = "fp32"  # the best on the first

    def environment(self) -> dict[str, str]:
        """Hides the others from a process that starts with it."""
        if not self.problem:
            return {}
        visible = os.environ.get(_VISIBLE)
        names = [visible.split(",")[each] if visible else str(each) for each in self.usable]
        return {_VISIBLE: ",".join(names)}


def try_gpus() -> Gpus:
    """Runs a kernel on each kind of card, which leaves a CUDA context in this process."""
    if not torch.cuda.device_count():
        return Gpus(problem=_why_none())
    with warnings.catch_warnings(action="ignore"):  # they say at length what the errors say
        try:
            torch.cuda.init()
        except (RuntimeError, AssertionError) as error:
            return Gpus(problem=f"torch {torch.__version__} cannot start CUDA ({_gist(error)})")
        kinds = [torch.cuda.get_device_name(each) for each in range(torch.cuda.device_count())]
        problems = {kind: _try_card(kinds.index(kind), kind) for kind in dict.fromkeys(kinds)}
    usable = [number for number, kind in enumerate(kinds) if not problems[kind]]
    problem = next(filter(None, problems.values()), None)
    if not usable:
        return Gpus(problem=problem)
    return Gpus(usable, problem, best_precision(True, usable[0]))


@functools.cache
def find_gpus() -> Gpus:
    """For a process that will not compute on them: they are tried in another, if there are any."""
    if not torch.cuda.device_count():  # it asks NVML, and does not start CUDA
        return try_gpus()
    done = subprocess.run(
        [sys.executable, "-m", __name__],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    if done.returncode:
        last = "".join(done.stderr.strip().splitlines()[-1:]) or f"status {done.returncode}"
        return Gpus(problem=f"torch crashed when it tried the GPU ({last})")
    return Gpus(**json.loads(done.stdout.splitlines()[-1]))


def choose_device(asked: str | None) -> torch.device:
    """A GPU that works, or else the CPU, unless one is asked for."""
    if asked and not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", str(asked)):
        raise InputError(f"the device is cpu or cuda, not {excerpt(asked)}.")
    if (device := torch.device(asked or "cuda")).type == "cpu":
        return device
    gpus = try_gpus()
    if fitting := [number for number in gpus.usable if device.index in (None, number)]:
        return torch.device("cuda", fitting[0]) if gpus.problem else device
    if asked:
        why = gpus.problem or "torch finds no GPU" + " of that number" * bool(gpus.usable) + " here"
        raise InputError(f"{why}. Leave out the device.")
    return torch.device("cpu")


def _try_card(number: int, name: str) -> str | None:
    try:
        torch.ones(2, device=f"cuda:{number}").sum().item()
    except (RuntimeError, AssertionError) as error:
        if not any(words in str(error) for words in _IN_USE):
            return f"torch {torch.__version__} cannot compute on the {name} ({_gist(error)})"
    return None


def _why_none() -> str | None:
    if (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        return "mtsweep computes with CUDA, which a Mac's GPU does not have"
    has_driver = shutil.which("nvidia-smi") or Path("/dev/nvidiactl").exists()
    if has_driver and not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is a build without CUDA"
    return None


def _gist(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].partition(". ")[0]


if __name__ == "__main__":
    sys.stdout.write(f"\n{json.dumps(asdict(try_gpus()))}\n")
