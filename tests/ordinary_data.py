"""Simulated studies that depart from a linear normal model in ordinary ways."""

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import expit

import bnppl as bn

ROW_COUNT = 400


def draw_events(rng, eta):
    return 1 * (rng.random(len(eta)) < expit(eta))


def compute_probabilities(columns, **settings):
    model = bn.Model(pd.DataFrame(columns), **settings)
    return bn.exact_edge_probabilities(model, progressbar=False)


def compute_link(columns, **settings):
    """Return the probability of a link between the columns `a` and `b`."""
    probabilities = compute_probabilities(columns, **settings)
    return probabilities.loc["a", "b"] + probabilities.loc["b", "a"]


def has_confident_direction(columns):
    return compute_probabilities(columns).to_numpy().max() > 0.9


def is_wrong_on_uniform_cause(rng):
    age = rng.uniform(20, 80, ROW_COUNT)
    return has_confident_direction({"a": age, "b": draw_events(rng, (age - 50) / 15)})


def is_wrong_on_count_cause(rng):
    count = rng.poisson(3 * rng.gamma(3, 1 / 3, ROW_COUNT))
    return has_confident_direction({"a": count, "b": draw_events(rng, 0.5 * (count - 3))})


def is_wrong_on_hidden_cause(rng):
    hidden = rng.normal(size=ROW_COUNT)
    count = rng.poisson(np.exp(1 + 0.7 * hidden))
    return has_confident_direction({"a": count, "b": rng.normal(hidden)})


def is_wrong_on_shared_curve(rng):
    age = rng.uniform(1, 80, ROW_COUNT)
    a, b = rng.normal(np.log(age), 0.4, (2, ROW_COUNT))
    return compute_link({"age": age, "a": a, "b": b}) > 0.9


def is_wrong_on_shared_saturation(rng):
    dose = rng.uniform(0, 10, ROW_COUNT)
    a, b = rng.normal(expit(4 * (dose - 2)), 0.12, (2, ROW_COUNT))
    return compute_link({"dose": dose, "a": a, "b": b}) > 0.9


def is_wrong_on_shared_interaction(rng):
    x, sex = rng.normal(size=ROW_COUNT), rng.integers(2, size=ROW_COUNT)
    a, b = rng.normal(x * (0.3 + 1.5 * sex), 1, (2, ROW_COUNT))
    return compute_link({"x": x, "sex": sex, "a": a, "b": b}) > 0.9


def is_wrong_on_outlying_row(rng):
    a, b = rng.normal(12, 1, (2, ROW_COUNT)) * np.where(np.arange(ROW_COUNT), 1, 10)
    return compute_link({"a": a, "b": b}) > 0.9


def is_wrong_on_outlying_counts(rng):
    counts = rng.poisson(6, (2, ROW_COUNT))
    counts[:, 0] = 60
    return compute_link({"a": counts[0], "b": counts[1]}) > 0.9


def is_wrong_on_parabola(rng):
    x = rng.normal(size=ROW_COUNT)
    return compute_link({"a": x, "b": rng.normal(0.5 * x**2)}) < 0.5


def simulate_farms(rng, slope, farm_count=130, farm_size=3):
    """Return two columns whose farm effects have correlation 0.8."""
    farm = np.arange(farm_count).repeat(farm_size)
    effects = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], farm_count)[farm]
    a = rng.normal(effects[:, 0])
    return {"a": a, "b": rng.normal(slope * a + effects[:, 1]), "farm": farm}


def is_wrong_on_farm_effects(rng):
    return compute_link(simulate_farms(rng, 0.0), group="farm") > 0.5


def is_wrong_on_slope_within_farms(rng):
    return compute_link(simulate_farms(rng, 0.3), group="farm") < 0.5


def is_wrong_on_single_zero(rng):
    cause = rng.integers(2, size=ROW_COUNT)
    effect = rng.lognormal(cause) * (np.arange(ROW_COUNT) > 0)
    return has_confident_direction({"a": cause, "b": effect})


def is_wrong_on_typing_error(rng):
    fever = rng.integers(2, size=ROW_COUNT)
    temperature = rng.normal(38.8 + 0.4 * fever, 0.5).round(1)
    temperature[0] = 393
    return compute_link({"a": fever, "b": temperature}) < 0.9


SCENARIOS = [function for name, function in dict(vars()).items() if name.startswith("is_wrong_on_")]
"""Each simulates one study, and returns whether the default posterior is wrong about it."""


def simulate_herd_study(rng, missing_rate=0.1, farm_count=40, farm_size=10):
    """Return eight mixed columns with correlated farm effects, and the true adjacency matrix."""
    kinds = ["count", "count", "ordinal", "binary", "binary", "skewed", "normal", "flat"]
    farm = np.arange(farm_count).repeat(farm_size)
    shared, dag, columns, scores = rng.normal(size=farm_count), nx.DiGraph(), {}, {}
    for index in rng.permutation(len(kinds)):
        name, kind = f"{kinds[index]}_{index}", kinds[index]
        parents = rng.permutation(list(columns))[: rng.choice([0, 1, 1, 2, 2, 3])].tolist()
        dag.add_node(name)
        dag.add_edges_from((parent, name) for parent in parents)
        eta = (0.35 * shared + 0.35 * rng.normal(size=farm_count))[farm]
        for x in (scores[parent] for parent in parents):
            curve = rng.choice([x, x, np.tanh(1.5 * x), np.sqrt(x - x.min() + 0.1)])
            eta += (
                rng.choice([-1, 1]) * rng.uniform(0.3, 0.8) * (curve - curve.mean()) / curve.std()
            )
        if len(parents) > 1 and rng.random() < 0.3:
            eta += 0.4 * np.tanh(scores[parents[0]]) * np.tanh(scores[parents[1]])
        values = {
            "count": rng.poisson(np.exp(1 + 0.5 * eta.clip(-5, 5)) * rng.gamma(5, 0.2, len(eta))),
            "ordinal": np.digitize(1.5 * eta + rng.logistic(size=len(eta)), [-1.5, 0, 1.5]),
            "binary": draw_events(rng, 1.5 * eta),
            "skewed": np.maximum(np.exp(0.5 * rng.normal(eta)) - 0.5, 0),
            "normal": rng.normal(eta),
            "flat": eta + rng.uniform(-1.7, 1.7, len(eta)),
        }[kind]
        columns[name], scores[name] = values, (values - values.mean()) / values.std()
    data = pd.DataFrame(columns)
    data = data.mask(rng.random(data.shape) < missing_rate)
    data["ordinal_2"] = pd.Categorical(data["ordinal_2"], ordered=True)
    return data.assign(farm=farm), nx.to_numpy_array(dag, list(columns), dtype=bool)
