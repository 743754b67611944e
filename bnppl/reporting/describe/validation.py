"""Collect every error that `Model` would raise, by validating each column and setting in turn."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from bnppl.data.columns import Column, check_table, parse_column
from bnppl.model import Model
from bnppl.model.arguments import Arguments, normalize_arguments
from bnppl.model.auxiliary_columns import AUXILIARY_KINDS
from bnppl.utils.errors import ColumnsError, InputError

type Settings = dict[str, Any]

_PER_COLUMN_SETTINGS = ("families", "transforms", *AUXILIARY_KINDS)
# Each comes before those on which it depends.
_REMOVAL_ORDER = (
    *("retain", "ban", "tiers", "candidates", "max_parents", "graph_prior", "soft", "levels"),
    *("group_nodes", "interventions", "transforms", "priors", "adjust", "group", "missing"),
    *(*AUXILIARY_KINDS, "score", "families"),
)


@dataclass(frozen=True, slots=True, eq=False)
class ValidationResult:
    """`model` is built without the invalid columns and settings."""

    table: pd.DataFrame
    roles: Mapping[str, str]
    model: Model | None
    problems: tuple[str, ...] = ()
    rejected: frozenset[str] = frozenset()


def validate_data(data: pd.DataFrame, arguments: Settings) -> ValidationResult:
    table, problems = _normalize_column_names(data)
    settings: Settings = {}
    for name, value in arguments.items():
        try:
            normalized = getattr(normalize_arguments({name: value}), name)
        except InputError as error:
            problems.append(str(error))
        else:
            settings |= {} if value is None else {name: normalized}
    roles = get_column_roles(table, settings)
    if isinstance(full_model := _build_model_or_error(table, settings), Model):
        return ValidationResult(table, roles, full_model, tuple(problems))
    errors = _find_column_errors(table, settings, roles)
    problems += errors.values()
    rejected = set(errors)
    model = _build_reduced_model(table, _drop_columns(settings, rejected), rejected, problems)
    return ValidationResult(
        table, roles, model, tuple(dict.fromkeys(problems)), frozenset(rejected)
    )


def validate_model(model: Model) -> ValidationResult:
    arguments = model.spec.arguments
    settings = {field.name: getattr(arguments, field.name) for field in fields(Arguments)}
    return ValidationResult(model.data, get_column_roles(model.data, settings), model)


def get_column_roles(table: pd.DataFrame, settings: Settings) -> dict[str, str]:
    """Map each column to the first setting that names it, or else to "node"."""
    roles = dict.fromkeys(table.columns, "node")
    for role in ("interventions", *AUXILIARY_KINDS, "adjust", "group", "exclude"):
        roles |= {name: role for name in _get_role_columns(role, settings, table) if name in roles}
    return roles


def parse_column_or_none(name: str, series: pd.Series) -> Column | None:
    with suppress(InputError):
        return parse_column(name, series)
    return None


def _normalize_column_names(data: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Return the table with unique string column names, and the errors in the original names."""
    try:
        check_table(data)
    except InputError as error:
        if not isinstance(data, pd.DataFrame):
            raise
        problems = [str(error)]
    else:
        problems = []
    names = pd.Series([str(name) for name in data.columns], dtype="str")
    repeats = names.groupby(names).cumcount()
    distinct = [f"{name} ({n + 1})" if n else name for name, n in zip(names, repeats, strict=True)]
    table = data.set_axis(distinct, axis="columns")
    table.attrs = {}  # pandas would deep-copy them on each column access
    check_table(table)
    return table, problems


def _get_role_columns(role: str, settings: Settings, table: pd.DataFrame) -> list[Any]:
    value = settings.get(role) or ()
    if isinstance(value, Mapping):
        return list(value.values())
    names = [value] if isinstance(value, str) else list(value)
    if role == "group" and len(names) == 1 and names[0] not in table:
        return [subset.strip() for subset in str(names[0]).split("/")]
    return names


def _build_model_or_error(table: pd.DataFrame, settings: Settings) -> Model | InputError:
    try:
        return Model(table, **settings)
    except InputError as error:
        return error


def _find_column_errors(
    table: pd.DataFrame, settings: Settings, roles: Mapping[str, str]
) -> dict[str, str]:
    """Validate each column alone, except for errors that depend on the other columns."""
    errors = {}
    for name, role in roles.items():
        if role in ("node", "adjust", "group"):
            try:
                _validate_column(table, settings, name, role)
            except ColumnsError:
                continue
            except InputError as error:
                errors[name] = str(error)
    return errors


def _validate_column(table: pd.DataFrame, settings: Settings, name: str, role: str) -> None:
    column_settings: Settings = {
        setting: {key: value for key, value in settings.get(setting, {}).items() if key == name}
        for setting in _PER_COLUMN_SETTINGS
    }
    auxiliary_columns = [
        column
        for auxiliary_role in AUXILIARY_KINDS
        for column in column_settings[auxiliary_role].values()
        if column in table
    ]
    subset = table[list(dict.fromkeys([name, *auxiliary_columns]))]
    if role == "node":
        column_settings |= {key: settings[key] for key in settings.keys() & {"score"}}
        column_settings |= (
            {} if isinstance(column_settings.get("score", ""), str) else {"transforms": {}}
        )
    else:
        column_settings = (
            {"families": column_settings["families"], role: name}
            if role == "adjust"
            else {role: name}
        )
        subset = subset.assign(**{f"beside {name}": np.arange(len(subset)) % 2})
    # Rows are dropped for the whole table at once, and a node's missing values are not an error.
    if role != "node" or auxiliary_columns:
        column_settings["missing"] = settings.get("missing", "impute")
    Model(subset, **column_settings)


def _drop_columns(settings: Settings, names: set[str]) -> Settings:
    remaining: Settings = dict(settings, exclude=(*settings.get("exclude", ()), *names))
    for setting in remaining.keys() & {"adjust", "group"}:
        remaining[setting] = tuple(name for name in remaining[setting] if name not in names)
    for setting in remaining.keys() & {*_PER_COLUMN_SETTINGS, "levels"}:
        remaining[setting] = {
            name: value for name, value in remaining[setting].items() if name not in names
        }
    # Exclude the auxiliary columns that only the dropped nodes used.
    used = {*remaining.get(role, {}).values() for role in AUXILIARY_KINDS}
    used.update(remaining.get("adjust", ()))
    auxiliary_columns = {*settings.get(role, {}).values() for role in AUXILIARY_KINDS}
    remaining["exclude"] += tuple(auxiliary_columns - used)
    return remaining


def _build_reduced_model(
    table: pd.DataFrame, settings: Settings, rejected: set[str], problems: list[str]
) -> Model | None:
    """Remove invalid settings and columns in turn, and add them to `problems` and `rejected`."""
    if rejected and set(table.columns) <= set(settings["exclude"]):
        return None
    while isinstance(outcome := _build_model_or_error(table, settings), InputError):
        # A setting that refers to a rejected column is not a separate error.
        if not any(str(outcome).startswith(f"Unknown node {name!r}") for name in rejected):
            problems.append(str(outcome))
        if isinstance(outcome, ColumnsError):
            rejected.update(outcome.columns)
            settings = _drop_columns(settings, set(outcome.columns))
            return _build_reduced_model(table, settings, rejected, problems)
        existing = tuple(name for name in settings["exclude"] if name in table)
        candidates = [settings | {"exclude": existing}]
        candidates += [
            _remove_setting(table, settings, name) for name in _REMOVAL_ORDER if name in settings
        ]
        corrected = next(
            (
                candidate
                for candidate in candidates
                if isinstance(retry := _build_model_or_error(table, candidate), Model)
                or retry.args != outcome.args
            ),
            None,
        )
        if corrected is None:
            return None
        settings = corrected
    return outcome


def _remove_setting(table: pd.DataFrame, settings: Settings, name: str) -> Settings:
    remaining = {key: value for key, value in settings.items() if key != name}
    if name in ("group", "adjust", "interventions", *AUXILIARY_KINDS):
        roles = get_column_roles(table, remaining)
        unassigned = [c for c in _get_role_columns(name, settings, table) if roles.get(c) == "node"]
        remaining["exclude"] = (*remaining["exclude"], *unassigned)
    dependants = {"group": ("levels", "group_nodes"), "interventions": ("soft",)}.get(name, ())
    return {key: value for key, value in remaining.items() if key not in dependants}
