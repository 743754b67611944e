"""The model of a time series: a static model whose nodes include the lagged variables."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bnppl import model as static
from bnppl.data.frames import to_pandas
from bnppl.dynamic.graph_priors import learn_graph_prior
from bnppl.dynamic.lags import (
    PanelSpec,
    add_columns,
    build_lagged_table,
    fill_fixed_columns,
    mask_incomplete_rows,
    mask_rows_with_lags,
)
from bnppl.dynamic.subject_effects import predict_subject_effects
from bnppl.dynamic.time_index import Step, sort_panel
from bnppl.dynamic.unrolling import UnrolledSpec, build_unrolled_spec, copy_to_lags
from bnppl.families.scored import ScoredFamily
from bnppl.model.arguments import (
    AnyFamily,
    Arguments,
    Names,
    deserialize_settings,
    normalize_arguments,
)
from bnppl.model.auxiliary_columns import list_auxiliary_columns
from bnppl.model.column_roles import assign_roles
from bnppl.model.derived_columns import check_derived_columns
from bnppl.model.variables import build_variables
from bnppl.nodes.design_matrix import build_design
from bnppl.scores.local import LocalScores
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Message, Option
from bnppl.utils.validation import check_count, check_names

_MIN_ROWS = 3
_MIN_SUBJECTS = 3
_WIDE_COLUMN_COUNT = 20  # time-varying columns
_IMMUTABLE_SETTINGS = (
    "time",
    "subject",
    "lags",
    "step",
    "fixed",
    "contemporaneous",
    "subject_effects",
)


class Model(static.Model):
    """Repeated measures in long format, in which each column is a regression on lagged values.

    Lagged nodes are named `x[t-1]`. They are conditioned on, and so are columns that are constant
    within each subject. Lags cross neither subjects nor gaps.

    Parameters
    ----------
    data : DataFrame
        A row for each subject at each time, in any order.
    families : dict, optional
        As in `bnppl.Model`. A lag has the family, levels and transform of its source.
    time : str
        A column of numbers, dates or ordered categories.
    subject : str, optional
        A column that identifies the series.
    lags : int
        The maximum lag of a parent, in steps.
    step : number or duration, optional
        The length of one lag, by default the shortest common interval between rows. An interval
        that differs from it by more than 25% is a gap.
    fixed : list of str, optional
        Columns that must be constant within a subject. Constant columns are also detected.
    contemporaneous : bool
        Whether to allow edges within one time step.
    subject_effects : bool, optional
        Whether each subject has random intercepts, which then depend on its initial values. By
        default it has, if three or more subjects have repeated rows and the score allows it.
    missing : "impute" or "drop", optional
        "impute" keeps the rows whose missing values are all at lag 0; lags are never imputed. It is
        the default below 20 time-varying columns; with more, it takes minutes and seldom converges.
    **settings
        Any others of `bnppl.Model`, such as `group="farm"`.

    References
    ----------
    Wooldridge (2005), Simple solutions to the initial conditions problem in dynamic, nonlinear
    panel data models with unobserved heterogeneity, Journal of Applied Econometrics 20.

    Examples
    --------
    >>> data = pd.DataFrame({"day": [1, 2, 3, 4, 6, 7], "x": [0.1, 0.5, 0.2, 0.9, 0.4, 0.3]})
    >>> model = Model(data, time="day")
    >>> model.nodes, model.data["day"].tolist()
    (['x', 'x[t-1]'], [2, 3, 4, 7])
    """

    spec: UnrolledSpec

    def __init__(
        self,
        data: pd.DataFrame,
        families: Mapping[str, AnyFamily] | None = None,
        *,
        time: str,
        subject: str | None = None,
        lags: int = 1,
        step: Step = None,
        fixed: Names = None,
        contemporaneous: bool = False,
        subject_effects: bool | None = None,
        missing: str | None = None,
        **settings: Any,
    ) -> None:
        data = to_pandas(data)
        lags = check_count(lags, name="lags")
        for name, value in (
            ("contemporaneous", contemporaneous),
            ("subject_effects", subject_effects),
        ):
            if not isinstance(value, bool | None):
                raise InputError(f"{name} is {value!r}. Pass True or False.")
        overrides = {} if missing is None else {"missing": missing}
        arguments = normalize_arguments(settings | overrides | {"families": families})
        panel = sort_panel(data, time, subject, step)
        arguments, nodes = _resolve_families(panel.data, arguments, time, subject)
        declared = [fixed] if isinstance(fixed, str) else list(fixed or ())
        check_names(declared, nodes, where="fixed", kind="node")
        table, constant = fill_fixed_columns(panel, nodes, declared)
        varying = [node for node in nodes if node not in constant]
        if not varying:
            raise InputError("No column changes within a subject. Use bn.Model on one row of each.")
        if missing is None and len(varying) >= _WIDE_COLUMN_COUNT:
            arguments = replace(arguments, missing="drop")
        trials = list(dict.fromkeys(c for node, c in arguments.trials.items() if node in varying))
        aux_columns = [*arguments.adjust, *(c for _, c, _ in list_auxiliary_columns(arguments))]
        has_lags = mask_rows_with_lags(panel, lags, np.zeros(len(table), dtype=bool))
        is_used = mask_rows_with_lags(panel, lags, mask_incomplete_rows(table, [*varying, *trials]))
        is_used &= ~mask_incomplete_rows(
            table, [*constant, *aux_columns, *(varying if arguments.missing == "drop" else ())]
        )
        is_used &= (
            table[[name for name in arguments.group if name in table]]
            .notna()
            .all(axis=1)
            .to_numpy()
        )
        if is_used.sum() < _MIN_ROWS:
            raise InputError(
                f"Only {is_used.sum()} rows are complete and follow {lags} others at steps of "
                f"{panel.step:g}, and a model needs {_MIN_ROWS}. Lower lags, or check step."
            )
        has_effects = _resolve_subject_effects(
            subject_effects, subject, np.bincount(panel.subjects[is_used]), arguments
        )
        panel_spec = PanelSpec(
            time,
            subject,
            lags,
            panel.step,
            varying,
            constant,
            bool(contemporaneous),
            has_effects,
            gap_count=int(np.count_nonzero((panel.elapsed > 0) & (panel.elapsed != 1))),
            initial_row_count=int((~has_lags).sum()),
            incomplete_row_count=int((has_lags & ~is_used).sum()),
            learns_graph_prior=len(varying) >= _WIDE_COLUMN_COUNT
            and isinstance(arguments.graph_prior, str)
            and arguments.graph_prior == "auto"
            and not arguments.score.is_sampled
            and not (contemporaneous or mask_incomplete_rows(table, varying)[is_used].any()),
        )
        table = table.drop(columns=[c for c in arguments.exclude if c not in (time, subject)])
        rows, initial_names = np.flatnonzero(is_used), varying if has_effects else []
        lagged_data = build_lagged_table(
            table, panel.subjects, rows, [*varying, *trials], lags, initial_names
        )
        spec = build_unrolled_spec(lagged_data, panel_spec, replace(arguments, exclude=()))
        self._initialize(_add_predicted_effects(spec) if has_effects else spec)

    def _format_notes(self) -> list[str]:
        return [*super()._format_notes(), *_format_panel_notes(self.panel_spec)]

    @property
    def panel_spec(self) -> PanelSpec:
        return self.spec.panel_spec

    @property
    def data(self) -> pd.DataFrame:
        """The rows in use, by subject and time, with their lags and initial values."""
        return self.spec.lagged_data.copy(deep=False)

    @property
    def conditioned(self) -> list[str]:
        """The nodes that are conditioned on: the time-invariant nodes and the lags."""
        return [*self.panel_spec.fixed, *self.panel_spec.lagged_nodes]

    @cached_property
    def local_scores(self) -> LocalScores:
        """The local scores, on demand. For wide data the graph prior is learned."""
        scores = super().local_scores
        if self.panel_spec.learns_graph_prior:
            screened = replace(scores, log_evidence=scores.screening or scores.log_evidence)
            return replace(scores, log_prior=learn_graph_prior(screened))
        return scores

    def _replace_spec(self, changes: Mapping[str, Any]) -> UnrolledSpec:
        for name in changes.keys() & {*_IMMUTABLE_SETTINGS, "exclude", "missing", "adjust"}:
            raise InputError(
                f"{name} determines which rows and columns a time series uses, so it cannot be "
                "replaced. Create a new bn.dynamic.Model from the data."
            )
        current, panel_spec = self.spec.panel_arguments, self.panel_spec
        arguments = normalize_arguments({**vars(current), **changes})
        arguments = replace(arguments, families={**current.families, **arguments.families})
        if "graph_prior" in changes or arguments.score.is_sampled:
            panel_spec = replace(panel_spec, learns_graph_prior=False)
        return build_unrolled_spec(self.spec.lagged_data, panel_spec, arguments)

    def settings(self) -> dict[str, Any]:
        """Return the settings of the unrolled model, with the panel structure under `dynamic`."""
        return super().settings() | {"dynamic": self.panel_spec.serialize()}

    @staticmethod
    def _restore_spec(
        data: pd.DataFrame, settings: Mapping[str, Any], families: Mapping[str, AnyFamily]
    ) -> UnrolledSpec:
        settings = dict(settings)
        panel_spec = PanelSpec.deserialize(settings.pop("dynamic"))
        arguments = deserialize_settings(settings, copy_to_lags(families, panel_spec))
        return build_unrolled_spec(data, panel_spec, arguments)


def drop_incomplete_rows(model: Model) -> Model:
    """Drop the rows that have missing values."""
    is_incomplete = mask_incomplete_rows(model.data, model.holes)
    dropped_count = model.panel_spec.incomplete_row_count + int(is_incomplete.sum())
    panel_spec = replace(model.panel_spec, incomplete_row_count=dropped_count)
    spec = build_unrolled_spec(model.data[~is_incomplete], panel_spec, model.spec.panel_arguments)
    return object.__new__(Model)._initialize(spec, is_new=False)


def _add_predicted_effects(spec: UnrolledSpec) -> UnrolledSpec:
    """Add the subject effects that the design of `spec` predicts, as covariates."""
    table, panel_spec = spec.lagged_data, spec.panel_spec
    design = build_design(spec.model_data)
    if not (predicted := predict_subject_effects(design, panel_spec, table[panel_spec.time])):
        return spec
    variable_by_column = {column: name for column, (name, _) in predicted.items()}
    return build_unrolled_spec(
        add_columns(table, {column: values for column, (_, values) in predicted.items()}),
        replace(panel_spec, predicted_effect_columns=variable_by_column),
        spec.panel_arguments,
    )


def _resolve_families(
    data: pd.DataFrame, arguments: Arguments, time: str, subject: str | None
) -> tuple[Arguments, tuple[str, ...]]:
    """Choose each family once, from all of a column's rows. Also return the node names."""
    index_columns = [
        name
        for name in (time, subject)
        if name and name not in (*arguments.group, *arguments.adjust)
    ]
    static_args = replace(arguments, exclude=(*arguments.exclude, *index_columns), missing="impute")
    auxiliary_columns = [name for _, name, _ in list_auxiliary_columns(arguments)]
    role_columns = [*arguments.adjust, *arguments.group, *auxiliary_columns]
    roles = assign_roles(
        data.dropna(subset=[name for name in role_columns if name in data]), static_args
    )
    variables = build_variables(roles, static_args)
    check_derived_columns(variables[: len(roles.nodes)], roles.data)
    families = {variable.name: variable.family for variable in variables}
    transforms = {
        name: transform for name, transform in arguments.transforms.items() if name in families
    }
    return replace(arguments, families=families, transforms=transforms), roles.nodes


def _resolve_subject_effects(
    requested: bool | None, subject: str | None, sizes: np.ndarray, arguments: Arguments
) -> bool:
    is_estimable = subject is not None and int(np.count_nonzero(sizes > 1)) >= _MIN_SUBJECTS
    if requested and not is_estimable:
        raise InputError(
            t"subject_effects needs {_MIN_SUBJECTS} subjects that each have two rows with all "
            t"lags. Name the column of subjects with {Option('subject')}, or omit subject_effects."
        )
    if requested is False and subject in arguments.group:
        raise InputError(f"subject_effects is False, but group names {subject!r}. Drop either.")
    if requested is None:
        has_custom_score = any(
            isinstance(family, ScoredFamily) for family in arguments.families.values()
        )
        requested = is_estimable and not arguments.score.is_closed_form and not has_custom_score
    other_groups = [*name.split("/") for name in arguments.group if name != subject]
    if requested and len(other_groups) > 1:
        raise InputError(
            t"A model takes two groupings, and {subject!r} is one. Name one other in group, or "
            t"pass {Option('subject_effects', False)}."
        )
    return bool(requested)


def _format_panel_notes(panel_spec: PanelSpec) -> list[str]:
    within = (
        "and within a time step" if panel_spec.contemporaneous else "but none within a time step"
    )
    step, gap_count = panel_spec.step, panel_spec.gap_count
    notes = [
        f"Time: {panel_spec.time}, in steps of {step:g}, with {gap_count:,} gaps.",
        f"Edges from {panel_spec.lag_count} step{'s' * (panel_spec.lag_count > 1)} back, {within}.",
        f"{panel_spec.initial_row_count:,} more rows start a series, and are used only as lags.",
    ]
    if panel_spec.learns_graph_prior:
        notes.append(
            Message(
                t"The graph prior is adapted to the data. {Option('graph_prior', 'size')} disables "
                t"this."
            )
        )
    if panel_spec.fixed:
        notes.append(f"Fixed in time: {', '.join(panel_spec.fixed)}.")
    if (
        panel_spec.has_subject_effects
        and not panel_spec.predicted_effect_columns
        and len(panel_spec.varying) > 1
    ):
        notes.append(
            "Too few subjects, or too many columns, to correlate the subject effects of different "
            "nodes. If series are short, a weak edge may be due to them."
        )
    if panel_spec.subject and not panel_spec.has_subject_effects:
        notes.append(f"No effects of {panel_spec.subject}: all series share their intercepts.")
    return notes
