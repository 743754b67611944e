"""Sampling, search and score tables. Scale 10 has ten times the data rows or parent sets."""

from functools import partial

import bnppl as bn
from tests.benchmarks.calls import herds
from tests.benchmarks.calls.cases import (
    PeerComparison,
    cache_on_disk,
    get_scratch_path,
    register_case,
)
from tests.benchmarks.discrete import configure_pgmpy_logging
from tests.structure.simulated import simulate_gaussian_network


def _make_herd_job(call, scale, farms=False, **options):
    data = herds.simulate_herd(scale)
    return lambda: call(herds.build_model(data, farms, max_parents=2 if farms else 3), **options)


def _make_gaussian_job(call, node_count, scale, score="laplace", **options):
    data, _ = simulate_gaussian_network(node_count, 300 * scale)
    return lambda: call(bn.Model(data, score=score), **options)


_sample = partial(bn.sample, random_seed=1)
register_case("bn.sample, 3 parents")(partial(_make_herd_job, _sample))
register_case("bn.sample, 2 parents, farms")(partial(_make_herd_job, _sample, farms=True))
register_case("bn.sample, 3 parents, by MCMC")(partial(_make_herd_job, _sample, method="mcmc"))
register_case("bn.sample, 45 Gaussian nodes, 500 draws")(
    partial(_make_gaussian_job, _sample, 45, draws=500)
)
register_case("bn.exact_edge_probabilities, 3 parents")(
    partial(_make_herd_job, bn.exact_edge_probabilities)
)

register_case("bn.search, 3 parents")(partial(_make_herd_job, bn.search))
register_case("bn.search, 200 Gaussian nodes")(partial(_make_gaussian_job, bn.search, 200))
for _method in ("hill_climb", "tabu", "anneal"):
    register_case(f"bn.search, 50 Gaussian nodes, {_method}")(
        partial(_make_gaussian_job, bn.search, 50, method=_method)
    )


@register_case("bn.search, 30 Gaussian nodes, 2 parents, proved by integer programming")
def _(scale):
    data, _ = simulate_gaussian_network(30, 300 * scale)
    return lambda: bn.search(bn.Model(data, score="bge", max_parents=2), method="exact")


@cache_on_disk
def _simulate_categorical_data(scale):
    dag = bn.random_dag([f"v{index}" for index in range(15)], 0.2, max_parents=3, random_seed=1)
    data = bn.generate(dag, 1000 * scale, dict.fromkeys(dag, "categorical"), random_seed=1)
    return data.astype("category")


def _compare_with_hill_climbing(score, peer_score, scale):
    data = _simulate_categorical_data(scale)

    def run_peer():
        configure_pgmpy_logging()
        from pgmpy.estimators import HillClimbSearch

        HillClimbSearch(data).estimate(peer_score, max_indegree=3, show_progress=False)

    return PeerComparison(
        lambda: bn.search(bn.Model(data, score=score, max_parents=3)), "pgmpy", run_peer
    )


for _score in (bn.BDeu(10), bn.BDs(10)):
    register_case(f"bn.{type(_score).__name__}, a search of 15 categorical nodes")(
        partial(_compare_with_hill_climbing, _score, _score.name)
    )
register_case("bn.BGe, a search of 15 nodes")(
    partial(_make_gaussian_job, bn.search, 15, score=bn.BGe())
)


@cache_on_disk
def _build_score_table(scale):
    """Return a table of about 10,000 parent sets, or 100,000 at scale 10."""
    data, _ = simulate_gaussian_network({1: 16, 10: 28}[scale], 300)
    return bn.Model(data, score="bge", max_parents=3).score_table()


@register_case("bn.ScoreTable, to a frame and back")
def _(scale):
    table = _build_score_table(scale)
    return lambda: bn.ScoreTable.from_frame(table.to_frame())


@register_case("bn.write_jkl")
def _(scale):
    return partial(bn.write_jkl, _build_score_table(scale), get_scratch_path("written.jkl"))


@register_case("bn.read_jkl")
def _(scale):
    bn.write_jkl(_build_score_table(scale), path := get_scratch_path(f"scores-{scale}.jkl"))
    return partial(bn.read_jkl, path)
