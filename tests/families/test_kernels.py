import numpy as np
import pytest
from scipy import special

from bnppl.families import vector_math
from bnppl.families.kernels import count_kernel_rows, get_hessian_row
from bnppl.nodes.conditional import build_conditional_distribution
from bnppl.nodes.design_matrix import (
    compute_log_jacobian,
    count_predictors,
    encode_response,
    get_auxiliary_indices,
)
from bnppl.nodes.draws import NodeDraws
from bnppl.nodes.glm.conditional import evaluate_kernel, transform_auxiliary_parameters
from bnppl.utils.jit import jit
from tests.family_cases import ALL_FAMILIES, build_family_model
from tests.integrals import compute_row_log_densities

CHILD = 3


def build_kernel_case(family, intercept=0.0):
    design = build_family_model(family, 60, intercept=intercept).design
    node, rng = design.model_data.variables[CHILD], np.random.default_rng(1)
    auxiliary = rng.normal(-0.3, 0.4, sum(map(len, get_auxiliary_indices(node).values())))
    eta = rng.normal(intercept, 1.0, (1, 60, count_predictors(node)))
    y = encode_response(node, design.standardizations[CHILD], node.column.values)

    def evaluate_at(step):
        shifted_eta = eta + step[: eta.shape[2]] + (node.offset[:, None] if node.offset.size else 0)
        output_count = count_kernel_rows(len(step)) - 3
        return evaluate_kernel(
            node,
            y,
            node.auxiliary_column,
            shifted_eta,
            (auxiliary + step[eta.shape[2] :])[None],
            output_count,
        )[:, 0]

    constant = node.family.compute_log_constant(y, node.auxiliary_column)
    constant = constant + compute_log_jacobian(
        node, design.standardizations[CHILD], node.column.values
    )
    return (
        evaluate_at,
        eta.shape[2] + len(auxiliary),
        compute_row_log_densities(design, CHILD, auxiliary, eta)[0] - constant,
    )


CASES = [*((family, 0.0) for family in ALL_FAMILIES), ("negative_binomial", 5.0)]


@pytest.mark.parametrize(("family", "intercept"), CASES)
def test_kernel_matches_pymc_density(family, intercept):
    evaluate_at, input_count, expected = build_kernel_case(family, intercept)
    np.testing.assert_allclose(evaluate_at(np.zeros(input_count))[0], expected, atol=1e-6)


@pytest.mark.parametrize(("family", "intercept"), CASES)
def test_kernel_derivatives_match_finite_differences(family, intercept):
    evaluate_at, input_count, _ = build_kernel_case(family, intercept)
    analytic = evaluate_at(np.zeros(input_count))
    for a, step in enumerate(1e-4 * np.eye(input_count)):
        difference = (evaluate_at(step) - evaluate_at(-step)) / 2e-4
        np.testing.assert_allclose(analytic[1 + a], difference[0], rtol=1e-5, atol=1e-6)
        for b in range(input_count):
            row = get_hessian_row.py_func(input_count, a, b)
            np.testing.assert_allclose(analytic[row], -difference[1 + b], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("family", ALL_FAMILIES)
def test_family_draws_match_density_and_mean(family):
    design = build_family_model(family, 60).design
    node, draw_count = design.model_data.variables[CHILD], 2000
    auxiliary = np.array(
        [
            s.initial_value + 0.2
            for n, s in node.family.parameters.items()
            for _ in get_auxiliary_indices(node)[n]
        ]
    )
    intercept = np.full((draw_count, 1, count_predictors(node)), 0.4)
    fitted = NodeDraws(
        CHILD, (), intercept, np.tile(auxiliary, (draw_count, 1)), np.empty((draw_count, 0)), ()
    )
    conditional = build_conditional_distribution(design, fitted, {})
    y = conditional.draw(np.random.default_rng(2))
    # The gradient of a log density has mean zero under that density, in every parameter.
    eta = np.repeat(intercept, 60, axis=1) + (node.offset[:, None] if node.offset.size else 0)
    input_count = eta.shape[2] + len(auxiliary)
    standardized = encode_response(node, design.standardizations[CHILD], y)
    gradients = evaluate_kernel(
        node, standardized, node.auxiliary_column, eta, fitted.auxiliary_parameters, 1 + input_count
    )[1:].reshape(input_count, -1)
    assert (abs(gradients.mean(axis=1)) < 4 * gradients.std(axis=1) / np.sqrt(y.size)).all()
    mean = conditional.mean()
    observed = np.eye(mean.shape[2])[y.astype(int)] if mean.ndim == 3 else y
    if node.family.auxiliary_kind == "censored":
        auxiliary = transform_auxiliary_parameters(design, fitted)["shape"][:, None]
        observed = node.family.draw(np.random.default_rng(3), eta[..., 0], auxiliary, np.inf)
    np.testing.assert_allclose(observed.mean((0, 1)), mean.mean((0, 1)), rtol=0.03)


@jit
def compute_special_functions(x):
    return vector_math.exp(x), vector_math.log1p(abs(x)), vector_math.evaluate_log_gamma(abs(x))


@pytest.mark.parametrize("x", [-290.0, -3.3, -1e-9, 1e-14, 0.4, 1.0, 7.5, 88.0, 299.0])
def test_vector_math_matches_scipy(x):
    exp, log1p, log_gamma = compute_special_functions(x)
    np.testing.assert_allclose([exp, log1p], [np.exp(x), np.log1p(abs(x))], rtol=5e-15)
    expected = special.gammaln(abs(x)), special.digamma(abs(x)), special.polygamma(1, abs(x))
    np.testing.assert_allclose(log_gamma, expected, rtol=1e-9, atol=1e-9)
