"""Data simulated from known networks."""

import numpy as np
import pandas as pd
from scipy import signal


def simulate_tree(row_count, column_count, seed, slope=0.8):
    """Return data in which each variable depends on one earlier variable, and the true links."""
    rng = np.random.default_rng(seed)
    values, links = rng.normal(size=(row_count, column_count)), set()
    for child in range(1, column_count):
        parent = rng.integers(child)
        values[:, child] = (values[:, child] + slope * values[:, parent]) / np.hypot(1, slope)
        links.add(frozenset([f"g{parent}", f"g{child}"]))
    return to_gene_frame(values), links


def simulate_ar1_series(rng, row_count, column_count, phi=0.7):
    return to_gene_frame(
        signal.lfilter([1], [1, -phi], rng.normal(size=(row_count + 30, column_count)), axis=0)[30:]
    )


def to_gene_frame(values):
    return pd.DataFrame(values).add_prefix("g")


def get_links(network):
    return set(map(frozenset, network.links[["source", "target"]].to_numpy()))
