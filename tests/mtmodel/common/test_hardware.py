import platform
import subprocess
import sys

import pytest
import torch
from support import GPU

from mtmodel.common.hardware import repeatable_kernels

FAULTS_OF_A_SECOND_STEP = """
import resource, sys, threading
import numpy as np
from mtmodel.common.hardware import prepare_process

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    [np.ones(2**18) for _ in range(100)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

if sys.argv[1] == "prepared":
    prepare_process(1)
threading.Thread(target=lambda: print([faults() for _ in range(3)][-1])).start()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
@pytest.mark.slow
def test_a_prepared_process_keeps_a_steps_memory_for_the_next():
    prepared, plain = (
        int(subprocess.check_output([sys.executable, "-c", FAULTS_OF_A_SECOND_STEP, how]))
        for how in ("prepared", "plain")
    )
    assert prepared < plain / 10


def test_gpu_kernels_repeat_and_avoid_cudnn_and_the_callers_settings_come_back():
    def settings():
        is_strict = not torch.is_deterministic_algorithms_warn_only_enabled()
        is_on = torch.are_deterministic_algorithms_enabled()
        return is_on, is_on and is_strict, torch.backends.cuda.cudnn_sdp_enabled()

    before = settings()
    for strict in (True, False):
        with repeatable_kernels(GPU, strict):
            assert settings() == (True, strict, False)
    assert settings() == before == (False, False, True)
