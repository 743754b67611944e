from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import bnppl as bn
from bnppl.families.registry import FAMILIES
from bnppl.families.scored import ScoredFamily
from bnppl.imputation import draw_imputed_designs
from bnppl.imputation.gibbs import draw_thinned_imputations
from bnppl.imputation.missing_cells import (
    build_missing_data_model,
    copy_node_values,
    initialize_imputation,
)
from tests.imputation.datasets import build_small_cases, enumerate_posterior


@pytest.mark.parametrize("case", ["gaussian", "count", "farm level", "intervention", "bdeu", "bge"])
def test_draw_thinned_imputations_matches_enumerated_means(case):
    model, grids = build_small_cases()[case]()
    nodes, rng = model.nodes, np.random.default_rng(0)
    edges = list(pairwise(nodes))
    model = model.replace(retain=edges, max_parents=dict.fromkeys(nodes, 1) | {nodes[0]: 0})
    dag = [(), *((parent,) for parent in range(len(edges)))]
    missing_model = build_missing_data_model(model.spec)
    designs = draw_thinned_imputations(
        missing_model, initialize_imputation(missing_model, rng), dag, 400, 3, rng
    )
    missing_indices = sorted(
        (cells.node, row) for cells in missing_model.missing_cells for row in cells.first_rows
    )
    imputed = np.array(
        [copy_node_values(design)[*np.transpose(missing_indices)] for design in designs]
    )
    errors = abs(imputed.mean(axis=0) - enumerate_posterior(model, grids)[1])
    assert (errors < 0.25 * imputed.std(axis=0) + 0.02).all()


@pytest.mark.parametrize("name", FAMILIES)
def test_draw_imputed_designs_respects_support_and_uses_child(name):
    rng = np.random.default_rng(1)
    family, z = FAMILIES[name], rng.normal(size=120)
    counts = rng.poisson(np.exp(1 + 0.8 * z)).clip(max=20)
    options = [np.digitize(z, [-0.5, 0.5][: family.max_levels - 1]) * 1.0] * bool(family.max_levels)
    options += [z, np.exp(z / 2), 1 / (1 + np.exp(-z)), counts * 1.0]
    x = next(option for option in options if family.support.contains(option).all())
    data = pd.DataFrame({"x": x, "y": pd.Series(x).rank() / 35 + rng.normal(size=120) / 5})
    data.loc[:29, "x"] = np.nan
    aux_columns = {"trials": 20, "censored": np.arange(120) % 10 == 0}
    settings = {}
    if family.auxiliary_kind in aux_columns:
        data["side"], settings = (
            aux_columns[family.auxiliary_kind],
            {family.auxiliary_kind: {"x": "side"}},
        )
    model = bn.Model(data, {"x": name}, **settings)
    designs = draw_imputed_designs(model, [(), (0,)], 5, rng)
    imputed = np.array([design.model_data.variables[0].column.values[:30] for design in designs])
    assert family.support.contains(imputed).all()
    assert imputed.std(axis=0).any() or family.max_levels
    assert np.corrcoef(imputed.mean(axis=0), x[:30])[0, 1] > 0.7
    assert all(design.standardizations == model.design.standardizations for design in designs)


def test_draw_imputed_designs_respects_transform_domain():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.exponential(size=60), "y": rng.normal(size=60)})
    data.loc[:19, "x"] = np.nan
    model = bn.Model(data, {"x": "gaussian"}, transforms={"x": "log"})
    assert all(np.isfinite(d.matrix).all() for d in draw_imputed_designs(model, [(), ()], 10, rng))


def test_sample_rejects_missing_values_for_scored_family():
    data = build_small_cases()["gaussian"]()[0].data
    model = bn.Model(
        data, {"y": ScoredFamily("tree", lambda *_: pytest.fail("scored"), seconds_per_row=1e-6)}
    )
    with pytest.raises(bn.InputError, match=r"no parameters.*missing='drop'"):
        bn.sample(model)
