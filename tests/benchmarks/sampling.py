"""Accuracy and speed of the DAG samplers. Name parts to run only those: `... sampling exact`."""

import resource
import time

import numpy as np

from bnppl.structure.sampling import advance, exact_arc_probabilities, sample_table
from tests.benchmarks.timing import measure_min_seconds, measure_seconds, print_timing, run_parts
from tests.shared_data import load_reference_edges, load_reference_model, load_reference_table
from tests.structure.sampling.tables import (
    build_flat_table,
    compute_edge_frequencies,
    simulate_table,
)

GIBBY_SECONDS = {"adg": 1.5, "asia": 1.4, "pigs_vienna": 1.9, "fcv": 4.2, "ex2": None}
APS_SECONDS = {"fcv": 1.1, "ex2": 127}


def load_reference(name):
    table = load_reference_table(name)
    return table, load_reference_edges(name).loc[list(table.nodes), list(table.nodes)].to_numpy()


def run_sampler(table, seed_count, method="mcmc", draws=None):
    """Return the median seconds, each seed's edge probabilities, and a note on convergence."""
    times, probabilities, converged = [], [], 0
    for seed in range(seed_count):
        start = time.perf_counter()
        result = sample_table(table, draws, method=method, random_seed=seed)
        times.append(time.perf_counter() - start)
        probabilities.append(compute_edge_frequencies(result.parents))
        converged += result.run["converged"]
    return np.median(times), np.array(probabilities), f"{converged} of {seed_count} converged"


def report_error(label, table, expected, seed_count, peer=None, **options):
    elapsed, probabilities, note = run_sampler(table, seed_count, **options)
    print_timing(
        label, elapsed, peer, f"max error {np.abs(probabilities - expected).max():.4f}, {note}"
    )


def exact():
    for name in GIBBY_SECONDS:
        table, expected = load_reference(name)
        elapsed = measure_min_seconds(lambda table=table: exact_arc_probabilities(table), repeats=1)
        error = np.abs(exact_arc_probabilities(table) - expected).max()
        print_timing(
            f"Exact edges, {name} (APS)", elapsed, APS_SECONDS.get(name), f"max error {error:.6f}"
        )
        report_error(f"Exact draws, {name}", table, expected, 5, method="exact")


def twenty():
    # Weak scores are the slowest, since no set of nodes is negligible.
    table = simulate_table(20, 60, seed=1, degree=0.7)
    print_timing("Exact edges, 20 nodes", measure_seconds(lambda: exact_arc_probabilities(table)))
    elapsed = measure_seconds(lambda: sample_table(table, method="exact", random_seed=1))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print_timing("Exact draws, 20 nodes", elapsed, note=f"peak {peak:.2f} GB")


def mcmc():
    for name, peer in GIBBY_SECONDS.items():
        report_error(f"MCMC, {name} (Gibby)", *load_reference(name), 10, peer)
        if peer:
            report_error(
                f"MCMC, {name}, 4,000 draws (Gibby)", *load_reference(name), 5, peer, draws=4000
            )
    table, rng = load_reference_table("adg"), np.random.default_rng(1)
    dag = advance(table, None, rng, 1)
    print_timing(
        "Two sweeps on a fresh table, adg", measure_min_seconds(lambda: advance(table, dag, rng, 2))
    )


def var33():
    elapsed, probabilities, note = run_sampler(load_reference_model("var33").score_table(), 2)
    print_timing(
        "MCMC, var33 (Gibby)",
        elapsed,
        29,
        f"runs differ by {np.ptp(probabilities, 0).max():.4f}, {note}",
    )


def measure_peaked_posteriors():
    for seed, (row_count, degree, max_parents) in enumerate(
        [(10**4, 2, 2), (10**4, 2, 3), (10**5, 3, 3), (3000, 3, 2), (10**6, 1.5, 2), (10**4, 4, 4)]
    ):
        table = simulate_table(
            17, row_count, seed, degree=degree, max_parents=max_parents, nonlinearity=seed % 2 / 2
        )
        label = f"MCMC, 17 simulated nodes, {row_count:,} rows, {max_parents} parents"
        report_error(label, table, exact_arc_probabilities(table), 1)


def measure_large_networks():
    for n, row_count in [(100, 1000), (1000, 500)]:
        elapsed, _, note = run_sampler(simulate_table(n, row_count, seed=3, candidates=12), 1)
        print_timing(f"MCMC, {n:,} simulated nodes with 12 candidates", elapsed, note=note)


def compile_samplers():
    for method in ("exact", "mcmc"):
        sample_table(build_flat_table(3), 100, method=method)
    exact_arc_probabilities(build_flat_table(3))


PARTS = (
    exact,
    twenty,
    mcmc,
    var33,
    measure_peaked_posteriors,
    measure_large_networks,
)

if __name__ == "__main__":
    compile_samplers()
    run_parts(PARTS)
