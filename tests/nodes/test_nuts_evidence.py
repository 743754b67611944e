"""Evidence from NUTS draws."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bnppl as bn
from bnppl.nodes.nuts.bridge_sampling import run_bridge_sampling
from tests.family_cases import build_family_model
from tests.linear_model import build_linear_model


def test_run_bridge_sampling_is_unbiased_with_calibrated_error():
    rng, shapes = np.random.default_rng(0), np.array([1.0, 3.0, 8.0])

    def compute_log_density(points):
        return (shapes * points - np.exp(points)).sum(axis=1)

    runs = [
        run_bridge_sampling(compute_log_density, np.log(rng.gamma(shapes, size=(2, 300, 3))), rng)
        for _ in range(60)
    ]
    values, errors = np.transpose(runs)
    z_scores = (values - special.gammaln(shapes).sum()) / errors
    assert abs(z_scores.mean()) < 0.5
    assert 0.7 < z_scores.std() < 1.4


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    a = rng.normal(size=40)
    data = pd.DataFrame({"a": a, "b": a / 2 + rng.normal(size=40), "c": rng.normal(size=40)})
    return build_linear_model(data, score="nuts", priors=bn.Priors(autoscale=False))


def test_nuts_evidence_matches_closed_form(model):
    design_matrix = np.column_stack([np.ones(40), model.data["a"]])
    sigmas = np.arange(0.3, 3, 0.01)
    normals = (
        stats.multivariate_normal(cov=6.25 * design_matrix @ design_matrix.T + s**2 * np.eye(40))
        for s in sigmas
    )
    expected = special.logsumexp([n.logpdf(model.data["b"]) for n in normals] - sigmas) + np.log(
        0.01
    )
    estimate = bn.nuts_evidence(model, "b", ["a"])
    assert estimate.standard_error < 0.04
    assert estimate.log_evidence == pytest.approx(expected, abs=0.08)
    assert model.local_score("b", ["a"]) == estimate.log_evidence


def test_sample_with_nuts_scores_matches_enumeration(model):
    idata = bn.sample(model, random_seed=0)
    scored = idata["refinement"].to_dataset().to_dataframe()
    assert 3 <= len(scored) < len(model.score_table())
    np.testing.assert_allclose(
        bn.edge_probabilities(idata), bn.exact_edge_probabilities(model), atol=0.02
    )


def test_refine_reports_laplace_errors(model, tmp_path):
    laplace_model = model.replace(score="laplace", candidates={"a": [], "c": []})
    refined = bn.refine(laplace_model, bn.sample(laplace_model, random_seed=0), random_seed=0)
    bn.save(refined, tmp_path / "refined.nc")
    report = bn.load(tmp_path / "refined.nc")["refinement"].to_dataset().to_dataframe()
    row = report.query("node == 'b' and parent_set == 'a'").iloc[0]
    assert row["laplace"] == pytest.approx(laplace_model.local_score("b", ["a"]), abs=1e-4)
    assert row["nuts"] - row["laplace"] == pytest.approx(row["difference"])
    assert report["difference"].abs().is_monotonic_decreasing
    assert report["difference"].abs().max() < 0.1


def test_nuts_evidence_grouped_matches_quadrature():
    model = build_family_model("poisson", 60, group_count=10)
    estimate = bn.nuts_evidence(model, "y", ["dose"], random_seed=1)
    assert estimate.log_evidence == pytest.approx(model.local_score("y", ["dose"]), abs=0.15)


def test_nuts_evidence_rejects_bic_score():
    with pytest.raises(bn.InputError, match="score='laplace'"):
        bn.nuts_evidence(build_family_model("gaussian", score="bic"), "y")
