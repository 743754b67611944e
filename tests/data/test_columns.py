import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bnppl import InputError
from bnppl.data.columns import check_table, parse_column, parse_labels, to_categorical

NAN = np.nan


def parse_values(values, dtype=None):
    return parse_column("x", pd.Series(values, dtype=dtype))


@pytest.mark.parametrize("dtype", [None, object, "category"])
@pytest.mark.parametrize(
    ("no", "yes"),
    [
        (0, 1),
        ("0", "1"),
        (False, True),
        ("No", "yes"),
        ("false", "TRUE"),
        ("n", "Y"),
        ("neg", "Pos"),
        ("-", "+"),
        ("absent", "Present"),
        ("control", "case"),
        ("unexposed", "exposed"),
        ("not lame", "lame"),
        ("nein", "ja"),
    ],
)
def test_parse_column_orders_event_level_second(no, yes, dtype):
    column = to_categorical(parse_values([yes, no, None, yes], dtype))
    np.testing.assert_array_equal(column.values, [1, 0, NAN, 1])
    assert list(map(str, column.levels)) == [str(no), str(yes)]


def test_parse_column_merges_yes_and_no_spellings():
    column = parse_values(["Yes", "yes ", "Y", "1", "no.", "NO", "NO", "n/a", "Yes", ""])
    np.testing.assert_array_equal(column.values, [1, 1, 1, 1, 0, 0, 0, NAN, 1, NAN])
    assert column.levels == ("NO", "Yes")


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        (["None", "mild", "Mild ", "mild"], ("mild", "None")),
        (["AA", "Aa", "aa"], ("AA", "Aa", "aa")),
        (["caf\u00e9", "cafe\u0301", "tea"], ("caf\u00e9", "tea")),
        (["pen 10", "pen 2"], ("pen 2", "pen 10")),
        (["010", "002", "2"], ("002", "2", "010")),
        (["<5", "5-10", ">10"], ("5-10", "<5", ">10")),
        (["yes", "no", "unknown"], ("no", "unknown", "yes")),
    ],
)
def test_parse_column_normalizes_and_sorts_levels(values, levels):
    assert parse_values(values).levels == levels


def test_parse_column_preserves_categorical_order():
    grades = pd.CategoricalDtype(["low", "unused", "NA", "high"], ordered=True)
    column = parse_values(["high", "low", "NA"], grades)
    assert (column.levels, column.ordered) == (("low", "NA", "high"), True)
    assert parse_values([30, 10, 20], pd.CategoricalDtype([30, 20, 10])).levels == (30, 20, 10)
    assert parse_values(["yes", "no"], pd.CategoricalDtype(["yes", "no"])).levels == ("no", "yes")


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        *[([3, None, 25], dtype) for dtype in [float, object, "Int8", "uint8[pyarrow]"]],
        *[(["3", "n/a", " 25.0"], dtype) for dtype in [object, "str", "string"]],
        ([3, "NA", "25,0"], object),
        ([Decimal(3), pd.NA, Decimal(25)], object),
    ],
)
def test_parse_column_reads_numbers_of_any_dtype(values, dtype):
    column = parse_values(values, dtype)
    np.testing.assert_array_equal(column.values, [3, NAN, 25])
    assert column.levels == ()


@pytest.mark.parametrize(
    ("values", "dtype", "message"),
    [
        (["7", "<5", "12"], None, "numbers, and also '<5'"),
        (["<5"] * 20 + ["7", "12"], None, "'<5'"),
        (["0", "1", "0", "maybe", "unsure", "0", "later"], None, "'maybe'"),
        ([*map(str, range(20)), "<5"], "category", "'<5'"),
        ([f"{i} kg" for i in range(15)] * 9, None, "unit"),
        ([1.0, np.inf], None, "holds inf"),
        (["1", "-Inf"], None, "holds -inf"),
        (["1,234", "987"], None, "decimal="),
        (["EU", "NA"], None, "missing value or a level"),
        (["2020-01-31", "2020-02-01"], "datetime64[s]", r"dates.*exclude=\['x'\]"),
        ([datetime.date(2020, 1, 31)], None, "dates"),
        (["31/01/2020", "1 Feb 2020"], None, "dates"),
        ([f"pig{i}" for i in range(30)], None, r"identifiers.*exclude=\['x'\]"),
        ([f"pen{i}" for i in range(101)] * 3, None, "limit is 100"),
        ([[1], [2]], None, "lists"),
    ],
)
def test_parse_column_rejects_invalid_values(values, dtype, message):
    with pytest.raises(InputError, match=message):
        parse_values(values, dtype)


def test_parse_labels_accepts_strings_numbers_and_dates():
    assert len(parse_labels("g", pd.Series([f"farm {i}" for i in range(500)])).levels) == 500
    assert parse_labels("g", pd.Series([2**60 + 1, 2**60])).levels == (2**60, 2**60 + 1)
    column = parse_labels("g", pd.Series([10.0, None, 2.0]))
    np.testing.assert_array_equal(column.values, [1, NAN, 0])
    assert column.levels == (2, 10)
    dates = pd.Series(pd.to_datetime(["2021-03-01", "2020-12-01"]))
    assert parse_labels("g", dates).values.tolist() == [1, 0]
    assert parse_labels("g", pd.Series([1, "1", 1.0, "b"])).values.tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        ("pigs.csv", "bn.read"),
        (pd.DataFrame({"a": []}), "no rows"),
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), "the name '1'"),
        (pd.DataFrame({("a", "b"): [1]}), "MultiIndex"),
        (pd.DataFrame(np.zeros((1, 50_001))), "limit is 50,000"),
    ],
)
def test_check_table_rejects_invalid_tables(frame, message):
    with pytest.raises(InputError, match=message):
        check_table(frame)


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["duroc", "large white", "none"]),
            st.sampled_from([str, str.upper, str.title, " {} ".format]),
        ),
        min_size=1,
    )
)
def test_parse_column_is_invariant_to_spelling_and_row_order(cells):
    expected = parse_values([word for word, _ in cells])
    variants = [transform(word) for word, transform in cells]
    np.testing.assert_array_equal(parse_values(variants).values, expected.values)
    assert parse_values(variants[::-1]).levels == parse_values(variants).levels
