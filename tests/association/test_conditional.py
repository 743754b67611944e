from itertools import combinations

import numpy as np
import pytest
from scipy import special, stats
from sklearn.covariance import graphical_lasso
from sklearn.linear_model import lars_path

import bnppl as bn
from bnppl import association
from tests.association.simulated import get_links, simulate_tree, to_gene_frame
from tests.shared_data import read_shared_csv


def compute_partials(precision):
    scale = np.sqrt(np.diag(precision))
    return 2 * np.eye(len(scale)) - precision / np.outer(scale, scale)


def test_partial_correlations_matches_corpcor():
    actual = association.partial_correlations(read_shared_csv("data/isoprenoid.csv"))
    expected = read_shared_csv("reference/isoprenoid_partial_correlations.csv", index_col=0)
    assert (actual - expected).abs().max(axis=None, skipna=False) < 1e-6
    assert actual.attrs["shrinkage"] == pytest.approx(0.1193654, abs=1e-7)


@pytest.mark.parametrize("shape", [(12, 30), (30, 12)])
def test_partial_correlations_matches_definition_on_wide_and_long_tables(shape):
    data, row_count = simulate_tree(*shape, 0)[0], shape[0]
    z, off_diagonal = stats.zscore(data.to_numpy(), ddof=1), ~np.eye(shape[1], dtype=bool)
    variances = (z[:, :, None] * z[:, None, :]).var(axis=0) * row_count**2 / (row_count - 1) ** 3
    correlations = data.corr().to_numpy()
    intensity = variances[off_diagonal].sum() / (correlations[off_diagonal] ** 2).sum()
    actual = association.partial_correlations(data)
    assert actual.attrs["shrinkage"] == pytest.approx(intensity)
    shrunk = np.where(off_diagonal, (1 - intensity) * correlations, 1)
    np.testing.assert_allclose(actual, compute_partials(np.linalg.inv(shrunk)), atol=1e-10)


def test_partial_correlations_rejects_singular_matrix():
    with pytest.raises(bn.InputError, match="higher shrinkage"):
        association.partial_correlations(simulate_tree(10, 20, 0)[0], shrinkage=0)


@pytest.mark.parametrize(
    "method",
    ["shrinkage_network", "graphical_lasso", "dependency_network", "first_order", "aracne"],
)
def test_association_methods_recover_tree_with_few_false_links(method):
    options = {"random_seed": 1, "permutations": 50} if method[0] in "sa" else {}
    data, links = simulate_tree(500, 20, 1)
    actual = get_links(getattr(association, method)(data, **options))
    assert links <= actual and len(actual - links) <= 3
    noise = to_gene_frame(np.random.default_rng(1).normal(size=(50, 30)))
    assert len(get_links(getattr(association, method)(noise, **options))) <= 2


def test_graphical_lasso_by_component_matches_full_solution():
    data = simulate_tree(100, 25, 2, slope=0.5)[0]
    network = association.graphical_lasso(data, penalty=0.45)
    expected = compute_partials(
        graphical_lasso(data.corr().to_numpy(), 0.45, tol=1e-8, enet_tol=1e-10)[1]
    )
    assert 5 < len(network.links) == np.count_nonzero(np.triu(expected, 1)) < 24
    for a, b, weight in network.links.to_numpy():
        assert weight == pytest.approx(expected[int(a[1:]), int(b[1:])], abs=1e-3)


def test_first_order_matches_pairwise_t_tests():
    data, max_p_values = simulate_tree(60, 7, 3)[0], {}
    for a, b in combinations(data, 2):
        p_values = [stats.pearsonr(data[a], data[b]).pvalue]
        for third in set(data) - {a, b}:
            r = compute_partials(np.linalg.inv(data[[a, b, third]].cov().to_numpy()))[0, 1]
            p_values.append(2 * stats.t.sf(abs(r) * np.sqrt(57 / (1 - r**2)), 57))
        max_p_values[a, b] = max(p_values)
    q_values = stats.false_discovery_control(list(max_p_values.values()))
    expected = {pair: q for pair, q in zip(max_p_values, q_values, strict=True) if q <= 0.05}
    links = association.first_order(data, "pearson").links.set_index(["source", "target"])
    assert expected and links["q_value"].to_dict() == pytest.approx(expected)


@pytest.mark.parametrize(("tolerance", "regulators"), [(0, None), (0.3, None), (0, ["g0", "g4"])])
def test_aracne_matches_brute_force(tolerance, regulators):
    data = simulate_tree(80, 9, 4, slope=1.5)[0]
    information, mediators = (
        association.similarity(data, "mutual_information"),
        set(regulators or data),
    )
    expected = {
        frozenset([a, b])
        for a, b in combinations(data, 2)
        if {a, b} & mediators
        and all(
            information[a][b] >= (1 - tolerance) * information[k][[a, b]].min()
            for k in mediators - {a, b}
        )
    }
    network = association.aracne(data, regulators, tolerance=tolerance, fdr=1, permutations=1)
    assert get_links(network) == expected


@pytest.mark.parametrize(
    "method", ["first_order", "aracne", "dependency_network", "graphical_lasso"]
)
def test_association_methods_link_duplicate_columns(method):
    data = simulate_tree(100, 5, 5)[0].assign(copy=lambda data: data["g0"])
    assert frozenset(["g0", "copy"]) in get_links(getattr(association, method)(data))


@pytest.mark.parametrize(("row_count", "column_count"), [(200, 14), (40, 60), (60, 4)])
def test_dependency_network_selects_best_set_on_lars_path(row_count, column_count):
    rng = np.random.default_rng(column_count)
    values = rng.normal(size=(row_count, 5)) @ rng.normal(
        size=(5, column_count)
    )  # so that slopes drop out too
    values = stats.zscore(values + 0.2 * rng.normal(size=values.shape))
    links = association.dependency_network(to_gene_frame(values)).links
    for child, response in enumerate(values.T):
        fits = []
        path = lars_path(values * (np.arange(column_count) != child), response, method="lasso")[2]
        between_knots = [path[:, 0], *(path[:, 1:] + path[:, :-1]).T[:20]]
        for selected in (np.flatnonzero(np.abs(step) > 1e-12) for step in between_knots):
            if len(selected) > 10:
                break
            slopes = np.linalg.lstsq(values[:, selected], response)[0]
            deviance = row_count * np.log(np.mean((response - values[:, selected] @ slopes) ** 2))
            penalty = len(selected) * np.log(row_count) + 2 * np.log(
                special.comb(column_count, len(selected))
            )
            fits.append(
                (deviance + penalty, {f"g{c}": s for c, s in zip(selected, slopes, strict=True)})
            )
        actual = links[links["target"] == f"g{child}"].set_index("source")["weight"].to_dict()
        assert actual == pytest.approx(min(fits, key=lambda fit: fit[0])[1])


def test_dependency_network_excludes_intervened_rows():
    data = to_gene_frame(np.random.default_rng(6).normal(size=(300, 3)))
    is_intervened = np.arange(300) < 200
    data["g1"] = np.where(is_intervened, -9, data["g0"] + 0.5 * data["g1"])
    data["target"] = np.where(is_intervened, "g1", "none")
    links = association.dependency_network(data, ["g0", "g2"], interventions="target").links
    assert links[["source", "target"]].to_numpy().tolist() == [["g0", "g1"]]
    assert links["weight"][0] == pytest.approx(
        data["g0"][~is_intervened].corr(data["g1"][~is_intervened])
    )
