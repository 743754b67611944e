"""The bootstrap: the abn paper's support, speed with and without farms, and a small table."""

import time

import networkx as nx
import numpy as np

import bnppl as bn
from bnppl.resampling.config import KINDS
from bnppl.results.metadata import record_of
from tests.benchmarks.timing import measure_seconds, print_timing, run_parts
from tests.resampling.test_bootstrap import PAPER_SUPPORT
from tests.shared_data import load_reference_model, read_shared_csv

ABN_REPLICATE_SECONDS = 0.52  # seconds, without the simulation


def paper(replicates=5000):
    model = load_reference_model("adg")
    dag = bn.search(model)
    bn.bootstrap(model, dag, 4)
    start, cpu_start = time.perf_counter(), time.process_time()
    idata = bn.bootstrap(model, dag, replicates, random_seed=1)
    note = f"{time.process_time() - cpu_start:.0f} s of processor time"
    print_timing(
        f"adg, {replicates} replicates",
        time.perf_counter() - start,
        ABN_REPLICATE_SECONDS * replicates,
        note,
    )
    support = 100 * bn.edge_summary(idata)["probability"]
    for (parent, child), published in PAPER_SUPPORT.items():
        print(f"{parent} -> {child}: {support[parent, child]:.1f}, against {published}")


def farms(replicates=10):
    data = read_shared_csv("data/adg.csv")
    model = bn.Model(data, group="farm", ban="~female|.", max_parents=4)
    dag = bn.search(model)
    cpu_start = time.process_time()
    replicate_seconds = (
        measure_seconds(lambda: bn.bootstrap(model, dag, replicates, random_seed=1)) / replicates
    )
    cpu_seconds = (time.process_time() - cpu_start) / replicates
    note = f"from {replicates}, each {cpu_seconds:.2f} s of processor"
    print_timing("adg with farms, 1,000 replicates", 1000 * replicate_seconds, note=note)


def measure_small_table(replicates=10):
    dag = bn.random_dag(13, 0.2, random_seed=1)
    family_names = [
        "gaussian",
        "bernoulli",
        "negative_binomial",
        "bernoulli",
        "lognormal",
        "categorical",
    ]
    families = {node: family_names[index % len(family_names)] for index, node in enumerate(dag)}
    data = bn.generate(dag, 41, families, random_seed=1).assign(rare=np.arange(41) < 2)
    model = bn.Model(data, families)
    for kind in KINDS:
        start = time.perf_counter()
        run = record_of(bn.bootstrap(model, None, replicates, kind=kind, random_seed=1))["run"]
        print_timing(
            f"41 rows by 14, {kind}, each",
            (time.perf_counter() - start) / replicates,
            note=run["message"],
        )


def compare_missing_values(replicates=100):
    """Compare support for an edge whose child has missing values with complete-case support."""
    dag = nx.DiGraph([("x", "y")])
    data = bn.generate(dag, 200, coefficients={("x", "y"): 0.3}, random_seed=1)
    tables = {
        "200 rows": data,
        "half of y missing": data.assign(y=data["y"].where(data.index < 100)),
        "the 100 complete rows": data.head(100),
    }
    for name, table in tables.items():
        runs = (
            bn.bootstrap(bn.Model(table), dag, replicates, kind=k, random_seed=1) for k in KINDS[:2]
        )
        print(name, [float(bn.edge_summary(run)["link_probability"].iloc[0]) for run in runs])


PARTS = (
    paper,
    farms,
    measure_small_table,
    compare_missing_values,
)

if __name__ == "__main__":
    run_parts(PARTS)
