"""What a node model supplies to NUTS and to bridge sampling."""

from collections.abc import Callable
from dataclasses import dataclass

from bnppl.nodes.draws import NodeDraws
from bnppl.utils.typing import Floats

# Advances the rows of its first argument (position, momentum and gradient) by one step, into its
# last argument. Returns the log density and the energy there.
type Leapfrog = Callable[[Floats, float, Floats], tuple[float, float]]


@dataclass(frozen=True, slots=True)
class Target:
    """A target density of `dimension` axes, and the map from its points to parameter draws."""

    dimension: int
    leapfrog: Leapfrog
    to_draws: Callable[[Floats], NodeDraws]
    max_treedepth: int = 10


@dataclass(frozen=True, slots=True)
class MarginalDensity:
    """An unnormalised log posterior whose integral is the evidence."""

    to_points: Callable[[NodeDraws], Floats]
    log_density: Callable[[Floats], Floats]
    dimension: int  # of the parameters whose number depends on the parent set
    tune: int  # the warm-up steps that NUTS needs for it
