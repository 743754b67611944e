import json
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import gammaln

import bnppl as bn
from bnppl.data.columns import parse_column, to_categorical
from bnppl.graphs.parent_sets import pad_sets
from bnppl.nodes.conjugate.scorer import build_conjugate_scorer
from bnppl.scores.conjugate import BDeu, BDs, BGe
from bnppl.scores.registry import SCORES, resolve_score
from bnppl.utils.errors import InputError
from tests.shared_data import read_shared_csv

CONJUGATE_NAMES = [name for name, score in SCORES.items() if score.is_closed_form]


def make_scorer(score, frame, **options):
    record = resolve_score(score)
    columns = [parse_column(name, frame[name]) for name in frame]
    if record.column_kind == "discrete":
        columns = list(map(to_categorical, columns))
    return build_conjugate_scorer(record, columns, **options)


def compute_scores(score, frame, child, sets, **options):
    position = frame.columns.get_loc
    rows = pad_sets([list(map(position, parents)) for parents in sets])
    return make_scorer(score, frame, **options)(position(child), rows)


def list_subsets(names):
    return sorted(s for size in range(len(names) + 1) for s in combinations(names, size))


def simulate_categorical(rng, row_count, **levels):
    return pd.DataFrame(
        {name: pd.Categorical(rng.integers(n, size=row_count)) for name, n in levels.items()}
    )


def simulate_mixed(rng, row_count):
    numbers = rng.normal(size=(row_count, 3)) @ rng.normal(size=(3, 3)) + [0, 50, -3]
    return simulate_categorical(rng, row_count, a=2, b=3).join(
        pd.DataFrame(numbers, columns=["x", "y", "z"])
    )


def simulate_for_score(score, rng, row_count):
    names = {"discrete": "ab", "continuous": "xyz", "mixed": "abxyz"}
    return simulate_mixed(rng, row_count)[list(names[resolve_score(score).column_kind])]


@pytest.mark.parametrize("name", ["alarm.csv.gz", "marks.csv", "clgaussian_test.csv"])
def test_log_evidence_matches_bnlearn(name):
    reference = read_shared_csv("reference/bnlearn_scores.csv", keep_default_na=False)
    reference = reference[(reference.data == name.split(".")[0]) & (reference.score != "loglik")]
    frame = read_shared_csv(f"data/{name}")
    score_names = {"bde": "bdeu", "bic": "bic-table", "aic": "aic-table"}
    assert len(reference)
    for (score, child), rows in reference.groupby(["score", "child"]):
        actual = compute_scores(
            score_names.get(score, score), frame, child, rows.parents.str.split()
        )
        np.testing.assert_allclose(actual, rows.value, atol=1e-4, rtol=0)


@pytest.mark.parametrize("row_count", [7, 60, 1500])
@pytest.mark.parametrize("score", [BDeu(3), BDs(0.5), "k2", "bic-table", "aic-table", "mdl-table"])
def test_log_evidence_matches_direct_counting(score, row_count):
    codes = np.random.default_rng(row_count).integers([2, 3, 40, 90, 4], size=(row_count, 5))
    frame = pd.DataFrame(codes, columns=list("abcdy"))
    sets, level_count, record = list_subsets("abcd"), frame.y.nunique(), resolve_score(score)
    expected = []
    for parents in sets:
        table = (
            frame.assign(all=0).value_counts(["all", *parents, "y"]).unstack(fill_value=0).values
        )
        configuration_count = np.prod([frame[parent].nunique() for parent in parents])
        if record.name.endswith("table"):
            fit = stats.entropy(table, axis=1) @ -table.sum(axis=1)
            cost = 1 if score == "aic-table" else np.log(row_count) / 2
            description_length = (score == "mdl-table") * (1 + len(parents)) * np.log(5)
            expected.append(
                fit - cost * configuration_count * (level_count - 1) - description_length
            )
        else:
            prior = {"bdeu": 3 / configuration_count, "bds": 0.5 / len(table), "k2": level_count}[
                record.name
            ]
            cells = gammaln(table + prior / level_count) - gammaln(prior / level_count)
            expected.append(cells.sum() - (gammaln(table.sum(1) + prior) - gammaln(prior)).sum())
    np.testing.assert_allclose(compute_scores(score, frame, "y", sets), expected, rtol=1e-9)


def test_log_evidence_conditional_gaussian_matches_least_squares():
    frame = simulate_mixed(np.random.default_rng(0), 200)
    sets, expected = list_subsets("abxz"), []
    for parents in sets:
        slopes, total = [p for p in parents if p in "xz"], 0
        for _, part in frame.assign(all=0).groupby(["all", *(p for p in parents if p in "ab")]):
            design = part[slopes].assign(one=1.0).to_numpy()
            residuals = part.y - design @ np.linalg.lstsq(design, part.y)[0]
            sd = np.sqrt(residuals @ residuals / (len(part) - design.shape[1]))
            total += stats.norm.logpdf(residuals, scale=sd).sum() - (len(slopes) + 2)
        expected.append(total)
    np.testing.assert_allclose(compute_scores("aic-cg", frame, "y", sets), expected, rtol=1e-9)


def test_bge_matches_sequential_predictive_densities():
    frame = simulate_for_score("bge", np.random.default_rng(1), 12)
    iss_mu, iss_w = 2.5, 7.0

    def compute_evidence(names):
        values, total = frame[list(names)].to_numpy(), 0
        mean, scatter = values.mean(0), np.eye(len(names)) * iss_mu * (iss_w - 4) / (iss_mu + 1)
        for row_index, row in enumerate(values):
            weight, degrees_of_freedom = iss_mu + row_index, iss_w - 3 + 1 + row_index
            shape = scatter * (weight + 1) / (weight * degrees_of_freedom)
            total += stats.multivariate_t.logpdf(row, mean, shape, degrees_of_freedom)
            scatter = scatter + np.outer(row - mean, row - mean) * weight / (weight + 1)
            mean = mean + (row - mean) / (weight + 1)
        return total

    expected = [
        compute_evidence("y"),
        compute_evidence("xy") - compute_evidence("x"),
        compute_evidence("xyz") - compute_evidence("xz"),
    ]
    actual = compute_scores(BGe(iss_mu, iss_w), frame, "y", ["", "x", "xz"])
    np.testing.assert_allclose(actual, expected, rtol=1e-9)


@pytest.mark.parametrize("score", ["bdeu", "bds", "k2", "bge", "bic-table", "bic-g", "bic-cg"])
def test_log_evidence_applies_row_mask_and_regimes_per_child(score):
    rng = np.random.default_rng(2)
    frame = simulate_for_score(score, rng, 400)
    child, sets = frame.columns[-1], list_subsets(frame.columns[:-1])
    rows, regimes = np.ones(frame.T.shape, bool), np.zeros(frame.T.shape, int)
    rows[-1, :50], regimes[-1, 250:] = False, 1
    expected = sum(
        compute_scores(score, part, child, sets) for part in (frame[50:250], frame[250:])
    )
    options = {"rows": rows, "regimes": regimes}
    np.testing.assert_allclose(compute_scores(score, frame, child, sets, **options), expected)
    other_child = frame.columns[0]
    assert compute_scores(score, frame, other_child, [()], **options) == compute_scores(
        score, frame, other_child, [()]
    )
    rows[-1] = False
    assert not compute_scores(score, frame, child, sets, rows=rows).any()


@pytest.mark.parametrize("score", CONJUGATE_NAMES)
def test_log_evidence_is_independent_of_batch(score):
    rng = np.random.default_rng(3)
    frame = simulate_for_score(score, rng, 90)
    scorer, child = make_scorer(score, frame), frame.shape[1] - 1
    sets = rng.permutation(pad_sets(2 * list_subsets(range(child))))
    individual_scores = [scorer(child, pad_sets([row[row >= 0]]))[0] for row in sets]
    np.testing.assert_allclose(scorer(child, sets), individual_scores, rtol=1e-12)
    assert scorer(child, sets[:0]).shape == (0,)


def test_log_evidence_handles_singular_fits_and_collinear_parents():
    frame = simulate_mixed(np.random.default_rng(4), 50).eval("twin = 3 * x + 0.1")
    numbers = frame[["x", "y", "z", "twin"]]
    assert compute_scores("bic-g", numbers, "twin", ["x", "xy"]).tolist() == [-np.inf] * 2
    single_score, duplicate_score = compute_scores("aic-g", numbers, "y", [["x"], ["x", "twin"]])
    assert duplicate_score == pytest.approx(single_score - 1, abs=0.05)
    assert np.isfinite(compute_scores("bge", numbers * 1e9, "twin", list_subsets("xyz"))).all()
    assert compute_scores("bic-g", numbers[:3], "y", ["xz"]) == -np.inf
    frame["a"] = frame.index == 0
    frame.loc[frame.b == 1, "y"] = 0.1
    assert compute_scores("bic-cg", frame, "y", ["a", "b"]).tolist() == [-np.inf] * 2


def test_log_evidence_forbids_continuous_parent_of_discrete_node():
    frame = simulate_mixed(np.random.default_rng(5), 50)
    model_data = bn.Model(frame, {"b": "categorical"}, score="bic-cg").spec.model_data
    (edge_mask,) = resolve_score("bic-cg").find_impossible_edges(model_data).values()
    assert edge_mask.sum() == edge_mask[2:, :2].sum() == 6
    actual = compute_scores("bic-cg", frame, "a", ["b", "bx"])
    assert actual.tolist() == [
        compute_scores("bic-table", frame[["a", "b"]], "a", ["b"])[0],
        -np.inf,
    ]


@pytest.mark.parametrize("score", [*CONJUGATE_NAMES, BDeu(np.int64(10)), BGe(2, 9)])
def test_score_settings_round_trip_through_json(score):
    record = resolve_score(score)
    assert resolve_score(json.loads(json.dumps(record.serialize()))) == record


def test_conjugate_scores_reject_invalid_settings():
    frame = simulate_mixed(np.random.default_rng(6), 20)
    for value in (0, -1, np.nan, np.inf, "1", True):
        with pytest.raises(InputError, match="iss of BDeu"):
            BDeu(value)
    with pytest.raises(InputError, match="Did you mean 'bdeu'"):
        resolve_score("bde")
    with pytest.raises(InputError, match="'a' is not one"):
        bn.Model(frame[["a", "x"]], score="bge")
    with pytest.raises(InputError, match="above 4"):
        bn.Model(frame[["x", "y", "z"]], score=BGe(iss_w=4))
