"""Bootstraps, and how the graph depends on the settings."""

from functools import partial

import bnppl as bn
from tests.benchmarks.calls import herds
from tests.benchmarks.calls.cases import PeerComparison, make_command_job, register_case


def build_ungrouped_model(scale):
    return herds.build_model(herds.simulate_herd(scale), farms=False, max_parents=3)


@register_case("bn.bootstrap, 20 parametric replicates")
def _(scale):
    return partial(bn.bootstrap, build_ungrouped_model(scale), herds.build_dag(), 20, random_seed=1)


@register_case("bn.bootstrap, 4 leave-out replicates with farms, 2 parents")
def _(scale):
    model = herds.build_model(herds.simulate_herd(scale), max_parents=2)
    return partial(bn.bootstrap, model, None, 4, kind="leave_out", random_seed=1)


@register_case("bn.bootstrap, 10 nonparametric replicates of 7 categorical nodes, BDeu")
def _(scale):
    data = herds.simulate_herd(scale).filter(regex="ber|cat").astype("category")

    def run_bnppl():
        bn.bootstrap(bn.Model(data, score="bdeu"), None, 10, kind="nonparametric", random_seed=1)

    def run_peer():
        from pgmpy.estimators import HillClimbSearch

        for seed in range(10):
            search = HillClimbSearch(data.sample(frac=1, replace=True, random_state=seed))
            search.estimate("bdeu", show_progress=False)

    return PeerComparison(run_bnppl, "pgmpy", run_peer)


@register_case("bn.score_by_parent_limit")
def _(scale):
    return partial(bn.score_by_parent_limit, build_ungrouped_model(scale))


@register_case("bn.prior_sensitivity")
def _(scale):
    return partial(bn.prior_sensitivity, build_ungrouped_model(scale))


@register_case("bnppl bootstrap, 20 replicates")
def _(scale):
    options = ["--exclude", "farm", "--max-parents", 3, "--replicates", 20]
    return make_command_job("bootstrap", herds.write_herd_csv(scale), *options)
