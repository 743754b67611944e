"""The dataset that most rows use: 400 animals on 16 farms, or ten times both."""

import bnppl as bn
from tests.benchmarks.calls.cases import cache_on_disk, get_scratch_path

_FAMILY_NAMES = (
    ["bernoulli"] * 6 + ["gaussian"] * 3 + ["lognormal", "negative_binomial", "categorical"]
)
FAMILIES = {f"{family[:3]}{index}": family for index, family in enumerate(_FAMILY_NAMES)}
_SEED = 2027


@cache_on_disk
def build_dag():
    return bn.random_dag(list(FAMILIES), 0.22, max_parents=3, random_seed=_SEED)


@cache_on_disk
def simulate_herd(scale):
    return bn.generate(build_dag(), 400 * scale, FAMILIES, groups=16 * scale, random_seed=_SEED)


def write_herd_csv(scale):
    simulate_herd(scale).to_csv(path := get_scratch_path(f"herd-{scale}.csv"), index=False)
    return path


def build_model(data, farms=True, **settings):
    """Return a new model, whose score cache is empty."""
    role = {"group": "farm"} if farms else {"exclude": ["farm"]}
    return bn.Model(data, FAMILIES, **role | settings)


@cache_on_disk
def sample_posterior(scale):
    return bn.sample(build_model(simulate_herd(scale)), random_seed=1)


@cache_on_disk
def fit_dag(scale):
    return bn.fit(build_model(simulate_herd(scale)), build_dag(), "laplace", random_seed=1)
