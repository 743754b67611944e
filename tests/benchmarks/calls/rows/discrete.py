"""Discrete networks, PC and GES: 30 nodes, and 2,000 rows or ten times the nodes or rows."""

from functools import cache, partial

import numpy as np

import bnppl as bn
from tests.benchmarks.calls import herds
from tests.benchmarks.calls.cases import (
    PeerComparison,
    get_scratch_path,
    make_command_job,
    register_case,
)
from tests.benchmarks.discrete import configure_pgmpy_logging
from tests.discrete.networks import generate_network
from tests.independence.datasets import simulate_gaussian_data


@cache
def build_network(scale=1):
    return generate_network(2027, 30 * scale, density=0.1 / scale, max_parents=3)


def write_bif_file(scale=1):
    bn.discrete.write_bif(build_network(scale), path := get_scratch_path(f"tables-{scale}.bif"))
    return path


def simulate_rows(scale):
    return build_network().simulate(2000 * scale, random_seed=1)


def load_pgmpy():
    configure_pgmpy_logging()
    import pgmpy.estimators
    import pgmpy.inference
    import pgmpy.models
    import pgmpy.readwrite
    import pgmpy.sampling

    return pgmpy


@cache
def load_peer_network(scale=1):
    return load_pgmpy().readwrite.BIFReader(str(write_bif_file(scale)), n_jobs=1).get_model()


def build_peer_graph(dag):
    graph = load_pgmpy().models.DiscreteBayesianNetwork(list(dag.edges))
    graph.add_nodes_from(dag)
    return graph


def build_query(scale):
    """Return a network, evidence on five of its nodes, and twenty target nodes."""
    network = build_network(scale)
    row = network.simulate(1, random_seed=1).iloc[0]
    return network, row[:5].to_dict(), list(network.nodes[5:25])


def build_peer_inference(scale):
    return load_pgmpy().inference.VariableElimination(load_peer_network(scale))


@register_case("bn.discrete.read_bif and write_bif, 30 nodes")
def _(scale):
    path, copy = write_bif_file(scale), get_scratch_path("copy.bif")

    def run_peer():
        readwrite = load_pgmpy().readwrite
        readwrite.BIFWriter(readwrite.BIFReader(str(path), n_jobs=1).get_model()).write_bif(
            str(copy)
        )

    def run_bnppl():
        bn.discrete.write_bif(bn.discrete.read_bif(path), copy)

    return PeerComparison(run_bnppl, "pgmpy", run_peer) if scale == 1 else run_bnppl


@register_case("bn.discrete.Network.query, 20 times on 30 nodes")
def _(scale):
    network, evidence, targets = build_query(scale)

    def run_bnppl():
        return [network.query(node, evidence) for node in targets]

    def run_peer():
        peer = build_peer_inference(scale)
        return [peer.query([node], evidence, show_progress=False) for node in targets]

    return PeerComparison(run_bnppl, "pgmpy", run_peer)


@register_case("bn.discrete.Network.marginals and most_probable and cost, 30 nodes")
def _(scale):
    network, evidence, targets = build_query(scale)
    return lambda: (
        network.marginals(evidence),
        network.most_probable(targets[:3], evidence),
        network.cost(evidence=evidence),
    )


@register_case("bn.discrete.Network.marginals, by likelihood weighting and by Gibbs, 20,000 draws")
def _(scale):
    network, evidence, _ = build_query(scale)
    compute_marginals = partial(network.marginals, evidence, draws=20_000, random_seed=1)
    return lambda: [
        compute_marginals(method=method) for method in ("likelihood_weighting", "gibbs")
    ]


@register_case("bn.discrete.Network.simulate, 2,000 rows")
def _(scale):
    def run_peer():
        sampler = load_pgmpy().sampling.BayesianModelSampling(load_peer_network())
        sampler.forward_sample(2000 * scale, show_progress=False, n_jobs=1)

    return PeerComparison(partial(build_network().simulate, 2000 * scale), "pgmpy", run_peer)


@register_case("bn.discrete.fit, 2,000 rows")
def _(scale):
    data, dag = simulate_rows(scale), build_network().dag
    return PeerComparison(
        partial(bn.discrete.fit, data, dag), "pgmpy", lambda: build_peer_graph(dag).fit(data)
    )


@register_case("bn.discrete.fit and log_likelihood, by EM with a tenth missing")
def _(scale):
    data, dag = simulate_rows(scale), build_network().dag
    data = data.mask(np.random.default_rng(1).random(data.shape) < 0.1)
    return lambda: bn.discrete.fit(data, dag).log_likelihood(data)


@register_case("bn.discrete.to_pymc, 30 nodes")
def _(scale):
    return partial(bn.discrete.to_pymc, build_network(scale))


@register_case("bn.discrete.discretise, by Hartemink's method")
def _(scale):
    return partial(bn.discrete.discretise, herds.simulate_herd(scale), method="hartemink")


@register_case("bn.discrete.NaiveBayes, fit and predict")
def _(scale):
    from sklearn.naive_bayes import CategoricalNB
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OrdinalEncoder

    features = simulate_rows(scale)
    classes = features.pop("n0")

    def make_classifier_job(classifier):
        return lambda: classifier.fit(features, classes).predict_proba(features)

    peer = make_pipeline(OrdinalEncoder(), CategoricalNB())
    return PeerComparison(
        make_classifier_job(bn.discrete.NaiveBayes()), "scikit-learn", make_classifier_job(peer)
    )


@register_case("bn.discrete.TreeAugmentedBayes and NetworkClassifier, fit and predict")
def _(scale):
    features = simulate_rows(scale)
    classes = features.pop("n0")
    classifier_types = bn.discrete.TreeAugmentedBayes, bn.discrete.NetworkClassifier
    return lambda: [
        classifier_type().fit(features, classes).predict(features)
        for classifier_type in classifier_types
    ]


@register_case("bn.pc, 12 categorical columns")
def _(scale):
    data = simulate_rows(scale).iloc[:, :12]

    def run_peer():
        load_pgmpy().estimators.PC(data).estimate("stable", "g_sq", n_jobs=1, show_progress=False)

    return PeerComparison(partial(bn.pc, data), "pgmpy", run_peer)


@register_case("bn.ges, 12 categorical columns")
def _(scale):
    data = simulate_rows(scale).iloc[:, :12]
    return PeerComparison(
        partial(bn.ges, data), "pgmpy", lambda: load_pgmpy().estimators.GES(data).estimate("bdeu")
    )


@register_case("bn.pc and bn.ges, 20 Gaussian nodes")
def _(scale):
    dag = bn.random_dag([f"x{n}" for n in range(20 * scale)], 0.12 / scale, random_seed=2027)
    data = simulate_gaussian_data(dag, 500, 1)
    return lambda: (bn.pc(data), bn.ges(data))


@register_case("bn.pc and bn.ges, farms")
def _(scale):
    data = herds.simulate_herd(scale)
    return lambda: (bn.pc(herds.build_model(data)), bn.ges(herds.build_model(data)))


@register_case("bnppl query")
def _(scale):
    return make_command_job("query", write_bif_file(scale), "n1", "--evidence", "n2=a")
