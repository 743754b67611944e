import json
from dataclasses import replace

import numpy as np
import pytest

from bnppl.graphs.parent_sets import pad_sets
from bnppl.scores.local import build_table
from bnppl.structure.on_demand import growth, sample_on_demand
from bnppl.structure.on_demand.masses import build_pilot, estimate_set_masses, mark_non_descendants
from bnppl.structure.sampling import exact_arc_probabilities
from bnppl.utils.errors import InputError
from tests.structure.simulated import (
    build_local_scores,
    compute_edge_frequencies,
    simulate_gaussian_network,
)


@pytest.mark.parametrize(("row_count", "prior"), [(300, "size"), (100, "uniform"), (3000, "size")])
def test_sample_on_demand_matches_exact_edge_probabilities(row_count, prior):
    scores = build_local_scores(
        simulate_gaussian_network(13, row_count, seed=row_count)[0], "bge", prior, max_parents=7
    )
    table = build_table(scores)
    exact, dags = exact_arc_probabilities(table), sample_on_demand(scores, random_seed=0)
    estimated, unlikely = compute_edge_frequencies(dags), exact < 0.02
    assert dags.run["converged"]
    assert dags.run["parent_sets"] < len(table) / 2
    assert np.abs(estimated - exact).max() < 0.015
    assert estimated[unlikely].sum() == pytest.approx(exact[unlikely].sum(), rel=0.1)
    json.dumps(dags.run)


def test_sample_on_demand_reports_diffuse_posterior_as_not_converged(monkeypatch):
    monkeypatch.setattr(growth, "_MAX_SETS", 1000)
    scores = build_local_scores(
        simulate_gaussian_network(16, 30)[0], "aic-g", "uniform", max_parents=7
    )
    run = sample_on_demand(scores, 500, random_seed=0).run
    assert not run["converged"]
    assert "spread over more parent sets" in run["message"]


def test_sample_on_demand_is_constrained_reproducible_and_scores_sets_once():
    data, edges = simulate_gaussian_network(12, 100, seed=1)
    limits = dict.fromkeys(data, 3) | {edges[0][0]: 0}
    scores, requested = (
        build_local_scores(data, ban=edges[2:6], retain=edges[:2], max_parents=limits),
        [],
    )

    def record_scores(child, sets):
        requested.extend((child, *row[row >= 0]) for row in sets)
        return scores.log_evidence(child, sets)

    dags = sample_on_demand(
        replace(scores, log_evidence=record_scores), 200, chains=2, random_seed=5
    )
    frequencies, constraints = compute_edge_frequencies(dags), scores.constraints
    assert dags.lp.shape == (2, 200)
    assert (frequencies[constraints.required] == 1).all()
    assert not frequencies[~constraints.allowed].any()
    assert ((dags.parents >= 0).sum(axis=-1) <= constraints.max_parents).all()
    assert len(requested) == len(set(requested)) == dags.run["parent_sets"]
    repeated = sample_on_demand(scores, 200, chains=2, random_seed=5)
    np.testing.assert_array_equal(repeated.parents, dags.parents)


def test_estimate_set_masses_averages_conditional_probabilities():
    # Node 1 is a descendant of node 0 in the first DAG only, and dominates in the second.
    pilot = build_pilot([pad_sets([(), (3,), (), (0,)]), pad_sets([(), (), (), (0,)])])
    allowed = mark_non_descendants(pilot.parents, pilot.orders, 0)
    sets, weights = pad_sets([(), (2,), (1,), (3,)]), np.array([0, np.log(3), 5000, 9000])
    np.testing.assert_allclose(
        estimate_set_masses(sets, weights, allowed), [1 / 8, 3 / 8, 1 / 2, 0]
    )


def test_sample_on_demand_rejects_invalid_options_before_scoring():
    scores = replace(build_local_scores(simulate_gaussian_network(4, 30)[0]), log_evidence=None)
    for options in ({"draws": 0}, {"chains": 1.5}):
        with pytest.raises(InputError):
            sample_on_demand(scores, **options)
