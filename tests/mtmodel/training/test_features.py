"""Scoring and a frozen phase encode each text once, and equal the plain way."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from support import CPU, ROWS, distance, outputs_for, weights_of

from mtmodel.common.storage import Location
from mtmodel.distributed import Worker
from mtmodel.tasks.tokens import tokenise_texts
from mtmodel.training.costs import CostMeter
from mtmodel.training.model import MultiTaskModel
from mtmodel.training.scoring import outputs_of

FROZEN = {"frozen_epochs": 3, "epochs": 0, "sampling": "proportional", "frozen_lr": 1e-2}


@pytest.fixture
def encoded(monkeypatch):
    """Each sequence that an encoder is given."""
    monkeypatch.setattr(CostMeter, "time_samples", lambda *_: None)  # test_costs.py counts those
    seen, plain = [], MultiTaskModel._spans

    def noting(model, texts):
        for each in texts.values():
            seen.extend(ids.tobytes() for ids in np.split(each.ids, each.lengths.cumsum()[:-1]))
        return plain(model, texts)

    monkeypatch.setattr(MultiTaskModel, "_spans", noting)
    return seen


@pytest.mark.parametrize("pair", ["cross", "enhanced"])
def test_scoring_encodes_each_distinct_text_once(lab, encoded, pair):
    model, texts = lab.training({"pair": pair}).model.eval(), lab.tasks["sts"].dev.texts[0][:3]
    columns = [[texts[at] for at in column] for column in ([0, 1, 0, 2, 0], [1, 0, 1, 2, 2])]
    split = tokenise_texts(columns, lab.encoder.tokenizer)
    with patch("mtmodel.training.scoring._ROWS_IN_A_HEAD", 2):
        outputs = outputs_of(model, "sts", split, Worker(CPU))
    assert len(encoded) == {"cross": 4, "enhanced": 3}[pair]
    plain = outputs_for(model, {"sts": model.sequences("sts", split, np.arange(5))})["sts"]
    torch.testing.assert_close(outputs.float(), plain)
    with patch("mtmodel.training.scoring._OUTPUTS_ENCODED_TOGETHER", 2):
        torch.testing.assert_close(outputs_of(model, "sts", split, Worker(CPU)).float(), plain)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"pair": "enhanced", "pooling": "max", "swap_pairs": True, "rdrop": 1.0},
        {"pooling": "pooler", "swap_pairs": True, "head_layers": 2},
    ],
)
def test_a_frozen_phase_on_kept_features_equals_one_that_encodes_each_step(lab, encoded, settings):
    settings = FROZEN | settings | {"optimizer": "sgd", "frozen_lr": 0.1}
    kept = lab.train(settings)
    once = len(encoded)
    with patch("mtmodel.training.features.MOST_BYTES", 0):
        plain = lab.train(settings)
    assert once < (len(encoded) - once) / 1.5
    assert distance(weights_of(kept), weights_of(plain)) < 1e-5
    assert distance(weights_of(kept), weights_of(lab.training(settings))) > 1e-2
    for ours, theirs in zip(kept.observer.reports, plain.observer.reports, strict=True):
        assert ours.dev == pytest.approx(theirs.dev, abs=1e-4)


def test_trials_share_the_features_that_are_the_same_and_no_others(lab, encoded, tmp_path):
    store = Location.of(tmp_path)
    lab.train(FROZEN, store=store)
    assert len(encoded) == len(set(encoded)) == sum(map(sum, ROWS.values()))
    others = {"norm": "pre", "pooling": "cls", "max_length": 9, "pair": "concat"}
    for key, value in (others | {"precision": "bf16", "seed": 1, "head_layers": 2}).items():
        encoded.clear()
        shared = lab.train(FROZEN | {key: value}, store=store)
        assert bool(encoded) == (key not in ("seed", "head_layers"))
        assert distance(weights_of(shared), weights_of(lab.train(FROZEN | {key: value}))) == 0


def test_a_short_frozen_phase_does_not_encode_the_whole_file(lab, encoded):
    lab.train(FROZEN | {"frozen_epochs": 1, "steps_per_epoch": 1})
    assert len(encoded) == 8 + sum(dev for _, dev in ROWS.values())
