"""Accuracy and speed of fits and effects. Pass names from `PARTS` to run only those."""

import itertools
import re

import numpy as np
import pandas as pd
from scipy.special import expit

import bnppl as bn
from bnppl.nodes.nuts import sampling
from tests.benchmarks.timing import measure_min_seconds, measure_seconds, print_timing, run_parts
from tests.posterior import datasets
from tests.shared_data import read_shared_csv

ADG_DAG = (
    "~AR|age + pneumS|age + livdam|eggs + eggs|adg + wormCount|AR:eggs:age:adg"
    " + age|female + adg|age"
)
FAMILIES = ("gaussian", "bernoulli", "poisson", "negative_binomial")
SHAPES = frozendict(
    parabola=lambda x, is_male: 0.6 * x**2 - 0.6,
    interaction=lambda x, is_male: x * (0.2 + is_male),
    saturating=lambda x, is_male: 1.5 * np.tanh(2 * x),
    linear=lambda x, is_male: 0.5 * x,
)


def compare_with_statsmodels():
    for family in datasets.FLAT_FAMILIES:
        errors = np.max(
            [datasets.compare_with_statsmodels(family, seed=seed) for seed in range(3)], axis=0
        )
        print(f"{family:<24} slopes within {errors[0]:.2%}, standard errors within {errors[1]:.2%}")


def simulate_laplace_coverage(family, rng):
    return [datasets.check_coverage(family, rng) for _ in range(50)]


def simulate_nuts_coverage(family, rng):
    """Run one chain for each study, so that a family is compiled once."""
    models, true_values = zip(
        *(datasets.simulate_from_prior(family, rng, slope_count=9) for _ in range(8)), strict=True
    )
    designs = [model.design for model in models]
    node = sampling.sample_node(
        0, (), designs, 500, sampling.TUNE, sampling.TARGET_ACCEPT, rng
    ).node
    draws = np.hstack([node.coefficients[:, 1:, 0], node.group_sds]).reshape(len(models), 500, -1)
    lower, upper = np.quantile(draws, [0.025, 0.975], axis=1)
    true_values = np.array([list(parameters.values()) for parameters in true_values])
    return (lower <= true_values) & (true_values <= upper)


def report_coverage(method, simulate_coverage):
    rng, covered = np.random.default_rng(1), []
    for family in FAMILIES:
        elapsed = measure_seconds(
            lambda family=family: covered.append(np.array(simulate_coverage(family, rng)))
        )
        print_timing(
            f"{covered[-1].size} intervals by {method}, {family}",
            elapsed,
            note=f"{covered[-1].mean():.1%} cover",
        )
    print(f"All {np.size(covered)} intervals by {method}: {np.mean(covered):.1%} cover", flush=True)


def simulate_shape_coverage(family, shape, rng):
    """Return whether each interval for `x` in one study contains the true contrast."""
    x, is_male = rng.normal(size=400), rng.random(400) < 0.5
    compute_predictor = SHAPES[shape]
    eta = compute_predictor(x, is_male) + 0.5 * is_male
    y = rng.normal(eta) if family == "gaussian" else rng.random(400) < expit(eta)
    data = pd.DataFrame({"x": x, "male": is_male.astype(int), "y": y})
    model = bn.Model(data, {"y": family}, priors=bn.Priors())
    fit = bn.fit(
        model, [("x", "y"), ("male", "y")], "laplace", draws=400, chains=1, random_seed=rng
    )
    for label, row in bn.effects(fit).loc["y"].filter(regex="^x", axis=0).iterrows():
        level = re.search(r"male = (\d)", label)
        modifier = np.full(400, int(level[1])) if level else is_male
        if values := re.search(r"\[(.*) to (.*)\]", label):
            low, high = (compute_predictor(float(value), modifier) for value in values.groups())
            expected = np.mean(high - low)
        else:  # the true slope, or for a missed term the least-squares one
            expected = np.polyfit(x, compute_predictor(x, modifier), 1)[0]
        expected = expected if family == "gaussian" else np.exp(expected)
        yield row["lower"] <= expected <= row["upper"]


def check_term_coverage():
    rng = np.random.default_rng(2)
    for family, shape in itertools.product(("gaussian", "bernoulli"), SHAPES):
        study_count = 200 if family == "gaussian" and shape in ("parabola", "interaction") else 40
        covered = [*simulate_shape_coverage(family, shape, rng) for _ in range(study_count)]
        print(
            f"{shape:<12} {family:<10} {np.mean(covered):.1%} of {len(covered)} intervals cover",
            flush=True,
        )


def speed():
    model = bn.Model(read_shared_csv("data/adg.csv"), group="farm")
    fits = []

    def run_fit(method):
        fits.append(bn.fit(model, ADG_DAG, method, random_seed=1, progressbar=False))

    print_timing("fit of adg with farms, Laplace", measure_min_seconds(lambda: run_fit("laplace")))
    print_timing("effects of that fit", measure_min_seconds(lambda: bn.effects(fits[0])))
    dags = bn.sample(model, random_seed=1, progressbar=False)
    print_timing(
        "effects over its posterior of DAGs", measure_min_seconds(lambda: bn.effects(dags))
    )
    for name, result in (("fit", fits[0]), ("DAGs", dags)):
        elapsed = measure_min_seconds(lambda r=result: bn.causal_effect(r, "eggs", "wormCount"), 1)
        print_timing(f"causal effect of eggs on wormCount, from the {name}", elapsed)
    elapsed, diagnostics = measure_min_seconds(lambda: run_fit("nuts"), 1), fits[-1]["diagnostics"]
    ess = min(diagnostics["ess_bulk"].min().item(), diagnostics["ess_tail"].min().item())
    note = f"min ESS {ess:.0f}, {diagnostics['divergences'].sum().item()} divergences"
    print_timing("fit of adg with farms, NUTS", elapsed, note=note)


def check_laplace_coverage():
    report_coverage("Laplace", simulate_laplace_coverage)


def check_nuts_coverage():
    report_coverage("NUTS", simulate_nuts_coverage)


PARTS = (
    compare_with_statsmodels,
    check_laplace_coverage,
    check_nuts_coverage,
    check_term_coverage,
    speed,
)

if __name__ == "__main__":
    run_parts(PARTS)
