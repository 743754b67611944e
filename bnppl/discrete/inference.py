"""Selection between exact inference and sampling."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from bnppl.discrete import exact
from bnppl.discrete.elimination_order import check_table_size
from bnppl.discrete.factors import Query, Scope, find_relevant_nodes
from bnppl.discrete.sampling import Estimates, run_gibbs, run_likelihood_weighting
from bnppl.utils.errors import ConvergenceWarning, InputError
from bnppl.utils.messages import Message, Option
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.random import create_rng
from bnppl.utils.typing import Floats, Seed
from bnppl.utils.validation import check_count, check_names

_SAMPLERS = frozendict(likelihood_weighting=run_likelihood_weighting, gibbs=run_gibbs)
_DEFAULT_DRAWS = 200_000
_MIN_EFFECTIVE_DRAWS = 100
# Below this effective sample size per draw, method="auto" also runs Gibbs sampling.
_MIN_EFFECTIVE_FRACTION = 0.01
_MAX_SAMPLED_CELLS = 100_000


@dataclass(frozen=True, slots=True)
class InferenceOptions:
    """The validated inference method and its sampling options."""

    method: str
    draws: int | None
    random_seed: Seed
    progressbar: bool

    def __post_init__(self) -> None:
        check_names([self.method], ["auto", "exact", *_SAMPLERS], where="method", kind="method")
        if self.draws is not None:
            check_count(self.draws, name="draws")
            if self.method == "exact":
                raise InputError(t"draws does not apply to {Option('method', 'exact')}. Omit it.")


@dataclass(frozen=True, slots=True, eq=False)
class QueryResult:
    """Flat probabilities for each scope, with standard errors if they were sampled."""

    probabilities: Sequence[Floats]
    standard_errors: Sequence[Floats] | None
    metadata: dict[str, str | float]


def infer_joint(query: Query, scope: Scope, options: InferenceOptions) -> QueryResult:
    """Return the joint posterior of the free nodes in `scope`."""
    if options.method not in _SAMPLERS:
        subproblem = exact.build_subproblem(query, scope, output_nodes=scope)
        if _should_use_exact(exact.estimate_cost([subproblem]), options):
            return QueryResult(
                [exact.compute_joint(query, subproblem[1])], None, {"method": "exact"}
            )
    if (cell_count := prod(query.tables.sizes.take(scope).tolist())) > _MAX_SAMPLED_CELLS:
        raise InputError(
            f"The result would have {cell_count:,} cells; sampling allows {_MAX_SAMPLED_CELLS:,}. "
            "Query fewer variables, or use marginals()."
        )
    return _infer_by_sampling(query, [scope], options)


def infer_marginals(query: Query, nodes: Sequence[int], options: InferenceOptions) -> QueryResult:
    """Return the marginal posterior of each of the free `nodes`."""
    if options.method not in _SAMPLERS or not nodes:
        subproblems = exact.build_marginal_subproblems(query)
        if _should_use_exact(exact.estimate_cost(subproblems, all_marginals=True), options):
            marginals = exact.compute_marginals(query, subproblems)
            return QueryResult([marginals[node] for node in nodes], None, {"method": "exact"})
    return _infer_by_sampling(query, [(node,) for node in nodes], options)


def _should_use_exact(cost: exact.Cost, options: InferenceOptions) -> bool:
    if options.method == "exact":
        check_table_size(cost.largest, Message(t"Use {Option('method', 'auto')}, which samples."))
    return options.method == "exact" or cost.is_within_budget


def _infer_by_sampling(
    query: Query, scopes: Sequence[Scope], options: InferenceOptions
) -> QueryResult:
    nodes = find_relevant_nodes(query, [*scope for scope in scopes])
    rng = create_rng(options.random_seed)
    draw_count = options.draws or _DEFAULT_DRAWS

    def run_sampler(sampler_name: str) -> Estimates:
        with create_progress_bar("Sampling", 1.0 + 1e-6, show=options.progressbar) as bar:
            return _SAMPLERS[sampler_name](query, nodes, scopes, draw_count, rng, bar.update)

    sampler_name = "likelihood_weighting" if options.method == "auto" else options.method
    estimates = run_sampler(sampler_name)
    if (
        options.method == "auto"
        and estimates.effective_draws < _MIN_EFFECTIVE_FRACTION * draw_count
    ):
        gibbs_estimates = run_sampler("gibbs")
        if gibbs_estimates.converged or estimates.effective_draws < _MIN_EFFECTIVE_DRAWS:
            sampler_name, estimates = "gibbs", gibbs_estimates
    if estimates.effective_draws < _MIN_EFFECTIVE_DRAWS or not estimates.converged:
        warnings.warn(
            f"Sampling ({sampler_name}) gave only {estimates.effective_draws:.0f} effective draws, "
            "so the error may exceed the reported standard error. Increase draws.",
            ConvergenceWarning,
            stacklevel=4,
        )
    metadata: dict[str, str | float] = {
        "method": sampler_name,
        "effective_draws": estimates.effective_draws,
    }
    return QueryResult(estimates.probabilities, estimates.standard_errors, metadata)
