import inspect
from dataclasses import fields

import pytest

import bnppl as bn
from bnppl.model.arguments import Arguments
from bnppl.results.metadata import get_settings
from bnppl.utils.saved_settings import IMPLIED_SETTINGS
from tests.results.test_formats import load_saved

DATA = bn.example()[["age", "cough"]].head(40)


def test_model_has_one_parameter_for_each_setting():
    names = [field.name for field in fields(Arguments)]
    assert list(inspect.signature(bn.Model).parameters) == ["data", *names]


def test_from_settings_applies_implied_value_only_where_none_is_saved(monkeypatch):
    monkeypatch.setitem(IMPLIED_SETTINGS, "graph_prior", "uniform")
    settings = bn.Model(DATA).settings()
    assert bn.Model.from_settings(DATA, settings).settings()["graph_prior"] == "auto"
    del settings["graph_prior"]
    assert bn.Model.from_settings(DATA, settings).settings()["graph_prior"] == "uniform"


def test_get_settings_adds_implied_values(monkeypatch):
    monkeypatch.setitem(IMPLIED_SETTINGS, "added", "before")
    assert get_settings(load_saved("plain"))["added"] == "before"


def test_bootstrap_resumes_only_with_implied_value_of_added_setting(monkeypatch, tmp_path):
    model, options = bn.Model(DATA), {"checkpoint": tmp_path / "run.jsonl", "random_seed": 1}
    bn.bootstrap(model, [], 2, **options)
    settings = model.settings()
    monkeypatch.setitem(IMPLIED_SETTINGS, "added", "before")
    monkeypatch.setattr(bn.Model, "settings", lambda _: settings | {"added": "before"})
    assert bn.bootstrap(model, [], 3, **options)["posterior"].sizes["draw"] == 3
    monkeypatch.setattr(bn.Model, "settings", lambda _: settings | {"added": "after"})
    with pytest.raises(bn.InputError, match="another model"):
        bn.bootstrap(model, [], 4, **options)
