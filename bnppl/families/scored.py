"""A continuous node with a custom local score."""

from dataclasses import dataclass

from bnppl.families.family import NodeFamily


@dataclass(frozen=True, slots=True, eq=False, repr=False, kw_only=True)
class ScoredFamily(NodeFamily):
    """A node that has a score but no parameters, such as a regression tree.

    `distribution(response, design_matrix, column_starts)` returns a thread-safe function from
    parent sets to the log evidence of the standardised `response`. `design_matrix` has dims
    (column, row); node `p` has the columns `column_starts[p]:column_starts[p + 1]`. Covariates are
    additional parents.
    """

    link: str | None = None
    standardize_response: bool = True
    seconds_per_row: float  # for one parent set, roughly
