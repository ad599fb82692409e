"""What this machine computes well, and torch's settings for it."""

import ctypes
import functools
import logging
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from mtmodel.common.errors import describe

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3  # from malloc.h


def best_precision(on_gpu: bool, gpu: int | None = None) -> str:
    """bf16 only where it is native: emulated, it is slower than fp32."""
    if on_gpu:
        is_native = bool(torch.version.hip) or torch.cuda.get_device_capability(gpu) >= (8, 0)
    else:
        features = torch.cpu.get_capabilities()
        is_native = bool(features.get("avx512_bf16") or features.get("amx_bf16"))
    return "bf16" if is_native else "fp32"


def hardware_name(device: torch.device) -> str:
    """What a speed was measured on."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name, threads = torch.cpu.get_capabilities().get("cpu_name"), torch.get_num_threads()
    return f"{threads} thread{'s' * (threads > 1)} of {name or platform.machine()}"


def prepare_process(threads: int) -> None:
    """For a process that does nothing but train.

    glibc would return each step's memory to the system, and the next step fault it in again.
    """
    torch.set_num_threads(threads)
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**25)  # its maximum
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_TOP_PAD, 2**26)  # a whole heap, or other threads would free theirs


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def repeatable_kernels(device: torch.device, strict: bool = False) -> Iterator[None]:
    """On a GPU: kernels that repeat their results bit for bit, and no attention by cuDNN.

    cuDNN plans anew for each shape. Attention's backward pass repeats only if `strict`, under
    which an operation with no repeatable kernel raises.
    """
    if device.type != "cuda":
        yield
        return
    memory: Any = torch.utils.deterministic
    was_on = torch.are_deterministic_algorithms_enabled()
    was_lenient = torch.is_deterministic_algorithms_warn_only_enabled()
    had_cudnn, did_fill = torch.backends.cuda.cudnn_sdp_enabled(), memory.fill_uninitialized_memory
    torch.use_deterministic_algorithms(True, warn_only=not strict)
    torch.backends.cuda.enable_cudnn_sdp(False)
    memory.fill_uninitialized_memory = False  # a pass over each new tensor, which nothing needs
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(was_on, warn_only=was_lenient)
        torch.backends.cuda.enable_cudnn_sdp(had_cudnn)
        memory.fill_uninitialized_memory = did_fill


@functools.cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """One compiled form for each process, and so for all the trials that it runs."""
    return torch.compile(function, dynamic=True)


@functools.cache
def can_compile(device: torch.device) -> bool:
    """It takes a C compiler, and for a GPU Triton and a card that Triton supports."""
    try:
        torch.compile(lambda values: values * 2 + 1)(torch.ones(2, device=device))
    except Exception as error:
        logging.getLogger(__name__).warning("Not compiling: %s", describe(error))
        return False
    return True
