"""The abn paper's simulation study: edge recovery by each score, against the sample size.

It redraws docs/sample-size.png.
"""

from itertools import count

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import bnppl as bn
from tests.benchmarks.calibration import DOCS_DIRECTORY
from tests.benchmarks.timing import run_parts
from tests.linear_model import build_linear_model

_FAMILY_NAMES = ["gaussian"] * 4 + ["bernoulli"] * 4 + ["poisson"] * 2
FAMILIES = {f"x{index}": family for index, family in enumerate(_FAMILY_NAMES)}
ROW_COUNTS = (5, 10, 50, 100, 500, 1000, 5000, 10_000)
DATASET_COUNT, DENSITY, MAX_PARENTS = 20, 0.2, 3
COLOURS = ("#000000", "#0072B2", "#009E73", "#56B4E9", "#E69F00", "#D55E00")


def simulate_dataset(row_count, index):
    """Return a network and its data, redrawn while any column is constant."""
    dag = bn.random_dag(list(FAMILIES), DENSITY, max_parents=MAX_PARENTS, random_seed=index)
    slopes = bn.generate(dag, 1000, FAMILIES, random_seed=index).attrs
    for attempt in count():
        data = bn.generate(
            dag, row_count, FAMILIES, **slopes, random_seed=[index, row_count, attempt]
        )
        if data.nunique().min() > 1:
            return dag, data


def build_score_sources(data):
    """Return each score's model or table. The likelihood, BIC and MDL derive from AIC's table."""
    default = build_linear_model(data, FAMILIES, max_parents=MAX_PARENTS)
    flat = default.replace(graph_prior="uniform")
    aic = flat.replace(score="aic").score_table().to_frame()
    parents = aic["parents"].map(len)
    parameters = parents + 1 + (aic["child"].map(FAMILIES) == "gaussian")
    log_likelihood = aic["log_evidence"] + parameters
    bic = log_likelihood - parameters * np.log(len(data)) / 2
    derived = {
        "MDL": bic - (1 + parents) * np.log(len(FAMILIES)),
        "BIC": bic,
        "AIC": aic["log_evidence"],
        "likelihood": log_likelihood,
    }
    return {"default": default, "abn's evidence": flat.replace(priors="abn")} | {
        name: bn.ScoreTable.from_frame(aic.assign(log_evidence=values))
        for name, values in derived.items()
    }


def compare_scores():
    results = []
    for row_count in ROW_COUNTS:
        for index in range(DATASET_COUNT):
            dag, data = simulate_dataset(row_count, index)
            for name, source in build_score_sources(data).items():
                edges, true_edges = set(bn.search(source).edges), set(dag.edges)
                results.append(
                    (
                        name,
                        row_count,
                        len(edges & true_edges),
                        len(edges - true_edges),
                        len(true_edges - edges),
                    )
                )
    table = pd.DataFrame(results, columns=["score", "rows", "Found", "False", "Missed"])
    print(table.groupby(["score", "rows"]).mean().stack().unstack("rows").round(1).to_string())
    plot_recovery(table)


def plot_recovery(table):
    figure, axes = plt.subplots(1, 3, figsize=(10, 3.4), layout="constrained")
    for axis, measure in zip(axes, table.columns[2:], strict=True):
        for (name, part), colour in zip(table.groupby("score", sort=False), COLOURS, strict=True):
            by_rows = part.groupby("rows")[measure]
            axis.plot(by_rows.mean(), "o-", label=name, color=colour, markersize=3, linewidth=1.2)
            quartiles = by_rows.quantile(0.25), by_rows.quantile(0.75)
            axis.fill_between(ROW_COUNTS, *quartiles, color=colour, alpha=0.1, linewidth=0)
        axis.set(xscale="log", xlabel="Rows", title=f"{measure} edges", ylim=(0, None))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right", frameon=False)
    figure.savefig(DOCS_DIRECTORY / "sample-size.png", dpi=100)


PARTS = (compare_scores,)

if __name__ == "__main__":
    run_parts(PARTS)
