"""The time of score tables, compared with the baseline, and its scaling."""

import subprocess
import sys

import numpy as np
import pandas as pd

import bnppl as bn
from tests.benchmarks.timing import (
    load_baseline,
    measure_min_seconds,
    measure_seconds,
    print_timing,
    run_parts,
)
from tests.family_cases import build_family_model
from tests.shared_data import REFERENCE_SETTINGS, load_reference_model, load_reference_settings

_MAX_BASELINE_SETS = 1500


def measure_baseline(name):
    """Time the baseline on a uniform sample of a table's parent sets, and extrapolate to all."""
    (exclude, counts, _), (data, _) = REFERENCE_SETTINGS[name], load_reference_settings(name)
    coded, kinds = load_baseline().abn_coding(data.drop(columns=exclude), counts)
    frame = load_reference_model(name).score_table().to_frame()
    subsample = frame.sample(
        min(len(frame), _MAX_BASELINE_SETS * 400 // max(len(data), 400)), random_state=0
    )
    jobs = [
        (kinds[row.child], coded[row.child].to_numpy(), coded[list(row.parents)].to_numpy())
        for row in subsample.itertuples()
    ]
    return (
        measure_min_seconds(lambda: [load_baseline().laplace(*job) for job in jobs], 2)
        * len(frame)
        / len(jobs)
    )


def measure_table(model, repeats=5):
    """Return the minimum time of a score table, each from a new copy of the model."""
    model.replace().score_table()
    return min(
        measure_seconds(copy.score_table) for copy in [model.replace() for _ in range(repeats)]
    )


def measure_node(model, node):
    return measure_table(model.replace(max_parents=dict.fromkeys(model.nodes, 0) | {node: 4}), 9)


def tables():
    ratios = []
    for name in REFERENCE_SETTINGS:
        elapsed, peer = measure_table(load_reference_model(name)), measure_baseline(name)
        print_timing(f"score table, {name}", elapsed, peer, "baseline")
        ratios.append(peer / elapsed)
    print(f"geometric mean of the ratios: {np.exp(np.log(ratios).mean()):.0f}")


def counts():
    cases = [("adg", "wormCount"), ("fcv", "GroupSize"), ("ex2", "p4"), ("ex2", "p2")]
    for name, node in cases:
        model = load_reference_model(name, priors="default")
        if name == "ex2":
            model = model.replace(exclude=model.nodes[12:])
        poisson = measure_node(model, node)
        overdispersed = model.replace(families=model.families | {node: "negative_binomial"})
        print_timing(
            f"negative binomial node, {name} {node}",
            measure_node(overdispersed, node),
            poisson,
            "Poisson",
        )


def groups():
    grouped = load_reference_model("adg", exclude=[], group="farm")
    print_timing(
        "score table, adg by farm",
        measure_table(grouped, 3),
        measure_baseline("adg"),
        "ungrouped baseline",
    )
    pigs = load_reference_model("pigs_vienna", exclude=[], group="batch")
    print_timing("score table, pigs_vienna by batch", measure_seconds(pigs.score_table))
    for family in ("gaussian", "bernoulli", "negative_binomial"):
        base_seconds = measure_table(build_family_model(family, 400, group_count=20), 3)
        for scaled, group_count in (("rows", 20), ("rows and groups", 200)):
            scaled_seconds = measure_table(
                build_family_model(family, 4000, group_count=group_count), 2
            )
            print_timing(
                f"{family}, ten times the {scaled}",
                scaled_seconds,
                note=f"{scaled_seconds / base_seconds:.1f} times as long",
            )


def measure_custom_family():
    import pymc as pm

    custom = bn.Family("custom", lambda eta: pm.Bernoulli.dist(logit_p=eta))
    built_in = load_reference_model("adg")
    changes = {
        node: custom for node, family in built_in.families.items() if family.name == "bernoulli"
    }

    def compute_table():
        return built_in.replace(families=built_in.families | changes).score_table()

    print_timing("a user's Bernoulli family, first table", measure_seconds(compute_table))
    error = abs(compute_table().log_evidence - built_in.score_table().log_evidence).max()
    model = built_in.replace(families=built_in.families | changes)
    print_timing(
        "a user's Bernoulli family, adg",
        measure_table(model),
        measure_table(built_in),
        f"built in; max error {error:.0e}",
    )


def measure_peak_memory(label, code):
    report = "import resource; print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    output = []
    command = [sys.executable, "-c", f"from tests.benchmarks.scores import *\n{code}\n{report}"]
    elapsed = measure_seconds(lambda: output.append(subprocess.check_output(command)))
    print_timing(label, elapsed, note=f"{int(output[0]) / 1e6:.2f} GB at the peak, with start-up")


def simulate_large_table():
    rng = np.random.default_rng(0)
    shared = rng.normal(size=1_000_000)
    columns = [shared + rng.normal(size=len(shared)) for _ in range(12)]
    return pd.DataFrame({f"x{i}": c if i % 2 else c > 0 for i, c in enumerate(columns)})


def memory():
    measure_peak_memory("sample, var33", "bn.sample(reference_model('var33'), random_seed=0)")
    measure_peak_memory(
        "sample, a million rows by 12, 2 parents",
        "bn.sample(bn.Model(simulate_large_table(), max_parents=2))",
    )


PARTS = (
    tables,
    counts,
    groups,
    measure_custom_family,
    memory,
)

if __name__ == "__main__":
    run_parts(PARTS)
