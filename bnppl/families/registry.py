"""The built-in families by name, and validation of a column against a family's support."""

import re

import numpy as np

from bnppl.data.columns import Column, to_categorical, to_numeric
from bnppl.families import categorical, continuous, counts, positive, proportions
from bnppl.families.family import GlmFamily, NodeFamily
from bnppl.utils.errors import InputError
from bnppl.utils.validation import check_names

FAMILIES = frozendict(
    (family.name, family)
    for module in (continuous, categorical, counts, proportions, positive)
    for family in vars(module).values()
    if isinstance(family, GlmFamily)
)
_ALIASES = frozendict(normal="gaussian", binary="bernoulli", multinomial="categorical")
_DIAGNOSTIC_TEST_PATTERN = re.compile(r"diagnostic_test\( *(\d*\.?\d+) *, *(\d*\.?\d+) *\)")


def is_built_in(name: str) -> bool:
    return name in FAMILIES or bool(_DIAGNOSTIC_TEST_PATTERN.fullmatch(name))


def find_family(column: str, name: object) -> GlmFamily:
    """Return the family called `name`, which may have the form `diagnostic_test(0.9, 0.95)`."""
    if rates := _DIAGNOSTIC_TEST_PATTERN.fullmatch(str(name)):
        return proportions.diagnostic_test(float(rates[1]), float(rates[2]))
    if canonical_name := _ALIASES.get(str(name).lower()):
        raise InputError(
            f"Unknown family {name!r} in families[{column!r}]. Write {canonical_name!r}."
        )
    check_names([name], FAMILIES, where=f"families[{column!r}]", kind="family")
    return FAMILIES[str(name)]


def encode_for_family(column: Column, family: NodeFamily) -> Column:
    """Encode `column` for `family`. Raise InputError for a value outside the support."""
    if family.max_levels:
        column = to_categorical(column)
        if len(column.levels) > family.max_levels:
            preview = ", ".join(map(repr, column.levels[:4]))
            ellipsis = ", ..." if len(column.levels) > 4 else ""
            raise _build_support_error(
                column, family, f"{len(column.levels)} values ({preview}{ellipsis})"
            )
        if family is categorical.ORDINAL:
            _check_order(column)
        return column
    if (column := to_numeric(column)).levels:
        raise _build_support_error(column, family, f"the category {column.levels[0]!r}")
    for value in column.values[~family.support.contains(column.values) & ~np.isnan(column.values)]:
        raise _build_support_error(column, family, f"{value:.15g}")
    return column


def _check_order(column: Column) -> None:
    if len(column.levels) < 3:
        raise _build_support_error(column, categorical.ORDINAL, "two values")
    if not column.ordered and any(isinstance(level, str) for level in column.levels):
        raise InputError(
            f"Column {column.name!r} is ordinal, but {list(column.levels)} are unordered."
            " Number the levels, or use pd.Categorical(column, categories=[...], ordered=True)."
        )


def _build_support_error(column: Column, family: NodeFamily, description: str) -> InputError:
    return InputError(
        f"Column {column.name!r} contains {description}, but the {family.name} family requires "
        f"{family.support}. Correct the data or choose another family."
    )
