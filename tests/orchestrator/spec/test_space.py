"""Grids and random draws from a search space."""

from hypothesis import given, settings
from hypothesis import strategies as st
from offline import SEEDED

from orchestrator.spec.space import Choice, Range, Space


@st.composite
def spaces(draw, prefix="k", depth=2):
    dimensions = []
    for key in (f"{prefix}{number}" for number in range(draw(st.integers(0, 2)))):
        if draw(st.booleans()):
            dimensions.append(Range(key, 1, draw(st.integers(2, 3)), False))
        else:
            values = draw(
                st.lists(st.sampled_from([None, "a", 2.5, 7]), min_size=1, max_size=3, unique=True)
            )
            branches = [draw(spaces(key, depth - 1)) if depth else Space() for _ in values]
            dimensions.append(Choice(key, values, branches))
    return Space(tuple(dimensions))


@settings(SEEDED, max_examples=60)
@given(spaces(depth=1), st.randoms(use_true_random=True))
def test_a_grid_is_exactly_the_points_that_can_be_drawn(space, chance):
    def pick(name, dimension):
        is_choice = isinstance(dimension, Choice)
        return (
            chance.choice(dimension.values)
            if is_choice
            else chance.randint(dimension.low, dimension.high)
        )

    points = list(space.grid())
    assert len({str(sorted(point.items())) for point in points}) == len(points) == space.size()
    assert all(space.draw(pick) in points for _ in range(20))
