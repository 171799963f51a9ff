import numpy as np
import pytest
from scipy import stats

import pomcp_agent as pa
from pomcp_agent.native.rng import normal_quantile

DRAWS = 5000


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (lambda rng: rng.random(), stats.uniform()),
        (lambda rng: rng.uniform(2, 5), stats.uniform(2, 3)),
        (lambda rng: rng.normal(1, 3), stats.norm(1, 3)),
        (lambda rng: rng.exponential(2), stats.expon(scale=2)),
        (lambda rng: rng.integers(1 << 60) / 2**60, stats.uniform()),
    ],
)
def test_continuous_draws_follow_their_laws(draw, law):
    rng = pa.Rng(state=1)
    assert stats.kstest([draw(rng) for _ in range(DRAWS)], law.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("draw", "chances"),
    [
        (lambda rng: rng.integers(2, 5) - 2, [1 / 3] * 3),
        (lambda rng: rng.choice((0, 1, 2), p=(0.1, 0.6, 0.3)), [0.1, 0.6, 0.3]),
    ],
)
def test_discrete_draws_follow_their_laws(draw, chances):
    rng = pa.Rng(state=1)
    counts = np.bincount([draw(rng) for _ in range(DRAWS)])
    assert stats.chisquare(counts, DRAWS * np.array(chances)).pvalue > 1e-3


def test_choice_refuses_probabilities_that_do_not_total_one():
    with pytest.raises(ValueError, match="total 1"):
        pa.Rng().choice(2, p=(0.85, 0.3))


def test_normal_draws_are_right_far_into_the_tails():
    chances = np.r_[np.geomspace(1e-7, 0.5, 200), 1 - np.geomspace(1e-7, 0.5, 200)]
    assert list(map(normal_quantile, chances)) == pytest.approx(stats.norm.ppf(chances), abs=1e-8)
