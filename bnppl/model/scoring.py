"""Validate the `score` setting against the other settings."""

from bnppl.model.arguments import Arguments
from bnppl.nodes.model_data import ModelData
from bnppl.nodes.registry import get_node_kind
from bnppl.scores.score import Score
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option


def check_score(model_data: ModelData, arguments: Arguments) -> None:
    """Raise `InputError` for settings that the score would ignore, or nodes that it cannot take."""
    score, defaults = arguments.score, Arguments()
    for name in score.unsupported_settings:
        if getattr(arguments, name) != getattr(defaults, name):
            raise InputError(
                t"{Option('score', score.name)} has a closed form that takes no {name}. Omit "
                t"{name}, or use {Option('score', 'laplace')}, 'bic' or 'aic'."
            )
    score.check_model(model_data)


def check_nuts_support(model_data: ModelData, score: Score) -> None:
    """Raise `InputError` unless the scores are marginal likelihoods of PyMC submodels."""
    kinds = [get_node_kind(variable.family) for variable in model_data.variables]
    if not (score.uses_priors and all(kind.has_parameters for kind in kinds)):
        raise InputError(
            t"NUTS estimates the evidence of PyMC submodels, which this model's score or families "
            t"do not use. Use {Option('score', 'laplace')}, with families that have parameters."
        )
