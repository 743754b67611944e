"""Run one chain of PyMC's NUTS on a custom density, in process and without logging.

Only this module uses the internals of PyMC's step methods.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import pymc as pm
lazy from pymc.blocking import RaveledVars
lazy from pymc.step_methods.hmc.integration import State

from bnppl.families import pytensor_utils
from bnppl.nodes.nuts.target import Leapfrog
from bnppl.utils.typing import Bools, Floats


@dataclass(frozen=True, slots=True)
class _Integrator:
    """Replaces PyMC's integrator, with unit mass. `q_grad` stores the whole `leapfrog` state."""

    leapfrog: Leapfrog

    def compute_state(self, q: Any, p: Floats) -> Any:
        return self.step(0.0, State(q, p, p, np.array([q.data, p, 0 * p]), 0.0, 0.0, 0))

    def step(self, epsilon: Any, state: Any) -> Any:
        new_state, step_size = np.empty_like(state.q_grad), float(epsilon)
        log_density, energy = self.leapfrog(state.q_grad, step_size, new_state)
        q, p = RaveledVars(new_state[0], state.q.point_map_info), new_state[1]
        index = state.index_in_trajectory + (step_size > 0) - (step_size < 0)
        return State(q, p, p, new_state, energy, log_density, index)


def build_nuts_step(dimension: int, target_accept: float, max_treedepth: int) -> Any:
    """Build a NUTS step method for an approximately standard normal density."""
    with pytensor_utils.LOCK, pm.Model(model=None):
        pm.Normal("point", shape=dimension)  # placeholder: `run_chain` replaces the integrator
        return pm.NUTS(
            initial_point={"point": np.zeros(dimension)},
            scaling=np.ones(dimension),
            step_scale=1.0,
            target_accept=target_accept,
            max_treedepth=max_treedepth,
            early_max_treedepth=min(max_treedepth, 8),
            compile_kwargs={"mode": "FAST_COMPILE"},
        )


def run_chain(
    step: Any,
    leapfrog: Leapfrog,
    tune: int,
    points: Floats,
    rng: np.random.Generator,
    on_progress: Callable[[], object],
) -> Bools:
    """Fill `points`, with dims (draw, axis), and return the mask of divergent draws."""
    draw_count, dimension = points.shape
    step.integrator = _Integrator(leapfrog)
    step.reset_tuning()
    step.setup_chain(rng.spawn(1)[0], tune, draw_count)
    q, diverging = RaveledVars(rng.standard_normal(dimension), ()), np.empty(draw_count, dtype=bool)
    with np.errstate(all="ignore"):
        while not np.isfinite(step.integrator.compute_state(q, q.data).energy) and q.data.any():
            q.data[:] /= 16
        for index in range(-tune, draw_count):
            step.tune = index < 0
            q, (stats,) = step.astep(q)
            if index >= 0:
                points[index], diverging[index] = q.data, stats["diverging"]
            on_progress()
    return diverging
