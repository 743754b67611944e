"""Hidden Markov models: series that switch between a few unobserved states.

References
----------
Rabiner (1989), A tutorial on hidden Markov models and selected applications in speech
recognition, Proceedings of the IEEE 77.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from bnppl.data.frames import to_pandas
from bnppl.dynamic.emissions import CATEGORICAL_EMISSION, EMISSIONS
from bnppl.dynamic.forward_backward import decode_viterbi, run_backward_pass, run_forward_pass
from bnppl.dynamic.time_index import SortedPanel, Step, sort_panel
from bnppl.model.arguments import Names, normalize_arguments
from bnppl.model.column_roles import assign_roles
from bnppl.model.variables import build_variables
from bnppl.nodes.encoding import encode_values
from bnppl.nodes.model_data import Variable
from bnppl.utils.errors import ConvergenceWarning, InputError
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.random import create_rng
from bnppl.utils.typing import Floats, Ints, Seed
from bnppl.utils.validation import check_count, check_names

MAX_STATES = 50
_PILOT_ITERATIONS, _MAX_ITERATIONS = 15, 1000
_TOLERANCE = 1e-8  # nats per row


@dataclass(frozen=True, slots=True, eq=False)
class ObservationSequence:
    """Sorted rows, `lags[lag_codes]` steps after their predecessors. Code 0 starts a subject."""

    index: pd.Index
    values: list[Floats]
    lag_codes: Ints
    lags: Ints


@dataclass(frozen=True, slots=True, eq=False)
class HiddenMarkov:
    """A fitted hidden Markov model. Its methods take new data, and default to the training data.

    Attributes
    ----------
    initial : Series
        The probability of each state in a subject's first row.
    transitions : DataFrame
        The probability of going from the row's state to the column's in one step.
    emissions : dict
        For each column, a table of its parameters with a row for each state.
    history : list of float
        The log likelihood in each iteration of EM.
    """

    initial: pd.Series
    transitions: pd.DataFrame
    emissions: dict[str, pd.DataFrame]
    history: list[float] = field(repr=False)
    _variables: Sequence[Variable] = field(repr=False)
    _series: ObservationSequence = field(repr=False)
    _table: pd.DataFrame = field(repr=False)
    _clock: tuple[str, str | None, float] = field(repr=False)

    @property
    def log_likelihood(self) -> float:
        return self.history[-1]

    @property
    def bic(self) -> float:
        """The log likelihood minus the BIC penalty, in nats. Higher is better."""
        parameter_count = self.transitions.size - 1
        for variable, table in zip(self._variables, self.emissions.values(), strict=True):
            parameter_count += table.size - len(table) * (
                EMISSIONS[variable.family.name] is CATEGORICAL_EMISSION
            )
        return self.log_likelihood - parameter_count * float(np.log(len(self._series.index))) / 2

    def filter(self, data: pd.DataFrame | None = None) -> pd.DataFrame:
        """Return each row's state probabilities, given its subject's rows up to that time."""
        data = to_pandas(data)
        sequence, _, filtered = _filter_sequence(self, data)
        return pd.DataFrame(filtered, sequence.index, self.initial.index)

    def smooth(self, data: pd.DataFrame | None = None) -> pd.DataFrame:
        """Return each row's state probabilities, given all its subject's rows."""
        data = to_pandas(data)
        sequence, transitions, filtered = _filter_sequence(self, data)
        smoothed, _ = run_backward_pass(filtered, transitions, sequence.lag_codes)
        return pd.DataFrame(smoothed, sequence.index, self.initial.index)

    def viterbi(self, data: pd.DataFrame | None = None) -> pd.Series:
        """Return the most probable sequence of states."""
        data = to_pandas(data)
        sequence, transitions, _ = _filter_sequence(self, data)
        with np.errstate(divide="ignore"):
            path = decode_viterbi(
                _compute_log_emissions(self, sequence), np.log(transitions), sequence.lag_codes
            )
        return pd.Series(path, sequence.index, name="state")


def hidden_markov(
    data: pd.DataFrame,
    states: int = 2,
    *,
    time: str,
    subject: str | None = None,
    step: Step = None,
    families: Mapping[str, str] | None = None,
    exclude: Names = None,
    starts: int = 10,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> HiddenMarkov:
    """Fit a hidden Markov model by EM. Given the state, the columns are independent.

    Missing values and skipped time steps are marginalised. States are numbered from 0, in
    ascending order of the first column.

    Parameters
    ----------
    data, time, subject, step, families, exclude
        As in `dynamic.Model`.
    states : int
    starts : int
        The number of random initialisations, of which the best is run to convergence.

    Examples
    --------
    >>> level = np.repeat([0, 5, 0], 30) + np.random.default_rng(1).normal(size=90)
    >>> data = pd.DataFrame({"day": range(90), "level": level})
    >>> hidden_markov(data, time="day", random_seed=1).viterbi()[[10, 40, 70]].tolist()
    [0, 1, 0]
    """
    data = to_pandas(data)
    states, starts = check_count(states, name="states"), check_count(starts, name="starts")
    panel = sort_panel(data, time, subject, step)
    if states > (max_states := min(MAX_STATES, len(data) // 2)):
        raise InputError(f"states is {states}, and the limit for this table is {max_states}.")
    arguments = normalize_arguments({"families": families, "exclude": exclude})
    arguments = replace(arguments, exclude=(*arguments.exclude, *filter(None, (time, subject))))
    variables = build_variables(assign_roles(panel.data, arguments), arguments)
    for v in variables:
        check_names([v.family.name], EMISSIONS, where=f"families[{v.name!r}]", kind="emission")
    sequence = _build_sequence(panel, [variable.column.values for variable in variables], time)
    index = pd.RangeIndex(states, name="state")
    transitions = pd.DataFrame(0.8 * np.eye(states) + 0.2 / states, index, index.rename("next"))
    time_args = (time, subject, panel.step)
    template = HiddenMarkov(
        pd.Series(1 / states, index),
        transitions,
        {},
        [],
        variables,
        sequence,
        panel.data,
        time_args,
    )
    rng, pilot_fits = create_rng(random_seed), []
    with create_progress_bar("Fitting hidden states", starts + 1, show=progressbar) as bar:
        for _ in range(starts):
            initial_model = replace(
                template,
                emissions=_fit_emissions(template, _initialize_weights(sequence, states, rng)),
            )
            pilot_fits.append(_run_em(initial_model, _PILOT_ITERATIONS))
            bar.update()
        best = _run_em(max(pilot_fits, key=lambda fit: fit.log_likelihood), _MAX_ITERATIONS)
    if not _has_converged(best):
        message = f"EM did not converge in {len(best.history):,} iterations. Try fewer states."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return _sort_states(best)


def _build_sequence(panel: SortedPanel, values: list[Floats], time: str) -> ObservationSequence:
    if (rows := np.flatnonzero((panel.elapsed > 0) & (panel.elapsed <= 0.5))).size:
        raise InputError(
            f"The row with {time} {panel.data[time].iloc[rows[0]]} is within half a step of the "
            "previous row. Pass a smaller step."
        )
    lags, lag_codes = np.unique(panel.elapsed.round().astype(np.int64), return_inverse=True)
    return ObservationSequence(panel.data.index, values, lag_codes, lags)


def _filter_sequence(
    model: HiddenMarkov, data: pd.DataFrame | None
) -> tuple[ObservationSequence, Floats, Floats]:
    sequence = model._series
    if data is not None:
        panel = sort_panel(data, *model._clock)
        check_names(model.emissions, list(panel.data.columns), where="the new data", kind="column")
        values = [
            encode_values(v, panel.data[v.name], model._table[v.name], where="the new data")
            for v in model._variables
        ]
        sequence = _build_sequence(panel, values, model._clock[0])
    transitions = _compute_transitions(model, sequence)
    filtered, _ = run_forward_pass(
        _compute_log_emissions(model, sequence), transitions, sequence.lag_codes
    )
    if (rows := np.flatnonzero(np.isnan(filtered[:, 0]))).size:
        raise InputError(
            f"Row {sequence.index[rows[0]]} is impossible in every state. Check its values."
        )
    return sequence, transitions, filtered


def _compute_log_emissions(model: HiddenMarkov, sequence: ObservationSequence) -> Floats:
    log_emissions = np.zeros((len(sequence.index), len(model.initial)))
    for variable, values in zip(model._variables, sequence.values, strict=True):
        is_observed, density = ~np.isnan(values), EMISSIONS[variable.family.name].log_density
        log_emissions[is_observed] += density(
            values[is_observed, None], model.emissions[variable.name]
        )
    return log_emissions


def _compute_transitions(model: HiddenMarkov, sequence: ObservationSequence) -> Floats:
    matrix = model.transitions.to_numpy()
    transitions = np.array([np.linalg.matrix_power(matrix, length) for length in sequence.lags])
    transitions[0] = model.initial.to_numpy()
    return transitions


def _initialize_weights(
    sequence: ObservationSequence, state_count: int, rng: np.random.Generator
) -> Floats:
    """Assign rows softly to random, well-separated centres, as in k-means++ initialisation."""
    ranks = pd.DataFrame(np.transpose(sequence.values)).rank(pct=True).fillna(0.5).to_numpy()
    distances = np.ones((1, len(ranks)))
    for _ in range(state_count):
        min_distances = distances.min(axis=0) + 1e-9
        centre = ranks[rng.choice(len(ranks), p=min_distances / min_distances.sum())]
        distances = np.vstack([distances, np.square(ranks - centre).mean(axis=1)])
    weights = np.exp(-30 * (distances[1:] - distances.min(axis=0))).T + 0.02 * rng.random(
        state_count
    )
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _fit_emissions(model: HiddenMarkov, weights: Floats) -> dict[str, pd.DataFrame]:
    tables = {}
    for variable in model._variables:
        is_observed = ~np.isnan(variable.column.values)
        column, row_weights = (
            replace(variable.column, values=variable.column.values[is_observed]),
            weights[is_observed],
        )
        row_weights = np.maximum(row_weights, 1e-200)
        table = EMISSIONS[variable.family.name].estimate(
            column, row_weights / row_weights.sum(axis=0)
        )
        tables[variable.name] = table.set_axis(model.initial.index)
    return tables


def _run_em(model: HiddenMarkov, max_iterations: int) -> HiddenMarkov:
    """Run EM. The last entry of the history belongs to the parameters that are returned."""
    sequence, model = model._series, replace(model, history=model.history[:-1])
    for iteration in range(max_iterations + 1):
        transitions = _compute_transitions(model, sequence)
        filtered, log_likelihood = run_forward_pass(
            _compute_log_emissions(model, sequence), transitions, sequence.lag_codes
        )
        model.history.append(log_likelihood)
        if iteration == max_iterations or _has_converged(model):
            break
        smoothed, counts = run_backward_pass(filtered, transitions, sequence.lag_codes)
        unit_counts = (
            _count_unit_transitions(
                model.transitions.to_numpy(), transitions, counts, sequence.lags
            )
            + 1e-200
        )
        model = replace(
            model,
            initial=pd.Series(smoothed[sequence.lag_codes == 0].mean(axis=0), model.initial.index),
            transitions=_to_transition_table(unit_counts / unit_counts.sum(axis=1)[:, None], model),
            emissions=_fit_emissions(model, smoothed),
        )
    return model


def _count_unit_transitions(
    matrix: Floats, transitions: Floats, counts: Floats, lags: Ints
) -> Floats:
    """Convert expected multi-step transition counts to expected single-step counts."""
    size, total = len(matrix), np.zeros(matrix.shape)
    for transition, count, lag in zip(transitions[1:], counts[1:], lags[1:], strict=True):
        # The upper right block of this power sums over all positions of a step in the interval.
        block = np.kron(np.eye(2), matrix.T)
        block[:size, size:] = count / np.maximum(transition, 1e-300)
        total += matrix * np.linalg.matrix_power(block, lag)[:size, size:]
    return total


def _to_transition_table(matrix: Floats, model: HiddenMarkov) -> pd.DataFrame:
    return pd.DataFrame(matrix, model.transitions.index, model.transitions.columns)


def _has_converged(model: HiddenMarkov) -> bool:
    gains = np.diff(model.history[-2:])
    return bool(gains.size and gains[0] < _TOLERANCE * len(model._series.index))


def _sort_states(model: HiddenMarkov) -> HiddenMarkov:
    first = next(iter(model.emissions.values())).to_numpy()
    is_categorical = EMISSIONS[model._variables[0].family.name] is CATEGORICAL_EMISSION
    order = np.argsort(first @ np.arange(first.shape[1]) if is_categorical else first[:, 0])
    index = model.initial.index
    return replace(
        model,
        initial=model.initial.iloc[order].set_axis(index),
        transitions=_to_transition_table(model.transitions.to_numpy()[order][:, order], model),
        emissions={name: t.iloc[order].set_axis(index) for name, t in model.emissions.items()},
    )
