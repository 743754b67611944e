"""Feature interactions. `python -m tests.benchmarks.crossed` runs every pair of features."""

from itertools import combinations, product

import numpy as np
import pytest
from scipy import stats

from bnppl import InputError, Model
from tests.crossed_cases import (
    FEATURES,
    Case,
    build_pairwise_design,
    is_supported,
    make_model,
    simulate_case,
)
from tests.crossed_steps import CaseRun, check_rejection, list_steps, raise_on_warnings
from tests.family_cases import DIAGNOSTIC_TEST

QUICK_CASES = """
bernoulli/none/impute/soft/matrix/bds/static
beta/none/drop/soft/candidates/bic/static
binomial/farm_level/impute/ideal/ban/bic/static
categorical/none/none/none/candidates/bic-table/dynamic
diagnostic_test(0.85, 0.95)/one/none/ideal/tiers/bic/static
gamma/none/drop/none/ban/aic/static
gaussian/none/impute/none/tiers/bge/static
gaussian/none/none/ideal/matrix/bic-cg/dynamic
gaussian/nested/none/none/candidates/laplace/dynamic
lognormal/one/none/none/retain/aic/static
negative_binomial/none/none/ideal/ban/laplace/dynamic
ordinal/none/impute/soft/matrix/laplace/static
poisson/crossed/none/none/tiers/laplace/static
student_t/none/impute/none/tiers/bic/static
submodel/one/drop/ideal/retain/laplace/static
weibull/farm_level/drop/soft/candidates/laplace/static
zero_inflated_negative_binomial/none/none/soft/adjust/bic/dynamic
zero_inflated_poisson/one/none/soft/retain/aic/static
"""


@pytest.fixture(scope="module")
def design():
    return build_pairwise_design()


@pytest.mark.parametrize("name", QUICK_CASES.strip().splitlines())
def test_public_calls_are_correct_for_feature_combination(name, tmp_path):
    run = CaseRun(Case(*name.split("/")), tmp_path)
    with raise_on_warnings():
        for step in list_steps(run.case):
            step(run)


def test_model_rejects_unsupported_feature_pairs(design):
    for case in design[1]:
        if case.family != "own_family":  # which would be compiled first
            check_rejection(CaseRun(case, None))


def test_build_pairwise_design_covers_every_pair(design):
    allowed, unsupported = design
    assert all(map(is_supported, allowed))
    assert not any(map(is_supported, unsupported))
    for first, second in combinations(FEATURES, 2):
        covered = {(getattr(case, first), getattr(case, second)) for case in allowed + unsupported}
        assert covered == set(product(FEATURES[first], FEATURES[second]))


def test_local_score_aic_of_student_t_reaches_normal_limit():
    data, settings = simulate_case(Case("student_t", score="aic"))
    max_log_likelihood = stats.norm.logpdf(data["y"], data["y"].mean(), np.std(data["y"])).sum()
    assert make_model(data, settings).local_score("y") == pytest.approx(
        max_log_likelihood - 3, abs=1e-3
    )


def test_local_score_aic_with_groups_handles_separation():
    data, settings = simulate_case(Case("lognormal", "one", score="aic"))
    grouped = make_model(data, settings).local_score("x", ["y"])
    ungrouped = make_model(data.drop(columns="farm"), settings | {"groups": {}}).local_score(
        "x", ["y"]
    )
    # A random-effect SD of 0 is feasible, and a discrete log likelihood is at most 0.
    assert ungrouped - 1 - 1e-3 <= grouped <= -3


def test_local_score_of_diagnostic_test_in_nested_groups_matches_one_grouping():
    data, settings = simulate_case(Case(DIAGNOSTIC_TEST, "nested"))
    farms_only = settings | {"groups": {"group": "farm"}}
    expected = make_model(data.drop(columns="pen"), farms_only).local_score("y", ["x"])
    # Pens have no effect in these data, so allowing for them changes little.
    assert make_model(data, settings).local_score("y", ["x"]) == pytest.approx(expected, abs=1.5)


def test_model_rejects_aic_for_diagnostic_test_with_too_few_rows():
    data, settings = simulate_case(Case(DIAGNOSTIC_TEST, score="aic"))
    make_model(data.head(20), settings)
    with pytest.raises(InputError, match="'y' has 19 rows for 2 or more parameters"):
        make_model(data.head(19), settings)
    saved = make_model(data.head(20), settings).settings()
    assert len(Model.from_settings(data.head(19), saved).data) == 19
