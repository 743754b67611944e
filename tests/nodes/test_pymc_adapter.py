"""This fails if PyMC changes an internal that `pymc_adapter` relies on."""

import numpy as np

from bnppl.nodes.nuts.pymc_adapter import build_nuts_step, run_chain


def test_run_chain_samples_the_density_of_the_leapfrog():
    mean, sd = np.array([3.0, -1.0]), np.array([1.5, 0.7])

    def leapfrog(state, step_size, new_state):
        momentum = state[1] + step_size / 2 * state[2]
        position = state[0] + step_size * momentum
        gradient = (mean - position) / sd**2
        new_state[:] = position, momentum + step_size / 2 * gradient, gradient
        log_density = -(((position - mean) / sd) ** 2).sum() / 2
        return log_density, new_state[1] @ new_state[1] / 2 - log_density

    points, rng = np.empty((3000, 2)), np.random.default_rng(1)
    diverging = run_chain(build_nuts_step(2, 0.8, 10), leapfrog, 200, points, rng, lambda: None)
    assert not diverging.any()
    np.testing.assert_allclose(points.mean(axis=0), mean, atol=0.2)
    np.testing.assert_allclose(points.std(axis=0), sd, rtol=0.1)
