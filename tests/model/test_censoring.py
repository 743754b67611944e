import numpy as np
import pandas as pd
import pytest

import bnppl as bn
from bnppl.cli import main

RNG = np.random.default_rng(0)
EXPOSED = RNG.random(500) < 0.5
EVENT_TIMES = 100 * RNG.weibull(1.5, 500) * np.where(EXPOSED, 0.5, 1)
HAS_EVENT = (END_TIMES := RNG.uniform(20, 120, 500)) >= EVENT_TIMES
DATA = pd.DataFrame({"exposed": EXPOSED, "days": np.minimum(EVENT_TIMES, END_TIMES)})
EDGES = [("exposed", "days")]


def build_table(name, labels):
    return DATA.assign(**{name: np.where(HAS_EVENT, *labels)})


def assert_reads_events(model):
    (_, days) = model.spec.model_data.variables
    np.testing.assert_array_equal(days.auxiliary_column > DATA["days"], HAS_EVENT)
    assert f"{HAS_EVENT.sum()} events" in str(model)
    assert f"{(~HAS_EVENT).sum()} censored" in str(model)


@pytest.mark.parametrize(
    ("setting", "name", "labels"),
    [
        ("events", "status", (1, 0)),
        ("events", "cens", (1, 0)),
        ("events", "died", ("Yes", "No")),
        ("events", "status", ("dead", "censored")),
        ("events", "status", ("uncensored", "censored")),
        ("censored", "status", (False, True)),
        ("censored", "status", ("relapse", "Censored")),
        ("censored", "status", ("not lost", "lost")),
        ("censored", "no_event", (0, 1)),
        ("censored", "alive", (0, 1)),
    ],
)
def test_model_reads_censoring_indicator(setting, name, labels):
    assert_reads_events(bn.Model(build_table(name, labels), **{setting: {"days": name}}))


def test_model_reads_events_in_any_category_order():
    dtype = pd.CategoricalDtype(["dead", "alive"], ordered=True)
    data = build_table("status", ("dead", "alive")).astype({"status": dtype})
    assert_reads_events(bn.Model(data, events={"days": "status"}))


@pytest.mark.parametrize(
    ("setting", "name", "labels"),
    [
        ("censored", "status", ("dead", "alive")),
        ("censored", "status", ("case", "control")),
        ("censored", "status", ("relapse", "no relapse")),
        ("censored", "died", (True, False)),
        ("censored", "DEATH_EVENT", (1, 0)),
        ("censored", "not_censored", (1, 0)),
        ("events", "is_censored", (0, 1)),
        ("events", "status", ("not alive", "alive")),
    ],
)
def test_model_rejects_reversed_indicator_with_valid_hints(setting, name, labels):
    data = build_table(name, labels)
    with pytest.raises(bn.InputError, match="reversed") as error:
        bn.Model(data, **{setting: {"days": name}})
    (hint,) = error.value.hint
    assert_reads_events(bn.Model(data, **{hint.name: hint.value}))
    renamed = DATA.assign(**{setting: (setting == "events") == HAS_EVENT})
    assert_reads_events(bn.Model(renamed, **{setting: {"days": setting}}))


def test_model_rejects_invalid_or_repeated_indicator():
    with pytest.raises(bn.InputError, match="'status' holds 2, but events takes"):
        bn.Model(build_table("status", (2, 1)), events={"days": "status"})
    data = DATA.assign(a=HAS_EVENT, b=~HAS_EVENT)
    with pytest.raises(bn.InputError, match="Both censored and events"):
        bn.Model(data, events={"days": "a"}, censored={"days": "b"})


def test_from_settings_opens_reversed_indicator_of_format_1():
    settings = bn.Model(build_table("status", (0, 1)), censored={"days": "status"}).settings()
    del settings["events"]
    model = bn.Model.from_settings(build_table("status", ("dead", "alive")), settings)
    assert f"{(~HAS_EVENT).sum()} events (status is alive)" in str(model)


def test_fit_with_events_simulates_and_predicts_as_with_censored(tmp_path):
    results = []
    for setting, labels in (("events", ("dead", "alive")), ("censored", (0, 1))):
        data = build_table("status", labels)
        model = bn.Model(data, **{setting: {"days": "status"}})
        bn.save(bn.fit(model, EDGES, "laplace", random_seed=1), tmp_path / "fit.nc")
        fitted = bn.load(tmp_path / "fit.nc")
        assert bn.effects(fitted)["estimate"].iloc[0] == pytest.approx(0.5, abs=0.06)
        has_event = bn.simulate(fitted, 5000, random_seed=1)["status"] == labels[0]
        assert has_event.mean() == pytest.approx(HAS_EVENT.mean(), abs=0.03)
        results.append(bn.predict(fitted, data.head(20), "exposed", random_seed=1))
    assert results[0].equals(results[1])


def test_imputed_tables_marks_imputed_times_as_events():
    is_missing = DATA.index < 20
    data = build_table("status", ("dead", "alive")).assign(days=DATA["days"].mask(is_missing))
    fitted = bn.fit(bn.Model(data, events={"days": "status"}), EDGES, "laplace", random_seed=1)
    assert ((bn.imputed_tables(fitted)[0]["status"] == "dead") == HAS_EVENT | is_missing).all()


def test_describe_command_counts_events(tmp_path, capsys):
    build_table("status", ("dead", "alive")).to_csv(tmp_path / "times.csv", index=False)
    with pytest.raises(SystemExit):
        main(["describe", str(tmp_path / "times.csv"), "--events", "days=status"])
    assert f"{HAS_EVENT.sum()} events (status is dead)" in capsys.readouterr().out


@pytest.mark.parametrize(("setting", "labels"), [("events", (1, 0)), ("censored", (0, 1))])
def test_model_allows_censored_time_as_parent_only_if_retained(setting, labels):
    model = bn.Model(build_table("status", labels), **{setting: {"days": "status"}})
    assert not model.constraints.allowed[1, 0]
    assert "retained edges: days" in str(model)
    assert model.replace(retain=[("days", "exposed")]).constraints.allowed[1, 0]
