import gc
import tracemalloc

import numpy as np
import pandas as pd
import pymc as pm

import bnppl as bn
from bnppl.families import pytensor_utils


def test_derive_family_retains_no_data_and_compiles_once(monkeypatch):
    family = bn.Family("logistic", lambda eta: pm.Logistic.dist(eta, 1))
    rng, row_count = np.random.default_rng(1), 50_000

    def build_model():
        bn.Model(pd.DataFrame(rng.logistic(size=(row_count, 2)), columns=["x", "y"]), {"y": family})

    build_model()
    monkeypatch.delattr(pytensor_utils, "compile_numpy_function")
    tracemalloc.start()
    try:
        for _ in range(3):
            build_model()
        gc.collect()
        retained_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert retained_bytes < 8 * row_count
