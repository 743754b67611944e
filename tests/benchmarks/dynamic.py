"""Dynamic networks: bias, the type I error of Granger tests, a feedback loop, and DREAM4."""

import time
from functools import partial

import networkx as nx
import numpy as np
from scipy.linalg import block_diag
from sklearn.metrics import average_precision_score

import bnppl as bn
from tests.benchmarks.timing import print_timing, run_parts
from tests.dynamic.datasets import (
    LOOP,
    ONE_WAY,
    draw_sparse_slopes,
    simulate_discrete_panel,
    simulate_panel,
)
from tests.shared_data import read_shared_csv

PANEL_COLUMNS = {"time": "visit", "subject": "id"}


def bias():
    """Estimate the autoregressive coefficient of x, which is 0.5."""
    for visits, fraction in ((4, 1), (8, 1), (8, 0.8)):
        results = []
        for seed in range(10):
            data = simulate_panel(ONE_WAY, 500, visits, seed=seed).sample(
                frac=fraction, random_state=seed
            )
            default = bn.dynamic.Model(data.drop(columns="y"), **PANEL_COLUMNS)
            rows = default.data[["id", "x", "x[t-1]"]]
            baselines = bn.Model(rows, group="id"), bn.Model(rows, exclude="id")
            fits = (
                bn.fit(m, [("x[t-1]", "x")], "laplace", draws=25) for m in (default, *baselines)
            )
            results.append([bn.effects(fit)["estimate"]["x", "x[t-1]"] for fit in fits])
        default, uncorrected, pooled = np.mean(results, axis=0)
        print(
            f"{visits} visits, {fraction:.0%} retained: {default:.2f} "
            f"(sd {np.std(results, axis=0)[0]:.2f}); without initial values {uncorrected:.2f}; "
            f"without subject effects {pooled:.2f}"
        )


def measure_type_one_error(runs=1500):
    """Print the proportion of tests of y -> x that reject at 5%, when only x -> y exists."""
    correlated = {"correlation": 0.5, "noise_correlation": 0.5}
    ten_node_slopes = block_diag(ONE_WAY, 0.5 * np.eye(8))
    reverse_only = {
        "candidates": {name: [] for name in simulate_panel(ten_node_slopes).columns[3:]}
        | {"x": ["x", "y"]}
    }

    def drop_visits(data, seed):
        return data.sample(frac=0.8, random_state=seed)

    cases = {
        "one series of 100": (lambda seed: simulate_panel(ONE_WAY, 1, 100, seed=seed), {}),
        "10 subjects, 20 visits": (lambda seed: simulate_panel(ONE_WAY, 10, 20, seed=seed), {}),
        "100 subjects, 6 visits": (lambda seed: simulate_panel(ONE_WAY, seed=seed), {}),
        "500 subjects, correlated": (
            lambda seed: simulate_panel(ONE_WAY, 500, **correlated, seed=seed),
            {},
        ),
        "the same, with a fifth of the visits missed": (
            lambda seed: drop_visits(simulate_panel(ONE_WAY, 500, **correlated, seed=seed), seed),
            {},
        ),
        "40 subjects, 10 columns": (
            lambda seed: simulate_panel(ten_node_slopes, 40, **correlated, seed=seed),
            reverse_only,
        ),
    }
    for family in ("bernoulli", "negative_binomial"):
        simulate = partial(simulate_discrete_panel, family, ONE_WAY, 300, 5)
        cases[f"300 subjects, 5 visits, {family}"] = (
            simulate,
            {"families": dict.fromkeys("xy", family)},
        )
    for name, (simulate, settings) in cases.items():
        tables = (
            bn.dynamic.granger(simulate(seed), **PANEL_COLUMNS, **settings) for seed in range(runs)
        )
        print(f"{name}: {np.mean([table['p_value']['y', 'x'] < 0.05 for table in tables]):.3f}")


def check_feedback_loop():
    results = []
    for seed in range(20):
        model = bn.dynamic.Model(simulate_panel(LOOP, correlation=0.5, seed=seed), **PANEL_COLUMNS)
        probabilities = (
            bn.exact_edge_probabilities(model).loc[model.conditioned, list("xyz")].to_numpy()
        )
        results.append(
            [min(probabilities[0, 1], probabilities[1, 0]), probabilities[LOOP == 0].mean()]
        )
    weaker, false = np.transpose(results)
    print(f"Weaker edge of the loop: min {weaker.min():.3f}; false edges: mean {false.mean():.3f}")


def compare_graph_priors(runs=5, node_count=30):
    """Compare the graph prior learned from a wide table with the size prior."""

    def evaluate_prior(hubs, edges_per_node, seed, prior):
        slopes = draw_sparse_slopes(node_count, hubs, seed, edges_per_node)
        data = simulate_panel(slopes, 1, 120, effect_sd=0, seed=seed).drop(columns="id")
        idata = bn.sample(bn.dynamic.Model(data, time="visit", graph_prior=prior), random_seed=seed)
        off_diagonal = ~np.eye(node_count, dtype=bool)
        probabilities, is_true_edge = (
            bn.dynamic.rolled_probabilities(idata).to_numpy()[off_diagonal],
            slopes[off_diagonal] != 0,
        )
        return average_precision_score(is_true_edge, probabilities), np.square(
            probabilities - is_true_edge
        ).sum()

    for shape in ((1, 1.5), (0, 1.5), (0, 4), (0, 0.2)):
        for prior, graph_prior in (("learned", None), ("size", "size")):
            precision, error = np.mean(
                [evaluate_prior(*shape, s, graph_prior) for s in range(runs)], axis=0
            )
            print(
                f"{'Hubs' if shape[0] else 'No hubs'}, {shape[1]} edges each, {prior} prior: "
                f"average precision {precision:.3f}, squared error {error:.1f}"
            )


def dream(sizes=(10, 100)):
    for gene_count in sizes:
        data = read_shared_csv(f"data/dream4_{gene_count}_timeseries.csv")
        true_graph = nx.DiGraph(
            read_shared_csv(f"data/dream4_{gene_count}_arcs.csv").to_numpy().tolist()
        )
        start = time.perf_counter()
        idata = bn.sample(bn.dynamic.Model(data, time="time", subject="series"), random_seed=1)
        probabilities = bn.dynamic.rolled_probabilities(idata)
        note = (
            f"average precision {bn.edge_curves(probabilities, true_graph).average_precision:.3f}"
        )
        print_timing(
            f"DREAM4 time series, {gene_count} genes", time.perf_counter() - start, note=note
        )


PARTS = (
    bias,
    measure_type_one_error,
    check_feedback_loop,
    compare_graph_priors,
    dream,
)

if __name__ == "__main__":
    run_parts(PARTS)
