"""Queries, EM and constraint-based learning, compared with pgmpy (pip install pgmpy)."""

import logging
import os
import warnings
from functools import partial

import networkx as nx
import numpy as np

import bnppl as bn
from bnppl import discrete
from tests.benchmarks.timing import measure_min_seconds, measure_seconds, print_timing, run_parts
from tests.discrete.networks import generate_network
from tests.shared_data import get_shared_path, read_shared_csv


def configure_pgmpy_logging():
    os.environ["TQDM_DISABLE"] = "1"
    warnings.simplefilter("ignore", FutureWarning)
    import pgmpy  # noqa: F401

    logging.getLogger("pgmpy").setLevel(logging.ERROR)


def alarm_queries():
    configure_pgmpy_logging()
    from pgmpy.inference import VariableElimination
    from pgmpy.readwrite import BIFReader

    path = get_shared_path("data/alarm.bif")
    network = discrete.read_bif(path)
    peer = VariableElimination(BIFReader(str(path), n_jobs=1).get_model())
    query_peer = partial(peer.query, show_progress=False)
    rng = np.random.default_rng(0)
    rows = network.simulate(100, random_seed=0).to_dict("records")
    for evidence_count in [0, 3, 8]:
        queries = []
        for row in rows:
            target, *others = rng.permutation(network.nodes).tolist()
            queries.append(([target], {node: row[node] for node in others[:evidence_count]}))

        def run_queries(run_query, queries=queries):
            return np.concatenate([run_query(*query).values for query in queries])

        error = np.abs(run_queries(network.query) - run_queries(query_peer)).max()
        times = [
            measure_min_seconds(partial(run_queries, run_query))
            for run_query in (network.query, query_peer)
        ]
        print_timing(
            f"alarm: 100 queries, {evidence_count} nodes observed",
            *times,
            f"max difference {error:.0e}",
        )
    evidence = queries[0][1]
    free = [node for node in network.nodes if node not in evidence]
    print_timing(
        "alarm: all marginals, 8 nodes observed",
        measure_min_seconds(lambda: network.marginals(evidence)),
        measure_min_seconds(lambda: [query_peer([node], evidence) for node in free]),
    )


def measure_dense_marginals():
    for parent_count in [3, 4, 5, 6, 8, 10]:
        network = generate_network(
            parent_count, node_count=32, density=0.9, max_parents=parent_count
        )
        marginals = partial(network.marginals, do={"n0": "a"}, random_seed=0)
        elapsed, result = measure_seconds(marginals), marginals()
        note = (
            f"{result.attrs['method']}, standard error {result['standard_error'].max():.4f}, "
            f"exact forecast {network.cost(do={'n0': 'a'}).seconds:.2g} s"
        )
        print_timing(
            f"32 nodes, {parent_count} parents each: do, all marginals", elapsed, note=note
        )


def measure_alarm_em():
    network = discrete.read_bif(get_shared_path("data/alarm.bif"))
    data = network.simulate(5000, random_seed=0)
    data = data.mask(np.random.default_rng(0).random(data.shape) < 0.2)
    print_timing(
        "alarm: EM, 5,000 rows, 20% missing",
        measure_seconds(lambda: discrete.fit(data, network.dag)),
    )


def pc_on_alarm():
    configure_pgmpy_logging()
    from pgmpy.estimators import PC

    data = read_shared_csv("data/alarm.csv.gz", dtype=str).astype("category")
    results = {}

    def run_peer():
        estimate = PC(data).estimate("stable", "g_sq", n_jobs=1, show_progress=False)
        results["peer"] = nx.DiGraph(estimate.edges())

    peer = measure_seconds(run_peer)
    peer_errors = format_structure_errors(results["peer"], "alarm")
    note = f"{format_structure_errors(bn.pc(data), 'alarm')}; pgmpy {peer_errors}"
    print_timing("alarm: PC", measure_min_seconds(lambda: bn.pc(data)), peer, note)


def compare_equivalence_classes():
    for name, file in [("alarm", "alarm.csv.gz"), ("gsim", "gsim.csv")]:
        data = read_shared_csv(f"data/{file}")
        for method in (bn.pc, bn.ges):
            note = format_structure_errors(method(data), name)
            print_timing(
                f"{name}: {method.__name__}", measure_seconds(partial(method, data)), note=note
            )


def format_structure_errors(estimate, name):
    """Count missed, false and misdirected links, relative to the true network's CPDAG."""
    true_cpdag = bn.cpdag(nx.DiGraph(read_shared_csv(f"data/{name}_arcs.csv").to_numpy().tolist()))
    links, true_links = (
        {frozenset(edge) for edge in graph.edges} for graph in (estimate, true_cpdag)
    )
    misdirected = (
        {frozenset(edge) for edge in set(estimate.edges) ^ set(true_cpdag.edges)}
        & links
        & true_links
    )
    missed_count, false_count = len(true_links - links), len(links - true_links)
    return f"{missed_count} missed, {false_count} false, {len(misdirected)} misdirected"


PARTS = (
    alarm_queries,
    measure_dense_marginals,
    measure_alarm_em,
    compare_equivalence_classes,
    pc_on_alarm,
)

if __name__ == "__main__":
    run_parts(PARTS)
