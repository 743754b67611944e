"""Public data sets and other programs' reference results, optionally stored beside the checkout."""

from pathlib import Path

import pandas as pd
import pytest

import bnppl as bn

SHARED_DIRECTORY = Path(__file__).resolve().parents[2] / "shared"

# For each data set: the excluded columns, the count columns, and additional settings.
REFERENCE_SETTINGS = {
    "adg": (["farm"], ["wormCount"], {"ban": "~female|.", "max_parents": 4}),
    "asia": ([], [], {"max_parents": 4}),
    "fcv": (["Sex"], ["GroupSize"], {"max_parents": 4}),
    "pigs_vienna": (["batch"], [], {"max_parents": 3}),
    "ex2": ([], [f"p{i}" for i in range(1, 7)], {"max_parents": 2}),
    "var33": ([], [], {"max_parents": 3}),
}


def get_shared_path(relative_path):
    path = SHARED_DIRECTORY / relative_path
    if not path.exists():
        pytest.skip(f"needs ../shared/{relative_path}, which is not part of the project")
    return path


def read_shared_csv(relative_path, **options):
    return pd.read_csv(get_shared_path(relative_path), **options)


def load_reference_settings(name):
    """Return the data and the Model settings for which the reference values were computed."""
    data = read_shared_csv(f"data/{name}.csv")
    exclude, count_columns, settings = REFERENCE_SETTINGS[name]
    families = {
        column: "poisson" if column in count_columns else "gaussian"
        for column in data
        if column not in exclude and data[column].nunique() > 2
    }
    common = {"priors": "abn", "graph_prior": "uniform"}
    return data, {"families": families, "exclude": exclude} | common | settings


def load_reference_model(name, **changes):
    data, settings = load_reference_settings(name)
    return bn.Model(data, **settings | changes)


def load_reference_scores(name):
    frame = read_shared_csv(f"reference/{name}_scores.csv", keep_default_na=False)
    frame["parents"] = [tuple(names.split()) for names in frame["parents"]]
    return frame.rename(columns={"score": "log_evidence"})


def load_reference_table(name):
    return bn.ScoreTable.from_frame(load_reference_scores(name))


def load_reference_edges(name):
    return read_shared_csv(f"reference/{name}_edges.csv", index_col="parent")
