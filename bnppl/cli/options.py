"""The options common to all commands that build a model, and the construction of that model."""

import tomllib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter
lazy import pandas as pd

from bnppl.cli import flags
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option
from bnppl.utils.validation import check_names
lazy from bnppl.data.example import example
lazy from bnppl.data.io.read import read
lazy from bnppl.model import Model

_READ_GROUP = Group("Reading the file", sort_key=3)
_MODEL_GROUP = Group("The model", sort_key=2)
_REPEATABLE = Parameter(negative=(), json_list=False)
_COMMAND_TABLES = ("learn", "fit", "bootstrap", "describe", "dynamic")

type Strings = list[str] | None


@Parameter(name="*", group=_READ_GROUP)
@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The options of `bn.read`.

    Parameters
    ----------
    sep
        The field separator of a text file.
    decimal
        The decimal mark, . or , where it cannot be inferred.
    encoding
        Such as cp1252. The default is UTF-8.
    skip
        The number of rows above the header. With a comma, the rows to skip, as in 1,3.
    names
        The columns' names, for a file with no header.
    sheet
        A workbook's sheet or an R file's data frame, by name or by position from 0.
    na
        An additional missing-value code.
    keep
        A string to treat as a category, although it resembles a missing-value code.
    """

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip: str | None = None
    names: Annotated[Strings, _REPEATABLE] = None
    sheet: str | None = None
    na: Annotated[Strings, _REPEATABLE] = None
    keep: Annotated[Strings, _REPEATABLE] = None


@Parameter(name="*", group=_MODEL_GROUP)
@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """The options of `bn.Model`, and those for reading its data file.

    Parameters
    ----------
    config
        A TOML file of settings, named as in Python. Flags override it.
    exclude
        Columns to exclude, as in id,date.
    families
        COLUMN=FAMILY, as in worms=poisson. The rest are inferred.
    transforms
        COLUMN=identity, log or log1p: how it enters as a parent.
    group
        One or two columns that cluster the rows, such as the farm.
    group_nodes
        The nodes that get random intercepts. By default, all.
    levels
        COLUMN=GROUP or COLUMN=none: whether the column is measured once per group.
    max_parents
        A number, or NODE=NUMBER. By default, the highest within the computation budget.
    candidates
        NODE=PARENT,PARENT: the only parents that a node may have.
    ban
        Forbidden edges, in quotes: 'parent->child', or abn's '~child|parent'.
    retain
        Required edges, written as for --ban.
    tiers
        The nodes of one tier, as in sex,breed. Repeat it in time order.
    adjust
        Covariates of every node, which are not nodes themselves.
    offsets
        NODE=COLUMN: a count's time at risk.
    trials
        NODE=COLUMN: a binomial's denominator.
    censored
        NODE=COLUMN: true where a time is right-censored.
    events
        NODE=COLUMN: true where a time ended in the event, and false where it is censored.
    terms
        auto (the default), linear, or NODE=TERM, as in 'gain=spline(age)'. Repeat it for each term.
    orientation
        equivalence (the default), or likelihood to let the families' shapes decide directions.
    priors
        default, abn, or scales as in slope=1,group_sigma=0.5.
    graph_prior
        auto (the default), size, uniform, or a file of edge probabilities with parents' names in
        its first column.
    score
        laplace, nuts, bic, aic, or a conjugate score, as in bge or bdeu,iss=10.
    missing
        impute (the default), or drop to exclude incomplete rows.
    interventions
        A column that names the intervention targets of each row.
    soft
        The nodes whose interventions are soft.
    """

    config: Path | None = None
    exclude: Annotated[Strings, _REPEATABLE] = None
    families: Annotated[Strings, _REPEATABLE, Parameter(alias="--family")] = None
    transforms: Annotated[Strings, _REPEATABLE] = None
    group: Annotated[Strings, _REPEATABLE] = None
    group_nodes: Annotated[Strings, _REPEATABLE] = None
    levels: Annotated[Strings, _REPEATABLE] = None
    max_parents: Annotated[Strings, _REPEATABLE] = None
    candidates: Annotated[Strings, _REPEATABLE] = None
    ban: Annotated[Strings, _REPEATABLE] = None
    retain: Annotated[Strings, _REPEATABLE] = None
    tiers: Annotated[Strings, _REPEATABLE, Parameter(alias="--tier")] = None
    adjust: Annotated[Strings, _REPEATABLE] = None
    offsets: Annotated[Strings, _REPEATABLE] = None
    trials: Annotated[Strings, _REPEATABLE] = None
    censored: Annotated[Strings, _REPEATABLE] = None
    events: Annotated[Strings, _REPEATABLE] = None
    terms: Annotated[Strings, _REPEATABLE] = None
    orientation: str | None = None
    priors: str | None = None
    graph_prior: str | None = None
    score: str | None = None
    missing: str | None = None
    interventions: str | None = None
    soft: Annotated[Strings, _REPEATABLE] = None
    read_options: ReadOptions = ReadOptions()


DEFAULT_OPTIONS = ModelOptions()
_READ_NAMES = tuple(field.name for field in fields(ReadOptions))
_MODEL_NAMES = tuple(
    f.name for f in fields(ModelOptions) if f.name not in ("config", "read_options")
)
OPTION_NAMES = (*_MODEL_NAMES, *_READ_NAMES)


def make_model(data: Path | None, options: ModelOptions, *, use_example: bool = False) -> Model:
    """Build a model from the file `data`, or from the example data grouped by farm."""
    if use_example == (data is not None):
        raise InputError("Pass one data file, or --example to use the bundled herd study.")
    if data is not None:
        table = read_table(data, options)
        return Model(table, **get_model_settings(options, table.columns))
    if read_settings := get_read_settings(options):
        raise InputError(
            t"--example reads no file, so {Option(min(read_settings))} has no use. Remove it."
        )
    settings = get_model_settings(options, (table := example()).columns)
    roles = [settings.get(role, []) for role in ("exclude", "adjust")]
    if "farm" not in [*(role if isinstance(role, list) else [role]) for role in roles]:
        settings.setdefault("group", "farm")
    return Model(table, **settings)


def read_table(data: Path, options: ModelOptions) -> pd.DataFrame:
    """Read a file with the settings from the flags and the configuration file."""
    return read(data, **get_read_settings(options))


def get_read_settings(options: ModelOptions) -> dict[str, Any]:
    """Return the keyword arguments for `bn.read`."""
    return _merge_settings(options.config, options.read_options, _READ_NAMES, ())


def get_model_settings(options: ModelOptions, columns: Iterable[str]) -> dict[str, Any]:
    """Return the keyword arguments for `bn.Model`. Names in `columns` are not split at commas."""
    settings = _merge_settings(options.config, options, _MODEL_NAMES, set(columns))
    if isinstance(levels := settings.get("levels"), Mapping):
        settings["levels"] = {c: None if level == "none" else level for c, level in levels.items()}
    prior = settings.get("graph_prior")
    if isinstance(prior, str) and Path(prior).suffix:
        # A path in the configuration file is relative to that file.
        base_directory = (
            options.config.parent if options.config and not options.graph_prior else Path()
        )
        matrix = read(base_directory / prior)
        settings["graph_prior"] = matrix.set_index(matrix.iloc[:, 0].astype(str)).iloc[:, 1:]
    return settings


def get_command_settings(options: ModelOptions, command: str, **arguments: Any) -> dict[str, Any]:
    """Return the command's table in the configuration file, updated with non-None `arguments`."""
    table = _read_config(options.config).get(command, {})
    check_names(table, arguments, where=f"[{command}] of {options.config}", kind="setting")
    return {**table} | {name: value for name, value in arguments.items() if value is not None}


def _merge_settings(
    config: Path | None, options: object, names: Collection[str], columns: Collection[str]
) -> dict[str, Any]:
    settings = {name: value for name, value in _read_config(config).items() if name in names}
    for name in names:
        if (texts := getattr(options, name)) is not None:
            value, previous = flags.parse_option(name, texts, columns), settings.get(name)
            is_mergeable = (
                isinstance(value, dict) and isinstance(previous, dict) and name != "score"
            )
            settings[name] = previous | value if is_mergeable else value
    return settings


def _read_config(path: Path | None) -> dict[str, Any]:
    if path is None:
        return {}
    try:
        raw_config = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the settings in {str(path)!r} as TOML: {error}.") from None
    config = {name.replace("-", "_"): value for name, value in raw_config.items()}
    for name in config.keys() & {"seed", "draws", "chains", "method"}:
        raise InputError(f"{name} in {path} is a command-specific setting. Put it under [learn].")
    check_names(config, (*OPTION_NAMES, *_COMMAND_TABLES), where=str(path), kind="setting")
    for name in config.keys() & set(_COMMAND_TABLES):
        if not isinstance(config[name], dict):
            raise InputError(f"{name} in {path} must be a table. Begin it with [{name}].")
    return config
