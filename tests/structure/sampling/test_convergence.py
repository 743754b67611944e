import json

import arviz as az
import numpy as np
import pytest

from bnppl.structure.sampling import judge_convergence


def check_edge_chains(present, lp=None):
    parents = np.full((*present.shape, 2, 1), -1, np.int16)
    parents[present, 1] = 0
    return judge_convergence(parents, np.zeros(present.shape) if lp is None else lp)


@pytest.mark.parametrize("switch_rate", [0.5, 0.05])
def test_judge_convergence_mcse_matches_two_state_chain(switch_rate):
    flips = np.random.default_rng(1).random((4, 20_000)) < switch_rate
    report = check_edge_chains(flips.cumsum(axis=1) % 2 == 1)
    assert report["converged"]
    assert report["mcse"] == pytest.approx(
        np.sqrt(0.25 * (1 - switch_rate) / switch_rate / 80_000), rel=0.2
    )


@pytest.mark.parametrize(
    "probability",
    [
        np.array([[0.0], [0], [0], [1]]),
        np.array([[0.4], [0.4], [0.6], [0.6]]),
        np.linspace(0, 1, 1000),
    ],
    ids=["stuck", "apart", "drifting"],
)
def test_judge_convergence_fails_when_chains_differ(probability):
    report = check_edge_chains(np.random.default_rng(1).random((4, 1000)) < probability)
    assert not report["converged"]
    assert "disagree" in report["message"]
    assert "more draws" in report["message"]


def test_judge_convergence_fails_on_lp_drift():
    rng = np.random.default_rng(1)
    lp = rng.normal(size=(4, 1000)) + np.linspace(0, 2, 1000)
    assert not check_edge_chains(rng.random((4, 1000)) < 0.5, lp)["converged"]


def test_judge_convergence_fails_on_too_few_draws():
    assert not check_edge_chains(np.random.default_rng(1).random((4, 30)) < 0.5)["converged"]
    assert "too few" in check_edge_chains(np.zeros((4, 3), bool))["message"]


def test_judge_convergence_fails_on_rare_edge_in_one_chain():
    present = np.zeros((4, 1000), bool)
    present[0, 100:125] = True
    report = check_edge_chains(present)
    assert not report["converged"]
    assert report["r_hat"] == pytest.approx(az.rhat(present.astype(float)))
    assert report["r_hat"] > 1.02


@pytest.mark.parametrize("draw_count", [21, 128, 1001, 20_000])
@pytest.mark.parametrize("switch_rates", [[0.6], [0.1], [0.3, 0.01, 0.002, 0], [0.001] * 4])
def test_judge_convergence_matches_arviz(draw_count, switch_rates):
    rng = np.random.default_rng(1)
    flips = rng.random((len(switch_rates), draw_count)) < np.array(switch_rates)[:, None]
    flips[0, 5] = True
    present = np.tile(flips.cumsum(axis=1) % 2, (2, 1)).astype(float)
    report = check_edge_chains(present == 1)
    expected_mcse = present.std() / np.sqrt(az.ess(present, method="mean"))
    assert report["mcse"] == pytest.approx(expected_mcse, rel=1e-3)
    assert report["r_hat"] == pytest.approx(max(az.rhat(present, method="split"), 1))


def test_judge_convergence_lp_r_hat_matches_arviz_at_any_scale():
    lp = np.random.default_rng(1).normal(size=(4, 1001)) + np.linspace(0, 1, 1001)
    report = check_edge_chains(np.zeros(lp.shape, bool), 0.01 * lp - 1e5)
    assert report["r_hat"] == pytest.approx(az.rhat(lp, method="split"))


def test_judge_convergence_ignores_rounding_error_in_lp():
    lp = np.repeat(-1e5 + 1e-10 * np.arange(4)[:, None], 100, axis=1)
    assert check_edge_chains(np.ones(lp.shape, bool), lp)["converged"]


def test_judge_convergence_reports_stuck_chains_as_valid_json():
    report = check_edge_chains(np.repeat([[True], [False]], 100, axis=1))
    assert json.loads(json.dumps(report, allow_nan=False))["r_hat"] > 1e9
