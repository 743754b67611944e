"""The solver's input records and workspaces.

The parameter vector contains the outer random effects, if there are two groupings; the family's
auxiliary parameters; and the coefficients by design-matrix column, with one value for each linear
predictor. Column 0 is the intercept. A Hessian is negated, and only its upper triangle is stored.
"""

import math
from typing import NamedTuple

import numpy as np

from bnppl.families.priors import GammaPrior, PymcPrior, ScalarPrior
from bnppl.utils.jit import jit_internal
from bnppl.utils.typing import Floats, Ints

# Values of `Problem.objective`: what the solver returns for a parent set.
EVIDENCE, UNCORRECTED_LAPLACE, MAXIMUM_LIKELIHOOD, MODE_ONLY = range(4)

MAX_GROUP_SD_NODES = 80

EMPTY_VECTOR: Floats = np.empty(0)
EMPTY_MATRIX: Floats = np.empty((0, 0))
EMPTY_INDICES: Ints = np.empty(0, dtype=np.int64)


class RowData(NamedTuple):
    """The data by row. `auxiliary_column`, `offset` and `weights` are empty if absent."""

    kernel: int = 0
    design_matrix: Floats = EMPTY_MATRIX  # (column, row)
    response: Floats = EMPTY_VECTOR
    auxiliary_column: Floats = EMPTY_VECTOR
    offset: Floats = EMPTY_VECTOR
    weights: Floats = EMPTY_VECTOR  # frequency of each distinct row


class Groups(NamedTuple):
    """The grouping by which rows are sorted, and the quadrature rules for its random effects."""

    starts: Ints = EMPTY_INDICES  # each group's first row
    block_starts: Ints = EMPTY_INDICES  # the first group of each vectorised block
    # With an outer grouping: the outer levels in each group, and each row's index among them.
    outer_starts: Ints = EMPTY_INDICES
    outer_levels: Ints = EMPTY_INDICES
    outer_indices: Ints = EMPTY_INDICES
    rule_starts: Ints = EMPTY_INDICES
    rule_nodes: Floats = EMPTY_MATRIX  # (node, predictor)
    rule_log_weights: Floats = EMPTY_VECTOR  # divided by the standard normal density
    rule_max_sds: Floats = EMPTY_VECTOR  # the maximum posterior SD of a random effect for each rule


class SufficientStatistics(NamedTuple):
    """Within-group sums of squares, and the group means. Ungrouped data form one group."""

    gram: Floats = EMPTY_MATRIX  # (column, column)
    cross_products: Floats = EMPTY_VECTOR  # columns by response
    sum_of_squares: float = 0.0  # response by response
    column_means: Floats = EMPTY_MATRIX  # (column, group)
    response_means: Floats = EMPTY_VECTOR
    sizes: Floats = EMPTY_VECTOR


class Prior(NamedTuple):
    """Normal priors on coefficients; other priors as rows from `compute_prior_coefficients`."""

    intercept_mean: Floats
    intercept_sd: float
    slope_sd: float
    auxiliary: Floats
    group_sd: Floats
    max_log_group_sd: float
    # The address of a kernel that replaces `auxiliary`. Its rows are the auxiliary parameters.
    density: int = 0


class Problem(NamedTuple):
    """One node's regression, with the design-matrix columns of all its candidate parents."""

    # Addresses of compiled functions, so that each is compiled once and only if it is needed.
    likelihood: int
    conditional_evidence: int
    sd_quadrature: int
    outer_correction: int  # 0 unless the design is nested, and its rows are not normal
    objective: int
    tolerance: float  # on the squared Newton decrement
    predictor_count: int
    auxiliary_count: int
    grouping_count: int
    outer_effect_count: int
    fixed_columns: Ints  # the intercept and the covariates
    column_starts: Ints  # each candidate parent's first column
    initial_values: Floats  # for the auxiliary parameters and the intercept
    prior: Prior
    rows: RowData
    groups: Groups
    moments: SufficientStatistics


class BlockWorkspace(NamedTuple):
    """Scratch arrays for one block of groups, in the layout that module `blocks` describes."""

    scalars: Floats  # (3, group)
    vectors: Floats  # (3, predictor and group); row 0 contains the random effects' modes
    factors: Floats  # (predictor, predictor, group)
    node_effects: Floats  # node, predictor and group
    node_weights: Floats  # node and group
    gradients: Floats  # this and the next are described in `cluster_derivatives`
    slot_weights: Floats


class Workspace(NamedTuple):
    """Scratch arrays for one thread."""

    active_columns: Ints  # the design-matrix columns of the current parent set
    group_sds: Floats  # the inner and outer random-effect standard deviations
    gradient: Floats
    hessian: Floats
    factor: Floats
    whitened: Floats  # two Hessians, for `second_order_laplace`
    vectors: Floats  # rows named below
    modes: Floats  # (size of subset, parameter)
    mode_shifts: Floats  # (size of subset, added parent, parameter); empty if unused
    grids: Floats  # (grouping, node, 2 + parameter): log SD, log likelihood and mode
    node_counts: Ints  # the number of filled nodes in each grid
    eta: Floats  # (2, predictor, row of a block): without and with random effects
    out: Floats  # (node of a rule + 1, row of the kernel's results, row of a block)
    effects: Floats  # (group, predictor): the latest modes
    block: BlockWorkspace
    outer_values: Floats  # (rows named in `nested_effects`, outer level)


STEP, TRIAL, TEST_POINT, CURRENT, SCRATCH = range(5)
DIRECTIONS = 5  # the first of one row for each auxiliary parameter, or each predictor


def compute_prior_coefficients(prior: ScalarPrior) -> tuple[float, ...]:
    """Return (a, b, c, d, e) such that the log density at t is a + b t - c exp(d t) - e t^2."""
    if isinstance(prior, GammaPrior):
        log_constant = prior.shape * math.log(prior.rate) - math.lgamma(prior.shape)
        linear = prior.shape * prior.power
        return log_constant + math.log(abs(prior.power)), linear, prior.rate, prior.power, 0.0
    if isinstance(prior, PymcPrior):
        return (0.0,) * 5  # `Prior.density` is used instead
    precision = prior.sd**-2
    log_constant = math.log(precision / math.tau) / 2 - precision * prior.mean**2 / 2
    return log_constant, precision * prior.mean, 0.0, 0.0, precision / 2


@jit_internal
def evaluate_log_prior(coefficients: Floats, t: float) -> tuple[float, float, float]:
    """Return the log density at `t`, its derivative, and its negative second derivative."""
    exponential = coefficients[2] * math.exp(coefficients[3] * t)
    return (
        coefficients[0] + coefficients[1] * t - exponential - coefficients[4] * t * t,
        coefficients[1] - coefficients[3] * exponential - 2 * coefficients[4] * t,
        coefficients[3] * coefficients[3] * exponential + 2 * coefficients[4],
    )
