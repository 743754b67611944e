"""The column that marks which times are censored, passed as `censored` or as `events`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bnppl.data.categories import find_event_keys, to_category_key
from bnppl.data.columns import Column, parse_column
from bnppl.families.categorical import BERNOULLI
from bnppl.families.column_names import normalize_name
from bnppl.nodes.model_data import Variable
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option
from bnppl.utils.typing import Bools

_SETTINGS = ("censored", "events")
_CENSORED_LABEL = re.compile(r"(right[- ]?)?cens(or(ed)?)?")
_EVENT_NAME = re.compile(
    r"\b(events?|dead|deaths?|died|deceased|fail(ed|ure)?|relapsed?|recur(red|rence)?|observed"
    r"|uncensored|delta)\b"
)
_NON_EVENT_NAME = re.compile(r"\b(censored|alive|survived|lost|withdr[ae]wn?|drop ?out)\b")
_NEGATED_NAME = re.compile(r"\b(no|not|non|free|without)\b")
_TRUE_LABELS = frozenset({"1", "true", "t", "yes", "y", "ja", "oui", "si", "sí", "sì", "sim"})


@dataclass(frozen=True, slots=True, eq=False)
class CensoringIndicator:
    """A column as a Bernoulli variable, which equals `censored_code` where a time is censored."""

    setting: str
    variable: Variable
    censored_code: int

    @property
    def is_censored(self) -> Bools:
        return np.asarray(self.variable.column.values == self.censored_code)


def find_censoring_indicator(
    node: str, data: pd.DataFrame, settings: Mapping[str, Any]
) -> CensoringIndicator | None:
    """Return the indicator that `settings` name for the time `node`, if any."""
    for setting in _SETTINGS:
        if (name := settings[setting].get(node)) is not None:
            return parse_censoring_indicator(parse_column(name, data[name]), setting)
    return None


def parse_censoring_indicator(column: Column, setting: str) -> CensoringIndicator:
    """Validate `column` as the value of `setting`. A label "censored" decides in either setting."""
    levels = column.levels or (0, 1)
    if levels in ((0,), (1,)):
        column, levels = replace(column, values=column.values + float(levels[0])), (0, 1)
    keys = [to_category_key(level) for level in levels]
    censored_keys = set(filter(_CENSORED_LABEL.fullmatch, keys))
    marked_keys = censored_keys or find_event_keys(keys)
    is_valid = np.isin(column.values, (0, 1)) & (len(levels) == 2 and len(marked_keys) == 1)
    for value in column.values[~is_valid]:
        value_text = repr(column.levels[int(value)]) if column.levels else f"{value:.15g}"
        raise InputError(
            f"Column {column.name!r} holds {value_text}, but {setting} takes true or false, or 1 "
            "or 0. Correct the column."
        )
    marked_code = keys.index(marked_keys.pop())
    is_censoring_marked = setting == "censored" or _CENSORED_LABEL.fullmatch(keys[marked_code])
    variable = Variable(replace(column, levels=levels), BERNOULLI, "identity")
    return CensoringIndicator(
        setting, variable, marked_code if is_censoring_marked else 1 - marked_code
    )


def check_censoring(data: pd.DataFrame, settings: Mapping[str, Any]) -> None:
    """Raise if the labels or the name of an indicator show that it belongs in the other setting."""
    for setting in _SETTINGS:
        for node, name in settings[setting].items():
            _check_direction(
                node, parse_censoring_indicator(parse_column(name, data[name]), setting)
            )


def _check_direction(node: str, indicator: CensoringIndicator) -> None:
    column, is_censored_setting = indicator.variable.column, indicator.setting == "censored"
    code = indicator.censored_code if is_censored_setting else 1 - indicator.censored_code
    label = to_category_key(column.levels[code])
    if label in _TRUE_LABELS:
        text = re.sub(r"\b(not|non) censored\b", "uncensored", normalize_name(column.name))
        marks_events = _EVENT_NAME.search(text) and not _NON_EVENT_NAME.search(text)
    else:
        text = label
        marks_events = not (_NON_EVENT_NAME.search(text) or _CENSORED_LABEL.fullmatch(text))
    is_inverted = marks_events if is_censored_setting else _NON_EVENT_NAME.search(text)
    if is_inverted and not _NEGATED_NAME.search(text):
        meaning, other = ("censored", "events") if is_censored_setting else ("events", "censored")
        raise InputError(
            t"{indicator.setting} would count the rows where {column.name!r} is "
            t"{column.levels[code]!r} as {meaning}, which appears to be reversed. Pass "
            t"{Option(other, {node: column.name})} instead. If it is not reversed, convert the "
            t"column to true or false, and name it {indicator.setting!r}."
        )


def format_event_count(variable: Variable, indicator: CensoringIndicator) -> str:
    column, is_observed = indicator.variable.column, ~np.isnan(variable.column.values)
    censored_count = np.count_nonzero(indicator.is_censored & is_observed)
    return (
        f"{variable.name}: {is_observed.sum() - censored_count:,} events ({column.name} is "
        f"{column.levels[1 - indicator.censored_code]}), {censored_count:,} censored."
    )
