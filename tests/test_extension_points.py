"""The steps of docs/architecture.md: one class, and one registry entry."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import bnppl as bn
from bnppl.families.family import NodeFamily
from bnppl.nodes import registry as node_registry
from bnppl.nodes.node_model import NodeModel
from bnppl.results.metadata import model_of
from bnppl.scores import registry as score_registry
from bnppl.scores.regression import Aic

DATA = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 3)), columns=["a", "b", "c"])


@dataclass(frozen=True, slots=True, eq=False, repr=False, kw_only=True)
class FixedParentFamily(NodeFamily):
    parent: int


class FixedParentNode(NodeModel):
    has_parameters = False

    @classmethod
    def estimate_cost(cls, model_data, variable):
        return 1e-6

    def score(self, parent_sets, *, low_precision=False):
        return 50.0 * (parent_sets == self.variable.family.parent).any(axis=1)


class HannanQuinn(Aic):
    name = "hq"

    def get_penalty(self, row_count):
        return np.log(np.log(row_count))


def test_sample_uses_a_registered_node_kind(monkeypatch):
    kinds = node_registry._NODE_MODELS | {FixedParentFamily: FixedParentNode}
    monkeypatch.setattr(node_registry, "_NODE_MODELS", kinds)
    model = bn.Model(DATA, {"c": FixedParentFamily("fixed", print, link=None, parent=1)})
    idata = bn.sample(model, random_seed=0, progressbar=False)
    assert bn.edge_summary(idata)["link_probability"]["b", "c"] == 1


def test_load_restores_a_registered_score(monkeypatch, tmp_path):
    monkeypatch.setattr(score_registry, "SCORES", score_registry.SCORES | {"hq": HannanQuinn()})
    bn.save(bn.sample(bn.Model(DATA, score="hq"), progressbar=False), tmp_path / "result.nc")
    model = model_of(bn.load(tmp_path / "result.nc"))
    gain = -50 * np.log1p(-(DATA.corr().loc["a", "b"] ** 2)) - np.log(np.log(100))
    assert model.local_score("a", "b") - model.local_score("a") == pytest.approx(gain, abs=1e-4)
