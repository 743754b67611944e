"""Synthetic data from a DAG with specified coefficients, for study planning and method tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from bnppl.data.columns import Column
from bnppl.data.groups import Grouping
from bnppl.data.limits import check_size
from bnppl.families.family import Family, GlmFamily
from bnppl.families.priors import GammaPrior, Priors
from bnppl.families.registry import find_family
from bnppl.graphs.validation import check_dag
from bnppl.nodes.design_matrix import TRANSFORMS, Design, apply_transform, build_design
from bnppl.nodes.draws import NodeDraws
from bnppl.nodes.model_data import ModelData, Variable
from bnppl.nodes.node_model import NodeModel
from bnppl.nodes.registry import get_node_model
from bnppl.posterior.ancestral_sampling import Values, build_simulation_rows, simulate_nodes
from bnppl.utils.errors import InputError
from bnppl.utils.random import create_rng
from bnppl.utils.typing import Floats, Ints, Seed
from bnppl.utils.validation import check_count, check_names

_RANDOM_SLOPE_RANGE = (0.5, 1.0)  # per standard deviation of the parent
_DEFAULT_TRIALS = 10


@dataclass(frozen=True, slots=True)
class _NodeSpec:
    name: str
    family: GlmFamily
    levels: tuple[Any, ...]
    transform: str
    parameters: Mapping[str, Floats]

    @property
    def predictor_count(self) -> int:
        return len(self.levels) - 1 if self.family.is_nominal else 1


def generate(
    dag: nx.DiGraph[str],
    rows: int = 500,
    families: Mapping[str, str | Family] | None = None,
    *,
    coefficients: Mapping[tuple[str, str], Any] | None = None,
    intercepts: Mapping[str, Any] | None = None,
    parameters: Mapping[str, Mapping[str, Any]] | None = None,
    levels: Mapping[str, int | Sequence[Any]] | None = None,
    transforms: Mapping[str, str] | None = None,
    groups: int | None = None,
    group_sd: float | Mapping[str, float] | None = None,
    random_seed: Seed = None,
) -> pd.DataFrame:
    """Simulate a table in which each column is a regression on its parents.

    Parameters
    ----------
    dag : DiGraph
    rows : int
    families : dict, optional
        `{node: name or Family}`. Other nodes use their `family` attribute in the graph, or else are
        Gaussian.
    coefficients : dict, optional
        `{(parent, child): slope}`, on the scale of the child's link, per unit of the transformed
        parent. If one node is categorical, pass one for each level but the first; if both are, a
        matrix with the parent's levels in rows. Unspecified slopes are drawn at random.
    intercepts : dict, optional
        By default 0, minus the mean effect of the slopes that were drawn at random.
    parameters : dict, optional
        `{node: {name: value}}` for auxiliary parameters, such as `sigma`, `dispersion` or `trials`.
    levels : dict, optional
        `{node: labels, or level count}` for categorical and ordinal nodes. By default, three.
    transforms : dict, optional
        As in `Model`: by default a count enters as log(1 + x), and a lognormal node as its log.
    groups : int, optional
        The number of equal-sized groups, which are named in a first column `farm`.
    group_sd : float or dict, optional
        The random-effect standard deviation, for all nodes or by node. By default 0.5.

    Returns
    -------
    DataFrame
        Its `attrs` hold the `coefficients` and `intercepts` that were used.

    Examples
    --------
    >>> dag = nx.DiGraph([("dose", "sick")])
    >>> slopes = {("dose", "sick"): 1.5}
    >>> data = generate(dag, 200, {"sick": "bernoulli"}, coefficients=slopes, random_seed=1)
    >>> bool(data["dose"].corr(data["sick"]) > 0.3)
    True
    """
    check_dag(dag)
    if not dag:
        raise InputError("dag has no nodes. Add a node for each column.")
    check_size(rows := check_count(rows, name="rows"), len(dag))
    arguments = {
        "families": families,
        "intercepts": intercepts,
        "parameters": parameters,
        "levels": levels,
        "transforms": transforms,
    }
    settings = {
        where: _check_node_mapping(setting, dag, where) for where, setting in arguments.items()
    }
    slopes, intercept_values = dict(coefficients or {}), dict(settings["intercepts"])
    for edge in slopes.keys() - set(dag.edges):
        raise InputError(f"coefficients has {edge!r}, which is not a (parent, child) of the DAG.")
    nodes = {name: _build_node_spec(name, dag, settings) for name in dag}
    group_codes, group_sds = _assign_groups(dag, rows, groups, group_sd)
    rng = create_rng(random_seed)
    design, indices = _build_design(nodes, group_codes), {name: i for i, name in enumerate(nodes)}
    simulation_rows = build_simulation_rows(design.model_data, new_groups=True)
    values: Values = {}
    # Each node is sampled before the next one's slopes, which are scaled to its parents' values.
    for name in nx.lexicographical_topological_sort(dag, key=str):
        node, parents = nodes[name], sorted(dag.predecessors(name), key=str)
        blocks, centre = [np.empty((0, node.predictor_count))], np.zeros(node.predictor_count)
        for parent in parents:
            terms = _build_terms(nodes[parent], values[indices[parent]][0])
            shape = (terms.shape[1], node.predictor_count)
            if (parent, name) in slopes:
                slope = _coerce_array(
                    slopes[parent, name], shape, f"coefficients[{(parent, name)!r}]"
                )
            else:
                slope = rng.uniform(*_RANDOM_SLOPE_RANGE, shape) * rng.choice([-1, 1], shape)
                term_scale = np.sqrt(terms.var(axis=0).sum() * len(parents)) or 1.0
                slopes[parent, name] = (slope := slope / term_scale).squeeze().tolist()
                centre += terms.mean(axis=0) @ slope
            blocks.append(slope)
        intercept = intercept_values.setdefault(name, (0 - centre).squeeze().tolist())
        intercept = _coerce_array(intercept, (node.predictor_count,), f"intercepts[{name!r}]")
        draws = _build_node_draws(
            get_node_model(design, indices[name]),
            tuple(indices[parent] for parent in parents),
            {**node.parameters, "intercept": intercept, "slopes": np.vstack(blocks)},
            group_sds.get(name, 0.0),
        )
        values = simulate_nodes(design, [draws], simulation_rows, values, rng)
        if not np.isfinite(values[draws.child]).all():
            raise InputError(f"The values of {name!r} overflow. Use smaller coefficients.")
    table = _build_table(nodes, {name: values[index][0] for name, index in indices.items()})
    if groups is not None:
        table.insert(0, "farm", np.array([f"F{code + 1}" for code in range(groups)])[group_codes])
    table.attrs = {"coefficients": slopes, "intercepts": intercept_values}
    return table


def _check_node_mapping(setting: object, dag: nx.DiGraph[str], where: str) -> Mapping[str, Any]:
    if not isinstance(setting := {} if setting is None else setting, Mapping):
        raise InputError(f"{where} is {setting!r}. Pass a dict with nodes as its keys.")
    check_names(setting, list(dag), where=where, kind="node")
    return setting


def _build_node_spec(
    name: str, dag: nx.DiGraph[str], settings: Mapping[str, Mapping[str, Any]]
) -> _NodeSpec:
    check_names([name], [str(name)], where="the DAG, whose nodes must be strings,", kind="node")
    family_spec = settings["families"].get(name, dag.nodes[name].get("family", "gaussian"))
    family = family_spec if isinstance(family_spec, Family) else find_family(name, family_spec)
    if not isinstance(family, GlmFamily):
        raise InputError(
            f"The {family.name} family of {name!r} cannot draw values without a fit. "
            "Choose a built-in family, or use bn.simulate."
        )
    labels = _resolve_levels(name, family, settings["levels"].get(name))
    transform = settings["transforms"].get(name, family.transform)
    options = TRANSFORMS[:1] if labels else TRANSFORMS
    check_names([transform], options, where=f"transforms[{name!r}]", kind="transform")
    parameters = _resolve_parameters(
        name, family, len(labels), settings["parameters"].get(name, {})
    )
    return _NodeSpec(name, family, labels, transform, parameters)


def _resolve_levels(
    name: str, family: GlmFamily, requested: int | Sequence[Any] | None
) -> tuple[Any, ...]:
    if requested is None:
        requested = min(family.max_levels, 3)
    if isinstance(requested, int):
        requested = (
            range(2)
            if requested == 2 == family.max_levels
            else [f"L{n + 1}" for n in range(requested)]
        )
    labels = tuple(dict.fromkeys(requested))
    if (labels or family.max_levels) and not 2 <= len(labels) <= family.max_levels:
        raise InputError(
            f"levels gives {name!r} {len(labels)} labels, but the {family.name} family supports "
            f"{family.support}. Change levels or families."
        )
    return labels


def _resolve_parameters(
    name: str, family: GlmFamily, level_count: int, overrides: Mapping[str, Any]
) -> dict[str, Floats]:
    """A positive parameter defaults to 1 if it has units, else to half its prior mean."""
    defaults: dict[str, Floats] = {}
    positive = {"trials", "censored"}
    for key, auxiliary in family.parameters.items():
        if isinstance(prior := auxiliary.prior(Priors()), GammaPrior):
            positive.add(key)
            value = (
                1.0
                if auxiliary.has_response_units
                else (prior.shape / prior.rate / 2) ** (1 / prior.power)
            )
        else:
            value = auxiliary.initial_value
        defaults[key] = np.full(
            (level_count - 2,) if auxiliary.is_per_interior_level else (), value
        )
    if family.auxiliary_kind == "trials":
        defaults["trials"] = np.array(float(_DEFAULT_TRIALS))
    if family.auxiliary_kind == "censored":
        defaults["censored"] = np.array(np.inf)
    check_names(overrides, defaults, where=f"parameters[{name!r}]", kind="parameter")
    for key, value in overrides.items():
        where = f"parameters[{name!r}][{key!r}]"
        defaults[key] = _coerce_array(value, defaults[key].shape, where)
        if key == "trials":
            check_count(value, name=where)
        if key in positive and (defaults[key] <= 0).any():
            raise InputError(f"{where} is {value!r}. Pass a number above 0.")
    return defaults


def _assign_groups(
    dag: nx.DiGraph[str],
    row_count: int,
    group_count: int | None,
    group_sd: float | Mapping[str, float] | None,
) -> tuple[np.ndarray, dict[str, float]]:
    if group_count is None:
        if group_sd is not None:
            raise InputError("group_sd has no effect without groups. Set groups, or omit group_sd.")
        return np.zeros(row_count, dtype=np.int64), {}
    if check_count(group_count, name="groups", minimum=2) > row_count:
        raise InputError(
            f"groups is {group_count}, but there are only {row_count} rows. Reduce groups."
        )
    if "farm" in dag:
        raise InputError("Node 'farm' has the same name as the group column. Rename the node.")
    if not isinstance(group_sd, Mapping):
        group_sd = dict.fromkeys(dag, 0.5 if group_sd is None else group_sd)
    group_sds = {
        name: float(_coerce_array(value, (), "group_sd"))
        for name, value in _check_node_mapping(group_sd, dag, "group_sd").items()
    }
    if min(group_sds.values(), default=0) < 0:
        raise InputError(f"group_sd contains {min(group_sds.values())}. Pass non-negative numbers.")
    return np.arange(row_count) * group_count // row_count, group_sds


def _coerce_array(value: Any, shape: tuple[int, ...], where: str) -> Floats:
    try:
        numbers = np.array(value, dtype=np.float64)
    except TypeError, ValueError:
        numbers = np.array(np.nan)
    expected_shape = tuple(size for size in shape if size != 1)
    if numbers.squeeze().shape != expected_shape or not np.isfinite(numbers).all():
        expected = (
            f"{' by '.join(map(str, expected_shape))} numbers" if expected_shape else "one number"
        )
        raise InputError(f"{where} is {value!r}. Pass {expected}.")
    return numbers.reshape(shape)


def _build_terms(node: _NodeSpec, values: Floats) -> Floats:
    if node.levels:
        return np.eye(len(node.levels))[values.astype(np.int64), 1:]
    with np.errstate(divide="ignore", invalid="ignore"):
        terms: Floats = apply_transform(values / node.parameters.get("trials", 1), node.transform)
    if not np.isfinite(terms).all():
        raise InputError(
            f"Node {node.name!r} drew {values[np.isfinite(terms).argmin()]:.3g}, which has no "
            f"{node.transform}. Choose another transform."
        )
    return terms[:, None]


def _build_design(nodes: Mapping[str, _NodeSpec], group_codes: Ints) -> Design:
    """Build an unstandardized design with one grouping, and placeholders for the values."""
    ones, variables = np.ones(len(group_codes)), []
    for name, node in nodes.items():
        column, kind = Column(name, ones, node.levels), node.family.auxiliary_kind
        variable = Variable(column, node.family, node.transform, grouping_indices=(0,))
        if kind and kind in node.parameters:
            variable = replace(variable, auxiliary_column=ones * node.parameters[kind])
        variables.append(variable)
    grouping = Grouping("farm", group_codes, tuple(range(group_codes[-1] + 1)))
    priors = Priors(autoscale=False)
    return build_design(ModelData(tuple(variables), len(variables), (grouping,), priors))


def _build_node_draws(
    node_model: NodeModel,
    parents: tuple[int, ...],
    parameters: Mapping[str, Floats],
    group_sd: float,
) -> NodeDraws:
    """Convert `parameters`, named as in a fit, to a single draw."""
    draws = node_model.from_named_parameters(
        parents, lambda name, *shape: parameters[name].reshape(1, *shape)
    )
    return replace(draws, group_sds=np.array([[group_sd]]))


def _build_table(nodes: Mapping[str, _NodeSpec], values: Mapping[str, Floats]) -> pd.DataFrame:
    columns: dict[str, Any] = {}
    for name, node in nodes.items():
        column: Any = (
            values[name].astype(np.int64) if not (values[name] % 1).any() else values[name]
        )
        if node.levels and node.levels != (0, 1):
            is_ordered = len(node.levels) > 2 and not node.family.is_nominal
            columns[name] = pd.Categorical.from_codes(column, pd.Index(node.levels), is_ordered)
        else:
            columns[name] = values[name] if node.family.standardize_response else column
    return pd.DataFrame(columns)
