import numpy as np
import pytest
import torch

from mtmodel.optim.balancers import BALANCERS
from mtmodel.optim.balancing import combine


def surgery(gradients, random):
    balancer = BALANCERS["pcgrad"]([])
    draws = torch.from_numpy(balancer.draw(len(gradients), random))
    return combine([dict(each) for each in gradients], lambda gram: balancer.weigh(gram, draws))


def algorithm_one(vectors, random):
    """PCGrad as Yu et al. write it, on whole vectors."""
    projected = [vector.clone() for vector in vectors]
    for i in range(len(vectors)):
        for j in random.permutation(len(vectors)):
            if j != i and projected[i] @ vectors[j] < 0:
                projected[i] -= projected[i] @ vectors[j] / vectors[j].square().sum() * vectors[j]
    return sum(projected)


@pytest.mark.parametrize("seed", range(10))
def test_pcgrad_matches_the_papers_algorithm(seed):
    torch.manual_seed(seed)
    vectors = list(torch.randn(4, 6, dtype=torch.float64))
    vectors[1] -= 2 * vectors[0]
    heads = torch.randn(4, 3, dtype=torch.float64)
    gradients = [
        {"a": vector[:2], "b": vector[2:].view(2, 2), f"head{task}": heads[task]}
        for task, vector in enumerate(vectors)
    ]
    combined, *_ = surgery(gradients, np.random.default_rng(seed))
    shared = torch.cat([combined["a"], combined["b"].flatten()])
    torch.testing.assert_close(shared, algorithm_one(vectors, np.random.default_rng(seed)))
    assert not torch.allclose(shared, sum(vectors), atol=1e-2)
    assert all(torch.equal(combined[f"head{task}"], heads[task]) for task in range(4))


def test_pcgrad_leaves_agreeing_and_zero_gradients_alone():
    vectors = [torch.tensor([1.0, 2.0]), torch.tensor([3.0, 0.0]), torch.zeros(2)]
    combined, *_ = surgery([{"w": vector} for vector in vectors], np.random.default_rng(0))
    assert combined["w"].tolist() == [4, 2]


def test_a_parameter_of_two_tasks_counts_only_between_those():
    first, second, third = (
        {"all": torch.tensor([1.0]), "two": torch.tensor([2.0])},
        {"all": torch.tensor([1.0]), "two": torch.tensor([-3.0])},
        {"all": torch.tensor([5.0]), "own": torch.tensor([7.0])},
    )
    combined, _, gram = combine([first, second, third], lambda gram: torch.tensor([1.0, 10, 100]))
    assert gram.tolist() == [[5, -5, 5], [-5, 10, 5], [5, 5, 25]]
    assert {name: each.item() for name, each in combined.items()} == {
        "all": 511,
        "two": -28,
        "own": 7,
    }


@pytest.mark.parametrize("sparse_tasks", [3, 2])
def test_sparse_gradients_combine_as_dense_ones_do(sparse_tasks):
    torch.manual_seed(0)
    ids, words = torch.tensor([[0, 7, 7], [7, 2, 3], [5, 0, 2]]), torch.ones(9, 4).requires_grad_()
    parts = [
        torch.autograd.grad(
            torch.embedding(words, own, sparse=task < sparse_tasks), words, torch.randn(3, 4)
        )[0]
        for task, own in enumerate(ids)
    ]
    weights, rows = torch.tensor([1.0, 10, 100]), torch.stack([each.to_dense() for each in parts])
    combined, _, gram = combine([{"words": each} for each in parts], lambda gram: weights)
    assert combined["words"].is_sparse == (sparse_tasks == 3)
    torch.testing.assert_close(combined["words"].to_dense(), torch.tensordot(weights, rows, 1))
    torch.testing.assert_close(gram.float(), rows.flatten(1) @ rows.flatten(1).T)


def test_uncertainty_weighs_by_learnt_variances_and_spares_idle_ones():
    balancer = BALANCERS.configured("uncertainty", {})(["a", "b", "c"])
    balancer.log_variance_2.data.fill_(np.log(4))
    total = balancer({"a": torch.tensor(3.0), "c": torch.tensor(2.0)})
    total.backward()
    assert total.item() == pytest.approx(3 + 2 / 4 + np.log(4))
    assert balancer.log_variance_1.grad is None
    assert balancer.log_variance_2.grad.item() == pytest.approx(1 - 2 / 4)
