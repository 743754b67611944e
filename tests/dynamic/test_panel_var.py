import numpy as np
import pytest

from bnppl.dynamic.panel_var import (
    compute_likelihood_ratio,
    compute_panel_statistics,
    fit_panel_var,
)


def test_compute_likelihood_ratio_corrects_for_heteroscedasticity_if_robust():
    # With noise proportional to a normal term, the slope's variance is 3 times the nominal one.
    rng, subjects = np.random.default_rng(1), np.arange(5000).repeat(4)
    term, noise = rng.normal(size=(2, 1, len(subjects)))
    panel = compute_panel_statistics(term * (0.03 + noise), term, subjects)
    arguments = panel, fit_panel_var(panel), np.array([0]), np.array([0])
    plain, robust = (compute_likelihood_ratio(*arguments, robust=flag) for flag in (False, True))
    assert plain / robust == pytest.approx(3, rel=0.15)
