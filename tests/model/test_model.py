import json
import os
import pickle
import subprocess
import sys
from itertools import combinations
from math import comb, log

import networkx as nx
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bnppl as bn
from bnppl.graphs.formula import parse_edges
from tests.family_cases import build_family_model
from tests.integrals import compute_row_log_densities
from tests.linear_model import FIXED_LINEAR, LINEAR

DATA = bn.example(6, 10)
SMALL_DATA = DATA[["sex", "age", "cough", "gain"]]


def get_parent_sets(model, child):
    return set(model.score_table().to_frame().query("child == @child")["parents"])


def test_score_table_respects_constraints():
    model = bn.Model(
        SMALL_DATA,
        tiers=[["sex"], ["age"]],
        ban="~cough|gain",
        retain=[("age", "gain")],
        max_parents=2,
    )
    assert get_parent_sets(model, "sex") == {()}
    assert get_parent_sets(model, "age") == {(), ("sex",)}
    assert get_parent_sets(model, "cough") == {(), ("sex",), ("age",), ("sex", "age")}
    assert get_parent_sets(model, "gain") == {("age",), ("sex", "age"), ("age", "cough")}


def test_score_table_respects_per_node_limits_and_candidates():
    model = bn.Model(SMALL_DATA, max_parents={"sex": 0, "age": 1}, candidates={"gain": ["cough"]})
    assert [len(get_parent_sets(model, node)) for node in model.nodes] == [1, 4, 8, 2]


def test_score_table_applies_graph_prior():
    frame = bn.Model(SMALL_DATA, graph_prior="size").score_table().to_frame()
    expected = [-log(comb(3, len(parents))) for parents in frame["parents"]]
    np.testing.assert_allclose(frame["log_prior"], expected)
    assert not bn.Model(SMALL_DATA, graph_prior="uniform").score_table().log_prior.any()
    probabilities = pd.DataFrame(0.2, SMALL_DATA.columns[::-1], SMALL_DATA.columns)
    probabilities.loc["age", "gain"], probabilities.loc["sex", "gain"] = 1, 0
    frame = (
        bn.Model(SMALL_DATA, graph_prior=probabilities)
        .score_table()
        .to_frame()
        .query("child == 'gain'")
    )
    actual = dict(zip(frame["parents"], np.exp(frame["log_prior"]), strict=True))
    assert actual == pytest.approx({("age",): 0.8, ("age", "cough"): 0.2})


def test_model_limits_parents_only_if_rows_are_few():
    rng = np.random.default_rng(0)
    limits = [
        bn.Model(
            pd.DataFrame(rng.random((row_count, column_count)) < 0.5)
        ).constraints.max_parents.max()
        for row_count, column_count in [(400, 6), (400, 18), (40, 18)]
    ]
    assert limits == [5, 17, 4]


def test_model_repr_shows_inferred_settings():
    model = bn.Model(DATA.rename(columns={"age": "<b>age</b>"}), group="farm")
    for expected_text in (
        "negative_binomial",
        "log1p",
        "event yes, against no",
        "max_parents",
        "6 groups",
    ):
        assert expected_text in str(model)
    assert "<b>age" not in model._repr_html_()


def test_model_is_immutable():
    data, tiers = SMALL_DATA.copy(), [["sex"]]
    model = bn.Model(data, tiers=tiers)
    data.loc[0, "gain"] = 10**6
    tiers[0].append("age")
    assert model.local_score("gain") == bn.Model(SMALL_DATA).local_score("gain")
    assert model.settings()["tiers"] == [["sex"]]
    with pytest.raises(AttributeError):
        model.nodes = []


def test_model_round_trips_through_settings_and_pickle():
    model = bn.Model(
        DATA,
        {"worms": "poisson", "cough": bn.diagnostic_test(0.9, 0.95)},
        group="farm",
        group_nodes=["gain"],
        exclude="breed",
        adjust="sex",
        transforms={"age": "log"},
        ban=nx.DiGraph([("gain", "age")]),
        priors=bn.Priors(slope=1),
        max_parents=1,
    )
    table = model.score_table().to_frame()
    rebuilt = bn.Model.from_settings(model.data, json.loads(json.dumps(model.settings())))
    for restored in (rebuilt, pickle.loads(pickle.dumps(model))):
        pd.testing.assert_frame_equal(restored.score_table().to_frame(), table)


@pytest.mark.parametrize("family", ["lognormal", "categorical", "ordinal", "poisson", "weibull"])
def test_to_pymc_matches_scored_density(family):
    model = build_family_model(family, 40, group_count=5)
    pymc_model = model.to_pymc([("dose", "y"), ("breed", "y"), ("y", "male")])
    assert [rv.name for rv in pymc_model.observed_RVs] == ["dose", "breed", "y", "male"]
    rng = np.random.default_rng(0)
    point = {
        name: rng.normal(0, 0.5, value.shape) for name, value in pymc_model.initial_point().items()
    }
    density = pymc_model.compile_fn(
        pymc_model.logp([pymc_model["y"]]),
        inputs=pymc_model.value_vars,
        on_unused_input="ignore",
        mode="FAST_COMPILE",
    )
    parameters = {
        name.removeprefix("y|"): value for name, value in point.items() if name.startswith("y|")
    }
    effects = np.exp(parameters.pop("farm_sd_log__")) * parameters.pop("farm_z")[model.data["farm"]]
    eta = (
        parameters.pop("intercept")
        + model.design.matrix[[1, 3, 4]].T @ parameters.pop("slopes")
        + effects
    )
    auxiliary_parameters = np.concatenate([np.empty(0), *map(np.ravel, parameters.values())])
    expected = compute_row_log_densities(
        model.design, 3, auxiliary_parameters, eta.reshape(1, 40, -1)
    ).sum()
    assert density(point) == pytest.approx(expected)


def test_to_pymc_propagates_do_to_child():
    pymc_model = bn.Model(SMALL_DATA).to_pymc([("age", "gain")])
    fixed = {"gain|intercept": 0.0, "gain|slopes": np.ones(1), "gain|sigma": 1e-9}
    ages = np.full(len(SMALL_DATA), SMALL_DATA["age"].mean() + SMALL_DATA["age"].std())
    gain = pm.draw(pm.do(pymc_model, fixed | {"age": ages})["gain"], mode="FAST_COMPILE")
    np.testing.assert_allclose(gain, SMALL_DATA["gain"].mean() + SMALL_DATA["gain"].std())


def test_local_score_applies_hard_and_soft_interventions():
    data = SMALL_DATA.assign(set=np.where(np.arange(60) < 20, "age; cough", "none"))
    unscaled = LINEAR | {"priors": bn.Priors(autoscale=False)}
    model = bn.Model(data, interventions="set", soft="cough", **unscaled)
    observational = bn.Model(SMALL_DATA[20:], **unscaled)
    shifted = bn.Model(SMALL_DATA.assign(shift=np.arange(60) < 20), **unscaled)
    assert model.local_score("age", ["sex"]) == pytest.approx(
        observational.local_score("age", ["sex"])
    )
    assert model.local_score("cough", ["age"]) == pytest.approx(
        shifted.local_score("cough", ["age", "shift"])
    )
    assert model.local_score("gain", ["age"]) == pytest.approx(shifted.local_score("gain", ["age"]))


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        ({}, {"exclude": ["gian"]}, "Unknown column 'gian'.*Did you mean 'gain'"),
        ({}, {"families": {"age": "gausian"}}, "Did you mean 'gaussian'"),
        ({}, {"families": {"sex": "poisson"}}, "'sex' contains the category 'female'"),
        ({"x": -1.5 * np.arange(60)}, {"families": {"x": "poisson"}}, r"'x' contains -1\.5"),
        ({"x": np.arange(60) % 3}, {"families": {"x": "bernoulli"}}, "'x' contains 3 values"),
        ({"x": ["lo", "mid", "hi"] * 20}, {"families": {"x": "ordinal"}}, "are unordered"),
        ({"x": 7}, {}, "'x' is constant.*exclude"),
        ({"x": np.arange(60.0) / 7}, {"transforms": {"x": "log"}}, "'x' holds 0"),
        ({}, {"ban": "~age|sex", "retain": "~age|sex"}, "retained, but it is banned"),
        ({}, {"retain": "~age|gain + gain|age"}, "cycle"),
        ({}, {"retain": [("gain", "sex")], "tiers": [["sex"]]}, "earlier tier"),
        ({}, {"retain": "~gain|age:sex", "max_parents": 1}, "2 retained parents"),
        ({}, {"ban": ("age", "sex")}, "not an edge"),
        ({}, {"tiers": ["sex", "age"]}, "as a list"),
        ({}, {"max_parents": 1.5}, "integer"),
        ({}, {"score": "bdeu", "adjust": "sex"}, "discrete|adjust"),
        ({}, {"adjust": "sex", "exclude": "sex"}, "in both"),
        ({}, {"group_nodes": ["age"]}, "without group"),
        ({"farm": "a"}, {"group": "farm"}, "single group"),
        ({"farm": np.arange(60)}, {"group": "farm"}, "every row"),
        ({"farm": [None, 1, 2] * 20}, {"group": "farm"}, "missing in 20"),
        ({"farm": [1, 2] * 30}, {"group": "farm", "levels": {"age": "farm"}}, "varies within"),
        ({"a": [1, 2] * 30, "b": [5, 3] * 30}, {"group": ["a", "b"]}, "same groups"),
        ({"n": 5}, {"trials": {"age": "n"}}, "'n' holds 5"),
        ({"t": 0}, {"offsets": {"age": "t"}}, "'t' holds 0"),
        ({"c": [1, 2] * 30}, {"censored": {"age": "c"}}, "'c' holds 2"),
        ({"t": 1}, {"offsets": {"age": "t"}, "families": {"age": "gaussian"}}, "takes no such"),
        ({}, {"families": {"age": "normal"}}, "Write 'gaussian'"),
        ({}, {"families": {"age": "binomial"}}, "needs trials.*'bernoulli'"),
        ({}, {"ban": 5}, "5, which is not an edge"),
        ({}, {"candidates": ["age"]}, "{node: its possible parents}"),
        ({}, {"candidates": {"age": None}}, "Unknown node None in candidates"),
        ({}, {"tiers": [["sex"], 3]}, "each tier as a list"),
        ({}, {"graph_prior": pd.DataFrame(0.5, ["age"] * 2, ["sex"])}, "lists 'age' twice"),
        ({"set": "aeg"}, {"interventions": "set"}, "Did you mean 'age'"),
    ],
)
def test_model_rejects_invalid_input(changes, arguments, message):
    with pytest.raises(bn.InputError, match=message):
        bn.Model(SMALL_DATA.assign(**changes), **arguments)


def test_simulate_matches_observed_censoring_rate():
    model = build_family_model("weibull", 2000)
    fitted = bn.fit(model, [("dose", "y")], "laplace", draws=10, random_seed=0)
    simulated = bn.simulate(fitted, random_seed=0)
    assert simulated["side"].mean() == pytest.approx(model.data["side"].mean(), abs=0.04)


def test_scoring_functions_reject_invalid_argument_types():
    model = bn.Model(SMALL_DATA)
    for call, message in [
        (lambda: model.local_score("age", 3), "Unknown node 3"),
        (lambda: bn.compare_families(SMALL_DATA, "age"), "Expected a Model, not a DataFrame"),
        (lambda: bn.nuts_evidence(SMALL_DATA, "age"), "Expected a Model, not a DataFrame"),
        (lambda: bn.compare_families(model, "age", families=[]), "families is empty"),
        (lambda: bn.ScoreTable.from_frame(3), "Pass a DataFrame"),
    ]:
        with pytest.raises(bn.InputError, match=message):
            call()


def test_replace_preserves_dropped_row_count():
    data = SMALL_DATA.assign(age=SMALL_DATA["age"].where(SMALL_DATA.index >= 7))
    model = bn.Model(data, missing="drop").replace(max_parents=1)
    assert "Dropped 7 of 60 rows" in repr(model)


def test_score_table_rejects_too_many_parent_sets():
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 60)))
    with pytest.raises(bn.InputError, match=r"parent sets.*max_parents=3"):
        bn.Model(wide, max_parents=10).score_table()


NAMES = st.text(
    st.characters(exclude_characters="`", exclude_categories=["Cs"]), min_size=1, max_size=6
)


@settings(derandomize=True, max_examples=60, database=None)
@given(st.lists(NAMES, min_size=2, max_size=5, unique=True), st.randoms())
def test_parse_edges_round_trips_formula(names, random):
    edges = random.sample(list(combinations(names, 2)), k=len(names) - 1)
    formula = "~" + " + ".join(f"`{child}` | `{parent}`" for parent, child in edges)
    assert parse_edges(formula, names, where="ban") == edges


@settings(derandomize=True, max_examples=200, database=None)
@given(st.text("ab.|:+~` "))
def test_parse_edges_parses_or_rejects_any_formula(formula):
    try:
        edges = parse_edges(formula, ["a", "b"], where="ban")
    except bn.InputError as error:
        assert "ban" in str(error)
    else:
        assert {*edge for edge in edges} <= {"a", "b"}


def test_sample_is_independent_of_thread_count():
    code = (
        "import bnppl as bn, zlib\n"
        "model = bn.Model(bn.example(4, 10), exclude='farm', max_parents=2)\n"
        "idata = bn.sample(model, method='mcmc', random_seed=3)\n"
        "digest = zlib.crc32(idata['posterior']['edge'].values.tobytes())\n"
    )
    namespace = {}
    exec(code, namespace)  # noqa: S102
    environment = os.environ | {"NUMBA_NUM_THREADS": "1"}
    subprocess_output = subprocess.check_output(
        [sys.executable, "-c", f"{code}print(digest)"], env=environment
    )
    assert int(subprocess_output) == namespace["digest"]


@pytest.mark.parametrize(
    ("columns", "options"),
    [(["age", "gain"], {"max_parents": 0}), (["age", "gain"], {"ban": "~.|."}), (["gain"], {})],
)
def test_sample_returns_empty_dags_if_grouped_model_allows_no_edge(columns, options):
    model = bn.Model(bn.example()[["farm", *columns]], group="farm", **options)
    posterior = bn.sample(model, draws=20, random_seed=1)["posterior"]
    assert posterior["edge"].shape[1:] == (20, len(columns), len(columns))
    assert not posterior["edge"].any()


def test_compare_families_uses_plain_evidence_under_default_settings():
    table = bn.compare_families(bn.Model(SMALL_DATA), "gain", ["age"])
    for family in ("gaussian", "lognormal"):
        expected = bn.Model(SMALL_DATA, {"gain": family}, **FIXED_LINEAR).local_score(
            "gain", ["age"]
        )
        assert table.loc[family, "log_evidence"] == pytest.approx(expected)
