"""Prior knowledge as a matrix of edge probabilities, for `Model(graph_prior=...)`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bnppl.graphs.constraints import build_edge_matrix
from bnppl.graphs.formula import Edges, parse_edges
from bnppl.utils.errors import InputError
from bnppl.utils.validation import check_number, check_proportion

_RATES = np.geomspace(1, 1000, 200)
_MAX_PENALTY = 30


def prior_from_network(network: Edges, nodes: Sequence[str], penalty: float = 1.0) -> pd.DataFrame:
    """Favour graphs near a known one: each edge added or dropped costs `penalty` nats.

    References
    ----------
    Heckerman, Geiger and Chickering (1995), Machine Learning 20, 197-243.

    Examples
    --------
    >>> prior_from_network([("a", "b")], ["a", "b"], penalty=2).round(2).to_numpy().tolist()
    [[0.0, 0.88], [0.12, 0.0]]
    """
    check_number(penalty, name="penalty", maximum=_MAX_PENALTY, closed=True)
    nodes = list(nodes)
    known = build_edge_matrix(parse_edges(network, nodes, where="the prior network"), nodes)
    return _to_frame(1 / (1 + np.exp(np.where(known, -1, 1) * float(penalty))), nodes)


def prior_from_pvalues(
    pvalues: pd.DataFrame, nodes: Sequence[str] | None = None, base_rate: float = 0.5
) -> pd.DataFrame:
    """Convert the p-values of a binding assay to edge probabilities.

    A p-value is modelled as uniform where there is no edge, and as exponential, truncated at 1,
    where there is. The exponential's rate has a log-uniform prior from 1 to 1,000.

    Parameters
    ----------
    pvalues : DataFrame
        Regulators in rows and targets in columns. A pair that is absent or NaN was not tested.
    nodes : list of str, optional
        The model's nodes. By default, all that `pvalues` names.
    base_rate : float
        The probability of an edge before the assay, which untested pairs keep.

    References
    ----------
    After Bernard and Hartemink (2005), as reviewed by Markowetz and Spang (2007), BMC
    Bioinformatics 8, S5.

    Examples
    --------
    >>> assay = pd.DataFrame({"b": [0.001], "c": [0.6]}, index=["a"])
    >>> prior_from_pvalues(assay).loc["a"].round(2).tolist()
    [0.0, 0.99, 0.14]
    """
    if not isinstance(pvalues, pd.DataFrame):
        raise InputError("pvalues must be a DataFrame, with regulators in rows.")
    check_proportion(base_rate, name="base_rate")
    if pvalues.index.has_duplicates or pvalues.columns.has_duplicates:
        raise InputError("pvalues names a regulator or a target twice. Keep one of each.")
    nodes = list(dict.fromkeys([*pvalues.index, *pvalues.columns]) if nodes is None else nodes)
    aligned = pvalues.reindex(index=nodes, columns=nodes)
    values = aligned.apply(pd.to_numeric, errors="coerce").to_numpy(dtype=np.float64)
    tested = aligned.notna().to_numpy()
    if not tested.any():
        raise InputError("pvalues has no value for any pair of the nodes. Check their names.")
    for row, column in np.argwhere(tested & ~((values >= 0) & (values <= 1))):
        raise InputError(
            f"pvalues has {aligned.iat[row, column]!r} for {nodes[row]!r} -> {nodes[column]!r}. "
            "Use a number from 0 to 1."
        )
    ratios = np.ones(values.shape)
    densities = (rate * np.exp(-rate * values[tested]) / -np.expm1(-rate) for rate in _RATES)
    ratios[tested] = sum(densities) / len(_RATES)
    odds = ratios * float(base_rate) / (1 - float(base_rate))
    return _to_frame(odds / (1 + odds), nodes)


def _to_frame(matrix: np.ndarray, nodes: list[str]) -> pd.DataFrame:
    np.fill_diagonal(matrix, 0.0)
    return pd.DataFrame(matrix, pd.Index(nodes, name="parent"), pd.Index(nodes, name="child"))
