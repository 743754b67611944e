import numpy as np
import pandas as pd
import pytest
from statsmodels.miscmodels.ordinal_model import OrderedModel

import bnppl as bn
from bnppl.data.columns import Column
from bnppl.families.detection import detect_family

RNG = np.random.default_rng(0)
ROW_COUNT = 400
CASES = {
    "zeros and ones": (RNG.integers(0, 2, ROW_COUNT), "bernoulli"),
    "ones and twos": (RNG.integers(1, 3, ROW_COUNT), "bernoulli"),
    "categories": (RNG.choice(["a", "b", "c"], ROW_COUNT), "categorical"),
    "ordered categories": (pd.cut(RNG.normal(size=ROW_COUNT), 4, labels=list("wxyz")), "ordinal"),
    "rare counts": (RNG.poisson(0.4, ROW_COUNT), "negative_binomial"),
    "counts": (RNG.poisson(7, ROW_COUNT), "negative_binomial"),
    "counts with no observed zero": (
        np.repeat(range(1, 10), [4, 7, 11, 11, 9, 6, 4, 2, 1]),
        "negative_binomial",
    ),
    "overdispersed counts": (RNG.negative_binomial(0.3, 0.01, ROW_COUNT), "negative_binomial"),
    "days": (RNG.normal(190, 22, ROW_COUNT).round(), "gaussian"),
    "signed integers": (RNG.normal(0, 9, ROW_COUNT).round(), "gaussian"),
    "positive and symmetric": (RNG.normal(10, 2, ROW_COUNT), "gaussian"),
    "skewed": (RNG.lognormal(0, 0.5, ROW_COUNT), "lognormal"),
    "skewed cell counts": (RNG.lognormal(12, 1, ROW_COUNT).round(), "lognormal"),
    "skewed with a zero": (np.append(RNG.lognormal(0, 0.5, ROW_COUNT - 1), 0), "gaussian"),
    "uniform years of age": (np.resize(np.arange(18, 80), ROW_COUNT), "gaussian"),
    "uniform days of age": (np.resize(np.arange(150, 200), ROW_COUNT), "gaussian"),
    "days of gestation": (np.repeat(np.arange(112, 119), [5, 30, 90, 150, 90, 30, 5]), "gaussian"),
    "skin folds": (
        np.append(np.random.default_rng(2).normal(29, 9, 99).clip(8).round(), 7),
        "gaussian",
    ),
    "herd sizes with a low outlier": (
        np.append(np.random.default_rng(1).lognormal(4.5, 0.8, ROW_COUNT).round(), 4),
        "lognormal",
    ),
}
CASES |= {
    "ages of 65 to 79": (RNG.integers(65, 80, ROW_COUNT), "gaussian"),
    "years of education": (
        np.repeat([9, 12, 14, 16, 17, 18, 20], [7, 44, 154, 115, 89, 112, 80]),
        "gaussian",
    ),
    "calendar years": (RNG.integers(2010, 2023, ROW_COUNT), "gaussian"),
    "uniform grades": (np.repeat(range(5), [24, 21, 20, 17, 18]), "ordinal"),
    "peaked grades": (np.repeat(range(5), [5, 22, 31, 17, 5]), "ordinal"),
    "decaying grades": (np.repeat(range(5), [1186, 165, 169, 52, 20]), "ordinal"),
    "a Likert item": (RNG.integers(1, 8, ROW_COUNT), "ordinal"),
    "top-coded counts": (RNG.choice(["0", "1", "2", "3+"], ROW_COUNT), "ordinal"),
    "20 ordered categories": (pd.qcut(RNG.normal(size=ROW_COUNT), 20), "ordinal"),
}


def simulate_level_effects(level_count, is_ordered, seed, first_code=1, row_count=600):
    """Return integers `y`, and two columns whose means depend on them."""
    rng = np.random.default_rng(seed)
    levels = rng.integers(level_count, size=row_count)
    trend = np.linspace(-1, 1, level_count)
    effects = [trend, np.exp(trend)] if is_ordered else rng.normal(size=(2, level_count))
    weight, gain = np.array(effects)[:, levels] + rng.normal(size=(2, row_count))
    return pd.DataFrame({"y": levels + first_code, "weight": weight, "gain": gain})


def apply_hint(data, error, **settings):
    line = ",".join(line for line in str(error).splitlines() if line.startswith("    "))
    return bn.Model(data, **settings | eval(f"dict({line})"))


@pytest.mark.parametrize("case", CASES)
def test_model_detects_family_from_values(case):
    values, family = CASES[case]
    assert bn.Model(pd.DataFrame({"y": values})).families["y"].name == family


@pytest.mark.parametrize("first_code", [0, 1, 101])
@pytest.mark.parametrize(
    ("level_count", "is_ordered", "expected"),
    [
        (4, True, "ordinal"),
        (6, False, "categorical"),
        (30, True, "gaussian"),
        (30, False, "categorical"),
    ],
)
def test_model_detects_order_from_other_columns(level_count, is_ordered, expected, first_code):
    tables = [simulate_level_effects(level_count, is_ordered, i, first_code) for i in range(20)]
    assert sum(bn.describe(table).columns.loc["y", "family"] == expected for table in tables) >= 18


def test_model_detects_family_regardless_of_other_families_and_order():
    data = simulate_level_effects(6, False, 0)
    model = bn.Model(data.iloc[::-1, ::-1], {"weight": "student_t", "gain": "student_t"})
    assert model.families["y"].name == "categorical"


def test_describe_suggests_group_for_many_detected_codes():
    (warning,) = bn.describe(simulate_level_effects(30, False, 0)).warnings
    assert "group='y'" in warning


@pytest.mark.parametrize(
    "data",
    [
        simulate_level_effects(80, False, 0),
        pd.DataFrame({"y": np.arange(400) // 4 + 1, "weight": RNG.normal(size=400)}),
        simulate_level_effects(30, True, 0).assign(treated=lambda table: table["y"] > 15),
    ],
    ids=["cluster effects", "equal sizes", "numbered by treatment"],
)
def test_model_suggests_group_for_repeated_identifier(data):
    with pytest.raises(bn.InputError, match="identifiers") as error:
        bn.Model(data)
    assert apply_hint(data, error.value).settings()["group"] == ["y"]
    assert bn.describe(data).problems == (str(error.value),)
    for family in ("gaussian", "negative_binomial", "ordinal"):
        assert bn.Model(data, {"y": family}).families["y"].name == family


def test_model_suggests_group_for_too_many_labels():
    data = pd.DataFrame({"y": [f"s{i}" for i in range(51)] * 4, "weight": RNG.normal(size=204)})
    with pytest.raises(bn.InputError, match="51 values") as error:
        bn.Model(data)
    assert apply_hint(data, error.value).settings()["group"] == ["y"]


def test_model_adds_identifier_to_existing_group():
    rows = np.arange(400)
    data = bn.example().assign(cow_id=rows // 2, batch=rows % 7 + 1)
    with pytest.raises(bn.InputError) as error:
        bn.Model(data, group="farm")
    model = apply_hint(data, error.value, group="farm")
    assert model.settings()["group"] == ["farm", "cow_id"]
    assert "batch" not in model.nodes


@pytest.mark.parametrize("score", ["laplace", "bic-cg"])
@pytest.mark.parametrize("name", ["Farm", "herd_no", "sire_id", "cowID", "Subject"])
def test_model_rejects_integers_with_identifier_name(name, score):
    values = np.repeat(np.random.default_rng(0).integers(10**5, 10**6, 20), 10)
    data = pd.DataFrame({name: values, "weight": RNG.normal(size=200)})
    assert "herd_size" in bn.Model(data.rename(columns={name: "herd_size"})).nodes
    with pytest.raises(bn.InputError, match=f"{name}.*identifiers") as error:
        bn.Model(data, score=score)
    assert apply_hint(data, error.value, score=score).nodes == ["weight"]
    assert bn.Model(data, {name: "categorical"}, score=score).families[name].is_nominal


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *[(name, "ordinal") for name in ("lesion_score", "Grade", "stage2")],
        *[(name, "categorical") for name in ("breed", "state_code", "Region")],
        ("calves", "negative_binomial"),
    ],
)
def test_model_detects_family_of_count_like_values_from_name(name, expected):
    values = np.repeat(range(5), [50, 27, 14, 7, 2])
    assert bn.Model(pd.DataFrame({name: values})).families[name].name == expected


def test_detect_family_recognizes_small_count_samples():
    rng = np.random.default_rng(0)
    means = rng.uniform(0.5, 3, 500) * rng.gamma(5, 1 / 5, (100, 500))
    columns = [Column("y", 1.0 * counts) for counts in rng.poisson(means).T]
    assert sum(detect_family(column).name != "negative_binomial" for column in columns) <= 5


def test_fit_recovers_odds_ratio_of_many_ordered_levels():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    data = pd.DataFrame({"x": x, "y": pd.qcut(x + rng.logistic(size=1000), 40, labels=False)})
    model = bn.Model(data.astype({"y": pd.CategoricalDtype(ordered=True)}))
    fitted = bn.fit(model, [("x", "y")], "laplace", random_seed=1, progressbar=False)
    expected = OrderedModel(data["y"], data[["x"]], distr="logit").fit(method="bfgs", disp=False)
    estimate = np.log(bn.effects(fitted)["estimate"].iloc[0])
    assert estimate == pytest.approx(expected.params["x"], abs=0.06)


@pytest.mark.parametrize(
    ("name", "values"),
    [("pig", RNG.permutation(ROW_COUNT)), ("animal_id", RNG.choice(10**9, ROW_COUNT))],
)
def test_model_rejects_identifier_columns(name, values):
    with pytest.raises(bn.InputError, match=f"{name}.*identifier.*exclude"):
        bn.Model(pd.DataFrame({name: values}))
