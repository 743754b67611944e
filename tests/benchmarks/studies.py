"""Simulation studies of the defaults, and checks of the evidence by NUTS."""

import numpy as np
import pandas as pd
from scipy.special import expit

import bnppl as bn
from tests.benchmarks.timing import measure_seconds, print_timing, run_parts
from tests.nodes.test_grouped import simulate_correlated_effects
from tests.shared_data import read_shared_csv


def directions():
    for log_sd in (0.25, 0.5, 1.0):
        error_counts = {"binary cause": 0, "lognormal cause": 0}
        for seed in range(100):
            rng = np.random.default_rng(seed)
            cause, noise = rng.random(400) < 0.4, rng.normal(size=400)
            tables = {
                "binary cause": (cause, np.exp(log_sd * (cause + noise))),
                "lognormal cause": (np.exp(log_sd * noise), rng.random(400) < expit(noise - 0.4)),
            }
            for case, (x, y) in tables.items():
                probabilities = bn.exact_edge_probabilities(
                    bn.Model(pd.DataFrame({"x": x, "y": y}))
                )
                error_counts[case] += int(probabilities.loc["y", "x"] > 0.95)
        print(f"wrong direction above 0.95, of 100, log sd {log_sd}: {error_counts}")


def false_links():
    links = {"with group": 0, "without": 0}
    for seed in range(50):
        rng = np.random.default_rng(seed)
        eta = rng.normal(0, 1, (6, 20)).repeat(20, axis=1)
        columns = [
            *rng.normal(eta[:2]),
            *(rng.logistic(1.5 * eta[2:4]) > 0),
            *rng.poisson(np.exp(eta[4:])),
        ]
        data = pd.DataFrame(dict(zip("abcdef", columns, strict=True))).assign(
            farm=np.arange(400) // 20
        )
        for case, settings in (("with group", {"group": "farm"}), ("without", {"exclude": "farm"})):
            probabilities = bn.exact_edge_probabilities(bn.Model(data, **settings))
            links[case] += int(((probabilities + probabilities.T) > 0.5).to_numpy().sum()) / 2 / 50
    print("false links in a data set:", {case: round(mean, 2) for case, mean in links.items()})


def between_group():
    for slope in (0.0, 0.3):
        totals = [
            bn.edge_summary(
                bn.sample(bn.Model(simulate_correlated_effects(slope, seed), group="farm"), 500)
            ).agg({"probability": "sum", "between_group": "max"})
            for seed in range(100)
        ]
        print(
            f"above 0.5 in 100 data sets, slope {slope}:",
            (pd.DataFrame(totals) > 0.5).sum().to_dict(),
        )


def nuts():
    models = {}
    for case in read_shared_csv(
        "reference/grouped_evidence.csv", keep_default_na=False
    ).itertuples():
        families = {"wormCount": "poisson"} if case.data == "adg" else {}
        if case.data not in models:
            data = read_shared_csv(f"data/{case.data}.csv")
            models[case.data] = bn.Model(data, families, group=case.group, priors="abn")
        result = bn.nuts_evidence(models[case.data], case.child, case.parents.split())
        error = result.log_evidence - case.log_evidence
        print(
            f"{case.data} {case.child} | {case.parents}: {error:+.3f}"
            f" +- {result.standard_error:.3f}, {result.divergences} divergences",
            flush=True,
        )


def refine():
    model = bn.Model(read_shared_csv("data/adg.csv"), exclude="farm")
    idata, refined = bn.sample(model, random_seed=0), []
    elapsed = measure_seconds(lambda: refined.append(bn.refine(model, idata, random_seed=0)))
    report = refined[0]["refinement"].to_dataset().to_dataframe()
    print_timing(
        "refine, adg",
        elapsed,
        note=f"{len(report)} sets, max error {report['difference'].abs().max():.2f}",
    )
    print(bn.compare_families(model, "wormCount").to_string())


PARTS = (
    directions,
    false_links,
    between_group,
    nuts,
    refine,
)

if __name__ == "__main__":
    run_parts(PARTS)
