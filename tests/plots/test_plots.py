import io
from itertools import combinations
from pathlib import Path

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from matplotlib.patches import PathPatch

import bnppl as bn
from bnppl import InputError
from bnppl.graphs.queries import random_dag
from bnppl.plots.comparison import plot_chains, plot_comparison
from bnppl.plots.forest import plot_forest
from bnppl.plots.heatmap import plot_heatmap
from bnppl.plots.layout import compute_layout
from bnppl.plots.network import plot_network
from bnppl.plots.support import plot_support
from tests.results.factories import make_result

pytestmark = pytest.mark.filterwarnings("error")

AB, BA, BC, CB = (tuple(edge) for edge in ["ab", "ba", "bc", "cb"])
SPECIAL_NAMES = ["<script>", "$\\frac{$", 'say "hi"\n', "_x", "y" * 300]
SPECIAL_DAG = nx.path_graph(SPECIAL_NAMES, nx.DiGraph)
SPECIAL_RESULT = make_result(SPECIAL_NAMES, [list(SPECIAL_DAG.edges)] * 3 + [[]], chains=2)
SPECIAL_EFFECTS = pd.DataFrame(
    {"measure": "odds ratio", "estimate": 2, "lower": 1, "upper": 4, "comparison": "a vs b"},
    pd.MultiIndex.from_arrays(
        [SPECIAL_NAMES[1:], [f"{name}[a]" for name in SPECIAL_NAMES[:-1]]], names=["child", "term"]
    ),
).assign(event="")
PLOTS = {
    "forest": lambda **ax: plot_forest(SPECIAL_EFFECTS, **ax),
    "network": lambda **ax: plot_network(SPECIAL_RESULT, **ax),
    "heatmap": lambda **ax: plot_heatmap(SPECIAL_RESULT, **ax),
    "comparison": lambda **ax: plot_comparison(
        SPECIAL_RESULT, make_result(SPECIAL_NAMES, [[]]), names=SPECIAL_NAMES[1:4:2], **ax
    ),
    "chains": lambda **ax: plot_chains(SPECIAL_RESULT, **ax),
    "support": lambda **ax: plot_support(SPECIAL_DAG, SPECIAL_RESULT, **ax),
}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def get_texts(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def get_curves(figure):
    return [patch for patch in figure.axes[0].patches if isinstance(patch, PathPatch)]


@pytest.mark.parametrize("plot", PLOTS)
def test_plot_functions_accept_axes_and_special_characters(plot):
    figure, ax = plt.subplots()
    assert PLOTS[plot](ax=ax) is figure
    assert ax.has_data()
    PLOTS[plot]().savefig(svg := io.StringIO(), format="svg")
    assert "<script>" not in svg.getvalue()


@pytest.mark.parametrize("inches", [3, 12])
def test_plot_network_fits_labels_in_nodes_at_any_size(inches):
    dag = random_dag([f"variable number {index}" for index in range(12)], 0.2, random_seed=1)
    families = ["gaussian", "bernoulli", "poisson", "lognormal", "own", "categorical"] * 2
    figure, ax = plt.subplots(figsize=(inches, inches), dpi=300)
    plot_network(dag, families=dict(zip(dag, families, strict=True)), legend=False, ax=ax)
    figure.draw_without_rendering()
    boxes = [patch.get_window_extent() for patch in ax.patches[-12:]]
    for box, text in zip(boxes, ax.texts, strict=True):
        assert 0.4 * box.width < text.get_window_extent().width < box.width
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


def test_plot_network_styles_edges_by_attributes():
    between = np.array([[0, 0.9, 0.8], [0.9, 0, 0.1], [0.8, 0.1, 0]])
    idata = make_result("abc", [[AB, CB], [BA, CB], [AB, CB], [AB]], between_group=between)
    effects = pd.DataFrame(
        {"measure": ["odds ratio", "difference"], "lower": [0.2, 0.2], "upper": [0.6, 0.6]},
        pd.MultiIndex.from_tuples([("b", "a[yes]"), ("b", "c")]),
    )
    figure = plot_network(idata, effects=effects)
    strong, dashed, weak = get_curves(figure)
    assert strong.get_linewidth() > weak.get_linewidth()
    assert dashed.get_linestyle() != strong.get_linestyle() == weak.get_linestyle() == "solid"
    expected = {"1.00 (\N{MINUS SIGN})", "0.75 (+)", "gaussian", "no arrowhead: direction open"}
    assert expected | {"between groups only"} <= set(get_texts(figure))


def test_plot_network_omits_arrowhead_of_open_direction():
    def count_arrowheads(dags):
        patches = plot_network(make_result("abc", dags), legend=False).axes[0].patches
        return sum(patch.get_zorder() == 2 for patch in patches)

    assert count_arrowheads([[AB, CB]] * 10) == 2
    assert count_arrowheads([[AB, CB]] * 8 + [[BA, CB]] * 2) == 1


def test_plot_network_draws_cycles_self_loops_and_two_way_edges():
    graph = nx.DiGraph(["ab", "ba", "bc", "cd", "db", "dd"])
    assert len(get_curves(plot_network(graph))) == 5
    assert len(get_curves(plot_network(graph, tiers=[["c"], ["a"]]))) == 5
    assert graph.number_of_edges() == 6


def test_compute_layout_orders_tier_bands_top_down():
    dag = random_dag(20, 0.1, random_seed=3)
    order = list(dag)
    layout = compute_layout(dag, [order[:2], order[2:14]])
    for tier, (low, high) in zip(
        [order[:2], order[2:14], order[14:]], layout.tier_bands, strict=True
    ):
        assert all(low < layout.nodes[node].centre[1] < high for node in tier)


def test_compute_layout_writes_no_stderr_for_large_graph(capfd):
    dag = random_dag(160, 0.012, random_seed=0)
    assert compute_layout(dag).edges.keys() == set(dag.edges)
    assert capfd.readouterr().err == ""


def test_plot_functions_accept_results_without_edges():
    empty = make_result("ab", [[], []])
    assert {"a", "b"} <= set(get_texts(plot_network(empty)))
    assert "No edge differs" in get_texts(plot_comparison(empty, empty))[0]
    assert get_texts(plot_chains(empty)) == []


def test_plot_heatmap_orientation_and_plot_chains_annotation():
    idata = make_result("abc", [[AB, BC], [AB]], chains=2)
    assert plot_heatmap(idata).axes[0].images[0].get_array()[1].tolist() == [0, 0, 0.5]
    assert get_texts(plot_chains(idata)) == ["Largest difference: 1.00, for\nb → c"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 0.3}, "applies to draws"),
        ({"tiers": [["z"]]}, "Unknown node"),
        ({"nodes": []}, "0 nodes"),
        ({"effects": pd.DataFrame()}, r"bn\.effects"),
        ({"ax": [1, 2]}, "one Axes"),
    ],
)
def test_plot_network_rejects_invalid_options(options, message):
    with pytest.raises(InputError, match=message):
        plot_network(nx.DiGraph([AB]), **options)


def test_plot_forest_deduplicates_levels_and_fits_text_in_figure():
    long_labels = SPECIAL_EFFECTS.assign(measure="odds ratio of a higher level", event="W" * 40)
    figure = plot_forest(long_labels.rename(index={SPECIAL_NAMES[2] + "[a]": "W" * 99}))
    assert figure.axes[0].get_yticklabels()[0].get_text() == "<script>, a vs b"
    bounds, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
    assert 0 <= bounds.x0 < bounds.x1 <= width and 0 <= bounds.y0 < bounds.y1 <= height


def test_plot_functions_label_bootstrap_proportions_as_support():
    replicates = bn.load(Path(__file__).parents[1] / "results/format-1/bootstrap.nc")
    pruned = bn.prune(bn.consensus(replicates), replicates)
    assert "link support 1" in get_texts(plot_network(replicates))
    assert "link support 1" in get_texts(plot_network(pruned))
    assert "link probability 1" in get_texts(plot_network(SPECIAL_RESULT))
    assert plot_heatmap(replicates).axes[0].child_axes[0].get_ylabel() == "Support"
