import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pocketrl.learning.returns import estimate_advantages, square_running_returns


@settings(max_examples=50, derandomize=True, deadline=None)
@given(seed=st.integers(0, 1000), steps=st.integers(1, 9), lam=st.sampled_from([0, 0.5, 1]))
def test_advantages_equal_the_sum_that_defines_them(seed, steps, lam):
    rng = np.random.default_rng(seed)
    reward, value = rng.normal(size=(steps, 1)), rng.normal(size=(steps + 1, 1))
    discount = 0.9 * (rng.random((steps, 1)) > 0.3)
    errors = reward + discount * value[1:] - value[:-1]
    expected = [
        sum(np.prod(lam * discount[t:k]) * errors[k] for k in range(t, steps)) for t in range(steps)
    ]
    estimate_advantages(reward, value, discount, lam, advantages := np.zeros_like(reward))
    np.testing.assert_allclose(advantages, expected)


def test_running_returns_restart_with_each_episode():
    discount = np.array([[0.5], [0.0], [0.5]])
    squares = square_running_returns(np.ones((3, 1)), discount, so_far := np.array([2.0]))
    assert squares == 3**2 + 2.5**2 + 1 and so_far == 0.5
