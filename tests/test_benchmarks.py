import numpy as np
from support import pack
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.speed.ours import useful_flops


def test_the_benchmark_counts_the_products_that_torch_counts(lab):
    model = lab.training({}).model
    sequence = model.sequences("sst", lab.trial_inputs.tokens["sst"].train, np.array([0]))
    counted = {}
    for firsts_only in (False, True):
        with FlopCounterMode(display=False) as counter:
            model.encoder(pack(sequence), firsts_only).sum().backward()
        counted[firsts_only] = counter.get_total_flops()
    assert useful_flops(model.architecture, sequence.lengths, firsts_only=False) == counted[False]
    unread_queries = 6 * (len(sequence.ids) - 1) * model.architecture.hidden_size**2
    assert (
        useful_flops(model.architecture, sequence.lengths, True) == counted[True] - unread_queries
    )
