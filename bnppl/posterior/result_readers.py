"""Read the model, parameter draws, DAG draws and imputations from a result."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from bnppl.graphs.constraints import get_dag_parents
from bnppl.imputation.storage import IMPUTATIONS_GROUP, impute_designs, read_imputed_designs
from bnppl.model import Model, check_parametric
from bnppl.nodes.design_matrix import Design
from bnppl.nodes.draws import NodeDraws
from bnppl.results.edge_counts import iterate_distinct_dags
from bnppl.results.layout import get_dag_draws
from bnppl.results.metadata import model_of, record_of
from bnppl.results.posterior_variables import SAMPLE_DIMS, from_posterior_variables
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Ints, ParentSets
from bnppl.utils.validation import check_names


@dataclass(frozen=True, slots=True, eq=False)
class FitResult:
    """A result of `fit`, with the chains of each node concatenated."""

    model: Model
    nodes: list[NodeDraws]
    sample_coords: dict[str, Ints]  # the coordinates of chains and draws

    @property
    def draw_count(self) -> int:
        return len(self.nodes[0].coefficients)


def read_fit(result: xr.DataTree) -> FitResult:
    run = record_of(result, "fit")["run"]
    model = model_of(result)
    posterior = result["posterior"].to_dataset()
    posterior = posterior.expand_dims([dim for dim in SAMPLE_DIMS if dim not in posterior.dims])
    if not posterior.sizes["chain"] * posterior.sizes["draw"]:
        raise InputError("This fit has no draws. Select a non-empty range of chains and draws.")
    parents = get_dag_parents([tuple(edge) for edge in run["arcs"]], model.nodes)
    nodes = [
        from_posterior_variables(
            model.design, child, parents[child], posterior, run.get("terms", {}).get(name, ())
        )
        for child, name in enumerate(model.nodes)
    ]
    return FitResult(model, nodes, {dim: posterior[dim].values for dim in SAMPLE_DIMS})


def is_fit(result: xr.DataTree) -> bool:
    """Return whether `result` is a fit rather than DAG draws. Raise for anything else."""
    return bool(record_of(result)["kind"] == "fit")


def read_dags(
    result: xr.DataTree, rng: np.random.Generator
) -> tuple[Model, list[tuple[Design, ParentSets]]]:
    """Return the model, and each complete design with its DAGs, with dims (draw, node, slot)."""
    draws = get_dag_draws(result)
    model = model_of(result)
    check_parametric(model)
    if list(draws.nodes) != model.nodes:
        raise InputError(
            "The nodes of these DAGs differ from those of their model, as after a selection of "
            "nodes. Pass the complete result."
        )
    dags = draws.parents.reshape(-1, *draws.parents.shape[2:])
    if not model.holes:
        return model, [(model.design, dags)]
    if IMPUTATIONS_GROUP in result.children:
        return model, read_imputed_designs(result, model)
    # A bootstrap stores no imputations, so they are drawn under its most frequent DAG.
    modal_dag, _ = max(iterate_distinct_dags(dags), key=lambda pair: pair[1])
    designs = impute_designs(model, [tuple(row[row >= 0].tolist()) for row in modal_dag], rng)
    return model, [(d, dags[index :: len(designs)]) for index, d in enumerate(designs[: len(dags)])]


def get_soft_intervention_indices(model: Model) -> range:
    """Return the indices of the covariates that indicate soft interventions."""
    spec = model.spec
    return range(
        spec.model_data.node_count + len(spec.arguments.adjust), len(spec.model_data.variables)
    )


def get_node_index(model: Model, name: str, *, where: str) -> int:
    check_names([name], model.nodes, where=where, kind="node")
    return model.nodes.index(name)
