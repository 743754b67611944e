"""Granger's test: whether one variable's past improves the prediction of another."""

from typing import Any

import numpy as np
import pandas as pd
lazy from scipy import special, stats

from bnppl.data.frames import to_pandas
from bnppl.dynamic.model import Model, drop_incomplete_rows
from bnppl.dynamic.panel_tests import build_panel_test, is_linear_node
from bnppl.graphs.parent_sets import pad_sets
from bnppl.inference.structure_learning import report_dropped_rows
from bnppl.model.arguments import add_linear_defaults
from bnppl.nodes.design_matrix import count_predictors, get_column_indices
from bnppl.nodes.model_data import select_likelihood_rows
from bnppl.nodes.registry import get_node_kind
from bnppl.scores.regression import Aic
from bnppl.utils.errors import InputError
from bnppl.utils.parallel import map_parallel
from bnppl.utils.progress import create_progress_bar


def granger(
    data: Model | pd.DataFrame,
    *,
    conditional: bool = False,
    progressbar: bool = True,
    **settings: Any,
) -> pd.DataFrame:
    """Test each variable's lags in the autoregression of each other variable.

    The regressions are the model's, with its families, covariates and random effects, fitted by
    maximum likelihood. A Gaussian or lognormal child gets an F test, and others a likelihood ratio.
    Rows with missing values are dropped, and counted in ``attrs["dropped_rows"]``.

    Parameters
    ----------
    data : dynamic.Model or DataFrame
        Pairs whose edges the model forbids are not tested.
    conditional : bool
        Whether to adjust for the lags of all other variables, and for time-invariant variables.
    **settings
        With a DataFrame, the arguments of `dynamic.Model`, such as `time` and `lags`.

    Returns
    -------
    DataFrame
        Indexed by `(parent, child)` and sorted by p-value: the `test`, its `statistic`, `df` and
        `p_value`, and the `q_value`, the lowest false discovery rate at which it is significant.

    References
    ----------
    Granger (1969), Econometrica 37; Benjamini and Hochberg (1995), Journal of the Royal
    Statistical Society B 57.

    Examples
    --------
    >>> noise = np.random.default_rng(1).normal(size=(2, 100))
    >>> data = pd.DataFrame({"t": range(100), "x": noise[0], "y": np.roll(noise[0], 1) + noise[1]})
    >>> (granger(data, time="t")["q_value"] < 0.01).to_dict()
    {('x', 'y'): True, ('y', 'x'): False}
    """
    data = to_pandas(data)
    model = _build_complete_model(data, settings)
    dropped = report_dropped_rows(model, progressbar)
    panel_spec, design = model.panel_spec, model.design
    index_by_name = {node: index for index, node in enumerate(model.nodes)}
    lag_indices = {
        name: {index_by_name[lag] for lag in panel_spec.list_lags(name)}
        for name in panel_spec.varying
    }
    scorer, test_in_panel = Aic().build_scorer(design), build_panel_test(model)

    def test_child(name: str) -> list[tuple[Any, ...]]:
        child = index_by_name[name]
        node, allowed = design.model_data.variables[child], model.constraints.allowed[:, child]
        causes = [
            c for c in panel_spec.varying if c != name and allowed[list(lag_indices[c])].all()
        ]
        base_set = lag_indices[name]
        if conditional:
            base_set = base_set | {
                index_by_name[n] for n in model.conditioned if allowed[index_by_name[n]]
            }
        row_count = len(select_likelihood_rows(node, node.column.values))
        pairs = [(base_set - lag_indices[cause], base_set | lag_indices[cause]) for cause in causes]
        sets = list({frozenset(parent_set) for pair in pairs for parent_set in pair})
        sets.sort(key=sorted)
        residual_df = {
            parent_set: row_count
            - 1
            - len(get_column_indices(design, [*node.covariates, *parent_set]))
            for parent_set in sets
        }
        if min(residual_df.values(), default=1) < 1:
            raise InputError(
                f"The regression of {name!r} has more terms than its {row_count} rows allow. "
                "Lower lags, or test pairs alone with conditional=False."
            )
        scores = dict(zip(sets, scorer(child, pad_sets(sets)) if sets else (), strict=True))
        results: list[tuple[Any, ...]] = []
        for cause, pair in zip(causes, pairs, strict=True):
            reduced, full = map(frozenset, pair)
            df = (residual_df[reduced] - residual_df[full]) * count_predictors(node)
            ratio = max(2 * (scores[full] - scores[reduced] + df), 0)
            nodes = [
                index_by_name[n] for n in (panel_spec.varying if conditional else (name, cause))
            ]
            if panel_result := test_in_panel(child, nodes, base_set, lag_indices[cause]):
                linear_ratio, linear_df = panel_result
                if linear_df != df:
                    linear_ratio = float(
                        special.chdtri(df, special.chdtrc(linear_df, linear_ratio))
                    )
                ratio = linear_ratio if is_linear_node(model, child) else min(ratio, linear_ratio)
            if node.glm_family.is_normal:
                f = np.expm1(ratio / row_count) * residual_df[full] / df
                results.append((cause, name, "F", f, df, residual_df[full]))
            else:
                results.append((cause, name, "chi2", ratio, df, np.inf))
        return results

    rows = []
    with create_progress_bar("Granger tests", len(panel_spec.varying), show=progressbar) as bar:
        for results in map_parallel(test_child, panel_spec.varying):
            rows += results
            bar.update()
    columns = ["parent", "child", "test", "statistic", "df", "df_residual"]
    table = pd.DataFrame(rows, columns=columns).set_index(["parent", "child"])
    if table.empty:
        raise InputError("There is no pair to test. Pass at least two time-varying columns.")
    f_p_values = stats.f.sf(table["statistic"], table["df"], table["df_residual"].clip(upper=1e9))
    chi2_p_values = stats.chi2.sf(table["statistic"], table["df"])
    table["p_value"] = np.where(table["test"] == "F", f_p_values, chi2_p_values)
    table["q_value"] = stats.false_discovery_control(table["p_value"])
    table.attrs.update(dropped.items())
    return table.sort_values("p_value", kind="stable")


def _build_complete_model(data: Model | pd.DataFrame, settings: dict[str, Any]) -> Model:
    if isinstance(data, Model):
        model = data.replace(**settings) if settings else data
    elif "time" in settings:
        model = Model(data, **add_linear_defaults(settings))
    else:
        raise InputError("Pass a bn.dynamic.Model, or a table and its time column as time=.")
    for name, family in model.families.items():
        if not get_node_kind(family).has_linear_predictor:
            raise InputError(
                f"The {family.name} family of {name!r} has no coefficients to test. "
                "Use a regression family."
            )
    return drop_incomplete_rows(model) if model.holes else model
