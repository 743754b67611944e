import numpy as np
import pandas as pd
import pytest

import bnppl as bn
from tests.linear_model import FIXED_LINEAR
from tests.ordinary_data import (
    SCENARIOS,
    compute_link,
    compute_probabilities,
    draw_events,
    simulate_herd_study,
)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_default_posterior_holds_on_ordinary_data(scenario):
    assert sum(scenario(np.random.default_rng(seed)) for seed in range(8)) <= 1


def test_local_score_does_not_depend_on_column_order_or_units():
    data = simulate_herd_study(np.random.default_rng(1), 0.0)[0].drop(columns="farm")
    changed = data[data.columns[::-1]].assign(normal_6=data["normal_6"] * 1000 + 5)
    parents = ["normal_6", "count_0", "binary_3"]
    expected = bn.Model(data).local_score("flat_7", parents)
    assert bn.Model(changed).local_score("flat_7", parents) == pytest.approx(expected, abs=1e-3)


def test_local_score_does_not_depend_on_column_order_when_terms_exceed_their_limit():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(24, 5)), columns=list("abcdy"))
    data["y"] = data["a"] ** 2 + data["b"] + 0.2 * data["y"]
    expected, reversed_score = (
        bn.Model(table, tiers=[list("abcd"), ["y"]]).local_score("y", list("abcd"))
        for table in (data, data.iloc[:, ::-1])
    )
    assert reversed_score == pytest.approx(expected, abs=1e-3)


def test_exact_edge_probabilities_hold_for_overdispersed_events():
    rng = np.random.default_rng(0)
    trials, causes = rng.integers(20, 60, 500), rng.normal(size=(4, 500))
    risks = 1 / (1 + np.exp(1 - 0.4 * causes[0] - rng.normal(size=500)))
    columns = dict(zip("abcd", causes, strict=True), y=rng.binomial(trials, risks), n=trials)
    probabilities = compute_probabilities(columns, trials={"y": "n"})
    links = probabilities.loc["y"] + probabilities["y"]
    assert links["a"] > 0.99
    assert links[["b", "c", "d"]].max() < 0.5


def test_adjusted_covariate_gets_a_smooth():
    rng = np.random.default_rng(0)
    age = rng.normal(size=400)
    a, b = rng.normal(age**2, 1, (2, 400))
    columns = {"age": age, "a": a, "b": b}
    assert (
        compute_link(columns, adjust="age")
        < 0.5
        < compute_link(columns, adjust="age", **FIXED_LINEAR)
    )


def test_group_level_cause_gets_no_direct_edge_through_a_mediator():
    rng = np.random.default_rng(0)
    farm = np.arange(100).repeat(5)
    size = rng.normal(size=100)[farm]
    mediator = rng.normal(size + 0.3 * rng.normal(size=100)[farm])
    outcome = rng.normal(mediator + 0.3 * rng.normal(size=100)[farm])
    columns = {"a": size, "mediator": mediator, "b": outcome, "farm": farm}
    assert compute_link(columns, group="farm") < 0.3


def test_steep_effect_leaves_no_link_to_a_proxy():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    assert compute_link({"x": x, "a": draw_events(rng, 12 * x), "b": rng.normal(x, 0.5)}) < 0.5


@pytest.mark.parametrize(("slope", "parent_count"), [(0.15, 1), (0.15, 3), (0.55, 1)])
def test_learn_priors_follows_slopes_and_density(slope, parent_count):
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(3000, 15))
    weights = slope * sum(np.roll(np.eye(15), shift, axis=0) for shift in range(parent_count))
    effects = causes @ weights + np.sqrt(1 - parent_count * slope**2) * rng.normal(size=(3000, 15))
    data = pd.DataFrame(np.hstack([causes, effects])).add_prefix("x")
    learned = bn.Model(data, max_parents=1).spec.network_score.learned
    assert slope < learned.slope < 1.8 * slope
    # A normal distribution of slopes has mass near zero, so it implies a few undetected links.
    assert 1 < learned.density / (15 * parent_count / 435) < 1.6


def test_sample_with_missing_values_keeps_a_curve_and_leaves_its_direction_open():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 600)
    y = rng.normal(x**2, 0.5)
    data = pd.DataFrame({"x": x, "y": y, "z": rng.normal(y)})
    idata = bn.sample(bn.Model(data.mask(rng.random(data.shape) < 0.15)), random_seed=0)
    # Three DAGs are equivalent to the chain, and two of them have each edge leaving y.
    expected = compute_probabilities(data).to_numpy()
    assert expected[1, 0] == pytest.approx(2 / 3, abs=0.05)
    assert bn.edge_probabilities(idata).to_numpy() == pytest.approx(expected, abs=0.1)
    imputed = bn.imputed_tables(idata)[0]
    assert np.corrcoef(imputed["x"] ** 2, imputed["y"])[0, 1] > 0.85


def test_nuts_evidence_confirms_a_score_with_terms():
    rng = np.random.default_rng(0)
    x, sex = rng.normal(size=200), rng.integers(2, size=200)
    data = pd.DataFrame({"x": x, "sex": sex, "y": draw_events(rng, x**2 - 1 + 2 * x * sex)})
    model = bn.Model(data)
    difference = bn.nuts_evidence(model, "y", ["x", "sex"]).log_evidence
    assert 0 < abs(difference - model.local_score("y", ["x", "sex"])) < 0.2


def test_typing_error_in_a_group_level_column_keeps_its_link():
    rng = np.random.default_rng(0)
    farm = np.arange(40).repeat(10)
    size = rng.normal(100, 10, 40)[farm]
    gain = rng.normal(size / 10 + 0.5 * rng.normal(size=40)[farm])
    size[0] *= 10
    assert compute_link({"a": size, "b": gain, "farm": farm}, group="farm") > 0.9


def test_singleton_groups_give_evidence_for_a_link():
    rng = np.random.default_rng(0)
    a, farm = rng.normal(size=300), np.append(np.arange(290), np.arange(10))
    assert compute_link({"a": a, "b": rng.normal(0.8 * a), "farm": farm}, group="farm") > 0.9
