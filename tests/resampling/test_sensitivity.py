import pytest

import bnppl as bn
from tests.shared_data import load_reference_model

HERD = bn.example()[["sex", "age", "pneumonia", "cough"]]


def test_score_by_parent_limit_plateaus_at_four_parents_as_in_paper():
    table = bn.score_by_parent_limit(load_reference_model("adg"), range(1, 7))
    assert table["score"].round(2).idxmax() == 4
    assert table["score"].max() == pytest.approx(-2709.25, abs=0.01)
    marked = bn.plot_parent_limit(table).axes[0].lines[-1]
    assert list(marked.get_xdata()) == [4]


def test_score_by_parent_limit_respects_retained_edges_and_node_limits():
    model = bn.Model(HERD, retain=[("sex", "age")], max_parents={"pneumonia": 0, "cough": 0})
    assert bn.score_by_parent_limit(model)["arcs"].tolist() == [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("columns", "settings", "changed"),
    [
        (list(HERD), {}, {"priors": bn.Priors(slope=9)}),
        (["sex", "pneumonia", "cough"], {"score": "bdeu"}, {"score": bn.BDeu(9)}),
    ],
)
def test_prior_sensitivity_matches_exact_posterior_at_each_scale(columns, settings, changed):
    table = bn.prior_sensitivity(bn.Model(HERD[columns], **settings), [0.1, 9])
    expected = bn.exact_edge_probabilities(bn.Model(HERD[columns], **changed)).stack()
    assert table[9].tolist() == pytest.approx(expected[table.index].tolist())
    assert table["range"].iloc[0] == (table[9] - table[0.1]).abs().max() > 0


def test_prior_sensitivity_rejects_unused_scale():
    with pytest.raises(bn.InputError, match="group_sigma"):
        bn.prior_sensitivity(bn.Model(HERD), prior="group_sigma")
    with pytest.raises(bn.InputError, match="no prior"):
        bn.prior_sensitivity(bn.Model(HERD, score="bic"))
