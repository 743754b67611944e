"""The Laplace approximation for a submodel, with quadrature over its scale parameters.

A joint mode is unreliable where a scale governs other parameters. So each scale is integrated in
turn, with the preceding ones fixed at their modes (the identity of Chib 1995, JASA 90, 1313-1321).
"""

from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.linalg import cho_solve, solve_triangular
lazy from scipy.special import logsumexp

from bnppl.families.pytensor_utils import NO_CURVATURE_MESSAGE, UserCodeError
from bnppl.nodes.submodel.density import Density
from bnppl.utils.typing import Bools, Floats

_MAX_ITERATIONS = 200
_DIFFERENCE_STEP = 1e-6
_TOLERANCE = 1e-3
_MAX_STALLED_ITERATIONS = (
    12  # after this many, a kink (as in a Laplace prior) is assumed to prevent convergence
)
_MAX_TOLERANCE = 0.5
_MAX_CURVATURE_RATIO = 20  # between a second difference and the Hessian at the mode
_MAX_STEP_SIZE = 0.7
_NEGLIGIBLE_DEPTH = 4.5
_MAX_MODE_DISTANCE = 0.5  # between a log scale's marginal mode and its joint mode


@dataclass(frozen=True, slots=True, eq=False)
class Mode:
    """A mode over `free_mask`, the Laplace integral there, and the Hessian's Cholesky factor."""

    point: Floats
    free_mask: Bools
    log_integral: float
    factor: Floats


@dataclass(frozen=True, slots=True, eq=False)
class ScaleGrid:
    """Conditional modes along one log scale, `step_size` apart."""

    scale_index: int
    step_size: float
    modes: list[Mode]

    @property
    def log_integrals(self) -> Floats:
        return np.array([mode.log_integral for mode in self.modes])

    @property
    def log_integral(self) -> float:
        return float(np.log(self.step_size) + logsumexp(self.log_integrals))

    @property
    def peak(self) -> Mode:
        return self.modes[self.log_integrals.argmax()]


@dataclass(frozen=True, slots=True, eq=False)
class Approximation:
    """The evidence, the best mode, and a grid for each scale that is fixed at that mode.

    The evidence uses the Laplace approximation at `innermost`, where every scale is fixed.
    """

    log_evidence: float
    innermost: Mode
    best: Mode
    grids: list[ScaleGrid]


def integrate_density(density: Density, is_grouped: bool) -> Approximation:
    """If `is_grouped`, the second variable contains random effects with independent rows."""
    # Offset the start: priors often have a kink at their centre, where the Hessian is undefined.
    free_mask, point = (
        np.ones(len(density.initial_point), dtype=bool),
        density.initial_point + 100 * _DIFFERENCE_STEP,
    )
    free_mask[density.scale_indices[: int(is_grouped)]] = False
    while True:
        joint_mode = best = find_mode(density, point, free_mask.copy(), is_grouped)
        _check_curvature(density, joint_mode)
        grids, log_widths, converged = [], 0.0, True
        for index, scale_index in enumerate(density.scale_indices):
            fixed_indices = [
                later_index
                for later_index in density.scale_indices[index + 1 :]
                if not best.free_mask[later_index]
            ]
            grids.append(
                grid := _build_scale_grid(density, best, [scale_index, *fixed_indices], is_grouped)
            )
            # A scale far from its joint mode invalidates the preceding grids: fix it and repeat.
            if abs(grid.peak.point[scale_index] - best.point[scale_index]) > _MAX_MODE_DISTANCE:
                converged &= len(grids) == 1 or not free_mask[scale_index]
                free_mask[scale_index] &= len(grids) == 1
            best = grid.peak
            log_widths += grid.log_integral - best.log_integral
        if converged:
            retained_grids = [
                grid for grid in grids if grid is grids[0] or not free_mask[grid.scale_index]
            ]
            outermost = retained_grids[0].peak if retained_grids else joint_mode
            return Approximation(best.log_integral + log_widths, best, outermost, retained_grids)
        point = best.point


def _check_curvature(density: Density, mode: Mode) -> None:
    """Raise if the Hessian at `mode` disagrees with second differences on the last 10 axes."""
    log_peak = density.evaluate(mode.point)[0]
    sds = 1 / np.linalg.norm(mode.factor, axis=1)
    for index, sd in list(zip(np.flatnonzero(mode.free_mask), sds, strict=True))[-10:]:
        step = sd / 5 * (np.arange(len(mode.point)) == index)
        second_difference = 25 * sum(
            log_peak - density.evaluate(mode.point + sign * step)[0] for sign in (-1, 1)
        )
        if not 1 / _MAX_CURVATURE_RATIO < second_difference < _MAX_CURVATURE_RATIO:
            raise UserCodeError(NO_CURVATURE_MESSAGE)


def _build_scale_grid(
    density: Density, start: Mode, scale_indices: list[int], is_grouped: bool
) -> ScaleGrid:
    """Extend a grid over `scale_indices[0]` both ways until the tail mass is negligible, in steps
    that resolve the peak. At each node, integrate recursively over the other scales."""
    (scale_index, *inner_indices), free_mask, step_size = (
        scale_indices,
        start.free_mask.copy(),
        _MAX_STEP_SIZE,
    )

    def find_conditional_mode(point: Floats) -> Mode:
        mode = find_mode(density, point, free_mask, is_grouped)
        if not inner_indices:
            return mode
        inner_grid = _build_scale_grid(density, mode, inner_indices, is_grouped)
        return replace(inner_grid.peak, log_integral=inner_grid.log_integral)

    if free_mask[scale_index]:
        unit_vector = (np.flatnonzero(free_mask) == scale_index) * 1.0
        step_size = min(
            step_size, 1.3 * np.linalg.norm(solve_triangular(start.factor, unit_vector, lower=True))
        )
    free_mask[scale_index] = False
    modes = [find_conditional_mode(start.point)]
    while True:
        for _ in range(2):
            while len(modes) < 2 or (len(modes) < 60 and _should_extend_grid(modes)):
                point = modes[-1].point.copy()
                point[scale_index] += step_size
                modes.append(find_conditional_mode(point))
            modes, step_size = modes[::-1], -step_size
        log_integrals = np.array([mode.log_integral for mode in modes])
        peak_index = int(log_integrals.argmax().clip(1, len(modes) - 2))
        second_difference = (
            2 * log_integrals[peak_index]
            - log_integrals[peak_index - 1]
            - log_integrals[peak_index + 1]
        )
        if second_difference < 3 or step_size < 1e-3:
            return ScaleGrid(scale_index, float(step_size), modes)
        modes, step_size = [modes[peak_index]], step_size * 1.3 / np.sqrt(second_difference)


def _should_extend_grid(modes: list[Mode]) -> bool:
    return modes[-1].log_integral > max(mode.log_integral for mode in modes) - _NEGLIGIBLE_DEPTH


def find_mode(density: Density, start: Floats, free_mask: Bools, is_grouped: bool) -> Mode:
    """Run Newton's method with absolute Hessian eigenvalues and step halving."""
    point = start.copy()
    value, gradient = density.evaluate(point)
    for iteration in range(_MAX_ITERATIONS):
        tolerance = min(
            _TOLERANCE * 2.0 ** max(iteration - _MAX_STALLED_ITERATIONS, 0), _MAX_TOLERANCE
        )
        hessian = _compute_hessian(density, point, gradient, free_mask, is_grouped)
        if not np.isfinite(hessian).all():
            break
        try:
            factor = np.linalg.cholesky(hessian)
            step = (
                cho_solve((factor, True), gradient[free_mask])
                if free_mask.any()
                else gradient[free_mask]
            )
            if (decrement := step @ gradient[free_mask]) < tolerance:
                log_volume = (
                    free_mask.sum() * np.log(2 * np.pi) / 2 - np.log(factor.diagonal()).sum()
                )
                point[free_mask] += step
                return Mode(point, free_mask, value + decrement / 2 + log_volume, factor)
        except np.linalg.LinAlgError:
            eigenvalues, eigenvectors = np.linalg.eigh(hessian)
            step = eigenvectors @ (
                eigenvectors.T @ gradient[free_mask] / np.maximum(abs(eigenvalues), 1e-8)
            )
            # The gradient vanishes at a saddle point, so add a step along the negative curvature.
            step += eigenvectors[:, 0] * min(1.0, 0.1 / np.sqrt(abs(eigenvalues[0]) + 1e-8))
        for step_size in 0.5 ** np.arange(40):
            trial = point.copy()
            trial[free_mask] += step_size * step
            trial_value, trial_gradient = density.evaluate(trial)
            if trial_value > value - 1e-6 and np.isfinite(trial_gradient).all():
                point, value, gradient = trial, trial_value, trial_gradient
                break
    raise UserCodeError(
        "has no score, because no posterior mode was found. Check that its density is smooth and "
        "bounded, and that its priors match the scale of the column"
    )


def _compute_hessian(
    density: Density, point: Floats, gradient: Floats, free_mask: Bools, is_grouped: bool
) -> Floats:
    """Use finite differences of the gradient. Groups share no row, so are perturbed together."""

    def compute_difference(indices: np.ndarray | int, step: float) -> Floats:
        shifted = point.copy()
        shifted[indices] += step
        return np.asarray((gradient - density.evaluate(shifted)[1]) / step)

    hessian, scalar_mask = np.zeros((len(point), len(point))), free_mask.copy()
    steps = np.copysign(_DIFFERENCE_STEP * (1 + np.abs(point)), point)  # away from a kink at zero
    effect_indices = density.variable_indices[1] if is_grouped else np.empty((0, 0), dtype=np.int64)
    for indices in effect_indices.T:
        hessian[indices[:, None], effect_indices] = compute_difference(
            indices, np.abs(steps[indices]).max()
        )[effect_indices]
    scalar_mask[effect_indices] = False
    for index in np.flatnonzero(scalar_mask).tolist():
        hessian[index] = hessian[:, index] = compute_difference(index, steps[index])
    return hessian[np.ix_(free_mask, free_mask)]


def draw_points(approximation: Approximation, draw_count: int, rng: np.random.Generator) -> Floats:
    """Draw from the normal approximations on the first grid, shifted along the other grids."""
    modes, mode_indices = [approximation.best], np.zeros(draw_count, dtype=np.int64)
    points = np.tile(approximation.best.point, (draw_count, 1))
    for grid in reversed(approximation.grids):
        modes = grid.modes
        mode_indices = rng.choice(
            len(modes), draw_count, p=np.exp(grid.log_integrals - logsumexp(grid.log_integrals))
        )
        points += np.array([mode.point for mode in modes])[mode_indices] - grid.peak.point
        points[:, grid.scale_index] += grid.step_size * (rng.random(draw_count) - 0.5)
    for index, mode in enumerate(modes):
        noise = rng.standard_normal((mode.free_mask.sum(), np.count_nonzero(mode_indices == index)))
        points[np.ix_(mode_indices == index, mode.free_mask)] += np.linalg.solve(
            mode.factor.T, noise
        ).T
    return points
