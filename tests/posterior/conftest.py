import pytest

import bnppl as bn
from tests.posterior import datasets


@pytest.fixture(scope="session")
def herd_fit():
    model = bn.Model(bn.example(), group="farm")
    return bn.fit(model, bn.example_dag(), "laplace", draws=250, random_seed=1)


@pytest.fixture(scope="session")
def binary_fit():
    model = bn.Model(datasets.simulate_binary_data())
    return bn.fit(model, datasets.BINARY_EDGES, "laplace", draws=100, random_seed=1)
