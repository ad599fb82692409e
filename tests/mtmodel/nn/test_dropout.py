import numpy as np
import pytest
import scipy.stats
import torch

from mtmodel.nn.dropout import Dropout


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_drops_independently_at_its_rate_and_keeps_the_mean(rate):
    dropout, ones = Dropout(rate), torch.ones(1001, 499)
    torch.manual_seed(0)
    first, second = dropout(ones).flatten(), dropout(ones).flatten()
    assert scipy.stats.binomtest(int((first == 0).sum()), len(first), rate).pvalue > 1e-3
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-4)
    for other in (second, *(first.roll(lag) for lag in (1, 2, 3, 4))):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.005
    torch.manual_seed(0)
    assert torch.equal(dropout(ones).flatten(), first)
    assert torch.equal(dropout.eval()(ones), ones)
