import differential
import pytest


@pytest.mark.parametrize("first", range(0, 300, 20))
def test_random_studies_agree_with_dense_code(first):
    outcomes = [differential.check(seed) for seed in range(first, first + 20)]
    assert outcomes.count("converged") >= 12
