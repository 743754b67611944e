"""Steps that run one combination of features through every call, and check each result."""

import warnings
from contextlib import contextmanager
from functools import partial

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import bnppl as bn
from bnppl.results.metadata import model_of
from tests.crossed_cases import (
    CATEGORICAL_FAMILIES,
    CUSTOM_FAMILIES,
    is_supported,
    make_model,
    simulate_case,
)

RUN_OPTIONS = {"random_seed": 1, "progressbar": False}
_FEATURE_COLUMNS = {
    "groups": ["farm", "pen", "batch"],
    "interventions": ["experiment"],
    "constraint": ["age"],
}


class CaseRun:
    """A case, and the results of its completed steps."""

    def __init__(self, case, output_directory):
        self.case, self.output_directory, self.treatment = (
            case,
            output_directory,
            case.get_parent_name("x"),
        )
        self.data, self.settings = simulate_case(case)
        self.custom_families = (
            {"y": CUSTOM_FAMILIES[case.family]} if case.family in CUSTOM_FAMILIES else None
        )


@contextmanager
def raise_on_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        # The runs here are far too short to converge.
        warnings.simplefilter("ignore", bn.ConvergenceWarning)
        yield


def list_steps(case):
    if not is_supported(case):
        return [check_rejection]
    return [
        check_model,
        check_settings_affect_score,
        check_sample,
        check_search,
        check_fit,
        check_effects,
        check_simulate,
        check_causal_effect,
        check_bootstrap,
        check_save_and_load,
        check_report,
    ]


def check_rejection(run):
    with pytest.raises(bn.InputError):
        make_model(run.data, run.settings)


def check_model(run):
    run.model = model = make_model(run.data, run.settings)
    assert bool(model.holes) == (run.case.missing == "impute")
    assert bool(model.settings()["dropped_rows"]) or run.case.missing != "drop"
    assert "y" in repr(model)


def check_settings_affect_score(run):
    """Check that omitting any setting changes the scores."""
    complete_case = run.settings | {"missing": {"missing": "drop"}}

    def compute_score(data, settings):
        return make_model(data, settings).local_score("y", [run.treatment])

    model = make_model(run.data, complete_case) if run.model.holes else run.model
    reference = model.local_score("y", [run.treatment])
    assert reference > model.local_score("y") + 2
    if run.custom_families:
        return  # each additional model would be recompiled
    for feature, columns in _FEATURE_COLUMNS.items():
        if len(used := run.data.columns.intersection(columns)):
            ablated = compute_score(run.data.drop(columns=used), complete_case | {feature: {}})
            assert ablated != pytest.approx(reference), feature
    if run.case.score != "laplace":
        assert compute_score(run.data, complete_case | {"score": {}}) != pytest.approx(reference)


def check_constraints(run, edges):
    """`edges` has dims (draw, parent, child). Rules are restated here, not read from a model."""
    case, nodes, get_parent_name = run.case, run.model.nodes, run.case.get_parent_name
    frequencies = pd.DataFrame(edges.mean(axis=0), nodes, nodes)
    forbidden = {
        "ban": [(get_parent_name("z"), "y"), (get_parent_name("y"), "x")],
        "tiers": [("z", "y"), ("y", "x"), ("z", "x"), ("y", "w")],
        "candidates": [
            (get_parent_name("z"), "y"),
            (get_parent_name("y"), "x"),
            (get_parent_name("z"), "x"),
        ],
        "matrix": [(get_parent_name("z"), "y")],
    }.get(case.constraint, [])
    if case.groups == "farm_level":
        forbidden += [(node, "w") for node in nodes]
    if case.time == "dynamic":
        forbidden += [(node, lag) for node in nodes for lag in nodes if lag.endswith("]")]
    assert not [edge for edge in forbidden if frequencies.loc[edge]]
    if case.constraint in ("retain", "matrix"):
        assert frequencies.loc[get_parent_name("y"), "z"] == 1
    assert edges.sum(axis=1).max() <= 2
    assert not np.linalg.matrix_power(edges.astype(float), len(nodes)).any()
    assert frequencies.loc[run.treatment, "y"] + frequencies.loc["y", run.treatment] > 0.6


def check_draws(run, idata):
    check_constraints(run, np.concatenate(idata["posterior"]["edge"].values))
    assert np.isfinite(idata["sample_stats"]["lp"]).all()


def check_support(run, table):
    """Check that simulated or imputed data lie in the support of the observed data."""
    y, observed = table["y"], run.data["y"].dropna()
    assert not table[["x", "w", "z", "y"]].isna().any().any()
    assert set(table["x"]) <= {"no", "yes"} or run.data["x"].dtype == float
    if run.case.family.startswith((*CATEGORICAL_FAMILIES, "diagnostic")):
        assert set(y) <= set(observed)
    else:
        assert run.model.families["y"].support.contains(y.to_numpy(float)).all()
    if run.case.family == "binomial":
        assert (y <= table["side"]).all()
    if run.case.groups == "farm_level":
        assert (table.groupby("farm")["w"].nunique() == 1).all()


def check_sample(run):
    run.idata = bn.sample(run.model, 16, chains=2, **RUN_OPTIONS)
    check_draws(run, run.idata)
    summary = bn.edge_summary(run.idata)
    assert ("between_group" in summary) == (run.case.groups != "none" and run.case.time == "static")
    if run.model.holes:
        check_support(run, bn.imputed_tables(run.idata)[-1])


def check_search(run):
    dag = bn.search(run.model, **RUN_OPTIONS)
    check_constraints(run, nx.to_numpy_array(dag, run.model.nodes)[None])
    assert dag.graph["optimal"] != bool(run.model.holes)
    if not run.model.holes:
        assert dag.graph["log_evidence"] == pytest.approx(run.model.score(dag), abs=0.05)
        best = dag.graph["log_evidence"] + dag.graph["log_prior"]
        assert best >= run.idata["sample_stats"]["lp"].max() - 1e-4


def check_fit(run):
    run.dag = [(run.treatment, "y"), (run.case.get_parent_name("y"), "z")]
    run.fit = bn.fit(run.model, run.dag, "laplace", draws=40, chains=2, **RUN_OPTIONS)
    assert all(np.isfinite(values).all() for values in run.fit["posterior"].data_vars.values())


def check_effects(run):
    for result in (run.fit, run.idata):
        if result is run.idata and bn.edge_probabilities(result).loc[run.treatment, "y"] == 0:
            continue
        table = bn.effects(result)
        child, term = (table.index.get_level_values(name) for name in ("child", "term"))
        row = table[child.str.startswith("y") & (term == run.treatment)].iloc[0]
        null_value = 0 if "difference" in row["measure"] or run.custom_families else 1
        assert null_value < row["lower"] < row["estimate"] < row["upper"], row


def check_simulate(run):
    table = bn.simulate(run.fit, 200, random_seed=1)
    assert len(table) == 200
    assert list(table) == list(run.model.data)
    check_support(run, table)
    low, high = (
        bn.simulate(run.fit, do={run.treatment: value}, random_seed=1)["y"].astype(float)
        for value in ((-1, 1) if run.data["x"].dtype == float else ("no", "yes"))
    )
    if run.case.family == "categorical":
        low, high = low == 1, high == 1
    assert np.sign(np.subtract.outer(high.to_numpy(float), low.to_numpy(float))).mean() > 0.25


def check_causal_effect(run):
    for result in (run.fit, run.idata):
        posterior = bn.causal_effect(result, run.treatment, "y", draws=16, **RUN_OPTIONS)[
            "posterior"
        ]
        has_path = posterior["no_path"].values.ravel() == 0
        difference = posterior["difference"].values.reshape(len(has_path), -1)
        # Of several levels, the cause favours a categorical's second and an ordinal's last.
        difference = difference[:, 1 if run.case.family == "categorical" else -1]
        assert np.isfinite(difference).all()
        assert (difference[~has_path] == 0).all()
        assert has_path.all() or result is run.idata
        assert not has_path.any() or np.median(difference[has_path]) > 0


def check_bootstrap(run):
    for kind in ("parametric", ("nonparametric", "leave_out")[len(str(run.case)) % 2]):
        replicate = partial(bn.bootstrap, run.model, run.dag, kind=kind, **RUN_OPTIONS)
        if (kind, run.case.groups) == ("nonparametric", "crossed"):
            with pytest.raises(bn.InputError, match="cross"):
                replicate(1)
            continue
        idata = replicate(1)
        # One replicate may miss the link, but most must find it.
        link_probability = bn.edge_summary(idata)["link_probability"][run.treatment, "y"]
        check_draws(run, idata if link_probability else replicate(12))


def check_save_and_load(run):
    def save_and_load(result):
        bn.save(result, run.output_directory / "result.nc")
        return bn.load(run.output_directory / "result.nc", families=run.custom_families)

    run.loaded = save_and_load(run.idata)
    pd.testing.assert_frame_equal(bn.edge_summary(run.loaded), bn.edge_summary(run.idata))
    model = model_of(run.loaded)
    assert type(model) is type(run.model)
    assert model.holes == run.model.holes
    np.testing.assert_array_equal(model.constraints.allowed, run.model.constraints.allowed)
    if not model.holes:
        assert model.score(run.dag) == pytest.approx(run.model.score(run.dag))
    pd.testing.assert_frame_equal(bn.effects(save_and_load(run.fit)), bn.effects(run.fit))


def check_report(run):
    html = bn.report(run.loaded, run.output_directory / "report.html").read_text()
    assert run.treatment in html
    assert run.model.families["y"].name.split("_")[0].lower() in html.lower()
