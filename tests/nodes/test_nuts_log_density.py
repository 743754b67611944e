"""The NUTS target density equals that of the node's PyMC submodel."""

import numpy as np
import pytest

from bnppl.nodes.pymc_model import add_node
from bnppl.nodes.registry import get_node_model
from tests.linear_model import build_linear_model
from tests.posterior import datasets

STEP = 1e-6


def compute_value_and_gradient(target, point):
    next_state = np.empty((3, len(point)))
    value, _ = target.leapfrog(np.array([point, 0 * point, 0 * point]), 0.0, next_state)
    return value, next_state[2]


def flatten_free_values(node):
    """Return the submodel's free variables, in its order, with dims (draw, value)."""
    parts = [node.coefficients]
    for slot, effects in enumerate(node.random_effects):
        parts += [np.log(node.group_sds[:, slot]), effects / node.group_sds[:, slot, None, None]]
    return np.hstack(
        [
            part.reshape(len(node.auxiliary_parameters), -1)
            for part in (*parts, node.auxiliary_parameters)
        ]
    )


def compile_pymc_log_density(design, child, parents):
    import pymc as pm

    with pm.Model() as model:
        add_node(design, child, parents)
    density = model.compile_logp(mode="FAST_COMPILE")
    shapes = {value.name: value.type.shape for value in model.value_vars}
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes.values()])

    def evaluate_log_density(values):
        parts = zip(shapes.items(), np.split(values, ends), strict=False)
        return density({name: part.reshape(shape) for (name, shape), part in parts})

    return evaluate_log_density


def check_against_pymc(model):
    child, parents = model.positions("y", ["b", "g"])
    target = get_node_model(model.design, child).build_nuts_target(parents)
    size = target.dimension
    density, differences = compile_pymc_log_density(model.design, child, parents), []
    for point in np.random.default_rng(0).normal(size=(3, size)):
        points = point + STEP * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
        value, gradient = compute_value_and_gradient(target, point)
        above, below = np.reshape(
            [compute_value_and_gradient(target, p)[0] for p in points[1:]], (2, -1)
        )
        assert gradient == pytest.approx((above - below) / (2 * STEP), abs=1e-4)
        values = flatten_free_values(target.to_draws(points))
        log_jacobian = np.linalg.slogdet(np.subtract(*np.split(values[1:], 2)))[1]
        differences.append(density(values[0]) + log_jacobian - value)
    assert np.ptp(differences) < 1e-4


@pytest.mark.parametrize(
    ("family", "groups"),
    [
        ("categorical", ["farm", "pen"]),
        ("gaussian", ["farm", "week"]),
        ("weibull", "farm"),
        ("poisson", None),
    ],
)
def test_nuts_log_density_matches_pymc(family, groups):
    data, settings, _ = datasets.simulate_regression_data(family, row_count=48)
    rows = np.arange(48)
    labels = {"farm": rows // 12, "pen": rows // 6, "week": rows % 5}
    data = data.assign(**{name: codes for name, codes in labels.items() if name in str(groups)})
    check_against_pymc(build_linear_model(data, group=groups, **settings))


def test_nuts_log_density_weights_merged_rows_and_excludes_intervened_rows():
    data, settings, _ = datasets.simulate_regression_data("bernoulli", row_count=200)
    data = data.drop(columns="x").assign(set=["none"] * 150 + ["y"] * 50, farm=np.arange(200) // 50)
    check_against_pymc(build_linear_model(data, group="farm", interventions="set", **settings))
