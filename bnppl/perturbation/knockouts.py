"""Causes and effects from a screen of single knock-outs."""

from dataclasses import dataclass

import networkx as nx
import numpy as np
import pandas as pd
lazy from scipy import special, stats

from bnppl.data.frames import to_pandas
from bnppl.perturbation.screens import Screen, Target, read_screen
from bnppl.perturbation.significance import compute_t_statistics
from bnppl.perturbation.wild_type import WildType, estimate_wild_type
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Bools, Floats, Ints
from bnppl.utils.validation import check_proportion

_MIN_ROWS = 4
_MIN_MEDIATION_Z = 3.0  # in standard errors, for both edges of a path that may explain an effect


@dataclass(frozen=True, slots=True, eq=False)
class _Effects:
    """Changes from wild type and their standard errors, with dims (cause, gene)."""

    genes: tuple[str, ...]
    causes: Ints
    change: Floats
    standard_error: Floats

    @property
    def non_self_mask(self) -> Bools:
        return np.asarray(self.causes[:, None] != np.arange(len(self.genes)))

    def to_frame(self, values: Floats) -> pd.DataFrame:
        causes = pd.Index([self.genes[cause] for cause in self.causes], name="cause")
        return pd.DataFrame(
            values * self.non_self_mask + 0.0, causes, pd.Index(self.genes, name="effect")
        )


def _read_single_knockouts(data: pd.DataFrame, target: Target) -> Screen:
    screen = read_screen(data, target, measured=True, min_rows=_MIN_ROWS)
    knocked = screen.knockout_mask
    if (rows := np.flatnonzero(knocked.sum(axis=1) > 1)).size:
        raise InputError(
            f"Row {data.index.tolist()[rows[0]]!r} knocks out several genes. Keep the single "
            "knock-outs and wild types; genetic_interactions takes double ones."
        )
    if (genes := np.flatnonzero((~knocked).sum(axis=0) < _MIN_ROWS - 1)).size:
        raise InputError(
            f"Fewer than {_MIN_ROWS - 1} rows leave {screen.genes[genes[0]]!r} intact, too few to "
            "estimate its wild-type level. Add rows of the wild type, with 'none' as their target."
        )
    return screen


def _estimate_effects(screen: Screen, wild: WildType) -> _Effects:
    values, knocked = screen.values, screen.knockout_mask
    causes = np.flatnonzero(knocked.any(axis=0))
    replicates = knocked[:, causes].sum(axis=0)[:, None]
    change = knocked[:, causes].T @ values / replicates - wild.level
    standard_error = wild.noise * np.sqrt(1 / replicates + 1 / wild.row_counts)
    return _Effects(screen.columns, causes, change, standard_error)


def knockout_scores(data: pd.DataFrame, target: Target, *, direct: bool = True) -> pd.DataFrame:
    """Score the evidence that each knocked-out gene acts on each other gene.

    The score is the absolute change from wild type, in standard errors. The wild-type level and
    the noise are estimated from the screen itself, so rows of wild type are optional.

    Parameters
    ----------
    data : DataFrame
        A row for each experiment and a column for each gene. Replicates are averaged.
    target : str or list of str
        The column that names each row's knocked-out gene, or those names. Wild types have `none`.
    direct : bool
        Count only the part of a change that no path through another knocked-out gene explains.

    Returns
    -------
    DataFrame
        Causes in rows. Scores are non-negative, and 0 for a gene on itself.
    """
    data = to_pandas(data)
    screen = _read_single_knockouts(data, target)
    effects = _estimate_effects(screen, estimate_wild_type(screen.values, screen.knockout_mask))
    changes = _compute_direct_changes(effects) if direct else effects.change
    return effects.to_frame(np.abs(changes / effects.standard_error))


def _compute_direct_changes(effects: _Effects) -> Floats:
    """Subtract from each absolute change the largest part that a single mediator explains.

    If a knock-out changes the mediator by a fraction of the change in the mediator's knock-out,
    it is expected to transmit that fraction of the mediator's effects.
    """
    change, causes = effects.change, effects.causes
    scores = np.abs(change / effects.standard_error)
    is_significant = scores > _MIN_MEDIATION_Z
    direct, transmits = np.abs(change), is_significant & effects.non_self_mask
    for row, mediator in enumerate(causes):
        if not is_significant[row, mediator]:
            continue
        upstream = np.flatnonzero(is_significant[:, mediator] & (causes != mediator))
        downstream = np.flatnonzero(transmits[row])
        block = np.ix_(upstream, downstream)
        mediated = np.outer(
            change[upstream, mediator] / change[row, mediator], change[row, downstream]
        )
        explained = np.clip(mediated * np.sign(change[block]), 0, np.abs(change[block]))
        direct[block] = np.minimum(direct[block], np.abs(change[block]) - explained)
    return direct


def effect_graph(data: pd.DataFrame, target: Target, *, fdr: float = 0.05) -> nx.DiGraph[str]:
    """Return a graph with an edge from each knocked-out gene to every gene that it changes.

    Parameters
    ----------
    data, target
        As in `knockout_scores`.
    fdr : float
        The false discovery rate of the edges, which include indirect effects.

    Returns
    -------
    DiGraph
        Edges have the `change`, its `z` score and `q_value`, and an `effect_sign`: 1 if the
        cause activates the effect, which decreases in the knock-out, and -1 if it represses.
    """
    data = to_pandas(data)
    fdr = check_proportion(fdr, name="fdr")
    screen = _read_single_knockouts(data, target)
    effects = _estimate_effects(
        screen, wild := estimate_wild_type(screen.values, screen.knockout_mask)
    )
    scores, dof = compute_t_statistics(screen.values, screen.knockout_mask, wild)
    p_values = 2 * special.stdtr(dof, -np.abs(scores))
    q_values = np.ones_like(p_values)
    q_values[effects.non_self_mask] = stats.false_discovery_control(p_values[effects.non_self_mask])
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(effects.genes)
    for row, gene in np.argwhere(q_values <= fdr):
        graph.add_edge(
            effects.genes[effects.causes[row]],
            effects.genes[gene],
            effect_sign=-int(np.sign(scores[row, gene])),
            change=float(effects.change[row, gene]),
            z=float(scores[row, gene]),
            q_value=float(q_values[row, gene]),
        )
    return graph
