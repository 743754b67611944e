"""Scores against reference values from other programs, on public data."""

import numpy as np
import pytest

import bnppl as bn
from tests.shared_data import load_reference_model, load_reference_scores, read_shared_csv


@pytest.mark.parametrize("name", ["adg", "asia", "fcv", "pigs_vienna", "ex2"])
def test_score_table_matches_abn(name):
    actual, expected = (
        frame.set_index(["child", frame["parents"].map(frozenset)])["log_evidence"].to_dict()
        for frame in (
            load_reference_model(name).score_table().to_frame(),
            load_reference_scores(name),
        )
    )
    assert actual == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("max_parents", "expected"), [(1, -2806.50), (2, -2714.69), (3, -2709.37), (4, -2709.25)]
)
def test_search_matches_abn_on_adg(max_parents, expected):
    dag = bn.search(load_reference_model("adg", max_parents=max_parents))
    assert dag.graph["optimal"]
    assert dag.graph["log_evidence"] == pytest.approx(expected, abs=0.01)


def test_local_score_grouped_matches_reference_integrals():
    cases = read_shared_csv("reference/grouped_evidence.csv", keep_default_na=False)
    scores = []
    for case in cases.itertuples():
        families = {"wormCount": "poisson"} if case.data == "adg" else {}
        model = bn.Model(
            read_shared_csv(f"data/{case.data}.csv"), families, group=case.group, priors="abn"
        )
        scores.append(model.local_score(case.child, case.parents.split()))
    np.testing.assert_allclose(scores, cases["log_evidence"], atol=0.08)


def test_model_infers_families_of_public_datasets():
    adg = bn.Model(read_shared_csv("data/adg.csv"), exclude="farm").summary()["family"]
    assert adg[["wormCount", "age", "adg"]].tolist() == [
        "negative_binomial",
        "gaussian",
        "gaussian",
    ]
    fcv = bn.Model(read_shared_csv("data/fcv.csv")).summary()["family"]
    assert fcv[["Sex", "GroupSize", "Age"]].tolist() == [
        "categorical",
        "negative_binomial",
        "lognormal",
    ]
    with pytest.raises(bn.InputError, match="group='farm'"):
        bn.Model(read_shared_csv("data/adg.csv"))
