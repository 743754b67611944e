"""Model inputs and graph outputs shared by PC and GES."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bnppl.graphs.constraints import Constraints
from bnppl.model import Model
from bnppl.model.arguments import add_linear_defaults
from bnppl.utils.errors import InputError


def to_observational_model(data: pd.DataFrame | Model, options: Mapping[str, Any]) -> Model:
    if isinstance(data, Model):
        model = data.replace(**options) if options else data
    else:
        model = Model(data, **add_linear_defaults(options))
    if model.spec.arguments.interventions:
        raise InputError(
            "PC and GES take only observational rows, since interventions distinguish equivalent "
            "DAGs. Use bn.search or bn.sample with interventions."
        )
    return model


def get_explicit_constraints(model: Model) -> Constraints:
    """Return the constraints without the default `max_parents`, which only limits table size."""
    constraints, requested = model.constraints, model.spec.arguments.max_parents
    if requested is not None and not isinstance(requested, Mapping):
        return constraints
    is_explicit = [node in (requested or ()) for node in constraints.nodes]
    limits = np.where(is_explicit, constraints.max_parents, constraints.allowed.sum(axis=0))
    return replace(constraints, max_parents=limits)


def is_discrete_model(model: Model) -> bool:
    """Return whether all nodes are categorical, with no setting that requires a regression."""
    arguments = model.spec.arguments
    is_unadjusted = not (arguments.group or arguments.adjust or arguments.offsets)
    return is_unadjusted and all(
        f.name in ("bernoulli", "categorical") for f in model.families.values()
    )
