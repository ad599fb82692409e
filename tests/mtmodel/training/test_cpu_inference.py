"""oneDNN's products and attention without padding, against the pass that training makes."""

import pickle
from unittest.mock import patch

import numpy as np
import pytest
import torch
from support import CPU, outputs_for

from mtmodel.distributed import Worker
from mtmodel.nn import onednn
from mtmodel.nn.linear import Linear
from mtmodel.training.scoring import outputs_of

needs_onednn = pytest.mark.skipif(not onednn.supports(torch.float32), reason="no x86 CPU")


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 0.02)])
@pytest.mark.parametrize("settings", [{"pooling": "mean"}, {"pooling": "pooler", "norm": "pre"}])
def test_scoring_gives_the_plain_outputs_with_any_neighbours(lab, settings, precision, tolerance):
    model = lab.training(settings | {"precision": precision}).model
    split, passes = lab.trial_inputs.tokens["sst"].dev, []
    texts = {"sst": model.sequences("sst", split, np.arange(len(split)))}
    model.train()
    with model.register_forward_pre_hook(lambda _, given: passes.append(given[0].packed)):
        scored = outputs_of(model, "sst", split, Worker(CPU))
    assert all(each.groups is None and len(each.runs) > 1 for each in passes)
    plain = outputs_for(model, texts)["sst"].double()
    assert (scored - plain).abs().max() < tolerance < (scored - plain.roll(1, 0)).abs().max()
    alone = outputs_of(model, "sst", split.where(np.arange(len(split)) == 3), Worker(CPU))
    assert (alone - scored[3]).abs().max() < tolerance
    model.prepare_for_inference()
    torch.testing.assert_close(outputs_of(model, "sst", split, Worker(CPU)), scored)


@needs_onednn
def test_a_prepared_model_multiplies_by_prepacked_matrices(lab):
    model, split = lab.training({}).model, lab.trial_inputs.tokens["sst"].dev
    model.prepare_for_inference()
    with patch.object(onednn, "linear", wraps=onednn.linear) as product:
        outputs_of(model, "sst", split, Worker(CPU))
    assert [call.args[1].is_mkldnn for call in product.call_args_list] == [True] * 8


@pytest.mark.parametrize("shape", [(0, 4), (3, 4), (2, 3, 4)])
@torch.no_grad()
@onednn.enabled()
def test_a_prepacked_layer_can_be_pickled_and_given_new_weights(shape):
    layer, values = Linear(4, 5).eval(), torch.randn(shape)
    first, second = torch.nn.Linear(4, 5), torch.nn.Linear(4, 5)
    layer.load_state_dict(first.state_dict())
    layer.prepack(torch.float32)
    torch.testing.assert_close(layer(values), first(values))
    torch.testing.assert_close(pickle.loads(pickle.dumps(layer))(values), first(values))
    layer.load_state_dict(second.state_dict())
    torch.testing.assert_close(layer(values), second(values))
