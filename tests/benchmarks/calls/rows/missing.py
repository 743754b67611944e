"""Tables with a tenth of their cells missing, in six columns."""

import warnings
from functools import partial

import numpy as np

import bnppl as bn
from tests.benchmarks.calls import herds
from tests.benchmarks.calls.cases import cache_on_disk, register_case

NODES = ["ber0", "ber1", "ber2", "gau6", "gau7", "neg10"]


def build_incomplete_model(scale, farms):
    data = herds.simulate_herd(scale)
    incomplete = data[NODES].mask(np.random.default_rng(1).random((len(data), len(NODES))) < 0.1)
    families = {node: herds.FAMILIES[node] for node in NODES}
    if farms:
        return bn.Model(incomplete.assign(farm=data["farm"]), families, group="farm")
    return bn.Model(incomplete, families)


@cache_on_disk
def sample_posterior(scale):
    with warnings.catch_warnings(action="ignore", category=bn.ConvergenceWarning):
        return bn.sample(build_incomplete_model(scale, farms=False), 100, random_seed=1)


@register_case("bn.sample, with missing values")
def _(scale):
    return partial(bn.sample, build_incomplete_model(scale, farms=False), random_seed=1)


@register_case("bn.sample, with missing values and farms")
def _(scale):
    return partial(bn.sample, build_incomplete_model(scale, farms=True), random_seed=1)


@register_case("bn.search, with missing values")
def _(scale):
    return partial(bn.search, build_incomplete_model(scale, farms=False), random_seed=1)


@register_case("bn.fit, Laplace, with missing values and farms")
def _(scale):
    model = build_incomplete_model(scale, farms=True)
    return partial(bn.fit, model, herds.build_dag().subgraph(NODES), "laplace", random_seed=1)


@register_case("bn.imputed_tables")
def _(scale):
    return partial(bn.imputed_tables, sample_posterior(scale))
