"""The result of `describe`, and its text and HTML representations."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import pandas as pd

_MAX_DISPLAY_ROWS, _MAX_DISPLAY_ITEMS = 60, 40
_WIDTH = 100


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Description:
    """The result of `describe`. Print it, or display it in a notebook.

    Attributes
    ----------
    rows : int
    columns : DataFrame
        For each column: `role`, `family`, `transform`, `levels`, `range`, `level` (the group for
        which it is measured once) and `missing` (a proportion).
    problems : tuple of str
        The errors that `Model` would raise, each with a hint.
    warnings : tuple of str
        Properties of the data that `Model` accepts but that should be checked.
    notes : tuple of str
        The groups, the other settings and the estimated cost, as text.
    seconds : float or None
        The estimated processor time to score the parent sets and impute. None if unknown.
    """

    rows: int
    columns: pd.DataFrame
    problems: tuple[str, ...]
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    seconds: float | None

    def __repr__(self) -> str:
        table = _build_display_table(self).to_string(max_rows=_MAX_DISPLAY_ROWS, index_names=False)
        sections = [format_section(*section) for section in _list_sections(self)]
        return "\n\n".join([f"{_format_title(self)}\n{table}", *sections])

    def _repr_html_(self) -> str:
        table = _build_display_table(self).to_html(
            max_rows=_MAX_DISPLAY_ROWS, index_names=False, border=0
        )
        parts = [f"<p><b>{_format_title(self)}</b></p>", table]
        for heading, items in _list_sections(self):
            items_html = "".join(
                f'<li style="white-space:pre-wrap">{escape(i)}</li>' for i in _truncate_items(items)
            )
            parts.append(f"<p><b>{heading}</b></p><ul>{items_html}</ul>")
        # The classes keep MathJax from reading dollar signs in names as formulas.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _format_title(description: Description) -> str:
    return f"Table of {description.rows:,} rows and {len(description.columns):,} columns"


def _build_display_table(description: Description) -> pd.DataFrame:
    columns = description.columns
    table = pd.DataFrame(
        {
            "role": columns["role"].replace("node", ""),
            "family": columns["family"],
            "as parent": columns["transform"].replace("identity", ""),
            "values": columns["levels"] + columns["range"],
            "measured per": columns["level"],
            "missing": [
                f"{max(fraction, 0.001):.1%}" if fraction else "" for fraction in columns["missing"]
            ],
        }
    )
    return table.loc[:, (table != "").any()]


def _list_sections(description: Description) -> list[tuple[str, tuple[str, ...]]]:
    headings = {
        "Problems that prevent modelling": description.problems,
        "Warnings": description.warnings,
        "Model of the valid columns" if description.problems else "The model": description.notes,
    }
    return [(heading, items) for heading, items in headings.items() if items]


def format_section(heading: str, items: Sequence[str]) -> str:
    return "\n".join([heading, *map(_format_bullet, _truncate_items(items))])


def _truncate_items(items: Sequence[str]) -> list[str]:
    omitted_count = len(items) - _MAX_DISPLAY_ITEMS
    return [*items[:_MAX_DISPLAY_ITEMS], *[f"And {omitted_count:,} more."] * (omitted_count > 0)]


def _format_bullet(item: str) -> str:
    # An indented line is code to be pasted, so it is not wrapped.
    lines = [
        *(
            [line]
            if line.startswith(" ")
            else textwrap.wrap(line, _WIDTH - 2, break_long_words=False, break_on_hyphens=False)
        )
        for line in item.splitlines()
    ]
    return "- " + "\n  ".join(lines)
