"""A node's parameters by NUTS, in coordinates that standardise its Laplace approximation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from bnppl.nodes.design_matrix import Design
from bnppl.nodes.draws import NodeDraws, concatenate_draws
from bnppl.nodes.nuts.pymc_adapter import build_nuts_step, run_chain
from bnppl.nodes.nuts.target import Target
from bnppl.nodes.registry import get_node_model
from bnppl.nodes.terms.selection import Selection
from bnppl.utils.typing import Bools, Floats

TUNE = 120
TARGET_ACCEPT = 0.85


@dataclass(frozen=True, slots=True)
class Chains:
    """`node` holds the concatenated chains. `points` are the same draws in the sampler's
    coordinates, with dims (chain, draw, axis), and `diverging` has dims (chain, draw)."""

    node: NodeDraws
    points: Floats
    diverging: Bools


def sample_node(
    child: int,
    parents: Sequence[int],
    designs: Sequence[Design],
    draws: int,
    tune: int,
    target_accept: float,
    rng: np.random.Generator,
    on_progress: Callable[[], object] = int,
    *,
    terms: Selection = (),
) -> Chains:
    """Run one chain per design (they differ only in values), calling `on_progress` each step."""

    @lru_cache(maxsize=1)
    def get_target(design: Design) -> Target:
        return get_node_model(design, child, terms).build_nuts_target(sorted(parents))

    dimension = get_target(designs[0]).dimension
    step = build_nuts_step(dimension, target_accept, get_target(designs[0]).max_treedepth)
    points, parts, diverging = np.empty((len(designs), draws, dimension)), [], []
    for design, chain in zip(designs, points, strict=True):
        target = get_target(design)
        diverging.append(run_chain(step, target.leapfrog, tune, chain, rng, on_progress))
        parts.append(target.to_draws(chain))
    return Chains(concatenate_draws(parts), points, np.array(diverging))
