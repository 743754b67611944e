"""Fits, effects, simulation, and the checks of one DAG."""

import warnings
from functools import partial

import numpy as np
import pandas as pd

import bnppl as bn
from tests.benchmarks.calls import herds
from tests.benchmarks.calls.cases import PeerComparison, make_command_job, register_case

CHAIN = [("neg10", "ber0"), ("ber0", "gau6")]


def build_subset_model(scale, *nodes):
    data = herds.simulate_herd(scale)[["farm", *nodes]]
    return bn.Model(data, {node: herds.FAMILIES[node] for node in nodes}, group="farm")


@register_case("bn.fit, NUTS, 3 nodes with farms, 1 chain")
def _(scale):
    model = build_subset_model(scale, "neg10", "ber0", "gau6")

    def run_bnppl():
        with warnings.catch_warnings(action="ignore", category=bn.ConvergenceWarning):
            bn.fit(model, CHAIN, chains=1, random_seed=1)

    def run_peer():
        import pymc as pm

        pm.sample(chains=1, cores=1, model=model.to_pymc(CHAIN), quiet=True, random_seed=1)

    return PeerComparison(run_bnppl, "pm.sample", run_peer) if scale == 1 else run_bnppl


@register_case("bn.fit, Laplace, farms")
def _(scale):
    return partial(
        bn.fit, herds.build_model(herds.simulate_herd(scale)), herds.build_dag(), "laplace"
    )


@register_case("bn.fit, Laplace, 1 binary node with farms")
def _(scale):
    data = herds.simulate_herd(scale)[["farm", "ber0", "gau6", "gau7"]]

    def run_bnppl():
        bn.fit(bn.Model(data, group="farm", adjust=["gau6", "gau7"]), [], "laplace")

    def run_peer():
        from statsmodels.genmod.bayes_mixed_glm import BinomialBayesMixedGLM

        random_effects = {"farm": "0 + C(farm)"}
        BinomialBayesMixedGLM.from_formula("ber0 ~ gau6 + gau7", random_effects, data).fit_map()

    return PeerComparison(run_bnppl, "statsmodels", run_peer)


@register_case("bn.effects, of a fit")
def _(scale):
    return partial(bn.effects, herds.fit_dag(scale))


@register_case("bn.effects, over DAGs")
def _(scale):
    return partial(bn.effects, herds.sample_posterior(scale))


@register_case("bn.causal_effect, of a fit")
def _(scale):
    return partial(bn.causal_effect, herds.fit_dag(scale), "neg10", "log9", random_seed=1)


@register_case("bn.causal_effect, over DAGs")
def _(scale):
    return partial(bn.causal_effect, herds.sample_posterior(scale), "ber0", "gau6", random_seed=1)


@register_case("bn.predict, a category from all other columns")
def _(scale):
    return partial(bn.predict, herds.fit_dag(scale), None, "ber0", random_seed=1)


@register_case("bn.predict, a number from all other columns")
def _(scale):
    return partial(bn.predict, herds.fit_dag(scale), None, "log9", random_seed=1)


@register_case("bn.simulate")
def _(scale):
    return partial(bn.simulate, herds.fit_dag(scale), random_seed=1)


@register_case("bn.generate, 12 Gaussian nodes")
def _(scale):
    dag = herds.build_dag()

    def run_peer():
        from pgmpy.models import LinearGaussianBayesianNetwork

        network = LinearGaussianBayesianNetwork(list(dag.edges))
        network.get_random_cpds(inplace=True, seed=1)
        network.simulate(400 * scale, seed=1)

    return PeerComparison(partial(bn.generate, dag, 400 * scale, random_seed=1), "pgmpy", run_peer)


@register_case("bn.row_contributions, 6 binary nodes")
def _(scale):
    data = herds.simulate_herd(scale).filter(like="ber")
    dag = herds.build_dag().subgraph(data)

    def run_peer():
        import statsmodels.api as sm

        for node, y in data.items():
            design_matrix = np.column_stack([np.ones(len(y)), data[list(dag.predecessors(node))]])
            fitted = sm.GLM(y, design_matrix, sm.families.Binomial()).fit()
            fitted.get_hat_matrix_diag(), fitted.family.loglike_obs(y, fitted.mu)

    return PeerComparison(
        lambda: bn.row_contributions(bn.Model(data), dag), "statsmodels", run_peer
    )


@register_case("bn.link_strengths")
def _(scale):
    return partial(bn.link_strengths, herds.simulate_herd(scale), herds.build_dag())


@register_case("bn.entropy and bn.mutual_information")
def _(scale):
    data = herds.simulate_herd(scale)

    def run_bnppl():
        bn.entropy(data, "cat11"), bn.mutual_information(data, "cat11", "gau6", bins=10)

    def run_peer():
        from scipy.stats import entropy
        from sklearn.metrics import mutual_info_score

        entropy(data["cat11"].value_counts())
        mutual_info_score(data["cat11"], pd.cut(data["gau6"], 10, labels=False))

    return PeerComparison(run_bnppl, "scikit-learn", run_peer)


@register_case("bnppl fit, Laplace, farms")
def _(scale):
    edges = ",".join(map("->".join, herds.build_dag().edges))
    file = herds.write_herd_csv(scale)
    return make_command_job("fit", file, "--group", "farm", "--dag", edges, "--method", "laplace")
