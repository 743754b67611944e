"""Simulated panels with known dynamics."""

import numpy as np
import pandas as pd


def simulate_panel(
    slopes,
    subject_count=100,
    visit_count=6,
    *,
    effect_sd=1.0,
    correlation=0.0,
    noise_correlation=0.0,
    seed=1,
):
    """Simulate a stationary VAR(1). `slopes` has parents in rows; columns are x, y, z."""
    rng, node_count = np.random.default_rng(seed), len(slopes)
    covariance = effect_sd**2 * (correlation + (1 - correlation) * np.eye(node_count))
    effects = rng.multivariate_normal(np.zeros(node_count), covariance, subject_count)
    values = [np.zeros((subject_count, node_count))]
    for _ in range(30 + visit_count):
        noise = rng.normal(size=effects.shape)
        if noise_correlation:
            noise = (1 - noise_correlation) ** 0.5 * noise + noise_correlation**0.5 * rng.normal(
                size=(subject_count, 1)
            )
        values.append(values[-1] @ slopes + effects + noise)
    return _to_long_format(values[-visit_count:])


def simulate_discrete_panel(family, slopes, subject_count=150, visit_count=5, seed=1):
    """Simulate binary or count series, with subject effects that have correlation 0.5."""
    rng, node_count = np.random.default_rng(seed), len(slopes)
    effects = rng.multivariate_normal(
        np.zeros(node_count), (1 + np.eye(node_count)) / 2, subject_count
    )
    values = [np.zeros((subject_count, node_count))]
    for _ in range(20 + visit_count):
        if family == "bernoulli":
            log_odds = (2 * values[-1] - 1) @ slopes + effects
            values.append(1.0 * (rng.logistic(size=log_odds.shape) < log_odds))
        else:
            means = np.exp(0.6 * (np.log1p(values[-1]) @ slopes + effects))
            values.append(rng.poisson(means * rng.gamma(3, 1 / 3, means.shape)))
    return _to_long_format(values[-visit_count:])


def _to_long_format(visits):
    subject_count, node_count = visits[0].shape
    index = pd.MultiIndex.from_product(
        [range(len(visits)), range(subject_count)], names=["visit", "id"]
    )
    names = [*"xyz", *(f"v{number}" for number in range(3, node_count))][:node_count]
    return pd.DataFrame(np.concatenate(visits), index, names).reset_index()


LOOP = np.array([[0.4, 0.4, 0], [-0.4, 0.4, 0], [0, 0, 0.4]])
ONE_WAY = np.array([[0.5, 0.4], [0, 0.5]])


def draw_sparse_slopes(node_count, hub_exponent, seed, edges_per_node=1.5):
    """Return stable slopes. Out-degree is proportional to `rank ** -hub_exponent`."""
    rng, weights = np.random.default_rng(seed), 1 / np.arange(1, node_count + 1) ** hub_exponent
    adjacency = (
        rng.random((node_count, node_count)) < edges_per_node * weights[:, None] / weights.sum()
    )
    slopes = (
        adjacency * rng.choice([-1, 1], adjacency.shape) * rng.uniform(0.1, 0.3, adjacency.shape)
    )
    np.fill_diagonal(slopes, 0.4)
    return slopes * min(1, 0.9 / np.abs(np.linalg.eigvals(slopes)).max())
