from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import bnppl as bn
from bnppl.perturbation import epistasis, genetic_interactions
from bnppl.perturbation.interactions import classify_interaction

STRAINS = ["none", "a", "b", "a+b"]


def simulate_mutants(means, seed=0, noise=0.02):
    growth = np.repeat(means, 4) + np.random.default_rng(seed).normal(0, noise, 16)
    return pd.DataFrame({"strain": np.repeat(STRAINS, 4), "growth": growth})


@pytest.mark.parametrize(
    ("means", "name", "masks"),
    [
        ([1, 1, 0.5, 0.5], "noninteractive", ""),
        ([1, 1, 1, 0], "synthetic", ""),
        ([1, 0.5, 0.5, 0.5], "asynthetic", ""),
        ([1, 1, 0.5, 1], "suppressive", "a"),
        ([1, 1.5, 0.5, 0.5], "epistatic", "b"),
        ([1, 1, 0.6, 0.2], "conditional", ""),
        ([1, 0.5, 1.6, 1.2], "additive", ""),
        ([1, 0.2, 0.8, 0.5], "single-nonmonotonic", ""),
        ([1, 0.2, 0.5, 0.8], "double-nonmonotonic", ""),
    ],
)
def test_genetic_interactions_identifies_each_mode(means, name, masks):
    rows = pd.concat(
        genetic_interactions(simulate_mutants(means, seed), "strain") for seed in range(10)
    )
    assert (rows[["mode", "masks"]].fillna("") == [name, masks]).all(axis=1).sum() >= 8


def test_classify_interaction_is_invariant_to_gene_order_and_sign():
    for wild, a, b, double in product(range(4), repeat=4):
        assert (
            classify_interaction(wild, a, b, double)
            == classify_interaction(wild, b, a, double)
            == classify_interaction(-wild, -a, -b, -double)
        )


def test_genetic_interactions_additive_matches_ols():
    data = simulate_mutants([0, -1, 2, 1.3], noise=0.3)
    row = genetic_interactions(data.assign(note="x"), "strain", "growth", expected="additive").iloc[
        0
    ]
    indicators = {gene: data["strain"].str.contains(gene) * 1 for gene in "ab"}
    fit = smf.ols("growth ~ a * b", data.assign(**indicators)).fit()
    expected = [fit.params["a:b"], fit.bse["a:b"], fit.pvalues["a:b"]]
    assert row[["interaction", "se", "p_value"]].tolist() == pytest.approx(expected)


def test_genetic_interactions_multiplicative_se_matches_empirical_sd():
    rows = [
        genetic_interactions(simulate_mutants([2, 1, 1.4, 0.7], seed), "strain")
        for seed in range(60)
    ]
    table = pd.concat(rows)
    assert np.sqrt((table["interaction"] ** 2).mean()) == pytest.approx(
        table["se"].mean(), rel=0.25
    )


@pytest.mark.parametrize(
    ("weights", "nearest"), [((0, 1), "b"), ((1, 0), "a"), ((1, 1), "additive")]
)
def test_epistasis_identifies_nearest_profile(weights, nearest):
    rng = np.random.default_rng(1)
    singles = rng.normal(size=(2, 300)) * [[2], [0.7]]
    profiles = np.repeat([np.zeros(300), *singles, weights @ singles], 2, axis=0)
    data = pd.DataFrame(profiles + rng.normal(0, 0.7, profiles.shape))
    row = epistasis(data, np.repeat(STRAINS, 2)).fillna("").iloc[0]
    assert row["nearest"] == nearest
    assert row["masks"] == nearest.replace("additive", "")


@pytest.mark.parametrize("replicates", [1, 3])
def test_epistasis_controls_false_positives_under_correlated_noise(replicates):
    rng, false_positives = np.random.default_rng(2), 0
    for _ in range(40):
        values = np.outer(np.repeat([0, 1, 1, 1], replicates), rng.normal(0, 2, 100))
        values += rng.normal(0, 0.3, (len(values), 3)) @ rng.normal(size=(3, 100))
        data = pd.DataFrame(values + rng.normal(0, 0.5, values.shape))
        false_positives += epistasis(data, np.repeat(STRAINS, replicates))["masks"].count()
    assert false_positives <= 4


def test_genetic_interactions_rejects_invalid_input():
    data = simulate_mutants([1, 0.5, 0.5, 0.2])
    for table, message in [
        (data[4:], "target is 'none'"),
        (data[:12], "No row is a double"),
        (data[::4], "noise is unknown"),
        (data.assign(growth=data["growth"] - 1), "expected='additive'"),
        (data.assign(size=1), "phenotype="),
    ]:
        with pytest.raises(bn.InputError, match=message):
            genetic_interactions(table, "strain")
