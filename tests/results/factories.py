"""Factories of results from specified DAGs, without a sampler."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd

from bnppl.graphs.constraints import Constraints, build_constraints
from bnppl.graphs.parent_sets import pad_sets, sort_sets
from bnppl.results.layout import build_result
from bnppl.structure.draws import DagDraws

RUN_METADATA = {"method": "mcmc", "converged": True, "message": "The chains agree."}


@dataclass
class StubModel:
    """The attributes that a result reads from a model."""

    data: pd.DataFrame
    constraints: Constraints
    model_settings: dict

    families = frozendict()
    spec = SimpleNamespace(network_score=SimpleNamespace(learned=None))

    def settings(self):
        return self.model_settings


def make_stub_model(nodes, data=None, families=None, **constraints):
    data = pd.DataFrame({node: [0.0, 1.0] for node in nodes}) if data is None else data
    settings = {"families": families or dict.fromkeys(nodes, "gaussian"), **constraints}
    return StubModel(data, build_constraints(nodes, **constraints), settings)


def make_draws(nodes, dags, chains=1):
    """Build draws from lists of `(parent, child)` pairs, split across the chains in blocks."""
    nodes = tuple(nodes)
    parent_sets = [
        [nodes.index(p) for p, c in dag if c == child] for dag in dags for child in nodes
    ]
    parents = pad_sets(parent_sets).reshape(chains, len(dags) // chains, len(nodes), -1)
    return DagDraws(
        nodes, parents, np.arange(len(dags), dtype=float).reshape(chains, -1), RUN_METADATA
    )


def make_result(nodes, dags, chains=1, between_group=None, **settings):
    model = make_stub_model(list(nodes), **settings)
    return build_result(make_draws(nodes, dags, chains), model, between_group=between_group)


def make_random_draws(
    node_count, draw_count=100, chains=4, persistence=0.8, candidate_count=6, seed=0
):
    """Build autocorrelated chains in which each node has up to two predecessors as parents."""
    rng = np.random.default_rng(seed)
    shape = (chains, draw_count, node_count)
    offsets = np.stack(
        [
            rng.integers(1, candidate_count // 2 + 1, shape) + k * candidate_count // 2
            for k in (0, 1)
        ],
        -1,
    )
    parents = np.where(
        rng.random(offsets.shape) < 0.3, -1, np.arange(node_count)[:, None] - offsets
    )
    parents = sort_sets(parents.clip(min=-1).astype(np.int16))
    for draw in range(1, draw_count):
        unchanged = rng.random((chains, node_count)) < persistence
        parents[:, draw][unchanged] = parents[:, draw - 1][unchanged]
    nodes = tuple(f"x{index}" for index in range(node_count))
    return DagDraws(nodes, parents, rng.normal(size=(chains, draw_count)), RUN_METADATA)
