"""Tools for one graph, of 20 nodes or of 200."""

from functools import partial

import networkx as nx
import numpy as np
import pandas as pd

import bnppl as bn
from tests.benchmarks.calls.cases import PeerComparison, register_case


def build_random_dag(scale, seed=1):
    return bn.random_dag(20 * scale, 0.15 / scale, random_seed=seed)


def call_pgmpy(dag, method, *arguments):
    from pgmpy.base import DAG

    peer_dag = DAG(dag.edges)
    peer_dag.add_nodes_from(dag)
    return getattr(peer_dag, method)(*arguments)


def find_deepest_edge(dag):
    return max(dag.edges, key=lambda edge: len(nx.ancestors(dag, edge[0])))


@register_case("bn.random_dag")
def _(scale):
    return partial(build_random_dag, scale)


@register_case("bn.markov_blanket")
def _(scale):
    node, _ = find_deepest_edge(dag := build_random_dag(scale))
    peer_job = partial(call_pgmpy, dag, "get_markov_blanket", node)
    return PeerComparison(partial(bn.markov_blanket, dag, node), "pgmpy", peer_job)


@register_case("bn.d_separated")
def _(scale):
    conditioned, _ = find_deepest_edge(dag := build_random_dag(scale))
    x, y, *_ = (node for node in dag if node != conditioned)
    peer_job = partial(call_pgmpy, dag, "is_dconnected", x, y, [conditioned])
    return PeerComparison(partial(bn.d_separated, dag, x, y, conditioned), "pgmpy", peer_job)


@register_case("bn.cpdag")
def _(scale):
    return partial(bn.cpdag, build_random_dag(scale))


@register_case("bn.adjustment_sets")
def _(scale):
    return partial(bn.adjustment_sets, dag := build_random_dag(scale), *find_deepest_edge(dag))


@register_case("bn.graph_metrics and bn.compare_dags")
def _(scale):
    first, second = build_random_dag(scale), build_random_dag(scale, seed=2)
    return lambda: (bn.graph_metrics(first), bn.compare_dags(first, second))


@register_case("bn.to_abn and bn.from_abn")
def _(scale):
    dag = build_random_dag(scale)
    return lambda: bn.from_abn(bn.to_abn(dag))


@register_case("bn.to_dot and bn.to_graphml")
def _(scale):
    dag = build_random_dag(scale)
    return lambda: (bn.to_dot(dag), bn.to_graphml(dag))


@register_case("bn.prior_from_network and bn.prior_from_pvalues")
def _(scale):
    nodes = list(dag := build_random_dag(scale))
    assay = pd.DataFrame(np.random.default_rng(1).random((len(nodes),) * 2), nodes, nodes)
    return lambda: (bn.prior_from_network(dag, nodes), bn.prior_from_pvalues(assay))
