"""A herd study, simulated from a known network."""

import networkx as nx
import numpy as np
import pandas as pd

from bnppl.utils.random import create_rng
from bnppl.utils.typing import Floats, Seed
from bnppl.utils.validation import check_count

_EDGES = (
    ("housing", "worms"),
    ("age", "worms"),
    ("age", "pneumonia"),
    ("pneumonia", "cough"),
    ("pneumonia", "haptoglobin"),
    ("pneumonia", "gain"),
    ("worms", "gain"),
    ("sex", "gain"),
    ("breed", "gain"),
)


def example(farms: int = 20, animals: int = 20, *, random_seed: Seed = 1) -> pd.DataFrame:
    """Simulate a study of finishing pigs, from the network of `example_dag`.

    `housing` is the same for a whole farm. Farms also affect age, pneumonia, worms and gain.

    Parameters
    ----------
    farms, animals : int
        The number of farms, and of pigs on each.

    Examples
    --------
    >>> example().shape
    (400, 10)
    """
    rng = create_rng(random_seed)
    farm = np.repeat(
        np.arange(check_count(farms, name="farms")), check_count(animals, name="animals")
    )

    def draw_farm_effect(sd: float) -> Floats:
        return rng.normal(0, sd, farms)[farm]

    def draw_noise(sd: float) -> Floats:
        return rng.normal(0, sd, len(farm))

    def draw_bernoulli(log_odds: Floats) -> np.ndarray:
        return rng.logistic(size=len(farm)) < log_odds

    outdoor = rng.permutation(farms)[farm] % 2 == 1
    male = rng.random(len(farm)) < 0.5
    breed = rng.choice(3, len(farm))
    age = np.round(165 + draw_farm_effect(10) + draw_noise(12))
    pneumonia = draw_bernoulli(-0.9 + 0.06 * (age - 165) + draw_farm_effect(0.8))
    cough = draw_bernoulli(-1.5 + 2.2 * pneumonia)
    haptoglobin = np.exp(-0.4 + 0.7 * pneumonia + draw_noise(0.55))
    burden = np.exp(0.3 + 1.4 * outdoor + 0.03 * (age - 165) + draw_farm_effect(0.5))
    worms = rng.poisson(burden * rng.gamma(1.5, 1 / 1.5, len(farm)))
    gain = 850 + 45 * male + np.array([40, 0, -25])[breed] - 60 * pneumonia - 30 * np.log1p(worms)
    return pd.DataFrame(
        {
            "farm": [f"F{number + 1:02}" for number in farm],
            "housing": np.where(outdoor, "outdoor", "indoor"),
            "sex": np.where(male, "male", "female"),
            "breed": np.array(["Duroc", "Landrace", "Pietrain"])[breed],
            "age": age.astype(np.int64),
            "pneumonia": np.where(pneumonia, "yes", "no"),
            "cough": np.where(cough, "yes", "no"),
            "haptoglobin": haptoglobin.round(3),
            "worms": worms,
            "gain": np.round(gain + draw_farm_effect(45) + draw_noise(55)).astype(np.int64),
        }
    )


def example_dag() -> nx.DiGraph[str]:
    """Return the network from which `example` simulates.

    Examples
    --------
    >>> sorted(example_dag().successors("pneumonia"))
    ['cough', 'gain', 'haptoglobin']
    """
    return nx.DiGraph(_EDGES)
