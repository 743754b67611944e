"""The scores of regression nodes: the evidence, or a penalised maximum likelihood."""

import numpy as np

from bnppl.nodes.design_matrix import Design
from bnppl.nodes.glm.node import PenalizedGlmNode
from bnppl.nodes.model_data import ModelData, select_likelihood_rows
from bnppl.nodes.node_model import NodeModel
from bnppl.scores.score import Score
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option

_ROWS_PER_PARAMETER = 10


class Laplace(Score):
    name = "laplace"
    uses_priors = True


class Nuts(Score):
    name = "nuts"
    uses_priors = is_sampled = True

    @property
    def screening_score(self) -> Score:
        return Laplace()

    def check_model(self, model_data: ModelData) -> None:
        for node in model_data.variables:
            if np.isnan(node.column.values).any():
                raise InputError(
                    t"Column {node.name!r} has missing values, and {Option('score', 'nuts')} is "
                    t"too slow to score each imputation. Keep the default score, or use "
                    t"{Option('missing', 'drop')}."
                )
        super().check_model(model_data)


class Aic(Score):
    name = "aic"

    def get_penalty(self, row_count: int) -> float:
        """Return the nats that each parameter costs."""
        return 1.0

    def get_node_model(self, design: Design, child: int) -> NodeModel:
        return PenalizedGlmNode(design, child, self.get_penalty)

    def check_identifiability(self, model_data: ModelData) -> None:
        for node in model_data.variables[: model_data.node_count]:
            row_count = len(select_likelihood_rows(node, node.column.values))
            parameter_count = 2 + len(node.covariates) + len(node.grouping_indices)  # one parent
            is_small = row_count < _ROWS_PER_PARAMETER * parameter_count
            if is_small and node.glm_family.has_likelihood_lower_bound:
                raise InputError(
                    t"Column {node.name!r} has {row_count} rows for {parameter_count} or more "
                    t"parameters, so as {node.family.name} its likelihood can be multimodal. "
                    t"{Option('score', self.name)} needs at least {_ROWS_PER_PARAMETER} rows per "
                    t"parameter for this family. Use {Option('score', 'laplace')}."
                )


class Bic(Aic):
    name = "bic"

    def get_penalty(self, row_count: int) -> float:
        return float(np.log(row_count) / 2)
