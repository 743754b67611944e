"""Write docs/api.md from the docstrings: `python -m tests.api_page`."""

import inspect
from annotationlib import Format
from functools import cached_property
from pathlib import Path

import bnppl as bn

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
INTRODUCTION = """# API reference

Every public name, after `import bnppl as bn`. `help(bn.sample)` shows a name's arguments, results
and examples in full. Arguments after `*` are keyword-only. This page is generated from the
docstrings by `python -m tests.api_page`.
"""
# Each section lists the names that these subpackages define. The last section is the default.
SECTIONS = {
    "Data": ("data", "imputation"),
    "Models": ("model", "families", "nodes", "scores"),
    "Learning graphs": ("inference", "structure", "resampling", "independence"),
    "Reading results": ("results",),
    "Parameters and effects": ("posterior",),
    "One graph": ("graphs",),
    "Plots and the report": ("plots", "reporting"),
    "Errors and others": (),
}


def render_page():
    sections = {title: [] for title in SECTIONS}
    for name in bn.__all__:
        if inspect.ismodule(item := getattr(bn, name)):
            sections[f"`bn.{name}`"] = [
                *format_rows(f"bn.{name}.{member_name}", getattr(item, member_name))
                for member_name in item.__all__
            ]
        else:
            package = item.__module__.split(".")[1]
            title = next(
                t for t, packages in SECTIONS.items() if package in packages or not packages
            )
            sections[title] += format_rows(f"bn.{name}", item)
    tables = [
        "\n".join([f"## {title}", "", "| Name | Does |", "|---|---|", *lines, ""])
        for title, lines in sections.items()
    ]
    return "\n".join([INTRODUCTION, *tables])


def format_rows(name, item):
    """Return the row of `name`, and for a class those of its documented methods and properties."""
    lines = [format_row(name, item)]
    for member, value in vars(item).items() if inspect.isclass(item) else ():
        is_method = inspect.isroutine(value) or isinstance(value, property | cached_property)
        if is_method and value.__doc__ and not member.startswith("_"):
            lines.append(format_row(f"{name.removeprefix('bn.')}.{member}", getattr(item, member)))
    return lines


def format_row(name, item):
    summary = " ".join((inspect.getdoc(item) or "").split("\n\n")[0].split())
    cells = f"**`{name}`**{format_signature(item)}", summary
    return "| {} | {} |".format(*(cell.replace("|", r"\|") for cell in cells))


def format_signature(item):
    """Return the signature without annotations. Non-scalar defaults are shown as `...`."""
    if not callable(item) or (inspect.isclass(item) and issubclass(item, BaseException)):
        return ""
    texts = []
    for name, parameter in inspect.signature(
        item, annotation_format=Format.STRING
    ).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(text[0] == "*" for text in texts):
            texts.append("*")
        prefix = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(
            parameter.kind, ""
        )
        default = (
            repr(parameter.default)
            if isinstance(parameter.default, str | int | float | None)
            else "..."
        )
        if name != "self":
            texts.append(
                prefix + name + ("" if parameter.default is parameter.empty else f"={default}")
            )
    return f"`({', '.join(texts)})`"


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
