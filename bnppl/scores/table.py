"""The table of local scores, on which sampling and search run."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bnppl.data.frames import to_pandas
from bnppl.graphs.parent_sets import pad_sets
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Floats, Ints, ParentSets
from bnppl.utils.validation import check_names


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class ScoreTable:
    """Every parent set that a node may have, with its log evidence and its log prior.

    The rows of node `i` are `starts[i]:starts[i + 1]`. A set that is absent is impossible.

    Examples
    --------
    >>> frame = pd.DataFrame(
    ...     {"child": ["a", "b", "b"], "parents": [(), (), ("a",)], "log_evidence": [-3, -4, -2]}
    ... )
    >>> ScoreTable.from_frame(frame)
    <ScoreTable: 2 nodes, 3 parent sets>
    """

    nodes: tuple[str, ...]
    starts: Ints
    parents: ParentSets
    log_evidence: Floats
    log_prior: Floats

    def __post_init__(self) -> None:
        # A model returns the same cached table to every caller.
        for array in (self.starts, self.parents, self.log_evidence, self.log_prior):
            array.flags.writeable = False

    def __len__(self) -> int:
        return len(self.log_evidence)

    def __repr__(self) -> str:
        return f"<ScoreTable: {len(self.nodes)} nodes, {len(self):,} parent sets>"

    def to_frame(self) -> pd.DataFrame:
        """Return the columns `child`, `parents` (a tuple), `log_evidence` and `log_prior`."""
        parents = [tuple(self.nodes[p] for p in row if p >= 0) for row in self.parents.tolist()]
        return pd.DataFrame(
            {
                "child": np.repeat(self.nodes, np.diff(self.starts)),
                "parents": parents,
                "log_evidence": self.log_evidence,
                "log_prior": self.log_prior,
            }
        )

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> Self:
        """Build a table from the columns of `to_frame`. `log_prior` is 0 where it is absent."""
        frame = to_pandas(frame)
        _check_columns(frame)
        children, labels = pd.factorize(frame["child"])
        nodes = tuple(labels)
        parents = _parse_parent_indices(frame, nodes)
        scores = frame.reindex(columns=["log_evidence", "log_prior"], fill_value=0.0)
        values = scores.apply(pd.to_numeric, errors="coerce").to_numpy(dtype=np.float64)
        error_masks = {
            "has a score that is missing, infinite or not a number": ~(values < np.inf).all(1),
            "contains the child itself": (parents == children[:, None]).any(axis=1),
            "is listed twice": pd.DataFrame(parents).assign(child=children).duplicated().to_numpy(),
        }
        for error, rows in error_masks.items():
            for child, names in frame.loc[rows, ["child", "parents"]].to_numpy():
                raise InputError(f"The parent set {names!r} of {child!r} {error}. Correct its row.")
        possible = np.flatnonzero(values.sum(axis=1) > -np.inf)
        order = possible[np.argsort(children[possible], kind="stable")]
        starts = np.searchsorted(children[order], np.arange(len(nodes) + 1))
        if (empty := np.flatnonzero(np.diff(starts) == 0)).size:
            raise InputError(f"Every score of {nodes[empty[0]]!r} is -inf. Add a finite score.")
        return cls(nodes, starts, parents[order], values[order, 0], values[order, 1])


def _check_columns(frame: pd.DataFrame) -> None:
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"The table of scores is a {type(frame).__name__}. Pass a DataFrame.")
    for name in ("child", "parents", "log_evidence"):
        if name not in frame:
            raise InputError(f"The table of scores has no column {name!r}. Add or rename it.")
    if frame.empty or not all(isinstance(child, str) for child in frame["child"].unique()):
        raise InputError("Column 'child' must contain a node name, as a string, in every row.")


def _parse_parent_indices(frame: pd.DataFrame, nodes: tuple[str, ...]) -> ParentSets:
    for names in frame["parents"]:
        if not isinstance(names, tuple | list | set | frozenset):
            raise InputError(f"Column 'parents' contains {names!r}. Use a tuple of names, or ().")
    node_index = {node: index for index, node in enumerate(nodes)}
    check_names({*names for names in frame["parents"]}, node_index, where="parents", kind="node")
    return pad_sets([{node_index[name] for name in names} for names in frame["parents"]])
