import numpy as np
import pandas as pd
import pytest

import bnppl as bn


def simulate_table(row_count=300, column_count=12, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(row_count, column_count)) + rng.normal(size=(row_count, 1))
    return pd.DataFrame(values).add_prefix("x")


def add_total(table):
    return table.assign(total=table["x0"] + table["x1"] + table["x2"])


def remove_values(table, proportion):
    return table.mask(np.random.default_rng(1).random(table.shape) < proportion)


def assert_rejects(data, names, build_model=bn.Model):
    with pytest.raises(bn.InputError, match="computed from others") as error:
        build_model(data)
    assert {name for name in data if repr(name) in str(error.value)} == set(names)
    (hint,) = error.value.hint
    assert len(hint.value) == 1
    build_model(data, exclude=hint.value)


@pytest.mark.parametrize("missing_proportion", [0, 0.2])
@pytest.mark.parametrize(
    "save",
    [
        lambda table: table,
        lambda table: table.round(1),
        lambda table: (100 * table + 500).round(),
        lambda table: table.astype(np.float32),
        lambda table: (40 * table).map(lambda value: float(f"{value:.3g}")),
    ],
    ids=["exact", "one decimal", "integers", "float32", "3 digits"],
)
def test_model_rejects_sum_as_saved(save, missing_proportion):
    data = remove_values(save(add_total(simulate_table())), missing_proportion)
    assert_rejects(data, ["total", "x0", "x1", "x2"])


@pytest.mark.parametrize(
    ("row_count", "column_count"), [(200, 400), (50, 40), (500, 60), (20_000, 5)]
)
def test_model_rejects_sum_in_table_of_any_shape(row_count, column_count):
    data = add_total(simulate_table(row_count, column_count)).round(3)
    assert_rejects(data, ["total", "x0", "x1", "x2"])


def test_model_rejects_sum_without_complete_rows():
    data = remove_values(add_total(simulate_table(500, 60)).round(2), 0.15)
    assert data.dropna().empty
    assert_rejects(data, ["total", "x0", "x1", "x2"])


@pytest.mark.parametrize(("low", "high", "item_count"), [(0, 2, 4), (1, 6, 20)])
def test_model_rejects_total_of_items(low, high, item_count):
    items = pd.DataFrame(np.random.default_rng(0).integers(low, high, (400, item_count)))
    items = items.add_prefix("item").assign(total=items.sum(axis=1))
    assert_rejects(remove_values(items.join(simulate_table(400, 3)), 0.03), items.columns)


def test_model_rejects_change_of_units_and_percentages():
    data = simulate_table()
    assert_rejects(data.assign(y=1.8 * data["x3"] + 32).round(2), ["x3", "y"])
    shares = 100 * np.random.default_rng(0).dirichlet([2, 3, 4], 300)
    assert_rejects(data.join(pd.DataFrame(shares, columns=list("abc")).round(1)), "abc")


def test_dynamic_model_rejects_sum():
    assert_rejects(
        add_total(simulate_table(60, 4)).assign(day=range(60)),
        ["total", "x0", "x1", "x2"],
        lambda data, **settings: bn.dynamic.Model(data, time="day", **settings),
    )


def test_describe_lists_all_derived_columns():
    data = add_total(simulate_table()).assign(gain=lambda table: table["x4"] - table["x5"])
    description = bn.describe(data)
    (problem,) = description.problems
    assert "'total' = 'x0' + 'x1' + 'x2'" in problem
    assert "'gain'" in problem
    assert (description.columns["role"] == "refused").sum() == 2


RNG = np.random.default_rng(2)
AGES = RNG.integers(60, 80, 300)


@pytest.mark.parametrize(
    "data",
    [
        add_total(simulate_table()).add(RNG.normal(0, 0.02, (300, 13))).round(3),
        pd.DataFrame({"age": AGES, "square": AGES**2}),
        pd.DataFrame({"age": AGES, "log": np.log(AGES)}),
        pd.get_dummies(RNG.integers(4, size=300), dtype=int).join(simulate_table()),
        simulate_table(12, 500).round(1),
        simulate_table(40, 39).round(1),
        np.sign(simulate_table(16, 200).round()),
        simulate_table(5, 8).round(1).iloc[np.arange(200) % 5].reset_index(drop=True),
    ],
    ids=["noise", "square", "log", "dummies", "wide", "saturated", "discretised", "five farms"],
)
def test_model_accepts_columns_without_exact_dependence(data):
    assert len(bn.Model(data).nodes) == data.shape[1]


def test_from_settings_opens_saved_model_with_sum():
    data = add_total(simulate_table())
    settings = bn.Model(data.assign(total=data["total"].to_numpy()[::-1])).settings()
    assert "total" in bn.Model.from_settings(data, settings).nodes
