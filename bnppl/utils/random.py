"""Convert `random_seed` to a NumPy generator."""

import secrets

import numpy as np

from bnppl.utils.errors import InputError
from bnppl.utils.typing import Seed


def create_rng(seed: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except TypeError, ValueError:
        raise InputError(
            f"random_seed is {seed!r}. Pass a non-negative integer, such as "
            "int(idata.attrs['random_seed']), or a NumPy Generator."
        ) from None


def resolve_seed(random_seed: Seed) -> Seed:
    """Return `random_seed`, or a new integer if it is None, so that the run is reproducible."""
    return secrets.randbits(32) if random_seed is None else random_seed
