import numpy as np
import pandas as pd
import pytest

import bnppl as bn


def simulate_farms(seed, slope, correlation, farm_count=130, size=3):
    rng = np.random.default_rng(seed)
    farm = np.repeat(np.arange(farm_count), size)
    effects = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], farm_count)
    x, y = (effects[farm] + rng.normal(size=(len(farm), 2))).T
    return pd.DataFrame({"farm": farm, "x": x, "y": y + slope * x})


def summarize(data):
    model = bn.Model(data, group="farm")
    return bn.edge_summary(bn.sample(model, random_seed=1, progressbar=False))


@pytest.mark.parametrize(
    ("slope", "correlation", "is_associated"),
    [(0, 0.8, True), (0, 0, False), (0.8, 0, False), (0.5, -0.8, True)],
)
def test_sample_reports_correlated_farm_effects_apart(slope, correlation, is_associated):
    summaries = [summarize(simulate_farms(seed, slope, correlation)) for seed in range(6)]
    values = [summary["between_group"]["x", "y"] for summary in summaries]
    assert values == [summary["between_group"]["y", "x"] for summary in summaries]
    assert np.median(values) > 0.95 if is_associated else np.median(values) < 0.2
    assert sum((value > 0.5) == is_associated for value in values) >= 5
    links = [summary["link_probability"]["x", "y"] for summary in summaries]
    assert (np.median(links) > 0.5) == bool(slope)


def test_sample_reports_between_group_with_missing_binary_and_farm_level_columns():
    data, rng = simulate_farms(0, 0, 0.9, size=6), np.random.default_rng(1)
    data = data.assign(
        x=data["x"].mask(rng.random(len(data)) < 0.1),
        y=data["y"] > 0,
        z=rng.normal(size=len(data)),
        area=rng.normal(size=130)[data["farm"]],
    )
    between = summarize(data)["between_group"]
    assert between["x", "y"] > 0.9
    assert between["x", "z"] < 0.5
    assert between["area"].isna().all()
