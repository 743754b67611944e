"""Combinations of features, and for each a small study in which the cause `x` raises `y`."""

from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm

import bnppl as bn
from tests.family_cases import ALL_FAMILIES, simulate_response

SUBJECT_COUNT, VISIT_COUNT, FARM_COUNT = 20, 5, 10
ROW_COUNT = SUBJECT_COUNT * VISIT_COUNT
CATEGORICAL_SCORES = ("bdeu", "bds", "k2", "bic-table")
GAUSSIAN_SCORES = ("bge", "bic-g")
CONJUGATE_SCORES = (*CATEGORICAL_SCORES, *GAUSSIAN_SCORES, "bic-cg")
CATEGORICAL_FAMILIES = ("bernoulli", "categorical", "ordinal")


def build_logistic(eta, scale):
    return pm.Logistic.dist(mu=eta, s=scale)


def build_saturating_submodel(name, X, y, effects):
    slopes = pm.Normal("slopes", 0, 2.5, shape=X.shape[1])
    eta = pm.Normal("intercept", 0, 2.5) + pm.math.tanh(X) @ slopes + effects[:, 0]
    pm.Normal(name, y.mean() + y.std() * eta, y.std() * pm.Exponential("sigma", 1), observed=y)


CUSTOM_FAMILIES = {
    "own_family": bn.Family("logistic", build_logistic, {"scale": pm.Exponential.dist(scale=10)}),
    "submodel": bn.Submodel(build_saturating_submodel),
}
FEATURES = {
    "family": (*ALL_FAMILIES, *CUSTOM_FAMILIES),
    "groups": ("none", "one", "nested", "crossed", "farm_level"),
    "missing": ("none", "impute", "drop"),
    "interventions": ("none", "ideal", "soft"),
    "constraint": ("ban", "retain", "tiers", "candidates", "adjust", "matrix"),
    "score": ("laplace", "bic", "aic", *CONJUGATE_SCORES),
    "time": ("static", "dynamic"),
}


class Case(NamedTuple):
    family: str = "gaussian"
    groups: str = "none"
    missing: str = "none"
    interventions: str = "none"
    constraint: str = "ban"
    score: str = "laplace"
    time: str = "static"

    def __str__(self):
        return "/".join(self)

    def get_parent_name(self, node):
        """Return the name of `node` as a parent: its lag in a dynamic model."""
        return f"{node}[t-1]" if self.time == "dynamic" else node


def is_supported(case):
    """Return whether the documentation allows the combination."""
    if case.family.startswith("diagnostic") and case.score in ("bic", "aic"):
        # Subject effects add covariates, for which these tables have too few rows.
        return case.time == "static" or case.groups in ("nested", "crossed")
    if case.score not in CONJUGATE_SCORES:
        return case.family != "submodel" or case.score == "laplace"
    families = () if case.score in GAUSSIAN_SCORES else ("bernoulli", "categorical")
    families += () if case.score in CATEGORICAL_SCORES else ("gaussian",)
    return case.family in families and case.groups == "none" and case.constraint != "adjust"


def get_setting_pairs(case):
    return set(combinations(enumerate(case), 2))


def build_pairwise_design(seed=0):
    """Return cases that cover every supported pair of settings, and cases to be rejected.

    An error would hide the other settings of its case. So each rejected case has one unsupported
    pair, and otherwise uses the default settings where possible.
    """
    rng = np.random.default_rng(seed)
    all_cases = list(map(Case._make, product(*FEATURES.values())))
    allowed = [all_cases[i] for i in rng.permutation(len(all_cases)) if is_supported(all_cases[i])]
    index = {}
    pair_indices = np.array(
        [[index.setdefault(p, len(index)) for p in get_setting_pairs(c)] for c in allowed]
    )
    uncovered, selected = np.ones(len(index), dtype=bool), []
    while uncovered.any():
        best = uncovered[pair_indices].sum(axis=1).argmax()
        selected.append(allowed[best])
        uncovered[pair_indices[best]] = False
    unsupported = []
    for (i, first), (j, second) in combinations(enumerate(FEATURES), 2):
        for a, b in product(FEATURES[first], FEATURES[second]):
            if ((i, a), (j, b)) not in index:
                base_case = Case("bernoulli" if b in CATEGORICAL_SCORES else "gaussian")
                unsupported.append(base_case._replace(**{first: a, second: b}))
    return selected, unsupported


def simulate_case(case, seed=0):
    """Return the table, and the settings for each feature. `w` and `z` are noise."""
    rng = np.random.default_rng(seed)
    subject, week = np.divmod(np.arange(ROW_COUNT), VISIT_COUNT)
    farm = subject * FARM_COUNT // SUBJECT_COUNT
    x, w, z = rng.normal(size=(3, ROW_COUNT))
    w = rng.normal(size=FARM_COUNT)[farm] if case.groups == "farm_level" else w
    data = pd.DataFrame({"x": x, "w": w, "z": z})
    if case.score not in GAUSSIAN_SCORES:
        data["x"], x = np.where(x > 0, "yes", "no"), np.sign(x)
    if case.score in CATEGORICAL_SCORES:
        data[["w", "z"]] = data[["w", "z"]] > 0
    eta = 1.8 * (np.roll(x, 1) if case.time == "dynamic" else x)
    settings = {"score": {"score": case.score}}

    if case.groups != "none":
        eta += rng.normal(0, 0.4, FARM_COUNT)[farm]
        second_groupings = {
            "nested": {"pen": subject % 2},
            "crossed": {"batch": rng.integers(4, size=ROW_COUNT)},
        }
        data = data.assign(farm=[f"F{f}" for f in farm], **second_groupings.get(case.groups, {}))
        group = {"nested": "farm/pen", "crossed": ["farm", "batch"]}.get(case.groups, "farm")
        settings["groups"] = {"group": group}
        if case.groups in second_groupings or case.time == "dynamic":
            settings["groups"]["group_nodes"] = ["y"]  # two groupings are slow
    if case.interventions != "none":
        is_intervened, is_soft = rng.random(ROW_COUNT) < 0.2, case.interventions == "soft"
        eta = np.where(is_intervened, eta + 0.7 if is_soft else 0, eta)
        data["experiment"] = np.where(is_intervened, "y", "none")
        soft = ["y"] if is_soft else None
        settings["interventions"] = {"interventions": "experiment", "soft": soft}
    columns, auxiliary_settings = simulate_response(
        "gaussian" if case.family in CUSTOM_FAMILIES else case.family, eta, rng
    )
    data = data.assign(**columns)
    settings["family"] = {
        "families": {"y": CUSTOM_FAMILIES.get(case.family, case.family)}
    } | auxiliary_settings
    if "censored" in auxiliary_settings and case.time == "static":
        settings["family"]["retain"] = [("y", "z")]  # or a censored time is no parent
    if (case.family, case.missing) == ("submodel", "impute"):
        settings["family"]["max_parents"] = 1  # every sweep reintegrates each parent set
    if case.constraint == "adjust":
        data["age"] = rng.normal(30, 5, ROW_COUNT)
    settings["constraint"] = _build_constraint(case)
    if case.missing != "none":
        for name in ("x", "y", "w"):
            missing_mask = rng.random(ROW_COUNT) < 0.05
            if name == "w" and case.groups == "farm_level":
                missing_mask |= farm == 0
            data[name] = data[name].mask(missing_mask)
        settings["missing"] = {"missing": case.missing}
    if case.time == "dynamic":
        data = data.assign(pig=subject, week=week)
        settings["time"] = {"time": "week", "subject": "pig"}
        if case.groups in ("nested", "crossed"):
            settings["time"]["subject_effects"] = False
    return data, settings


def make_model(data, settings):
    arguments = {**part for part in settings.values()}
    arguments = {"max_parents": 2} | arguments
    return (bn.dynamic.Model if "time" in arguments else bn.Model)(data, **arguments)


def _build_constraint(case):
    """Return the settings. All but `adjust` and `retain` forbid z -> y. All allow x -> y."""
    match case.constraint:
        case "ban":
            return {"ban": [("z", "y"), ("y", "x")]}
        case "retain":
            return {"retain": [("y", "z")]}
        case "tiers":
            within = {"contemporaneous": True} if case.time == "dynamic" else {}
            return {"tiers": [["w", "x"], ["y"]]} | within
        case "candidates":
            return {"candidates": {"y": ["x", "w"], "x": ["w"]}}
        case "adjust":
            return {"adjust": ["age"]}
    nodes = ["x", "w", "z", "y"]
    nodes += [case.get_parent_name(n) for n in nodes if case.get_parent_name(n) != n]
    if case.groups == "farm_level" and case.time == "dynamic":
        nodes.remove("w[t-1]")
    edge_priors = pd.DataFrame(0.3, index=nodes, columns=nodes)
    (
        edge_priors.loc[case.get_parent_name("z"), "y"],
        edge_priors.loc[case.get_parent_name("y"), "z"],
    ) = 0, 1
    return {"graph_prior": edge_priors}
