"""Simulation from a random module network, to evaluate the method against a known structure."""

import numpy as np
import pandas as pd

from bnppl.utils.random import create_rng
from bnppl.utils.typing import Seed
from bnppl.utils.validation import check_count, check_number

_LEAF_MEANS = (-1.5, -0.5, 0.5, 1.5)
_CANDIDATES_PER_MODULE = 5


def simulate(
    variables: int = 500,
    modules: int = 10,
    rows: int = 200,
    *,
    noise: float = 1.0,
    random_seed: Seed = None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Draw a module network, and data from it.

    Module 0 has no regulators. Each other has a tree of four leaves, whose means are a unit apart,
    on three regulators from earlier modules.

    Parameters
    ----------
    variables, modules, rows : int
    noise : float
        The standard deviation within a leaf.
    random_seed : int, optional

    Returns
    -------
    data : DataFrame
    truth : DataFrame
        For each variable its `module`, that module's `regulators`, and whether it is itself a
        `candidate`, one of those from which the regulators were drawn.
    """
    modules, rows = check_count(modules, name="modules"), check_count(rows, name="rows")
    variables = check_count(variables, name="variables", minimum=3 * modules)
    check_number(noise, name="noise")
    rng = create_rng(random_seed)
    names = np.array([f"g{variable + 1}" for variable in range(variables)], dtype=object)
    order = rng.permutation(variables)
    assignment, is_candidate = np.empty(variables, dtype=np.int64), np.empty(variables, dtype=bool)
    assignment[order] = np.arange(variables) % modules
    is_candidate[order] = np.arange(variables) < _CANDIDATES_PER_MODULE * modules
    values = noise * rng.normal(size=(rows, variables))
    parents: list[tuple[str, ...]] = [()]
    for module in range(1, modules):
        regulators = rng.choice(
            np.flatnonzero(is_candidate & (assignment < module)), 3, replace=False
        )
        root, low, high = (
            x > np.quantile(x, rng.uniform(0.35, 0.65)) for x in values.T[regulators]
        )
        leaves = np.where(root, 2 + high, low)
        values[:, assignment == module] += rng.permutation(_LEAF_MEANS)[leaves, None]
        parents.append(tuple(names[regulators]))
    true_network = {
        "module": assignment,
        "regulators": [parents[label] for label in assignment],
        "candidate": is_candidate,
    }
    index = pd.Index(names.tolist(), name="variable")
    return pd.DataFrame(values, columns=names.tolist()), pd.DataFrame(true_network, index)
