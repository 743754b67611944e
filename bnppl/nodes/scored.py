"""The `NodeModel` of a family that computes its own score, such as a regression tree."""

from collections.abc import Callable
from typing import cast

import numpy as np

from bnppl.families.scored import ScoredFamily
from bnppl.graphs.parent_sets import sort_sets
from bnppl.nodes.design_matrix import compute_log_jacobian, encode_response
from bnppl.nodes.model_data import ModelData, Variable, select_likelihood_rows
from bnppl.nodes.node_model import NodeModel
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Floats, ParentSets


class ScoredNode(NodeModel):
    has_parameters = False

    @classmethod
    def estimate_cost(cls, model_data: ModelData, variable: Variable) -> float:
        return cast(ScoredFamily, variable.family).seconds_per_row * model_data.row_count

    @classmethod
    def check_settings(cls, model_data: ModelData, variable: Variable, score_name: str) -> None:
        if variable.grouping_indices or score_name != "laplace":
            raise InputError(
                f"The {variable.family.name} family of {variable.name!r} computes its own "
                "evidence, with no group effects. Keep the default score, and omit the node from "
                "group_nodes."
            )

    def score(self, parent_sets: ParentSets, *, low_precision: bool = False) -> Floats:
        key = (ScoredNode, self.child)
        scorer, jacobian = self.design.cache.get_or_build(key, self._build_scorer)
        covariates = np.tile(np.array(self.variable.covariates, np.int16), (len(parent_sets), 1))
        return scorer(sort_sets(np.hstack([parent_sets, covariates]))) + jacobian

    def _build_scorer(self) -> tuple[Callable[[ParentSets], Floats], float]:
        variable, standardization = self.variable, self.design.standardizations[self.child]
        values = select_likelihood_rows(variable, variable.column.values)
        matrix = np.ascontiguousarray(select_likelihood_rows(variable, self.design.matrix.T).T)
        response = encode_response(variable, standardization, values)
        scorer = variable.family.distribution(response, matrix, self.design.column_starts)
        return scorer, float(compute_log_jacobian(variable, standardization, values).sum())
