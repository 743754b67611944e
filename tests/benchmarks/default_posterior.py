"""Warm times of the default posterior, with no limit on parents, for columns of mixed families."""

import numpy as np
import pandas as pd

import bnppl as bn
from tests.benchmarks.timing import measure_seconds, print_timing, run_parts

FIVE_PARENT_NODE = 7


def simulate_model(column_count, farm_count=0, *, level_count=3, row_count=400, missing=0.0):
    """Simulate Gaussian, binary, count and categorical columns, one of which has five parents."""
    rng = np.random.default_rng(0)
    farms = rng.integers(max(farm_count, 1), size=row_count)
    inputs, columns = np.empty((column_count, row_count)), {}
    for node in range(column_count):
        count = 5 if node == FIVE_PARENT_NODE else min(node, rng.poisson(1.2))
        slopes = rng.choice([-1, 1], count) * rng.uniform(0.25, 0.6, count)
        predictor = slopes @ inputs[rng.permutation(node)[:count]]
        predictor += rng.normal(0, 0.5, farm_count)[farms] if farm_count else 0
        match node % 6:
            case 0 | 2:
                values = column = predictor + rng.normal(size=row_count)
            case 1 | 4:
                values = column = 1.8 * predictor + rng.logistic(size=row_count) > 0
            case 3:
                values = column = rng.poisson(np.exp(1 + 0.5 * predictor.clip(-3, 3)))
            case _:
                logits = np.outer(predictor, np.linspace(-1.5, 1.5, level_count))
                values = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
                column = np.array(list("qwertyui"))[values]
        inputs[node], columns[f"x{node}"] = (values - values.mean()) / values.std(), column
    data = pd.DataFrame(columns).mask(rng.random((row_count, column_count)) < missing)
    return bn.Model(data.assign(farm=farms), group="farm") if farm_count else bn.Model(data)


def report_sampling(label, target_seconds, *sizes, **options):
    def run_job():
        bn.sample(simulate_model(*sizes, **options), random_seed=1, progressbar=False)

    run_job()
    print_timing(f"{label} (target)", measure_seconds(run_job), target_seconds)


def twelve():
    report_sampling("12 columns", 2, 12)
    report_sampling("12 columns, farms", 4, 12, 20)
    report_sampling("12 columns, ten times the rows and farms", 40, 12, 200, row_count=4000)


def twenty():
    report_sampling("20 columns, farms", 10, 20, 20)
    report_sampling("20 columns, farms, 8 levels", 20, 20, 20, level_count=8)


def fifty():
    report_sampling("50 columns, farms", 30, 50, 20)


def missing():
    report_sampling("12 columns, 5% missing", 8, 12, missing=0.05)
    report_sampling("12 columns, 5% missing, farms", 15, 12, 20, missing=0.05)


PARTS = (twelve, twenty, fifty, missing)

if __name__ == "__main__":
    run_parts(PARTS)
