"""Networks over time: 100 subjects with 6 visits and 5 columns, or ten times the subjects."""

from functools import partial
from itertools import permutations

import numpy as np

import bnppl as bn
from tests.benchmarks.calls.cases import (
    PeerComparison,
    cache_on_disk,
    get_scratch_path,
    make_command_job,
    register_case,
)
from tests.dynamic.datasets import simulate_panel

PANEL_COLUMNS = {"time": "visit", "subject": "id"}
SLOPES = 0.35 * np.eye(5) + 0.3 * np.eye(5, k=1) - 0.3 * np.eye(5, k=-4)


def build_panel(scale):
    return simulate_panel(SLOPES, 100 * scale, correlation=0.3, seed=2027).sample(
        frac=0.9, random_state=1
    )


@cache_on_disk
def sample_posterior(scale):
    return bn.sample(bn.dynamic.Model(build_panel(scale), **PANEL_COLUMNS), random_seed=1)


@register_case("bn.dynamic.Model")
def _(scale):
    return partial(bn.dynamic.Model, build_panel(scale), **PANEL_COLUMNS)


@register_case("bn.sample, a panel")
def _(scale):
    data = build_panel(scale)
    return lambda: bn.sample(bn.dynamic.Model(data, **PANEL_COLUMNS), random_seed=1)


@register_case("bn.dynamic.roll_up and rolled_probabilities and feedback_loops")
def _(scale):
    idata, dynamic = sample_posterior(scale), bn.dynamic
    calls = dynamic.roll_up, dynamic.rolled_probabilities, dynamic.feedback_loops
    return lambda: [call(idata) for call in calls]


@register_case("bn.dynamic.forecast, 2 steps")
def _(scale):
    return partial(bn.dynamic.forecast, sample_posterior(scale), 2, random_seed=1)


@register_case("bn.dynamic.granger, one series of 200 times and 10 columns")
def _(scale):
    data = simulate_panel(np.kron(np.eye(2), SLOPES), 1, 200 * scale, seed=2027).drop(columns="id")

    def run_peer():
        from statsmodels.tsa.stattools import grangercausalitytests

        for pair in permutations(data.columns[1:], 2):
            grangercausalitytests(data[list(pair)], [1])

    return PeerComparison(partial(bn.dynamic.granger, data, time="visit"), "statsmodels", run_peer)


@register_case("bn.dynamic.granger, a panel")
def _(scale):
    return partial(bn.dynamic.granger, build_panel(scale), **PANEL_COLUMNS)


@register_case("bn.dynamic.hidden_markov and HiddenMarkov, one series of 1,000 times")
def _(scale):
    rng = np.random.default_rng(2027)
    data = simulate_panel(np.zeros((1, 1)), 1, 1000 * scale, effect_sd=0).drop(columns="id")
    data["x"] += 2 * (np.cumsum(rng.random(len(data)) < 0.05) % 2)

    def run_bnppl():
        states = bn.dynamic.hidden_markov(data, time="visit", random_seed=1)
        return states.filter(), states.smooth(), states.viterbi()

    def run_peer():
        from statsmodels.tsa.api import MarkovRegression

        MarkovRegression(data["x"].to_numpy(), 2, switching_variance=True).fit()

    return PeerComparison(run_bnppl, "statsmodels", run_peer)


@register_case("bnppl dynamic")
def _(scale):
    build_panel(scale).to_csv(path := get_scratch_path(f"panel-{scale}.csv"), index=False)
    return make_command_job("dynamic", path, "--time", "visit", "--subject", "id", "--seed", 1)
