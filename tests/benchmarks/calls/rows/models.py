"""Models and their scores."""

from functools import partial

import numpy as np
lazy import pymc as pm
lazy import statsmodels.api as sm

import bnppl as bn
from tests.benchmarks.calls import herds
from tests.benchmarks.calls.cases import PeerComparison, register_case

PARENTS = ["ber0", "ber1", "gau6"]


@register_case("bn.Model and bn.Priors")
def _(scale):
    data = herds.simulate_herd(scale)
    return lambda: herds.build_model(data, priors=bn.Priors(slope=2))


@register_case("Model.summary, Model.replace, Model.settings and Model.from_settings")
def _(scale):
    model = herds.build_model(herds.simulate_herd(scale))
    return lambda: bn.Model.from_settings(model.data, model.replace().settings()).summary()


@register_case("Model.local_score, a count")
def _(scale):
    data = herds.simulate_herd(scale)
    model, design_matrix = (
        herds.build_model(data, farms=False),
        data[PARENTS].astype(float).assign(one=1.0),
    )
    return PeerComparison(
        partial(model.local_score, "neg10", PARENTS),
        "statsmodels",
        lambda: sm.NegativeBinomial(data["neg10"], design_matrix).fit(disp=False),
    )


@register_case("Model.local_score, Gaussian with farms")
def _(scale):
    data = herds.simulate_herd(scale)
    design_matrix = data[PARENTS].astype(float).assign(one=1.0)

    def run_peer():
        sm.MixedLM(data["gau7"], design_matrix, data["farm"]).fit(reml=False)

    return PeerComparison(
        partial(herds.build_model(data).local_score, "gau7", PARENTS), "statsmodels", run_peer
    )


@register_case("Model.score")
def _(scale):
    return partial(herds.build_model(herds.simulate_herd(scale)).score, herds.build_dag())


def _make_score_table_job(scale, **settings):
    data = herds.simulate_herd(scale)
    return lambda: herds.build_model(data, **settings).score_table()


register_case("Model.score_table, 4 parents")(
    partial(_make_score_table_job, farms=False, max_parents=4)
)
register_case("Model.score_table, 3 parents, farms")(partial(_make_score_table_job, max_parents=3))


@register_case("Model.score_table, 4 nodes, pens in farms")
def _(scale):
    data = herds.simulate_herd(scale)[["farm", *PARENTS, "neg10"]].assign(
        pen=np.arange(400 * scale) // 5
    )
    return lambda: bn.Model(data, group=["farm", "pen"]).score_table()


@register_case("Model.to_pymc")
def _(scale):
    return partial(herds.build_model(herds.simulate_herd(scale)).to_pymc, herds.build_dag())


def _build_logistic_family():
    scale = {"s": pm.Exponential.dist(1)}
    return bn.Family("logistic", lambda eta, s: pm.Logistic.dist(eta, s), scale)


def _make_local_score_job(node, family, parents, farms, scale):
    role = {"group" if farms else "exclude": "farm"}
    model = bn.Model(herds.simulate_herd(scale), herds.FAMILIES | {node: family()}, **role)
    return partial(model.local_score, node, parents)


for _name, *_case in [
    ("bn.Family", "gau7", _build_logistic_family, PARENTS, True),
    ("bn.diagnostic_test", "ber2", lambda: bn.diagnostic_test(0.9, 0.95), PARENTS, True),
    ("bn.Submodel and bn.submodels.spline", "gau7", lambda: "spline", PARENTS, False),
    ("bn.submodels.interactions", "gau7", lambda: "interactions", PARENTS, False),
    ("bn.submodels.noisy_or", "ber2", lambda: "noisy_or", PARENTS[:2], False),
    ("bn.submodels.michaelis_menten", "log9", lambda: "michaelis_menten", ["neg10"], False),
    ("bn.submodels.random_slopes", "gau7", lambda: "random_slopes", ["gau6"], True),
]:
    register_case(f"{_name}, one score{' with farms' * _case[-1]}")(
        partial(_make_local_score_job, *_case)
    )


@register_case("bn.compare_families")
def _(scale):
    data = herds.simulate_herd(scale)
    return lambda: bn.compare_families(herds.build_model(data), "neg10")


@register_case("bn.nuts_evidence, with farms")
def _(scale):
    return partial(
        bn.nuts_evidence,
        herds.build_model(herds.simulate_herd(scale)),
        "ber2",
        PARENTS,
        random_seed=1,
    )


@register_case("bn.refine, 5 nodes")
def _(scale):
    data = herds.simulate_herd(scale)[[*PARENTS, "gau7", "neg10"]]
    model = bn.Model(data, {node: herds.FAMILIES[node] for node in data})
    idata = bn.sample(model, random_seed=1)
    return lambda: bn.refine(model.replace(), idata, random_seed=1)
