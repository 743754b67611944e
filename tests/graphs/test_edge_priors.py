import numpy as np
import pandas as pd
import pytest
from scipy import integrate

import bnppl as bn


def test_prior_from_network_penalizes_each_differing_edge():
    data = bn.example(3, 10)[["sex", "cough", "pneumonia"]]
    prior = bn.prior_from_network([("pneumonia", "cough")], data.columns, penalty=2)
    frame = bn.Model(data, graph_prior=prior).score_table().to_frame().query("child == 'cough'")
    costs = dict(zip(frame["parents"], frame["log_prior"].max() - frame["log_prior"], strict=True))
    assert costs == pytest.approx({("pneumonia",): 0, (): 2, ("sex", "pneumonia"): 2, ("sex",): 4})


def test_prior_from_pvalues_has_unit_mean_bayes_factor_under_null():
    pvalues = np.geomspace(1e-7, 1, 300)
    assay = pd.DataFrame([pvalues], index=["tf"], columns=[f"g{i}" for i in range(300)])
    prior = bn.prior_from_pvalues(assay, base_rate=0.2)
    probabilities = prior.loc["tf"].to_numpy()[1:]
    assert integrate.trapezoid(
        probabilities / (1 - probabilities) / 0.25, pvalues
    ) == pytest.approx(1, abs=0.01)
    assert (np.diff(probabilities) < 0).all()
    assert prior.loc["g0", "tf"] == pytest.approx(0.2)
    with pytest.raises(bn.InputError, match="'tf' -> 'g0'"):
        bn.prior_from_pvalues(assay.assign(g0=1.5))


def test_suggest_experiment_ranks_middle_of_chain_first():
    # The three DAGs of the chain a - b - c tie, and no other has any weight.
    sets = {"a": [(), ("b",)], "b": [(), ("a",), ("c",)], "c": [(), ("b",)], "d": [()]}
    rows = [(child, parents, 50.0 * len(parents)) for child in sets for parents in sets[child]]
    table = bn.ScoreTable.from_frame(
        pd.DataFrame(rows, columns=["child", "parents", "log_evidence"])
    )
    information = bn.suggest_experiment(bn.sample(table, random_seed=0))["information"]
    endpoint = np.log2(3) - 2 / 3
    assert information.to_dict() == pytest.approx(
        {"b": np.log2(3), "a": endpoint, "c": endpoint, "d": 0}, abs=0.02
    )
    assert information.index[0] == "b"
