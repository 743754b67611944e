import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bnppl as bn
from bnppl.results.metadata import data_of, model_of

PIGS = bn.example()[["age", "pneumonia", "haptoglobin"]].head(120)
RNG = np.random.default_rng(0)
GENES = pd.DataFrame(RNG.normal(size=(40, 5)).cumsum(axis=1), columns=list("abcde"))
STATES = (GENES > 0).astype(int)
SERIES = GENES.assign(t=range(40))
SCREEN = GENES.assign(target=[*"abcde" * 4, *["none"] * 20])
DOUBLES = GENES.assign(target=["a", "b", "a+b", "none"] * 10)
OPTIONS = {"random_seed": 1, "progressbar": False}


def fit_pigs(data=PIGS, **settings):
    return bn.fit(bn.Model(data, **settings), [("age", "haptoglobin")], "laplace", **OPTIONS)


CALLS = {
    "Model": (PIGS, lambda table: bn.Model(table).summary()),
    "describe": (PIGS, lambda table: bn.describe(table).columns),
    "predict": (PIGS, lambda table: bn.predict(fit_pigs(), table, "haptoglobin", random_seed=1)),
    "pc": (GENES, lambda table: sorted(bn.pc(table).edges)),
    "ges": (GENES, lambda table: sorted(bn.ges(table, progressbar=False).edges)),
    "entropy": (STATES, lambda table: bn.entropy(table, "a")),
    "mutual_information": (STATES, lambda table: bn.mutual_information(table, "a", "b")),
    "link_strengths": (STATES, lambda table: bn.link_strengths(table, [("a", "b")])),
    "similarity": (GENES, bn.association.similarity),
    "partial_correlations": (GENES, bn.association.partial_correlations),
    "shrinkage_network": (GENES, lambda t: bn.association.shrinkage_network(t, **OPTIONS).links),
    "discretise": (GENES, bn.discrete.discretise),
    "discrete.fit": (STATES, lambda t: bn.discrete.fit(t, [("a", "b")]).log_likelihood(t)),
    "NaiveBayes": (PIGS, lambda t: bn.discrete.NaiveBayes().fit(t, t["pneumonia"]).predict(t)),
    "dynamic.Model": (SERIES, lambda table: bn.dynamic.Model(table, time="t").summary()),
    "granger": (SERIES, lambda table: bn.dynamic.granger(table, time="t")),
    "knockout_scores": (SCREEN, lambda table: bn.perturbation.knockout_scores(table, "target")),
    "epistasis": (DOUBLES, lambda table: bn.perturbation.epistasis(table, "target")),
}


@pytest.fixture(params=["arrow", "polars", "lazy polars"])
def convert(request):
    if request.param == "arrow":
        return pa.Table.from_pandas
    polars = pytest.importorskip("polars")
    return polars.from_pandas if request.param == "polars" else polars.LazyFrame


@pytest.mark.parametrize("name", CALLS)
def test_to_pandas_gives_public_calls_the_result_of_pandas(name, convert):
    data, call = CALLS[name]
    if name == "NaiveBayes" and not hasattr(convert(data), "shape"):
        pytest.skip("scikit-learn takes no lazy frame")
    assert str(call(convert(data))) == str(call(data))


def test_model_reads_ordered_arrow_dictionary_as_ordinal():
    levels = ["low", "mid", "high"]
    grades = pa.DictionaryArray.from_arrays([2, 0, None, 1, 0], levels, ordered=True)
    for data in (
        pa.table({"y": grades}),
        pd.DataFrame({"y": pd.arrays.ArrowExtensionArray(grades)}),
    ):
        summary = bn.Model(data).summary().loc["y"]
        assert summary[["family", "levels", "missing"]].tolist() == ["ordinal", "low, mid, high", 1]


DECIMALS = [Decimal(f"{value:.3f}") for value in PIGS["haptoglobin"]]


@pytest.mark.parametrize(
    "values",
    [
        pd.Series(DECIMALS),
        pd.arrays.ArrowExtensionArray(pa.array(DECIMALS)),
        pd.Series([None, *(int(1000 * value) for value in DECIMALS[1:])], dtype=object),
        pd.Series([int(1000 * value) for value in DECIMALS], dtype=object),
        pd.Series(list(map(str, DECIMALS))),
    ],
    ids=["decimals", "Arrow decimals", "integers with None", "integers", "text"],
)
def test_fit_stores_numbers_of_any_dtype_as_numbers(values):
    fitted = fit_pigs(PIGS.assign(haptoglobin=values))
    expected = [np.nan if value is None else float(value) for value in values]
    np.testing.assert_array_equal(fitted["observed_data"]["haptoglobin"], expected)
    np.testing.assert_array_equal(data_of(fitted)["haptoglobin"], expected)


@pytest.mark.parametrize(
    "labels",
    [
        pa.array(list("abcdef")).dictionary_encode(),
        pa.array(range(6)).dictionary_encode(),
        pa.array(list("abcdef"), pa.large_string()),
        pa.array([datetime.date(2020, 1, day) for day in range(1, 7)]),
        pa.array([datetime.datetime(2020, 1, day) for day in range(1, 7)]),
        pa.array([Decimal(number) for number in range(6)]),
    ],
    ids=lambda labels: str(labels.type),
)
def test_effects_and_report_accept_arrow_columns(labels, tmp_path):
    status = pa.array(PIGS["pneumonia"].tolist()).dictionary_encode()
    data = PIGS.assign(
        pneumonia=pd.arrays.ArrowExtensionArray(status),
        pen=pd.arrays.ArrowExtensionArray(labels.take(np.arange(120) % 6)),
    )
    bn.save(fit_pigs(data, group="pen"), tmp_path / "fit.nc")
    expected = fit_pigs(PIGS.assign(pen=np.arange(120) % 6), group="pen")
    pd.testing.assert_frame_equal(bn.effects(bn.load(tmp_path / "fit.nc")), bn.effects(expected))
    dags = bn.sample(bn.Model(data, group="pen"), 100, **OPTIONS)
    bn.report(dags, tmp_path / "report.html")
    assert "pneumonia" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_model_of_opens_arrow_dictionary_of_format_1():
    fitted = fit_pigs()
    metadata = json.loads(fitted.attrs["bnppl"])
    dtype = "dictionary<values=string, indices=int32, ordered=0>[pyarrow]"
    metadata["columns"][1] |= {"dtype": dtype, "labels_dtype": dtype}
    fitted.attrs["bnppl"] = json.dumps(metadata)
    assert model_of(fitted).data["pneumonia"].tolist() == PIGS["pneumonia"].tolist()


def test_model_rejects_duplicate_arrow_column_names():
    table = pa.table([GENES["a"], GENES["b"]], names=["weight", "weight"])
    with pytest.raises(bn.InputError, match=r"(?s)duplicate columns.*'weight'"):
        bn.Model(table)
    assert len(bn.Model(table.rename_columns(["weight", "height"])).nodes) == 2
