import math

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from sklearn.metrics import mutual_info_score

import bnppl as bn
from bnppl.families.registry import FAMILIES
from tests.linear_model import LINEAR
from tests.shared_data import load_reference_model

FLAT_PRIORS = bn.Priors(slope=1e4, intercept=1e4)
HERD = bn.example()


def test_link_strengths_and_graph_metrics_match_paper():
    model = load_reference_model("adg")
    dag = bn.search(model)
    assert bn.graph_metrics(dag)["mean_markov_blanket"] == 3.25
    # The paper's figure is that of the graph with its edges reversed.
    assert bn.graph_metrics(dag.reverse())["mean_markov_blanket"] == 3.75
    assert np.mean([degree for _, degree in dag.degree]) == 2.5
    assert bn.link_strengths(model, dag)["share"]["eggs", "livdam"].round(4) == 0.0405


def test_entropy_and_mutual_information_match_scipy_and_sklearn():
    expected = stats.entropy(HERD[["breed", "sex"]].value_counts(), base=2)
    assert bn.entropy(HERD, ["breed", "sex"]) == pytest.approx(expected)
    bins = pd.cut(HERD["haptoglobin"], 5).cat.codes
    actual = bn.mutual_information(HERD, "haptoglobin", "cough", bins=5, base=math.e)
    assert actual == pytest.approx(mutual_info_score(bins, HERD["cough"]))
    within = [len(p) * mutual_info_score(p["sex"], p["cough"]) for _, p in HERD.groupby("breed")]
    actual = bn.link_strengths(HERD, [("sex", "cough"), ("breed", "cough")], base=math.e)
    assert actual["strength"]["sex", "cough"] == pytest.approx(sum(within) / len(HERD))


def test_link_strengths_permutation_null_explains_only_false_link():
    table = bn.link_strengths(HERD, [("age", "sex"), ("pneumonia", "cough")])
    ratio = table["share"] / table["share_by_chance"]
    assert ratio["age", "sex"] < 2.5 < ratio["pneumonia", "cough"]


def test_link_strengths_drops_and_entropy_rejects_missing_values():
    data = HERD.assign(cough=HERD["cough"].mask(HERD.index < 7))
    assert bn.link_strengths(data, [("sex", "cough")])["rows"].tolist() == [393]
    with pytest.raises(bn.InputError, match="'cough' has 7 missing"):
        bn.entropy(data, "cough")


@pytest.mark.parametrize(
    ("name", "family"),
    [("poisson", sm.families.Poisson()), ("bernoulli", sm.families.Binomial())],
)
def test_row_contributions_matches_statsmodels(name, family):
    data = HERD[["age", "breed"]].assign(y=HERD["worms"].clip(upper=1 if name[0] == "b" else 99))
    model = bn.Model(data, {"y": name}, priors=FLAT_PRIORS)
    rows = bn.row_contributions(model, [("age", "y"), ("breed", "y")])
    fitted = smf.glm("y ~ age + breed", data, family=family).fit()
    assert rows["leverage", "y"].tolist() == pytest.approx(fitted.get_hat_matrix_diag(), 1e-4)
    expected = family.loglike_obs(data["y"].to_numpy(), fitted.mu)
    assert rows["log_likelihood", "y"].tolist() == pytest.approx(expected, abs=1e-4)
    assert rows["score", "y"].sum() == pytest.approx(
        model.replace(**LINEAR).local_score("y", ["age", "breed"])
    )


def test_row_contributions_leverage_counts_all_categorical_coefficients():
    rows = bn.row_contributions(
        bn.Model(HERD[["age", "breed"]], priors=FLAT_PRIORS), [("age", "breed")]
    )
    assert rows["leverage", "breed"].sum() == pytest.approx(4)


def test_row_contributions_leverage_matches_mixed_model_hat_matrix():
    model = bn.Model(HERD[["farm", "housing", "age", "gain"]], group="farm", priors=FLAT_PRIORS)
    rows = bn.row_contributions(model, [("age", "gain")])
    mixed = smf.mixedlm("gain ~ age", HERD, groups="farm").fit()
    columns = np.column_stack([np.ones(400), HERD["age"], pd.get_dummies(HERD["farm"])])
    ridge = np.diag([0, 0, *[mixed.scale / mixed.cov_re.iloc[0, 0]] * 20])
    hat = np.diag(columns @ np.linalg.solve(columns.T @ columns + ridge, columns.T))
    assert rows["leverage", "gain"].tolist() == pytest.approx(hat, 0.02)
    assert rows["score", "housing"].count() == 20


def test_generate_uses_specified_coefficients():
    slopes = {("x", "sick"): 1.2, ("pen", "worms"): [0.5, -0.4], ("worms", "gain"): -2}
    data = bn.generate(
        nx.DiGraph(list(slopes)),
        20_000,
        {"sick": "bernoulli", "pen": "categorical", "worms": "poisson"},
        coefficients=slopes,
        intercepts={"worms": 1},
        parameters={"gain": {"sigma": 3}},
        random_seed=1,
    )
    gain = smf.ols("gain ~ np.log1p(worms)", data).fit()
    assert [*gain.params, gain.scale**0.5] == pytest.approx([0, -2, 3], abs=0.15)
    worms = smf.poisson("worms ~ pen", data).fit(disp=0)
    assert worms.params.tolist() == pytest.approx([1, 0.5, -0.4], abs=0.04)
    assert smf.logit("sick ~ x", data).fit(disp=0).params["x"] == pytest.approx(1.2, abs=0.06)


def test_generate_uses_specified_group_sd():
    dag = nx.empty_graph(["a", "b"], nx.DiGraph)
    data = bn.generate(dag, 40_000, groups=400, group_sd={"a": 2}, random_seed=1)
    assert data.groupby("farm").mean().std().tolist() == pytest.approx([2, 0.1], rel=0.12)


@pytest.mark.parametrize("family", FAMILIES)
def test_generate_supports_every_family_as_child_and_parent(family):
    dag = nx.DiGraph([("a", "b"), ("b", "c")])
    data = bn.generate(dag, 2000, {"b": family}, random_seed=2)
    links = bn.link_strengths(data, dag, bins=4)
    assert (links["share"] > 3 * links["share_by_chance"]).all()
    assert (
        FAMILIES[family].max_levels or FAMILIES[family].support.contains(data["b"].to_numpy()).all()
    )
    assert data.equals(bn.generate(dag, 2000, {"b": family}, random_seed=2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coefficients": {("b", "a"): 1}}, "not a \\(parent, child\\)"),
        ({"coefficients": {("a", "b"): [1, 2]}}, "one number"),
        ({"parameters": {"a": {"sigma": -1}}}, "above 0"),
        ({"group_sd": 1}, "without groups"),
        ({"levels": {"a": 3}}, "3 labels"),
        ({"families": {"b": "poisson"}, "coefficients": {("a", "b"): 99}}, "overflow"),
    ],
)
def test_generate_rejects_invalid_arguments(options, message):
    with pytest.raises(bn.InputError, match=message):
        bn.generate(nx.DiGraph([("a", "b")]), random_seed=1, **options)


def test_generate_applies_group_sd_to_every_pair_of_levels():
    dag = nx.empty_graph(["pen"], nx.DiGraph)
    data = bn.generate(dag, 500_000, {"pen": "categorical"}, groups=1000, random_seed=1)
    log_counts = np.log(data.value_counts().unstack().to_numpy())
    log_odds = log_counts - np.roll(log_counts, 1, axis=1)
    assert log_odds.std(axis=0) == pytest.approx(0.5, abs=0.05)
