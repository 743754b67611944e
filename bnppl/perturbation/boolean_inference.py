"""Inferring a Boolean network from observed transitions or steady states."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import batched, combinations

import numpy as np
import pandas as pd
from numpy.typing import NDArray
lazy from scipy import special

from bnppl.data.frames import to_pandas
from bnppl.data.matrix import get_column_indices, get_role_column
from bnppl.data.targets import parse_targets
from bnppl.perturbation.boolean import (
    MAX_INPUTS,
    BooleanNetwork,
    Rule,
    compute_next_states,
    compute_table_indices,
    format_rule,
    read_states,
    simplify_rule,
)
from bnppl.utils.errors import InputError
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.typing import Bools, Floats, Ints
from bnppl.utils.validation import check_count, check_proportion

# Candidate error rates. The rate 0 has the same prior probability as all the others together.
_ERROR_RATES = (0.0, 0.01, 0.03, 0.07, 0.15, 0.25)
_MIN_ERROR_RATE = 1e-100
_MAX_RETAINED_SETS = 200
_BATCH_CELLS = 2**21
_MAX_CELLS = 3e9


@dataclass(frozen=True, slots=True, eq=False)
class CandidateRule:
    """An input set, its posterior probability, and P(on) for each entry of its truth table."""

    inputs: tuple[int, ...]
    probability: float
    on_probabilities: Floats

    @property
    def rule(self) -> Rule:
        """The most probable truth table. An entry that the data leave undetermined is off."""
        return simplify_rule(Rule(self.inputs, tuple((self.on_probabilities > 0.5).tolist())))


@dataclass(frozen=True, repr=False, eq=False)
class InferredNetwork(BooleanNetwork):
    """The most probable Boolean network, with the posterior over alternative rules.

    Attributes
    ----------
    summary : DataFrame
        For each node: its `rule`; the `probability` of those inputs; the `errors` that the rule
        makes; and the `open` combinations of its inputs, which are unobserved or tied.
    noise : float
        The error rate of the observed values.
    """

    guesses: tuple[tuple[CandidateRule, ...], ...]
    errors: tuple[int, ...]
    noise: float
    states: Bools
    held: Bools
    is_steady: bool

    @property
    def summary(self) -> pd.DataFrame:
        best = [candidates[0] for candidates in self.guesses]
        table = {
            "rule": [format_rule(rule, self.nodes) for rule in self.logic],
            "probability": [candidate.probability for candidate in best],
            "errors": self.errors,
            "open": [np.count_nonzero(candidate.on_probabilities == 0.5) for candidate in best],
        }
        return pd.DataFrame(table, pd.Index(self.nodes, name="node"))


def infer_boolean(
    states: pd.DataFrame,
    following: pd.DataFrame | None = None,
    *,
    target: str | None = None,
    regulators: Iterable[str] | None = None,
    max_inputs: int = 3,
    noise: float | None = None,
    progressbar: bool = True,
) -> InferredNetwork:
    """Find each node's inputs and rule, from transitions or from steady states.

    Every set of inputs is scored by its marginal likelihood, with a prior that favours small sets.

    Parameters
    ----------
    states : DataFrame
        0 or 1, with a row for each observation and a column for each node.
    following : DataFrame, optional
        The state one step after each row. Without it, the rows are steady states, and no node is
        its own input.
    target : str, optional
        A column of `states` that names the nodes which each row's experiment clamped, on or off.
    regulators : list of str, optional
        The nodes that may be inputs. The default is all.
    max_inputs : int
    noise : float, optional
        The error rate of the values. The default is to estimate it, and 0 allows no errors.
    progressbar : bool

    Returns
    -------
    InferredNetwork

    Examples
    --------
    >>> states = pd.DataFrame({"a": [0, 0, 1, 1] * 2, "b": [0, 1, 0, 1] * 2})
    >>> infer_boolean(states, pd.DataFrame({"a": 1 - states["b"], "b": states["a"] & states["b"]}))
    a = not b
    b = a and b
    """
    states = to_pandas(states)
    following = to_pandas(following)
    column = None if target is None else get_role_column(states, target, role="target")
    nodes, before = read_states(states, without=target)
    after = before if following is None else read_states(following, nodes, without=target)[1]
    if len(after) != len(before):
        raise InputError(f"following has {len(after)} rows for {len(before)} states. Align them.")
    clamped = np.zeros_like(before) if column is None else parse_targets(column, nodes)[1]
    allowed = get_column_indices(regulators, nodes, where="regulators").tolist()
    max_size = min(check_count(max_inputs, name="max_inputs"), len(allowed))
    rates = _ERROR_RATES if noise is None else (check_proportion(noise, name="noise", closed=True),)
    if rates[0] >= 0.5:
        raise InputError(f"noise is {noise}, so the data are uninformative. Pass less than 0.5.")
    cell_count = sum(math.comb(len(allowed), size) * 2**size for size in range(max_size + 1))
    if max_size > MAX_INPUTS or cell_count * len(nodes) > _MAX_CELLS:
        raise InputError(
            f"{len(allowed)} possible inputs, up to {max_size} at a time, give too many sets. "
            "Lower max_inputs, or name the regulators."
        )
    outcomes = np.concatenate([after & ~clamped, ~after & ~clamped], axis=1).astype(np.float32)
    log_errors = np.log(np.maximum(rates, _MIN_ERROR_RATE) / (1 - np.array(rates)))
    with create_progress_bar("Scoring rules", cell_count, show=progressbar) as bar:
        sets, scores = _find_best_input_sets(
            before, outcomes, allowed, max_size, log_errors, following is None, bar.update
        )
    evidence = special.logsumexp(scores, axis=0).sum(axis=1)
    evidence += np.log1p(-np.array(rates)) * (~clamped).sum()
    evidence[0] += math.log(max(len(rates) - 1, 1))
    rate_index = int(evidence.argmax())
    candidates = tuple(
        tuple(
            _build_candidate_rules(
                before,
                outcomes[:, [node, node + len(nodes)]],
                sets[:, rate_index, node],
                scores[:, rate_index, node],
                log_errors[rate_index],
            )
        )
        for node in range(len(nodes))
    )
    logic = tuple(node_candidates[0].rule for node_candidates in candidates)
    errors = ((compute_next_states(logic, before) != after) & ~clamped).sum(axis=0)
    if noise == 0 and errors.any():
        raise InputError(
            f"No rule of up to {max_size} inputs fits {nodes[errors.argmax()]!r} in every row. "
            "Increase max_inputs, or omit noise."
        )
    return InferredNetwork(
        nodes,
        logic,
        candidates,
        tuple(errors.tolist()),
        rates[rate_index],
        before,
        clamped,
        following is None,
    )


def _find_best_input_sets(
    states: Bools,
    outcomes: NDArray[np.float32],
    allowed: list[int],
    max_size: int,
    log_errors: Floats,
    is_steady: bool,
    on_progress: Callable[[int], object],
) -> tuple[Ints, Floats]:
    """Return the best input sets, padded with -1, and their scores, with dims (set, rate, node)."""
    row_count, node_count = states.shape
    # A table entry has a uniform prior. Its evidence depends on the minority count and the margin.
    by_margin = np.logaddexp(0, np.outer(np.arange(row_count + 1), log_errors)) - math.log(2)
    scores = np.zeros((0, len(log_errors), node_count))
    set_ids, first_id = np.zeros(scores.shape, dtype=np.int64), 0
    set_batches: list[Ints] = []
    for size in range(max_size + 1):
        batch_size = max(
            1, _BATCH_CELLS // (2**size * max(row_count, node_count * len(log_errors)))
        )
        for batch in batched(combinations(allowed, size), batch_size, strict=False):
            sets = np.array(batch, dtype=np.int64).reshape(len(batch), size)
            codes = np.einsum("skr,k->sr", states.T[sets], 1 << np.arange(size))
            members = (codes[:, None, :] == np.arange(2**size)[:, None]).astype(np.float32)
            counts = (members.reshape(-1, row_count) @ outcomes).astype(np.int32)
            on, off = np.split(counts.reshape(len(sets), 2**size, -1), 2, axis=2)
            batch_scores = by_margin[np.abs(on - off)].sum(axis=1)
            batch_scores += np.minimum(on, off).sum(axis=1)[..., None] * log_errors
            batch_scores -= size * math.log(len(allowed) + 1)
            if is_steady:
                batch_scores[np.arange(len(sets))[:, None], sets] = -np.inf
            set_batches.append(np.pad(sets, ((0, 0), (0, max_size - size)), constant_values=-1))
            scores = np.concatenate([scores, batch_scores.transpose(0, 2, 1)])
            new_ids = np.arange(first_id, first_id + len(sets))[:, None, None]
            set_ids = np.concatenate(
                [set_ids, np.broadcast_to(new_ids, scores[-len(sets) :].shape)]
            )
            if len(scores) > _MAX_RETAINED_SETS:
                retained = np.argpartition(-scores, _MAX_RETAINED_SETS, axis=0)[:_MAX_RETAINED_SETS]
                scores = np.take_along_axis(scores, retained, axis=0)
                set_ids = np.take_along_axis(set_ids, retained, axis=0)
            first_id += len(sets)
            on_progress(len(sets) * 2**size)
    order = np.lexsort((set_ids, -scores.round(9)), axis=0)
    sets = np.concatenate(set_batches)[np.take_along_axis(set_ids, order, axis=0)]
    return sets, np.take_along_axis(scores, order, axis=0)


def _build_candidate_rules(
    states: Bools, outcomes: NDArray[np.float32], sets: Ints, scores: Floats, log_error: float
) -> Iterator[CandidateRule]:
    for padded, probability in zip(sets, special.softmax(scores).tolist(), strict=True):
        if probability > 1e-6:
            inputs = tuple(padded[padded >= 0].tolist())
            margin = np.bincount(
                compute_table_indices(states, inputs), outcomes @ [1, -1], 2 ** len(inputs)
            )
            yield CandidateRule(inputs, probability, special.expit(-margin * log_error))
