"""Accuracy and speed of the gene networks. Name some of the studies to run only those."""

import resource
import time
from itertools import islice

import networkx as nx
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from bnppl import association, modules, perturbation
from bnppl.modules import search
from tests.association.simulated import get_links, simulate_ar1_series, simulate_tree, to_gene_frame
from tests.benchmarks.timing import print_timing, run_parts
from tests.modules.test_learning import compute_regulator_recall
from tests.perturbation.simulation import (
    compute_average_precisions,
    load_dream_screen,
    simulate_knockout_screen,
    simulate_nested_screen,
    simulate_null_screen,
)
from tests.shared_data import get_shared_path, read_shared_csv


def run_timed(label, function, *arguments, note=lambda result: "", **options):
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    result = function(*arguments, **options)
    cpu_seconds = time.process_time() - cpu_start
    print_timing(
        label, time.perf_counter() - wall_start, note=f"CPU {cpu_seconds:.1f} s. {note(result)}"
    )
    return result


def print_peak_memory():
    print(
        f"Peak memory so far: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB"
    )


def load_yeast():
    regulators = get_shared_path("data/yeast_regulators.txt").read_text().split()
    return read_shared_csv("data/yeast_stress.csv.gz"), regulators


def measure_module_recovery():
    def run_study(module_count, use_candidates, **options):
        rows = []
        for seed in range(10):
            data, true_network = modules.simulate(random_seed=seed)
            regulators = true_network.index[true_network["candidate"]] if use_candidates else None
            network = modules.learn(data, regulators, module_count, random_seed=seed, **options)
            rand = adjusted_rand_score(true_network["module"], network.assignment)
            recall = compute_regulator_recall(network, true_network)
            false_count = sum(map(len, network.regulators.values())) - 27 * recall
            rows.append(
                (rand, recall, false_count, len(network.modules), network.scores.diff().min())
            )
        table = pd.DataFrame(rows, columns=["Rand", "recall", "false", "modules", "step"])
        return "; ".join(
            f"{k} {x.mean():.3f} ({x.min():.2f} to {x.max():.2f})" for k, x in table.items()
        )

    run_timed("10 simulated networks, 50 candidates", run_study, 10, True, note=str)
    run_timed("  the same, all 500 candidates", run_study, 10, False, note=str)
    run_timed("  the same, correlated=False", run_study, 10, True, correlated=False, note=str)
    run_timed("  the same, number of modules chosen", run_study, None, True, note=str)


def yeast_modules():
    data, regulators = load_yeast()
    modules.learn(data.iloc[:, :30], modules=3)
    run_timed("yeast, 50 modules", modules.learn, data, regulators, 50, random_seed=1, note=repr)
    print_peak_memory()


def evaluate_linear_network(train, test, regulators):
    """Return the `test` log likelihood of a linear DAG, by forward selection (BIC, size prior)."""
    x_train, x_test = (((rows - train.mean()) / train.std()).to_numpy() for rows in (train, test))
    row_count, candidates = len(x_train), train.columns.get_indexer(regulators)
    graph, total = nx.DiGraph(), -np.log(train.std()).sum()
    for child in range(x_train.shape[1]):
        graph.add_node(child)
        allowed = np.setdiff1d(candidates, [child, *nx.descendants(graph, child)])
        residual, predictors, parents = x_train[:, child], x_train[:, allowed], []
        while len(parents) < len(allowed):
            gains = (
                (residual @ predictors) ** 2
                / ((predictors**2).sum(axis=0) + 1e-9)
                / (residual @ residual)
            )
            penalty = np.log(row_count) / 2 + np.log(len(candidates) / (len(parents) + 1))
            if -row_count / 2 * np.log1p(-gains.max()) < penalty:
                break
            parents.append(allowed[gains.argmax()])
            unit = predictors[:, gains.argmax()] / np.linalg.norm(predictors[:, gains.argmax()])
            residual, predictors = (
                residual - unit * (unit @ residual),
                predictors - np.outer(unit, unit @ predictors),
            )
        graph.add_edges_from((parent, child) for parent in parents)
        inverse, x = np.linalg.inv(x_train[:, parents].T @ x_train[:, parents]), x_test[:, parents]
        dof = row_count - len(parents) - 1
        variance = residual @ residual / dof * (1 + 1 / row_count + (x @ inverse * x).sum(axis=1))
        mean = x @ inverse @ x_train[:, parents].T @ x_train[:, child]
        total = total + stats.t.logpdf(x_test[:, child], dof, mean, np.sqrt(variance))
    return total


def evaluate_tree_network(train, test, regulators):
    """Return the `test` log likelihood of a DAG with a tree for each gene, from one greedy pass."""
    gene_count, candidates = train.shape[1], np.sort(train.columns.get_indexer(regulators))
    settings = search.SearchSettings(
        candidates, 5, False, True, fixed_assignment=np.arange(gene_count)
    )
    run = search.initialize_search(train.to_numpy(), gene_count, settings, np.random.default_rng(1))
    list(islice(search._iterate_steps(run), gene_count))
    return search.compute_row_log_likelihoods(run, test.to_numpy())


def compare_held_out_likelihoods():
    data, regulators = load_yeast()
    data = data.drop_duplicates()  # duplicates across folds would leak, and favour larger trees
    folds = np.random.default_rng(1).permutation(len(data)) % 4

    def assign_clusters(train):
        labels = KMeans(50, n_init=3, random_state=1).fit_predict(stats.zscore(train).T)
        return pd.Series(labels, data.columns)

    def make_evaluator(assign=None, **options):
        def evaluate_held_out(train, test, regulators):
            arguments = {"assignment": assign(train)} if assign else {"modules": 50}
            network = modules.learn(
                train, regulators, runs=1, random_seed=1, **arguments, **options
            )
            return modules.log_likelihood(network, test)

        return evaluate_held_out

    def run_study(method):
        parts = [method(data[folds != k], data[folds == k], regulators) for k in range(4)]
        return np.concatenate(parts) / data.shape[1]

    best = run_timed("yeast held out: 50 modules", run_study, make_evaluator(), note=np.mean)
    for name, method in {
        "k-means, with trees": make_evaluator(assign_clusters),
        "ordinary network, linear": evaluate_linear_network,
        "ordinary network, trees": evaluate_tree_network,
        "50 modules, correlated=False": make_evaluator(correlated=False),
        "k-means, correlated=False": make_evaluator(assign_clusters, correlated=False),
    }.items():
        run_timed(
            f"  {name}",
            run_study,
            method,
            note=lambda x: f"{x.mean():.4f}, se of difference {stats.sem(best - x):.4f}",
        )


def yeast_associations():
    data, regulators = load_yeast()
    association.aracne(data.iloc[:, :20]), association.first_order(data.iloc[:, :20])
    run_timed("yeast, partial correlations", association.partial_correlations, data)
    for method in ("shrinkage_network", "aracne", "first_order", "coexpression"):
        run_timed(f"yeast, {method}", getattr(association, method), data, note=repr)
    run_timed(
        "yeast, dependency_network", association.dependency_network, data, regulators, note=repr
    )
    print_peak_memory()


def measure_false_discoveries():
    def estimate_fdr(method, repeats=1000, autocorrelation=None, **options):
        rng, false_count = np.random.default_rng(2), 0
        for seed in range(repeats):
            data = to_gene_frame(
                rng.lognormal(size=(50, 20)) if seed % 2 else rng.normal(size=(50, 20))
            )
            if "lag" in options:
                data = simulate_ar1_series(rng, 50, 20, autocorrelation)
            if "condition" in options:
                data["state"] = np.arange(50) % 2
            seeded = {} if method == "first_order" else {"random_seed": seed, "permutations": 40}
            false_count += not getattr(association, method)(data, **options, **seeded).links.empty
        return false_count / repeats

    for method, options in [
        ("coexpression", {}),
        ("coexpression", {"measure": "spearman"}),
        ("coexpression", {"measure": "mutual_information"}),
        ("coexpression", {"autocorrelation": 0.7, "lag": 1}),
        ("coexpression", {"autocorrelation": 1, "lag": 1}),
        ("differential", {"condition": "state"}),
        ("shrinkage_network", {}),
        ("first_order", {}),
        ("aracne", {}),
    ]:
        run_timed(
            f"FDR at 0.05, {method} {options}"[:58], estimate_fdr, method, **options, note=str
        )


def measure_tree_recovery():
    def run_study(method, shape):
        rates = []
        for seed in range(5):
            data, links = simulate_tree(*shape, seed)
            seeded = {"random_seed": seed} if method in ("shrinkage_network", "aracne") else {}
            estimated = get_links(getattr(association, method)(data, **seeded))
            rates.append(
                (
                    len(estimated & links) / len(links),
                    len(estimated - links) / max(len(estimated), 1),
                )
            )
        return "recall {:.2f}, FDP {:.2f}".format(*np.mean(rates, axis=0))

    for method in (
        "first_order",
        "shrinkage_network",
        "graphical_lasso",
        "dependency_network",
        "aracne",
    ):
        for shape in ((500, 50), (100, 200)):
            run_timed(f"tree of {shape}, {method}", run_study, method, shape, note=str)


def measure_perturbation_accuracy():
    def compute_mean_precisions(gene_count):
        screens = (simulate_knockout_screen(gene_count, seed, seed % 3) for seed in range(100, 130))
        return np.mean([compute_average_precisions(*screen) for screen in screens], axis=0).round(3)

    def estimate_null_fdr(*shape):
        rng = np.random.default_rng(3)
        graphs = (
            perturbation.effect_graph(simulate_null_screen(rng, *shape), "target")
            for _ in range(400)
        )
        return np.mean([len(graph.edges) > 0 for graph in graphs])

    def count_nested_errors(method):
        error_count = 0
        for effects, true_network in (simulate_nested_screen(15, seed) for seed in range(5)):
            error_count += len(
                set(perturbation.nested_effects(effects, method=method).edges)
                ^ set(true_network.edges)
            )
        return f"{error_count / 5} wrong edges"

    def count_exact_networks(row_count):
        exact_count = 0
        for seed in range(100):
            true_network = perturbation.random_boolean_network(10, 2, random_seed=seed)
            values = np.random.default_rng(seed).integers(2, size=(row_count, 10))
            states = pd.DataFrame(values, columns=true_network.nodes)
            exact_count += (
                perturbation.infer_boolean(states, perturbation.step(true_network, states)).rules
                == true_network.rules
            )
        return f"{exact_count} of 100 exact"

    for gene_count in (10, 100):
        run_timed(
            f"DREAM4, {gene_count} genes: bnppl, z-scores",
            compute_average_precisions,
            *load_dream_screen(gene_count),
            note=str,
        )
        run_timed(
            f"30 simulated screens of {gene_count} genes",
            compute_mean_precisions,
            gene_count,
            note=str,
        )
    for shape in ((10, 10, 0), (10, 10, 1), (10, 100, 1), (10, 100, 2)):
        run_timed(f"FDR at 0.05, effect_graph {shape}", estimate_null_fdr, *shape, note=str)
    for method in ("pairs", "triples", "greedy"):
        run_timed(f"nested effects of 15 genes, {method}", count_nested_errors, method, note=str)
    for row_count in (20, 30, 50, 100):
        run_timed(
            f"Boolean networks from {row_count} transitions",
            count_exact_networks,
            row_count,
            note=str,
        )


PARTS = (
    yeast_modules,
    measure_module_recovery,
    compare_held_out_likelihoods,
    yeast_associations,
    measure_false_discoveries,
    measure_tree_recovery,
    measure_perturbation_accuracy,
)

if __name__ == "__main__":
    run_parts(PARTS)
