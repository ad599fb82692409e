import numpy as np
import pytest
from support import pack
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import serving
from benchmarks.speed.ours import useful_flops
from orchestrator.spec import shipped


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


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_contender_with_other_results_ends_the_race(precision):
    def lengths(texts):
        return [[len(text)] for text in texts]

    texts, first = ["aaaa", "a", "aa"], serving.Contender("first", "fp32", lengths)
    serving.race(
        [first, serving.Contender("same", precision, serving.by_length(lengths))], texts, 2
    )
    assert len(first.rates) == 2
    unsorted = serving.Contender("unsorted", precision, lambda given: sorted(lengths(given)))
    with pytest.raises(SystemExit, match="unsorted"):
        serving.race([first, unsorted], texts, 1)


@pytest.mark.slow
def test_the_serving_benchmark_runs(bert, tmp_path):
    (tmp_path / "quora-train.csv").symlink_to(shipped.TASK_SETS / "sample/para-train.tsv")
    table = serving.table(str(bert), serving.questions(tmp_path, 20), turns=1)
    for name in ("`model.predict`", "`mtsweep embed`", "ONNX Runtime | int8", "`pipeline`"):
        assert f"\n| {name}" in table
