"""The `NodeModel` of a closed-form score.

A cell is one configuration of the node's categorical inputs. Each cell has its own log
probabilities of the levels, or its own intercept, slopes and residual SD. In the node's
`NodeDraws`, `coefficients` has dims (draw, observed cell, parameter).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod

import numpy as np

from bnppl.nodes.conjugate import counts
from bnppl.nodes.conjugate.scorer import ClosedForm, bind_closed_form
from bnppl.nodes.design_matrix import Rows
from bnppl.nodes.draws import Conditional, NodeDraws, Values
from bnppl.nodes.model_data import ModelData, Variable, select_likelihood_rows
from bnppl.nodes.node_model import NodeModel
from bnppl.utils.typing import Floats, Ints, ParentSets, Scorer

_JEFFREYS_PSEUDOCOUNT = 0.5
_SMALL_ISS_VALUES = (1e-12, 1e-13)


@dataclass(frozen=True, slots=True, eq=False)
class ConjugateNode(NodeModel):
    closed_form: ClosedForm

    @classmethod
    def estimate_cost(cls, model_data: ModelData, variable: Variable) -> float:
        return 2e-6 + 1e-9 * model_data.row_count if variable.column.levels else 2e-7

    def score(self, parent_sets: ParentSets, *, low_precision: bool = False) -> Floats:
        build = partial(bind_closed_form, self.design.model_data, self.closed_form)
        return self.design.cache.get_or_build(self.closed_form, build)(self.child, parent_sets)

    def draw_parameters(
        self,
        parents: Sequence[int],
        draw_count: int,
        rng: np.random.Generator,
        *,
        skip_random_effects: bool = False,
    ) -> NodeDraws:
        variables, parents = self.design.model_data.variables, tuple(sorted(parents))
        values = {
            v: select_likelihood_rows(self.variable, variables[v].column.values)
            for v in (self.child, *self.variable.covariates, *parents)
        }
        y = values[self.child]
        keys, x = self._encode_inputs(parents, values, y.shape)
        keys, cells = np.unique(keys, return_inverse=True)
        if level_count := len(self.variable.column.levels):
            table = np.zeros((len(keys), level_count))
            np.add.at(table, (cells, y.astype(np.int64)), 1)
            table += self._compute_pseudocount(parents, len(keys))
            parameters = _draw_log_dirichlet(
                np.broadcast_to(table, (draw_count, *table.shape)), rng
            )
        else:
            # A cell with too few rows, and last any unobserved cell, has the regression of all.
            masks = [cells == cell for cell in range(len(keys) + 1)]
            masks = [mask | (mask.sum() < x.shape[1] + 2) for mask in masks]
            models = [self._draw_linear_model(x[mask], y[mask], draw_count, rng) for mask in masks]
            parameters = np.stack(models, axis=1)
        seeds = rng.integers(2**52, size=(draw_count, 1)).astype(np.float64)
        build = partial(self._build_cell_conditional, keys)
        return NodeDraws(self.child, parents, parameters, seeds, seeds[:, :0], (), build)

    def _build_cell_conditional(
        self, keys: Ints, draws: NodeDraws, values: Values, _: Floats | float, rows: Rows
    ) -> Conditional:
        shape = (len(draws.coefficients), len(self.design.matrix[0, rows]))
        row_keys, x = self._encode_inputs(draws.parents, values, shape)
        cells, parameters = np.searchsorted(keys, row_keys), draws.coefficients
        is_new = keys.take(cells, mode="clip") != row_keys
        if not (level_count := len(self.variable.column.levels)):
            cells[is_new] = len(keys)
            models = parameters[np.arange(shape[0])[:, None], cells]
            mean, sd = models[..., 0] + np.vecdot(x, models[..., 1:-1]), models[..., -1]
            # A cell with a single row has no score, so no imputed value may create a new cell.
            log_constant = np.where(is_new, np.nan, -np.log(np.sqrt(2 * np.pi) * sd))
            return Conditional(
                lambda rng: mean + sd * rng.standard_normal(shape),
                lambda: mean,
                lambda y: log_constant - ((y - mean) / sd) ** 2 / 2,
            )
        if is_new.any():
            # Unobserved cells are too many to store, so each is drawn from a seed of its own.
            new_keys, indices = np.unique(row_keys[is_new], return_inverse=True)
            cells[is_new], seed = len(keys) + indices, int(draws.auxiliary_parameters[0, 0])
            prior = np.full(
                (shape[0], 1, level_count), self._compute_pseudocount(draws.parents, len(keys))
            )
            rngs = (np.random.default_rng([seed, key % 2**64]) for key in new_keys.tolist())
            parameters = np.hstack([parameters, *(_draw_log_dirichlet(prior, rng) for rng in rngs)])
        logs = parameters[np.arange(shape[0])[:, None], cells]
        return Conditional(
            lambda rng: (logs + rng.gumbel(size=logs.shape)).argmax(axis=2).astype(np.float64),
            lambda: np.exp(logs if level_count > 2 else logs[..., 1]),
            lambda y: logs[(*np.indices(shape, sparse=True), y.astype(np.int64))],
        )

    def count_parameters(self, parent_sets: ParentSets) -> Floats:
        """Empty cells of a probability table have no parameters."""
        model_data = self.design.model_data
        sizes = np.array([*(len(v.column.levels) for v in model_data.variables), 1.0])[parent_sets]
        if not self.variable.column.levels:
            return np.asarray(
                np.maximum(sizes, 1).prod(axis=1) * ((sizes == 0).sum(axis=1) + 2) - 2
            )
        # As iss tends to 0, the BDeu score changes by log(iss) for each free parameter.
        scorers = self.design.cache.get_or_build(_SmallPrior, self._build_small_prior_scorers)
        larger, smaller = (scorer(self.child, parent_sets) for scorer in scorers)
        return np.asarray(((larger - smaller) / np.log(np.divide(*_SMALL_ISS_VALUES))).round())

    def _build_small_prior_scorers(self) -> list[Scorer]:
        model_data, zeros = self.design.model_data, np.zeros(self.design.model_data.row_count)
        variables = tuple(
            v
            if v.column.levels
            else replace(v, column=replace(v.column, values=zeros, levels=(0,)))
            for v in model_data.variables
        )
        discrete = replace(model_data, variables=variables)
        return [bind_closed_form(discrete, _SmallPrior(iss)) for iss in _SMALL_ISS_VALUES]

    def _encode_inputs(
        self, parents: Sequence[int], values: Values, shape: tuple[int, ...]
    ) -> tuple[Ints, Floats]:
        """Return each row's cell key, and its continuous inputs along a last axis."""
        keys, columns = np.zeros(shape, np.int64), [np.empty((*shape, 0))]
        for index in (*self.variable.covariates, *parents):
            if level_count := len(self.design.model_data.variables[index].column.levels):
                keys = keys * level_count + values[index].astype(np.int64)
            else:
                columns.append(np.broadcast_to(values[index], shape)[..., None])
        return keys, np.concatenate(columns, axis=-1)

    def _compute_pseudocount(self, parents: Sequence[int], observed_cell_count: int) -> float:
        variables, level_count = self.design.model_data.variables, len(self.variable.column.levels)
        match self.closed_form.get_prior_or_penalty(1):
            case counts.ALL_CONFIGURATIONS, iss:
                return iss / prod(
                    (len(variables[p].column.levels) for p in parents), start=level_count
                )
            case counts.OBSERVED_CONFIGURATIONS, iss:
                return iss / (observed_cell_count * level_count)
            case counts.PER_CELL, pseudocount:
                return pseudocount
        return _JEFFREYS_PSEUDOCOUNT

    def _draw_linear_model(
        self, x: Floats, y: Floats, draw_count: int, rng: np.random.Generator
    ) -> Floats:
        """Draw intercepts, slopes and SDs, under the normal-Wishart prior or else a flat one."""
        row_count, slope_count = x.shape
        ridge, weight, df = 0.0, float(row_count), float(max(row_count - slope_count - 1, 1))
        prior_df = self.closed_form.get_wishart_df(self.design.model_data.node_count)
        if prior_df is not None:
            _, iss_mu = self.closed_form.get_prior_or_penalty(row_count)
            ridge = iss_mu * (prior_df - 1) / (iss_mu + 1)
            weight, df = row_count + iss_mu, row_count + prior_df + slope_count + 1
        means = (xy := np.column_stack([x, y])).mean(axis=0)
        factor = np.linalg.qr(
            np.vstack([xy - means, np.sqrt(ridge) * np.eye(len(means))]), mode="r"
        )
        sd = abs(factor[-1, -1]) / np.sqrt(rng.chisquare(df, draw_count))
        noise = sd * rng.standard_normal((slope_count, draw_count))
        slopes = np.linalg.pinv(factor[:-1, :-1]) @ (factor[:-1, -1:] + noise)
        intercept = rng.normal(means[-1] - means[:-1] @ slopes, sd / np.sqrt(weight))
        return np.vstack([intercept, slopes, sd]).T


@dataclass(frozen=True, slots=True)
class _SmallPrior:
    """BDeu, for counting parameters."""

    iss: float
    name: str = "bdeu"

    def get_prior_or_penalty(self, row_count: int) -> tuple[int, float]:
        return counts.ALL_CONFIGURATIONS, self.iss

    def get_wishart_df(self, node_count: int) -> None:
        return None


def _draw_log_dirichlet(pseudocounts: Floats, rng: np.random.Generator) -> Floats:
    # Computed on the log scale, since a gamma draw with a tiny shape parameter underflows.
    log_gammas = (
        np.log(rng.gamma(pseudocounts + 1))
        - rng.standard_exponential(pseudocounts.shape) / pseudocounts
    )
    return np.asarray(log_gammas - np.logaddexp.reduce(log_gammas, axis=-1, keepdims=True))
