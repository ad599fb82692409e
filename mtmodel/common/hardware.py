"""What this machine computes well."""

import ctypes
import platform

import numpy as np
import torch

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3  # from malloc.h


def best_precision(on_gpu: bool) -> str:
    """bf16 only where it is native: emulated, it is slower than fp32."""
    if on_gpu:
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        features = torch.cpu.get_capabilities()
        is_native = bool(features.get("avx512_bf16") or features.get("amx_bf16"))
    return "bf16" if is_native else "fp32"


def prepare_process(threads: int) -> None:
    """For a process that does nothing but train.

    glibc would return each step's memory to the system, and the next step fault it in again.
    """
    torch.set_num_threads(threads)
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**25)  # its maximum
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_TOP_PAD, 2**26)  # a whole heap, or other threads than the first drop theirs


def on_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """With no wait for what a GPU is still computing."""
    return torch.from_numpy(array).to(device, non_blocking=True)
