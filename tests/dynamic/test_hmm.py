from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bnppl as bn
from bnppl.dynamic import hidden_markov

TRANSITIONS = np.array([[0.9, 0.1], [0.25, 0.75]])


def simulate_hmm(subject_count, day_count, seed=1):
    rng = np.random.default_rng(seed)
    states = [np.zeros(subject_count, dtype=int)]
    for _ in range(day_count - 1):
        states.append((rng.random(subject_count) < TRANSITIONS[states[-1], 1]).astype(int))
    ill = np.concatenate(states)
    index = pd.MultiIndex.from_product(
        [range(day_count), range(subject_count)], names=["day", "cow"]
    )
    columns = {
        "heat": rng.normal(38.5 + 1.5 * ill, 0.5 + 0.2 * ill),
        "coughs": rng.negative_binomial(4, 4 / (5 + 5 * ill)),
        "eats": np.where(rng.random(len(ill)) < 0.9 - 0.6 * ill, "yes", "no"),
    }
    return pd.DataFrame(columns, index).reset_index()


@pytest.fixture(scope="module")
def fitted():
    data = simulate_hmm(100, 40).sample(frac=0.7, random_state=1)
    data.loc[data.index[:300], "heat"] = np.nan
    return hidden_markov(
        data, time="day", subject="cow", families={"heat": "gaussian"}, starts=2, random_seed=1
    )


def test_hidden_markov_recovers_parameters_with_gaps_and_missing_values(fitted):
    assert np.diff(fitted.history).min() > -1e-6
    assert fitted.transitions.to_numpy() == pytest.approx(TRANSITIONS, abs=0.035)
    temperature, coughs, eats = (table.to_numpy() for table in fitted.emissions.values())
    assert temperature == pytest.approx(np.array([[38.5, 0.5], [40, 0.7]]), abs=0.06)
    assert coughs == pytest.approx(np.array([[1, 0.5], [6, 0.5]]), rel=0.2)
    assert eats[:, 1] == pytest.approx([0.9, 0.3], abs=0.04)


def test_filter_smooth_and_viterbi_match_enumeration(fitted):
    data = simulate_hmm(2, 8, seed=5).query("day != 3").assign(coughs=np.nan, eats=None)
    subject_rows = data.query("cow == 1")
    paths = np.array(list(product((0, 1), repeat=8)))
    prior = fitted.initial.to_numpy()[paths[:, 0]]
    prior = prior * fitted.transitions.to_numpy()[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    states = paths[:, subject_rows["day"]]
    mean, sd = fitted.emissions["heat"].to_numpy().T
    joint = prior[:, None] * stats.norm.pdf(subject_rows["heat"], mean[states], sd[states]).cumprod(
        axis=1
    )
    filtered = (joint * states).sum(axis=0) / joint.sum(axis=0)
    assert fitted.filter(data).loc[subject_rows.index, 1].tolist() == pytest.approx(filtered)
    full_joint = joint[:, -1]
    assert fitted.smooth(data).loc[subject_rows.index, 1].tolist() == pytest.approx(
        full_joint @ states / full_joint.sum()
    )
    best = pd.Series(full_joint).groupby(list(states.T)).sum().idxmax()
    assert tuple(fitted.viterbi(data)[subject_rows.index]) == best


def test_hidden_markov_matches_iid_likelihood_and_bic_selects_two_states():
    data = simulate_hmm(10, 40)[["day", "cow", "heat"]]
    options = {"time": "day", "subject": "cow", "families": {"heat": "gaussian"}, "starts": 2}
    one, two, three = (hidden_markov(data, n, **options, random_seed=1) for n in (1, 2, 3))
    temperature = data["heat"]
    assert one.log_likelihood == pytest.approx(
        stats.norm.logpdf(temperature, *stats.norm.fit(temperature)).sum()
    )
    assert two.bic > max(one.bic, three.bic)


def test_hidden_markov_rejects_unknown_level_and_family(fitted):
    with pytest.raises(bn.InputError, match="no level 'maybe'"):
        fitted.smooth(simulate_hmm(1, 3).assign(eats="maybe"))
    with pytest.raises(bn.InputError, match="emission 'student_t'"):
        hidden_markov(
            simulate_hmm(1, 30), time="day", subject="cow", families={"heat": "student_t"}
        )
