"""Calibration of edge probabilities, on data drawn from the prior.

The first two parts redraw their figures in docs/.
"""

import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import expit

import bnppl as bn
from tests.benchmarks.timing import run_parts
from tests.linear_model import LINEAR

FAMILIES = {
    "a": "gaussian",
    "b": "bernoulli",
    "c": "negative_binomial",
    "d": "bernoulli",
    "e": "gaussian",
}
GENERATING_PRIORS = bn.Priors(slope=0.5, autoscale=False)
GENERATING_MODEL = LINEAR | {"priors": GENERATING_PRIORS}
MODELS = {"the generating model": GENERATING_MODEL, "the defaults": {}}
FARM_COUNT, ANIMALS_PER_FARM = 10, 10
DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


def draw_prior_dag(nodes, rng):
    """Draw from the size prior: each node picks a size and then a set, until there is no cycle."""
    while True:
        dag = nx.empty_graph(nodes, nx.DiGraph)
        for child in nodes:
            candidates = [node for node in nodes if node != child]
            dag.add_edges_from(
                (str(p), child) for p in rng.choice(candidates, rng.integers(len(nodes)), False)
            )
        if nx.is_directed_acyclic_graph(dag):
            return dag


def simulate_prior_dataset(nodes, farm_count, group_size, rng):
    """Draw a DAG, parameters and data. Rejection on the data alone preserves the posterior."""
    farm = np.arange(farm_count).repeat(group_size)
    while True:
        dag, columns = draw_prior_dag(nodes, rng), {}
        for node in nx.topological_sort(dag):
            eta = (
                rng.normal(0, GENERATING_PRIORS.intercept)
                + rng.normal(0, rng.exponential(), farm_count)[farm]
            )
            eta += sum(
                rng.normal(0, GENERATING_PRIORS.slope) * columns[p] for p in dag.predecessors(node)
            )
            scale = rng.exponential()
            if FAMILIES[node] == "gaussian":
                columns[node] = rng.normal(eta, scale)
            elif FAMILIES[node] == "bernoulli":
                columns[node] = 1.0 * (rng.random(len(farm)) < expit(eta))
            else:
                means = np.exp(np.minimum(eta, 20)) * rng.gamma(scale**-2, scale**2, len(farm))
                columns[node] = 1.0 * rng.poisson(means)
        data = pd.DataFrame(columns)[nodes]
        if data.abs().max().max() < 1e4 and (data != data.mode().iloc[0]).sum().min() >= 4:
            return dag, data.assign(farm=farm)


def tabulate_edge_probabilities(seed, missing_rate, settings):
    """Return the posterior probability and true presence of each edge, for one data set."""
    nodes, rng = list(FAMILIES), np.random.default_rng(seed)
    dag, data = simulate_prior_dataset(nodes, FARM_COUNT, ANIMALS_PER_FARM, rng)
    data[nodes] = data[nodes].mask(rng.random((len(data), len(nodes))) < missing_rate)
    try:
        model = bn.Model(data, FAMILIES, group="farm", levels=dict.fromkeys(nodes), **settings)
    except bn.InputError as error:
        print(f"data set {seed} was rejected: {error}")
        return None
    if missing_rate:
        stated = bn.edge_probabilities(bn.sample(model, 100, random_seed=seed, progressbar=False))
    else:
        stated = bn.exact_edge_probabilities(model, progressbar=False)
    off_diagonal = ~np.eye(len(nodes), dtype=bool)
    predicted, adjacency = stated.to_numpy(), nx.to_numpy_array(dag, nodes)
    return pd.DataFrame(
        {"set": seed, "stated": predicted[off_diagonal], "true": adjacency[off_diagonal]}
    )


def run_calibration(name, dataset_count, missing_rate, models):
    results = {
        label: [
            tabulate_edge_probabilities(seed, missing_rate, settings)
            for seed in range(dataset_count)
        ]
        for label, settings in models.items()
    }
    plot_calibration(name, results)


def plot_calibration(name, results):
    figure, axis = plt.subplots(figsize=(4.2, 4.2), layout="constrained")
    axis.plot([0, 1], [0, 1], color="0.7", linewidth=1)
    for (label, frames), colour in zip(results.items(), ("#0072B2", "#D55E00"), strict=False):
        table = aggregate_by_bin(pd.concat(frames))
        print(f"{name}, {label}\n{table.round(3).to_string()}", flush=True)
        axis.errorbar(
            table["stated"],
            table["true"],
            2 * table["error"],
            fmt="o-",
            label=label,
            color=colour,
            markersize=4,
            linewidth=1,
        )
    axis.set(xlabel="Posterior edge probability", ylabel="Proportion of edges present")
    axis.legend(frameon=False)
    figure.savefig(DOCS_DIRECTORY / f"{name}.png", dpi=110)


def aggregate_by_bin(edges):
    """Average within probability bins of width 0.1, with standard errors clustered by data set."""
    edges = edges.assign(tenth=np.minimum(edges["stated"] * 10, 9).astype(int))
    table = edges.groupby("tenth").agg(
        edges=("set", "size"), stated=("stated", "mean"), true=("true", "mean")
    )
    residuals = edges["true"] - edges["stated"]
    centred = residuals - residuals.groupby(edges["tenth"]).transform("mean")
    by_dataset = centred.groupby([edges["tenth"], edges["set"]]).sum()
    table["error"] = np.sqrt((by_dataset**2).groupby("tenth").sum()) / table["edges"]
    table["holds"] = (table["true"] - table["stated"]).abs() < np.maximum(0.05, 3 * table["error"])
    return table


def complete():
    run_calibration("calibration", 500, 0.0, MODELS)


def check_missing_values():
    with warnings.catch_warnings(action="ignore", category=bn.ConvergenceWarning):
        run_calibration(
            "calibration-missing-values", 100, 0.1, {"the generating model": GENERATING_MODEL}
        )


def check_more_missing_values():
    with warnings.catch_warnings(action="ignore", category=bn.ConvergenceWarning):
        edges = pd.concat(
            [tabulate_edge_probabilities(seed, 0.1, GENERATING_MODEL) for seed in range(100, 300)]
        )
    print(aggregate_by_bin(edges).round(3).to_string())


PARTS = (
    complete,
    check_missing_values,
    check_more_missing_values,
)

if __name__ == "__main__":
    run_parts(PARTS)
