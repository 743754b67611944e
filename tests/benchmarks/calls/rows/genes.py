"""Gene networks: 100 samples of 200 genes, or ten times the genes, and so 100 times the pairs."""

from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

import bnppl as bn
from tests.association.simulated import simulate_ar1_series, simulate_tree
from tests.benchmarks.calls.cases import (
    PeerComparison,
    cache_on_disk,
    get_scratch_path,
    make_command_job,
    register_case,
)
from tests.benchmarks.calls.rows.results import make_plot_job
from tests.perturbation.simulation import simulate_knockout_screen, simulate_nested_screen

_SEED = 2027


def simulate_expression(gene_count):
    return simulate_tree(100, gene_count, _SEED)[0]


def simulate_module_data(scale, module_count=10):
    data, true_network = bn.modules.simulate(
        20 * module_count * scale, module_count, 100, random_seed=_SEED
    )
    return data, true_network.index[true_network["candidate"]]


@cache_on_disk
def learn_modules(scale):
    return bn.modules.learn(*simulate_module_data(scale), 10, random_seed=1)


@cache_on_disk
def simulate_screen(scale):
    return simulate_knockout_screen(50 * scale, _SEED)[0]


def simulate_double_mutants(scale):
    genes = [f"g{index}" for index in range(15 if scale == 1 else 46)]
    strains = ["none", *genes, *map("+".join, combinations(genes, 2))] * 3
    values = np.random.default_rng(_SEED).normal(1, 0.1, (len(strains), 200))
    return pd.DataFrame(values).add_prefix("p").assign(target=strains)


def simulate_transitions(node_count):
    true_network = bn.perturbation.random_boolean_network(node_count, random_seed=_SEED)
    values = np.random.default_rng(_SEED).integers(2, size=(60, node_count))
    states = pd.DataFrame(values, columns=true_network.nodes)
    return states, bn.perturbation.step(true_network, states)


def write_csv(table, name):
    table.to_csv(path := get_scratch_path(f"{name}-{table.size}.csv"), index=False)
    return path


@register_case("bn.association.similarity, Spearman's")
def _(scale):
    data = simulate_expression(200 * scale)
    job = partial(bn.association.similarity, data, "spearman")
    return PeerComparison(job, "pandas", partial(data.corr, "spearman"))


@register_case("bn.association.similarity, mutual information of 20 genes")
def _(scale):
    data = simulate_expression(20 * scale)

    def run_peer():
        from sklearn.feature_selection import mutual_info_regression

        for column in range(1, data.shape[1]):
            mutual_info_regression(data.iloc[:, :column], data.iloc[:, column])

    job = partial(bn.association.similarity, data, "mutual_information")
    return PeerComparison(job, "scikit-learn", run_peer) if scale == 1 else job


@register_case("bn.association.coexpression and Network and candidates")
def _(scale):
    data = simulate_expression(200 * scale)

    def run_bnppl():
        network = bn.association.coexpression(data, random_seed=1)
        return network.graph, bn.association.candidates(network)

    return run_bnppl


@register_case("bn.association.coexpression, lagged, 100 genes")
def _(scale):
    data = simulate_ar1_series(np.random.default_rng(_SEED), 100, 100 * scale)
    data += data.shift(1, fill_value=0).iloc[:, ::-1].to_numpy()
    return partial(bn.association.coexpression, data, lag=1, random_seed=1)


@register_case("bn.association.differential, 50 genes")
def _(scale):
    data = simulate_expression(50 * scale)
    data[50:] = np.random.default_rng(_SEED).permuted(data[50:], axis=0)
    data = data.copy().assign(state=data.index < 50)
    return partial(bn.association.differential, data, "state", random_seed=1)


@register_case("bn.association.partial_correlations")
def _(scale):
    from sklearn.covariance import LedoitWolf

    data = simulate_expression(200 * scale)
    job = partial(bn.association.partial_correlations, data)
    return PeerComparison(job, "scikit-learn", lambda: LedoitWolf().fit(data))


@register_case("bn.association.shrinkage_network and first_order")
def _(scale):
    data, methods = simulate_expression(200 * scale), bn.association
    return lambda: (methods.shrinkage_network(data, random_seed=1), methods.first_order(data))


@register_case("bn.association.aracne, 100 genes")
def _(scale):
    return partial(bn.association.aracne, simulate_expression(100 * scale), random_seed=1)


@register_case("bn.association.graphical_lasso, 30 genes")
def _(scale):
    from sklearn.covariance import GraphicalLassoCV

    data = simulate_expression(30 * scale)
    job = partial(bn.association.graphical_lasso, data)
    return (
        PeerComparison(job, "scikit-learn", lambda: GraphicalLassoCV().fit(data))
        if scale == 1
        else job
    )


@register_case("bn.association.dependency_network")
def _(scale):
    from sklearn.linear_model import LassoLarsIC

    data = simulate_expression(200 * scale)

    def run_peer():
        values, lasso = data.to_numpy(), LassoLarsIC("bic", max_iter=20, noise_variance=0.6)
        for gene in range(data.shape[1]):
            lasso.fit(np.delete(values, gene, axis=1), values[:, gene])

    job = partial(bn.association.dependency_network, data)
    return PeerComparison(job, "scikit-learn", run_peer) if scale == 1 else job


@register_case("bn.modules.learn and ModuleNetwork, 10 modules")
def _(scale):
    return partial(bn.modules.learn, *simulate_module_data(scale), 10, random_seed=1)


@register_case("bn.modules.learn, selecting the module count, 100 genes")
def _(scale):
    return partial(bn.modules.learn, *simulate_module_data(scale, 5), random_seed=1)


@register_case("bn.modules.confidence, 6 replicates")
def _(scale):
    return partial(bn.modules.confidence, learn_modules(scale), 6, random_seed=1)


@register_case(
    "bn.modules.summary and tree and candidates and log_likelihood and enrichment and simulate"
)
def _(scale):
    network, modules = learn_modules(scale), bn.modules
    data, rng = simulate_module_data(scale)[0], np.random.default_rng(_SEED)
    terms = {f"term{index}": rng.choice(data.columns, 20) for index in range(100 * scale)}
    return lambda: (
        modules.summary(network),
        modules.tree(network, 1),
        modules.candidates(network),
        modules.log_likelihood(network, data),
        modules.enrichment(network, terms),
        modules.simulate(200 * scale, 10, 100),
    )


@register_case("bn.plot_module")
def _(scale):
    return make_plot_job(bn.plot_module, learn_modules(scale), 1)


@register_case("bn.modules.regression_tree, a search of 8 such nodes")
def _(scale):
    data = simulate_tree(200 * scale, 8, _SEED)[0]
    families = dict.fromkeys(data, bn.modules.regression_tree())
    return lambda: bn.search(bn.Model(data, families, max_parents=3))


@register_case(
    "bn.perturbation.knockout_scores and effect_graph and transitive_reduction, 50 genes"
)
def _(scale):
    data, methods = simulate_screen(scale), bn.perturbation
    return lambda: (
        methods.knockout_scores(data, "target"),
        methods.transitive_reduction(methods.effect_graph(data, "target")),
    )


@register_case("bn.perturbation.nested_effects, 12 genes and 240 reporters")
def _(scale):
    return partial(bn.perturbation.nested_effects, simulate_nested_screen(12, _SEED, 20 * scale)[0])


@register_case("bn.perturbation.rank_hierarchies, 5 genes and 100 reporters")
def _(scale):
    return partial(
        bn.perturbation.rank_hierarchies, simulate_nested_screen(5, _SEED, 20 * scale)[0]
    )


@register_case("bn.perturbation.genetic_interactions and epistasis, 100 double mutants")
def _(scale):
    data, methods = simulate_double_mutants(scale), bn.perturbation
    return lambda: (
        methods.genetic_interactions(data, "target", phenotype="p0"),
        methods.epistasis(data, "target"),
    )


@register_case(
    "bn.perturbation.random_boolean_network and boolean_network and BooleanNetwork and step"
)
def _(scale):
    methods, states = bn.perturbation, simulate_transitions(100 * scale)[0]

    def run_bnppl():
        rules = methods.random_boolean_network(100 * scale, random_seed=_SEED).rules
        return methods.step(methods.boolean_network(rules), states)

    return run_bnppl


@register_case(
    "bn.perturbation.infer_boolean and InferredNetwork and attractors and next_experiment, 6 nodes"
)
def _(scale):
    methods, tables = bn.perturbation, simulate_transitions(6 * scale)

    def run_bnppl():
        network = methods.infer_boolean(*tables)
        methods.attractors(network, random_seed=1)
        methods.next_experiment(network, random_seed=1)

    return run_bnppl


@register_case("bnppl association")
def _(scale):
    return make_command_job(
        "association", write_csv(simulate_expression(200 * scale), "expression")
    )


@register_case("bnppl modules, 10 modules")
def _(scale):
    data, regulators = simulate_module_data(scale)
    (names := get_scratch_path("regulators.txt")).write_text("\n".join(regulators))
    path = write_csv(data, "regulated")
    return make_command_job("modules", path, "--regulators", names, "--modules", 10, "--seed", 1)


@register_case("bnppl perturbation knockouts, 50 genes")
def _(scale):
    return make_command_job(
        "perturbation", "knockouts", write_csv(simulate_screen(scale), "screen")
    )


@register_case("bnppl perturbation nested, 12 genes and 60 reporters")
def _(scale):
    return make_command_job(
        "perturbation",
        "nested",
        write_csv(simulate_nested_screen(12, _SEED, 5 * scale)[0], "nested"),
    )


@register_case("bnppl perturbation interactions and epistasis, 100 double mutants")
def _(scale):
    path = write_csv(simulate_double_mutants(scale).iloc[:, np.r_[:20, -1]], "crosses")
    jobs = (
        make_command_job("perturbation", "interactions", path, "--phenotype", "p0"),
        make_command_job("perturbation", "epistasis", path),
    )
    return lambda: [run_bnppl() for run_bnppl in jobs]


@register_case("bnppl perturbation boolean, 3 nodes")
def _(scale):
    before, after = simulate_transitions(3 * scale)
    return make_command_job(
        "perturbation", "boolean", write_csv(before, "before"), write_csv(after, "after")
    )
