"""Summaries, files and figures of 4,000 DAGs: of 12 nodes, or of 120."""

import io
from functools import partial

import networkx as nx
import pandas as pd
import xarray as xr

import bnppl as bn
from bnppl.results.layout import build_result
from tests.benchmarks.calls import herds
from tests.benchmarks.calls.cases import (
    PeerComparison,
    cache_on_disk,
    get_scratch_path,
    make_command_job,
    register_case,
)
from tests.results.factories import make_random_draws, make_stub_model


@cache_on_disk
def build_true_dag(scale):
    return bn.random_dag(12 * scale, 0.22 / scale, max_parents=3, random_seed=1)


@cache_on_disk
def sample_posterior(scale):
    data = bn.generate(build_true_dag(scale), 400, random_seed=1)
    return bn.sample(bn.Model(data, max_parents=3), 1000, random_seed=1)


@cache_on_disk
def compute_effects(scale):
    return bn.effects(sample_posterior(scale))


def split_chains(scale):
    return sample_posterior(scale).isel(chain=[0, 1]), sample_posterior(scale).isel(chain=[2, 3])


def save_posterior(scale):
    bn.save(sample_posterior(scale), path := get_scratch_path(f"posterior-{scale}.nc"))
    return path


def make_plot_job(plot, *arguments):
    def render_figure():
        import matplotlib.pyplot as plt

        plt.switch_backend("agg")
        plot(*arguments).savefig(io.BytesIO(), format="png")
        plt.close("all")

    return render_figure


@register_case("bn.edge_summary")
def _(scale):
    def run_peer():
        import arviz as az

        return az.summary(idata, var_names=["edge"], kind="diagnostics")

    job = partial(bn.edge_summary, idata := sample_posterior(scale))
    return PeerComparison(job, "ArviZ", run_peer) if scale == 1 else job


@register_case("bn.edge_summary, 100 nodes of synthetic draws")
def _(scale):
    draws = make_random_draws(100 * scale, draw_count=1000, candidate_count=4)
    return partial(bn.edge_summary, build_result(draws, make_stub_model(draws.nodes)))


@register_case("bn.edge_probabilities")
def _(scale):
    idata = sample_posterior(scale)
    mean = partial(idata["posterior"]["edge"].mean, ["chain", "draw"])
    return PeerComparison(partial(bn.edge_probabilities, idata), "xarray", mean)


@register_case("bn.consensus")
def _(scale):
    return partial(bn.consensus, sample_posterior(scale))


@register_case("bn.prune")
def _(scale):
    return partial(bn.prune, build_true_dag(scale), sample_posterior(scale))


@register_case("bn.probability")
def _(scale):
    return partial(
        bn.probability, sample_posterior(scale), lambda dag: nx.has_path(dag, "x1", "x2")
    )


@register_case("bn.feature_probabilities, all three")
def _(scale):
    idata, features = sample_posterior(scale), ("ancestor", "markov_blanket", "link")
    return lambda: [bn.feature_probabilities(idata, feature) for feature in features]


@register_case("bn.compare_edges")
def _(scale):
    return partial(bn.compare_edges, *split_chains(scale))


@register_case("bn.edge_curves")
def _(scale):
    return partial(bn.edge_curves, sample_posterior(scale), build_true_dag(scale))


@register_case("bn.suggest_experiment")
def _(scale):
    return partial(bn.suggest_experiment, sample_posterior(scale))


@register_case("bn.save")
def _(scale):
    return partial(bn.save, sample_posterior(scale), get_scratch_path("saved.nc"))


@register_case("bn.load")
def _(scale):
    path = save_posterior(scale)
    return PeerComparison(partial(bn.load, path), "xarray", partial(xr.load_datatree, path))


@register_case("bn.plot_network")
def _(scale):
    return make_plot_job(bn.plot_network, sample_posterior(scale))


@register_case("bn.plot_heatmap")
def _(scale):
    return make_plot_job(bn.plot_heatmap, sample_posterior(scale))


@register_case("bn.plot_forest")
def _(scale):
    return make_plot_job(bn.plot_forest, compute_effects(scale))


@register_case("bn.plot_chains")
def _(scale):
    return make_plot_job(bn.plot_chains, sample_posterior(scale))


@register_case("bn.plot_comparison")
def _(scale):
    return make_plot_job(bn.plot_comparison, *split_chains(scale), 0.02)


@register_case("bn.plot_support")
def _(scale):
    return make_plot_job(bn.plot_support, build_true_dag(scale), sample_posterior(scale))


@register_case("bn.plot_parent_limit")
def _(scale):
    limits = pd.RangeIndex(1, 1 + 4 * scale)
    return make_plot_job(
        bn.plot_parent_limit, pd.DataFrame({"score": -1 / limits, "arcs": limits}, limits)
    )


@register_case("bn.report")
def _(scale):
    return partial(bn.report, sample_posterior(scale), get_scratch_path("report.html"))


@register_case("bnppl report")
def _(scale):
    return make_command_job("report", save_posterior(scale))


@register_case("bnppl learn, farms")
def _(scale):
    families = ",".join(f"{node}={family}" for node, family in herds.FAMILIES.items())
    flags = "--group", "farm", "--families", families, "--seed", 1
    return make_command_job("learn", herds.write_herd_csv(scale), *flags)
