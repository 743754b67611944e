import html
import json
import re

import numpy as np
import pandas as pd
import pytest

import bnppl as bn
from bnppl.cli import main
from bnppl.reporting import links
from bnppl.results.layout import build_result
from bnppl.utils.intervals import format_interval
from tests.linear_model import FIXED_LINEAR
from tests.results.factories import make_random_draws


@pytest.fixture
def render_text(tmp_path):
    """Return a function that writes a report and returns its visible text."""

    def render_text(idata, **options):
        page = bn.report(idata, tmp_path / "page.html", **options).read_text("utf-8")
        body = re.sub(r"<(style|script)>.*?</\1>|<[^>]*>", " ", page, flags=re.DOTALL)
        return " ".join(html.unescape(body).split())

    return render_text


def test_report_matches_edge_summary_and_effects(render_text, dag_posterior, pigs):
    text, edges, effects = (
        render_text(dag_posterior),
        bn.edge_summary(dag_posterior),
        bn.effects(dag_posterior),
    )
    for parent, child in bn.consensus(dag_posterior).edges:
        link, directed = edges.loc[(parent, child), ["link_probability", "probability"]]
        assert re.search(rf"{parent} {child} (yes vs no )?{link:.2f} {directed:.2f} ", text)
    for row in ("cough", "pneumonia"), ("pneumonia", "cough"), ("gain", "breed[Pietrain]"):
        assert format_interval(*effects.loc[row, ["estimate", "lower", "upper"]]) in text
    assert f"Duroc: {(pigs['breed'] == 'Duroc').sum()} (" in text
    assert (
        "age Gaussian {:g} ({:g} to {:g})".format(*pigs["age"].quantile([0.5, 0.25, 0.75])) in text
    )
    assert "We drew 2,000 graphs" in text
    assert f"numpy {np.__version__}" in text


def test_report_counts_groups_and_omits_group_labels(render_text, pigs):
    model = bn.Model(pigs, group="farm", tiers=[["breed"]], ban="~age|cough", max_parents=1)
    text = render_text(bn.sample(model, 50, random_seed=1))
    for phrase in (
        "farm (20 groups)",
        "edges hold within groups",
        "banned cough → age",
        "breed; then the rest",
    ):
        assert phrase in text
    assert "F01" not in text


def test_report_describes_terms_orientation_and_learned_priors(render_text, pigs):
    model = bn.Model(pigs, exclude="farm", max_parents=1)
    learned = model.spec.network_score.learned
    phrases = ["normal scores", "Markov-equivalent", f"Bayes) as {learned.slope:.2g}."]
    phrases.append(f"from the data as {learned.density:.2g}.")
    assert f"slope scale {learned.slope:.2g}, link density {learned.density:.2g}" in str(model)
    text, plain_text = (
        render_text(bn.sample(m, 50, random_seed=1)) for m in (model, model.replace(**FIXED_LINEAR))
    )
    assert [phrase for phrase in phrases if phrase not in text or phrase in plain_text] == []


@pytest.mark.parametrize(
    ("settings", "name", "phrase"),
    [({}, "auto", "beta-binomial"), (FIXED_LINEAR, "size", "the same total weight")],
)
def test_report_names_graph_prior_of_time_series(render_text, pigs, settings, name, phrase):
    series = pigs[["age", "gain"]].assign(week=range(len(pigs)))
    model = bn.dynamic.Model(series, time="week", **settings)
    assert f"graph prior: {name}" in str(model)
    assert ("density" in str(model)) == (name == "auto")
    assert phrase in render_text(bn.sample(model, 50, random_seed=1))


def test_report_shows_convergence_warning_first(render_text, pigs):
    with pytest.warns(bn.ConvergenceWarning):
        idata = bn.sample(bn.Model(pigs, exclude="farm"), 10, method="mcmc", random_seed=1)
    text = render_text(idata)
    assert text.index("Do not rely") < text.index("How to read")
    assert "too few to judge" in text
    assert "did not pass its convergence checks" in text


def test_report_truncates_effects_of_many_levels(render_text):
    text = render_text(bn.sample(bn.Model(bn.example()[["farm", "age"]], ban="~farm|."), 20))
    assert "Choose this row for 16 more." in text
    assert "farm, F20 vs F01" in text


def test_report_labels_bootstrap_proportions_as_support(render_text, pigs):
    text = render_text(bn.bootstrap(bn.Model(pigs, exclude="farm"), replicates=20, random_seed=1))
    assert "Link support" in text
    assert "20 data sets simulated" in text
    assert "Link probability" not in text


def test_report_omits_probabilities_for_fit(render_text, pigs):
    fitted = bn.fit(bn.Model(pigs, exclude="farm"), [("pneumonia", "cough")], "laplace")
    text = render_text(fitted)
    assert format_interval(*bn.effects(fitted).iloc[0][["estimate", "lower", "upper"]]) in text
    assert "probability" not in text
    with pytest.raises(bn.InputError, match="one DAG"):
        render_text(fitted, threshold=0.3)


def test_report_omits_effects_for_score_table(render_text, pigs):
    table = bn.Model(pigs, exclude="farm").score_table()
    assert "no effects in this report. This result came from a bare" in render_text(
        bn.sample(table, 50)
    )


def test_report_names_conjugate_score(render_text, pigs):
    model = bn.Model(pigs[["breed", "pneumonia", "cough"]], score=bn.BDeu(iss=10))
    text = render_text(bn.sample(model, 50, random_seed=1))
    assert "bdeu score (iss = 10.0)" in text
    assert "as a Bayesian network" in text
    assert "refitted as an additive regression" in text


def test_report_counts_missing_values(render_text, pigs):
    incomplete = pigs[["pneumonia", "cough"]].assign(cough=pigs["cough"].mask(pigs.index < 7))
    text = render_text(bn.sample(bn.Model(incomplete), 200, random_seed=1))
    assert "We imputed 7 missing values" in text
    assert "odds ratio" in text
    assert "excluded 7 further rows" in render_text(
        bn.sample(bn.Model(incomplete, missing="drop"), 50)
    )


def test_report_shows_lags(render_text):
    rng = np.random.default_rng(1)
    x = rng.normal(size=120)
    data = pd.DataFrame({"pig": np.arange(120) // 20, "day": np.arange(120) % 20, "x": x})
    data["y"] = np.roll(x, 1) + rng.normal(0, 0.3, 120)
    text = render_text(
        bn.sample(bn.dynamic.Model(data, time="day", subject="pig"), 50, random_seed=1)
    )
    assert re.search(r"x\[t-1\] y 1.00 1.00 (1.00 )?clear difference", text)
    assert "up to 1 step back" in text


def test_report_omits_effects_for_unavailable_family(render_text, dag_posterior):
    idata, metadata = dag_posterior.copy(), json.loads(dag_posterior.attrs["bnppl"])
    metadata["settings"]["families"]["cough"] = "probit"
    idata.attrs["bnppl"] = json.dumps(metadata)
    text = render_text(idata)
    assert "no effects in this report. Node 'cough' used the custom family 'probit'" in text
    assert "cough probit no: 256 (64%)" in text


def test_report_accepts_graph_without_links(render_text, pigs):
    model = bn.Model(pigs, exclude="farm", max_parents=0)
    assert "No link has probability above 0.05" in render_text(bn.sample(model, 50))


@pytest.mark.parametrize("threshold", [0, 0.3, 0.5, 0.9])
def test_build_link_graph_includes_all_links_above_cutoff(threshold):
    idata = build_result(make_random_draws(30, candidate_count=12), None)
    graph, cutoff = links.build_link_graph(idata, threshold)
    edges = bn.edge_summary(idata)["link_probability"].round(9)
    assert cutoff <= threshold
    assert set(map(frozenset, graph.edges)) == set(map(frozenset, edges[edges > cutoff].index))


def test_report_keeps_table_when_network_is_too_large(render_text):
    text = render_text(build_result(make_random_draws(1001, draw_count=5, candidate_count=2), None))
    assert "too large to draw" in text
    assert "x999 x1000" in text


@pytest.mark.parametrize(
    ("name", "message"), [("pigs.csv", "ending in .html"), ("absent/page.html", "does not exist")]
)
def test_report_rejects_invalid_path_without_writing(dag_posterior, tmp_path, name, message):
    (tmp_path / "pigs.csv").write_text("original")
    with pytest.raises(bn.InputError, match=message):
        bn.report(dag_posterior, tmp_path / name)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["original"]


def test_report_command_requires_overwrite_flag(dag_posterior, tmp_path, monkeypatch):
    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(["report", "pigs.nc", *arguments])
        return exit_info.value.code

    monkeypatch.chdir(tmp_path)
    bn.save(dag_posterior, "pigs.nc")
    assert (run_command("--title", "First"), run_command("--title", "Second")) == (0, 2)
    assert "<h1>First</h1>" in (tmp_path / "report.html").read_text("utf-8")
    assert run_command("--overwrite", "--threshold", "0.8") == 0
    assert 'value="0.8"' in (tmp_path / "report.html").read_text("utf-8")
