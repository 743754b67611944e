import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.tsa.ar_model import AutoReg

import bnppl as bn
from bnppl.association import coexpression, differential, similarity
from tests.association.simulated import get_links, simulate_ar1_series, simulate_tree, to_gene_frame
from tests.linear_model import FIXED_LINEAR


@pytest.mark.parametrize("measure", ["pearson", "spearman"])
def test_similarity_matches_pandas(measure):
    data = simulate_tree(40, 6, 0)[0].round(1)
    pd.testing.assert_frame_equal(similarity(data, measure), data.corr(measure))


def test_similarity_matches_smoothed_histogram_across_blocks():
    data = simulate_tree(64, 110, 1)[0].round(1)
    information = similarity(data, "mutual_information")
    positions = (data.rank() - 0.5) / 64 * 4
    for a, b in [("g0", "g1"), ("g3", "g105"), ("g109", "g2")]:
        first, second = (
            [np.interp(positions[x], range(5), basis) for basis in np.eye(5)] for x in (a, b)
        )
        joint = np.array(first) @ np.array(second).T / 64
        independent = np.outer(joint.sum(axis=1), joint.sum(axis=0))
        assert information.loc[a, b] == pytest.approx(
            stats.entropy(joint.ravel(), independent.ravel())
        )


def test_coexpression_mutual_information_detects_nonlinear_link():
    data = to_gene_frame(np.random.default_rng(2).uniform(-1, 1, size=(200, 4)))
    data["g1"] = data["g0"] ** 2 + 0.1 * data["g1"]
    options = {"fdr": 0.01, "permutations": 300, "random_seed": 1}
    assert get_links(coexpression(data, "mutual_information", **options)) == {
        frozenset(["g0", "g1"])
    }
    assert coexpression(data, **options).links.empty


def test_coexpression_p_values_and_q_values_match_scipy():
    data = to_gene_frame(np.random.default_rng(3).normal(size=(60, 8)))
    links = coexpression(data, fdr=1, permutations=1000, random_seed=1).links
    expected = [
        stats.pearsonr(data[a], data[b]).pvalue
        for a, b in zip(links.source, links.target, strict=True)
    ]
    np.testing.assert_allclose(links["p_value"], expected, atol=0.015)
    np.testing.assert_allclose(links["q_value"], stats.false_discovery_control(links["p_value"]))


@pytest.mark.parametrize("kind", ["skewed", "information", "lagged", "walks", "differential"])
def test_coexpression_and_differential_control_fdr(kind):
    rng, options = np.random.default_rng(4), {"fdr": 0.2, "permutations": 50}
    false_positive_count = 0
    for seed in range(60):
        data = to_gene_frame(rng.lognormal(size=(40, 8)))
        if kind in ("lagged", "walks"):
            data = simulate_ar1_series(rng, 40, 8, 0.7 if kind == "lagged" else 1)
            network = coexpression(data, lag=1, random_seed=seed, **options)
        elif kind == "differential":
            network = differential(data.assign(c=[0, 1] * 20), "c", random_seed=seed, **options)
        else:
            measure = "pearson" if kind == "skewed" else "mutual_information"
            network = coexpression(data, measure, random_seed=seed, **options)
        false_positive_count += not network.links.empty
    assert 2 < false_positive_count <= stats.binom.ppf(0.99, 60, 0.2)


def test_coexpression_correlates_autoregression_residuals():
    data = simulate_ar1_series(np.random.default_rng(8), 60, 3, phi=1)
    data["g1"] += data["g0"].shift(fill_value=data["g0"][0])
    links = coexpression(data.assign(line=np.arange(60) / 7), lag=1, random_seed=1).links
    assert links[["source", "target"]].to_numpy().tolist() == [["g0", "g1"]]
    first, second = (AutoReg(data[name], 4).fit().resid for name in ("g0", "g1"))
    assert links["weight"][0] == pytest.approx(second.corr(first.shift()))


def test_coexpression_lags_within_subjects_and_orients_links():
    data = to_gene_frame(np.random.default_rng(5).normal(size=(120, 3)))
    data = data.assign(hour=np.arange(120) % 30, dish=np.arange(120) // 30)
    data["g1"] += data.groupby("dish")["g0"].shift(2).fillna(0)
    data[["g0", "g2"]] += 5 * data[["dish"]].to_numpy()
    options = {"lag": 2, "time": "hour", "subject": "dish"}
    network = coexpression(
        data.sample(frac=1, random_state=1), fdr=0.01, permutations=300, random_seed=1, **options
    )
    assert list(network.graph.edges) == [("g0", "g1")]
    centred = data - data.groupby("dish").transform("mean")
    expected = centred["g1"].corr(centred["g0"].groupby(data["dish"]).shift(2))
    assert similarity(data, **options).loc["g0", "g1"] == pytest.approx(expected)
    with pytest.raises(bn.InputError, match="twice in one series"):
        coexpression(data, lag=1, time="hour")


@pytest.mark.parametrize("measure", ["pearson", "spearman", "mutual_information"])
def test_differential_detects_lost_link_and_ignores_location_and_scale(measure):
    data = to_gene_frame(np.random.default_rng(6).normal(size=(200, 5)))
    is_sick = np.arange(200) < 80
    data["g1"] += 1.5 * data["g0"] * ~is_sick
    data["g3"] += data["g2"]
    data.loc[is_sick, ["g2", "g4"]] = data.loc[is_sick, ["g2", "g4"]] * 4 + 10
    data["state"] = np.where(is_sick, "sick", "healthy")
    network = differential(data, "state", measure, permutations=200, random_seed=1)
    assert get_links(network) == {frozenset(["g0", "g1"])}
    assert network.settings["conditions"] == ("healthy", "sick")
    healthy = similarity(data[~is_sick].drop(columns="state"), measure).loc["g0", "g1"]
    assert network.links["first"][0] == pytest.approx(healthy)
    assert network.links["weight"][0] < 0


def test_coexpression_is_reproducible_and_provides_model_candidates():
    data, links = simulate_tree(300, 6, 7)
    network = coexpression(data, random_seed=1)
    assert network.links.equals(coexpression(data, random_seed=1).links)
    parents = bn.association.candidates(network, most=2)
    assert parents["g0"] == data.corr()["g0"].abs().nlargest(3).index[1:].tolist()
    for candidates in (parents, network.graph):
        model = bn.Model(data, candidates=candidates, **FIXED_LINEAR)
        assert set(map(frozenset, bn.search(model).edges)) == links


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measure": "kendall"}, "Unknown choice"),
        ({"fdr": 5}, "fdr is 5"),
        ({"permutations": 0}, "permutations is 0"),
        ({"lag": 28}, "Only 2 pairs"),
        ({"time": "hour"}, "Unknown column 'hour'"),
    ],
)
def test_coexpression_rejects_invalid_options(options, message):
    with pytest.raises(bn.InputError, match=message):
        coexpression(simulate_tree(30, 3, 0)[0], **options)
