"""Local scores against importance sampling of the PyMC densities: the error, and its MCSE."""

import numpy as np
import pandas as pd

import bnppl as bn
from tests.benchmarks.timing import run_parts
from tests.family_cases import ALL_FAMILIES, build_family_model
from tests.integrals import estimate_evidence

PARENTS = ["dose", "male", "breed"]
COUNT_FAMILIES = ["poisson", "negative_binomial"]
CORE_FAMILIES = ["gaussian", "lognormal", "bernoulli", "categorical", *COUNT_FAMILIES]


def report_case(case, model, parents=PARENTS, draws=3000):
    print_error(case, model, parents, *estimate_evidence(model, "y", parents, draws))


def print_error(case, model, parents, reference, standard_error):
    print(
        f"{case:<64} {model.local_score('y', parents) - reference:+.3f} +- {standard_error:.3f}",
        flush=True,
    )


def check_ungrouped():
    for family in ALL_FAMILIES:
        for row_count in (400, 40):
            report_case(f"{family}, {row_count} rows", build_family_model(family, row_count))
    for family in ("bernoulli", "categorical", *COUNT_FAMILIES):
        report_case(f"{family}, rare events", build_family_model(family, 300, intercept=-4.0))


def check_ill_conditioned():
    rng = np.random.default_rng(0)
    dose, male = rng.normal(size=300), rng.random(300) < 0.4
    data = pd.DataFrame({"dose": dose, "twice": 2 * dose, "male": male, "rare": np.arange(300) < 2})
    cases = {
        "bernoulli, separated by a measurement": ("bernoulli", dose > 0.3),
        "bernoulli, a copy of a parent": ("bernoulli", male),
        "bernoulli, two events": ("bernoulli", np.arange(300) % 150 == 7),
        "categorical, separated": ("categorical", np.digitize(dose, [-0.5, 1])),
        "poisson, near a million": ("poisson", rng.poisson(1e6 * np.exp(dose / 5))),
        "negative_binomial, near a million": (
            COUNT_FAMILIES[1],
            rng.poisson(rng.gamma(9, 1e5, 300)),
        ),
        "negative_binomial, equidispersed": (COUNT_FAMILIES[1], rng.poisson(np.exp(1 + dose / 3))),
        "negative_binomial, overdispersed": (
            COUNT_FAMILIES[1],
            rng.poisson(rng.gamma(20, 0.15, 300)),
        ),
    }
    for case, (family, y) in cases.items():
        report_case(case, bn.Model(data.assign(y=y), {"y": family}), list(data), draws=10_000)


def grouped():
    for family in ALL_FAMILIES:
        report_case(
            f"{family}, 20 groups of 8", build_family_model(family, 160, group_count=20), draws=500
        )


def extreme_groups():
    for family in CORE_FAMILIES:
        level = 0.0 if family == "categorical" else -2.5
        model = build_family_model(family, 1000, group_count=500, group_sd=1.2, intercept=level)
        report_case(f"{family}, 500 groups of 2", model, ["dose"], draws=250)
        report_case(
            f"{family}, 4 groups of 200",
            build_family_model(family, 800, group_count=4),
            ["dose"],
            400,
        )


def two_groupings():
    """Importance sampling is too noisy over the outer effects, so these are checked by NUTS."""
    for family in CORE_FAMILIES:
        model = build_family_model(family, 120, group_count=20)
        for design, outer in (("nested", np.arange(120) // 30), ("crossed", np.arange(120) % 4)):
            settings = model.settings() | {"group": ["farm", "region"], "levels": {}}
            two_level_model = bn.Model.from_settings(model.data.assign(region=outer), settings)
            result = bn.nuts_evidence(two_level_model, "y", ["dose"])
            print_error(
                f"{family}, {design}",
                two_level_model,
                ["dose"],
                result.log_evidence,
                result.standard_error,
            )


PARTS = (
    check_ungrouped,
    check_ill_conditioned,
    grouped,
    extreme_groups,
    two_groupings,
)

if __name__ == "__main__":
    run_parts(PARTS)
