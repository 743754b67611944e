"""Resolve each column's family and transform from the settings, its values and the score."""

from collections.abc import Sequence

import numpy as np

from bnppl.data.columns import Column
from bnppl.data.missing_codes import check_missing_codes
from bnppl.families.autodiff import derive_family
from bnppl.families.family import Family, NodeFamily
from bnppl.families.priors import AbnPriors
from bnppl.families.registry import encode_for_family, find_family
from bnppl.families.submodels import Submodel, SubmodelFamily, bind_submodel, find_submodel
from bnppl.model.arguments import AnyFamily, Arguments
from bnppl.model.auxiliary_columns import (
    add_auxiliary_column,
    infer_auxiliary_families,
    list_auxiliary_columns,
)
from bnppl.model.column_roles import ColumnRoles
from bnppl.nodes.design_matrix import TRANSFORMS
from bnppl.nodes.model_data import Variable
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option
from bnppl.utils.validation import check_names

_LOWER_BOUND = frozendict(log=0, log1p=-1)
_MAX_MAGNITUDE = 1e100


def build_variables(roles: ColumnRoles, arguments: Arguments) -> list[Variable]:
    """Return the nodes and then the covariates, before groups and interventions are applied."""
    columns = {name: roles.columns[name] for name in (*roles.nodes, *arguments.adjust)}
    # Settings for excluded columns are allowed, so that one dict can serve several models.
    valid_names = dict.fromkeys([*columns, *arguments.exclude])
    for setting in ("families", "transforms"):
        check_names(getattr(arguments, setting), valid_names, where=setting, kind="node")
    for column in columns.values():
        _check_values(column)
    implied = infer_auxiliary_families(roles.nodes, arguments)
    auxiliary_nodes = {
        name: node
        for node, name, kind in list_auxiliary_columns(arguments)
        if not kind.is_indicator
    }
    check_missing_codes(
        (
            roles.columns[name]
            for name in (*columns, *auxiliary_nodes)
            if auxiliary_nodes.get(name, name) not in arguments.families
        ),
        auxiliary_nodes,
    )
    families = _choose_families(list(columns.values()), implied, arguments, roles.groups)
    variables = [
        Variable(
            column := encode_for_family(columns[name], family),
            family,
            _choose_transform(column, family, arguments),
        )
        for name, family in families.items()
    ]
    return [add_auxiliary_column(variable, roles.columns, arguments) for variable in variables]


def _check_values(column: Column) -> None:
    minimum, maximum = np.fmin.reduce(column.values), np.fmax.reduce(column.values)
    if minimum == maximum:
        value = repr(column.levels[int(minimum)]) if column.levels else f"{minimum:.15g}"
        raise InputError(
            t"Column {column.name!r} is constant: its only value is {value}. Leave it out with "
            t"{Option('exclude', [column.name])}."
        )
    if not 1 / _MAX_MAGNITUDE < (magnitude := max(-minimum, maximum)) < _MAX_MAGNITUDE:
        raise InputError(
            f"Column {column.name!r} holds values of size {magnitude:.3g}, and the limits are "
            "1e-100 and 1e100. Correct the value or change the units."
        )


def _choose_families(
    columns: Sequence[Column],
    implied: dict[str, NodeFamily],
    arguments: Arguments,
    groups: Sequence[str],
) -> dict[str, NodeFamily]:
    specified = implied | {
        column.name: resolve_family(column, arguments.families[column.name])
        for column in columns
        if column.name in arguments.families
    }
    unspecified = [column for column in columns if column.name not in specified]
    detected_families = arguments.score.detect_families(unspecified, columns, groups)
    for name, family in specified.items():
        arguments.score.check_family(name, family)
    families = specified | {
        column.name: detected
        for column, detected in zip(unspecified, detected_families, strict=True)
    }
    return {column.name: families[column.name] for column in columns}


def _choose_transform(column: Column, family: NodeFamily, arguments: Arguments) -> str:
    name, priors = column.name, arguments.priors
    if name not in arguments.transforms:
        is_scaled = priors.autoscale or (
            isinstance(priors, AbnPriors) and family.standardize_response
        )
        return family.transform if is_scaled else "identity"
    transform = arguments.transforms[name]
    check_names([transform], TRANSFORMS, where=f"transforms[{name!r}]", kind="transform")
    if transform == "identity":
        return transform
    if column.levels:
        raise InputError(
            f"Column {name!r} is categorical, so it has no {transform}. Remove it from transforms."
        )
    if (invalid := column.values[column.values <= _LOWER_BOUND[transform]]).size:
        raise InputError(
            f"Column {name!r} holds {invalid[0]:.15g}, but {transform} takes numbers above "
            f"{_LOWER_BOUND[transform]}. Correct the value or choose another transform."
        )
    return transform


def resolve_family(column: Column, family: AnyFamily) -> NodeFamily:
    """Return the record for a value of the `families` argument."""
    match family:
        case SubmodelFamily(submodel=submodel) | (Submodel() as submodel):
            return bind_submodel(submodel, column)
        case NodeFamily():
            return family
        case Family():
            return derive_family(family, column)
    built_in = find_submodel(family)
    return bind_submodel(built_in, column) if built_in else find_family(column.name, family)
