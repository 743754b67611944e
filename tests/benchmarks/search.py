"""Search and large networks: python -m tests.benchmarks.search [JOB ...]"""

import resource
import time

import numpy as np
import pandas as pd
from scipy.special import expit

import bnppl as bn
from bnppl.structure.on_demand import sample_on_demand
from bnppl.structure.search import METHODS, find_best_dag
from tests.benchmarks.timing import measure_min_seconds, print_timing, run_parts
from tests.shared_data import load_reference_model, load_reference_table, read_shared_csv
from tests.structure.simulated import compute_edge_frequencies, simulate_gaussian_network


def run_timed(job):
    start, cpu_start = time.perf_counter(), time.process_time()
    result = job()
    return result, time.perf_counter() - start, f"cpu {time.process_time() - cpu_start:.1f} s"


def format_result(dag):
    status = "proved" if dag.graph["optimal"] else f"gap {dag.graph['gap']:.4g}"
    return f"{dag.graph['log_evidence'] + dag.graph['log_prior']:.2f}, {status}"


def format_link_recall(dag, edges):
    recovered = sum(dag.has_edge(a, b) or dag.has_edge(b, a) for a, b in edges)
    return f"{recovered} of {len(edges)} true links among {dag.number_of_edges()}"


def simulate_mixed_network(node_count, row_count=400, farm_count=20, seed=0):
    """Simulate equally many Gaussian, binary and count columns, each with farm random effects."""
    rng = np.random.default_rng(seed)
    farm = rng.integers(farm_count, size=row_count)
    columns, inputs, edges = {}, np.zeros((node_count, row_count)), []
    for node in range(node_count):
        parents = rng.choice(node, min(node, rng.poisson(1.5), 4), replace=False)
        slopes = rng.uniform(0.4, 0.9, len(parents)) * rng.choice([-1, 1], len(parents))
        eta = slopes @ inputs[parents] + rng.normal(0, 0.5, farm_count)[farm]
        match node % 3:
            case 0:
                values = transformed = eta + rng.normal(size=row_count)
            case 1:
                values = transformed = rng.binomial(1, expit(eta))
            case _:
                values = rng.negative_binomial(3, 3 / (3 + np.exp(1 + eta / 2)))
                transformed = np.log1p(values)
        columns[f"v{node}"] = values
        inputs[node] = (transformed - transformed.mean()) / transformed.std()
        edges += [(f"v{parent}", f"v{node}") for parent in parents]
    families = dict.fromkeys(list(columns)[2::3], "negative_binomial")
    return pd.DataFrame(columns | {"farm": farm}), families, edges


def tables():
    adg, ex2 = load_reference_table("adg"), load_reference_table("ex2")
    print_timing("best DAG of the adg table", measure_min_seconds(lambda: find_best_dag(adg), 50))
    print_timing(
        "search, ex2 table",
        measure_min_seconds(lambda: bn.search(ex2)),
        301,
        format_result(bn.search(ex2)),
    )
    var33 = load_reference_model("var33").score_table()
    print_timing(
        "search, var33 table",
        measure_min_seconds(lambda: bn.search(var33)),
        None,
        format_result(bn.search(var33)),
    )
    data, _ = simulate_gaussian_network(25, 300)
    table = bn.Model(data, score="bge", max_parents=4).score_table()
    dag, seconds, cpu = run_timed(lambda: bn.search(table))
    print_timing(
        "search, table of 25 nodes and 4 parents", seconds, None, f"{format_result(dag)}, {cpu}"
    )


def measure_exact_search():
    alarm = read_shared_csv("data/alarm.csv.gz")
    jobs = {
        "alarm, 1,000 rows": (alarm[:1000], "bdeu"),
        "alarm, 20,000 rows": (alarm, "bdeu"),
        "40 Gaussian nodes": (simulate_gaussian_network(40, 300)[0], "bge"),
        "60 Gaussian nodes": (simulate_gaussian_network(60, 300)[0], "bge"),
    }
    for name, (data, score) in jobs.items():
        table = bn.Model(data, score=score, max_parents=3, graph_prior="uniform").score_table()
        dag, seconds, cpu = run_timed(lambda table=table: bn.search(table, time_limit=30))
        print_timing(f"proof, {name}, 3 parents", seconds, None, f"{format_result(dag)}, {cpu}")


def raw_data():
    jobs = {
        "alarm.csv.gz": (1.55, {"score": "bdeu"}),
        "gsim.csv": (1.57, {"score": "bic-g"}),
        "sachs.csv": (35, {"score": bn.BDeu(10), "interventions": "target"}),
    }
    for file, (peer, settings) in jobs.items():
        name, data = file.partition(".")[0], read_shared_csv(f"data/{file}")
        edges = read_shared_csv(f"data/{name}_arcs.csv").to_numpy().tolist()
        for method in METHODS:
            if method != "exact":

                def run_search(data=data, settings=settings, method=method):
                    model = bn.Model(data, graph_prior="uniform", **settings)
                    return bn.search(model, method=method)

                dag = run_search()
                oriented_count = sum(dag.has_edge(*edge) for edge in edges)
                recall = format_link_recall(dag, edges)
                note = f"{format_result(dag)}, {recall}, {oriented_count} correctly oriented"
                print_timing(
                    f"{name} from raw data, {method}",
                    measure_min_seconds(run_search, 2),
                    peer,
                    note,
                )


def thousand():
    data, edges = simulate_gaussian_network(1000, 500)
    bn.search(bn.Model(data.iloc[:, :50]), method="anneal")
    for settings in ({}, {"graph_prior": "uniform"}, {"score": "bic-g", "graph_prior": "uniform"}):
        dag, seconds, cpu = run_timed(
            lambda settings=settings: bn.search(bn.Model(data, **settings))
        )
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        note = f"{format_result(dag)}, {format_link_recall(dag, edges)}, {cpu}, peak {peak:.2f} GB"
        print_timing(f"search, 1,000 nodes {list(settings.values())}", seconds, None, note)


def herds():
    data, families, edges = simulate_mixed_network(100)
    model = bn.Model(data, families, group="farm")
    idata, seconds, cpu = run_timed(lambda: bn.sample(model, random_seed=0))
    note = f"{format_link_recall(bn.consensus(idata), edges)}, {cpu}"
    print_timing("sample, 100 mixed nodes with farms", seconds, None, note)
    print(idata.attrs)


def check_on_demand_accuracy():
    for row_count, score, prior in [
        (300, "laplace", "size"),
        (100, "bic-g", "uniform"),
        (3000, "bge", "size"),
    ]:
        errors, start = [], time.perf_counter()
        for seed in range(3):
            data, _ = simulate_gaussian_network(16, row_count, seed)
            model = bn.Model(data, score=score, graph_prior=prior, max_parents=8)
            dags = sample_on_demand(model.local_scores, random_seed=seed)
            errors.append(
                np.abs(compute_edge_frequencies(dags) - bn.exact_edge_probabilities(model)).max(
                    None
                )
            )
        label = f"on demand against exact, {row_count} rows, {score}, {prior}"
        print_timing(label, time.perf_counter() - start, None, f"max edge error {max(errors):.4f}")


PARTS = (
    tables,
    measure_exact_search,
    raw_data,
    thousand,
    herds,
    check_on_demand_accuracy,
)

if __name__ == "__main__":
    run_parts(PARTS)
