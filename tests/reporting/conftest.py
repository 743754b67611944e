import pytest

import bnppl as bn


@pytest.fixture(scope="package")
def pigs():
    return bn.example()[["farm", "breed", "age", "pneumonia", "cough", "gain"]]


@pytest.fixture(scope="package")
def dag_posterior(pigs):
    return bn.sample(bn.Model(pigs, exclude="farm"), 500, random_seed=1)
