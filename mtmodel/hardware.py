"""What this machine computes well."""

import numpy as np
import torch


def best_precision(on_gpu: bool) -> str:
    """bf16 only where it is native: emulated, it is slower than fp32."""
    if on_gpu:
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        features = torch.cpu.get_capabilities()
        is_native = bool(features.get("avx512_bf16") or features.get("amx_bf16"))
    return "bf16" if is_native else "fp32"


def on_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """With no wait for what a GPU is still computing."""
    return torch.from_numpy(array).to(device, non_blocking=True)
