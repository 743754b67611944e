"""Array representation of DAG draws, passed from samplers and bootstraps to the results."""

from collections.abc import Mapping
from dataclasses import dataclass

from bnppl.utils.typing import Floats, ParentSets


@dataclass(frozen=True, slots=True, eq=False)
class DagDraws:
    """Draws of a DAG.

    `parents` has dims (chain, draw, node, slot), and `lp`, the log evidence plus the log prior,
    has dims (chain, draw). `run` holds JSON-serialisable metadata, which always includes
    `method`, `converged` and `message` (a one-sentence convergence summary).
    """

    nodes: tuple[str, ...]
    parents: ParentSets
    lp: Floats
    run: Mapping[str, object]
