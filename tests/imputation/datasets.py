"""Small datasets with missing values, and their posteriors by brute force."""

from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp

import bnppl as bn
from bnppl.graphs.parent_sets import list_parent_sets
from bnppl.nodes.design_matrix import build_design
from bnppl.nodes.model_data import replace_values
from bnppl.scores.graph_prior import build_prior_scorer
from tests.linear_model import build_linear_model


def simulate_binary_chain(row_count, missing_count, seed, strength=2.0):
    rng = np.random.default_rng(seed)
    a = rng.random(row_count) < 0.5
    b = rng.random(row_count) < expit(strength * (a - 0.5))
    c = rng.random(row_count) < expit(strength * (b - 0.5))
    values = np.column_stack([a, b, c]).astype(float)
    values.flat[rng.choice(values.size, missing_count, replace=False)] = np.nan
    return pd.DataFrame(values, columns=list("abc"))


def build_small_cases():
    """Map each case to a function that returns a model and the grids for `enumerate_posterior`."""
    rng = np.random.default_rng(5)
    x = rng.normal(size=24)
    y = 0.6 * x + rng.normal(size=24)
    y[:2] = 3.0, -2.5  # so that the missing values of x determine much of the edge's evidence
    x[:2] = np.nan
    pair, grids = pd.DataFrame({"x": x, "y": y}), {"x": np.linspace(-7, 7, 21)}
    count = rng.poisson(2, 24).astype(float)
    counts = pd.DataFrame({"n": count, "y": np.log1p(count) + rng.normal(size=24)})
    counts.loc[0] = np.nan, 4.0
    categorical = simulate_binary_chain(24, 5, 2).assign(c=rng.choice(list("uvw"), 24))
    categorical.loc[3, "c"] = None
    farm = np.repeat(np.arange(8), 5)
    housed = np.array([0, 1, 0, 1, 0, 1, np.nan, np.nan])[farm]
    gain = np.nan_to_num(housed, nan=1.5) + rng.normal(size=8)[farm] / 2 + rng.normal(size=40)
    farms = pd.DataFrame({"farm": farm, "housed": housed, "gain": gain})
    trial = simulate_binary_chain(24, 6, 4).assign(set=["b"] * 8 + [None] * 16)
    trial.loc[:7, "b"] = [0, 1] * 3 + [np.nan] * 2  # balanced, as the enumeration assumes
    soft_settings = {"interventions": "set", "soft": ["b"]}
    farm_index = np.repeat(np.arange(6), 8)
    crossed = simulate_binary_chain(48, 4, 7).assign(
        farm=farm_index, year=np.tile(np.arange(4), 12)
    )
    crossed["c"] = crossed["c"].mask(farm_index < 2, farm_index)  # so that farms differ
    return {
        "binary": lambda: (build_linear_model(simulate_binary_chain(40, 6, 1)), None),
        "binary, 15 rows": lambda: (
            build_linear_model(simulate_binary_chain(15, 7, 3, strength=5)),
            None,
        ),
        "categorical": lambda: (build_linear_model(categorical), None),
        "gaussian": lambda: (build_linear_model(pair), grids),
        "count": lambda: (build_linear_model(counts, {"n": "negative_binomial"}), {"n": range(40)}),
        "farm level": lambda: (build_linear_model(farms, group="farm"), None),
        "farms": lambda: (build_linear_model(crossed, group="farm", exclude="year"), None),
        "farms and years": lambda: (build_linear_model(crossed, group=["farm", "year"]), None),
        "intervention": lambda: (build_linear_model(trial, interventions="set"), None),
        "soft, k2": lambda: (bn.Model(trial, score="k2", **soft_settings), None),
        "bdeu": lambda: (bn.Model(categorical, score="bdeu"), None),
        "bds": lambda: (bn.Model(categorical, score="bds"), None),
        "bge": lambda: (bn.Model(pair, score="bge"), grids),
        "bic": lambda: (bn.Model(simulate_binary_chain(40, 6, 1), score="bic"), None),
        "bic-table": lambda: (bn.Model(categorical, score="bic-table"), None),
        "bic-cg": lambda: (
            bn.Model(pair.assign(a=categorical["a"]), score="bic-cg"),
            grids,
        ),
    }


def enumerate_posterior(model, grids=None):
    """Sum over all DAGs and imputations. Return edge probabilities and each missing value's mean.

    A missing value takes each of its levels, or each of the evenly spaced values in `grids[name]`.
    """
    model_data, n = model.spec.model_data, len(model.nodes)
    observed_values = np.array([variable.column.values for variable in model_data.variables])
    missing_cells, supports = [], []
    for node, variable in enumerate(model_data.variables[:n]):
        units = np.arange(model_data.row_count)
        if variable.measurement_level is not None:
            units = model_data.groupings[variable.measurement_level].codes
        for unit in np.unique(units[np.isnan(observed_values[node])]):
            missing_cells.append((node, units == unit))
            supports.append(range(len(variable.column.levels)) or grids[variable.name])
    sets = [list_parent_sets(model.constraints, child) for child in range(n)]
    choices, adjacency = _enumerate_dags(sets)
    log_prior = build_prior_scorer(model.spec.graph_prior, n)
    imputations, weights = list(product(*supports)), []
    for imputation in imputations:
        values = observed_values.copy()
        for (node, rows), value in zip(missing_cells, imputation, strict=True):
            values[node, rows] = value
        design = build_design(replace_values(model_data, values), model.design.standardizations)
        scorer = model.spec.network_score.build_scorer(design)
        local_scores = [
            scorer(child, node_sets) + log_prior(child, node_sets)
            for child, node_sets in enumerate(sets)
        ]
        weights.append(sum(local_scores[child][choices[:, child]] for child in range(n)))
    weights = np.exp(weights - logsumexp(weights))
    return np.tensordot(weights.sum(axis=0), adjacency, 1), weights.sum(axis=1) @ np.array(
        imputations
    )


def _enumerate_dags(sets):
    n, choices, graphs = len(sets), [], []
    for choice in product(*(range(len(node_sets)) for node_sets in sets)):
        adjacency = np.zeros((n + 1, n))
        for child, row in enumerate(choice):
            adjacency[sets[child][row], child] = 1
        if not np.linalg.matrix_power(adjacency[:n], n).any():
            choices.append(choice)
            graphs.append(adjacency[:n])
    return np.array(choices), np.array(graphs)
