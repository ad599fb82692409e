"""What this machine computes well."""

import torch


def best_precision(on_gpu: bool) -> str:
    """bf16 only where it is native: emulated, it is slower than fp32."""
    if on_gpu:
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        features = torch.cpu.get_capabilities()
        is_native = bool(features.get("avx512_bf16") or features.get("amx_bf16"))
    return "bf16" if is_native else "fp32"
