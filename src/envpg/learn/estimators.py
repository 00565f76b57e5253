"""Estimators of the mean of ∇_ζ Q over on-policy steps: Theorem 1's direct term, per step."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float


class Evidence(NamedTuple):
    """Perturbed steps, and what a critic that was not fitted on them predicts."""

    nudges: Float[Array, "twin step parameter"]  # u - E u
    precision: Float[Array, " parameter"]  # 1 / Var u
    targets: Float[Array, "twin step"]  # cost + discount * V(next state), with V at the nominal design
    values: Float[Array, " step"]  # the critic without a nudge
    slopes: Float[Array, "step parameter"]  # its derivative in the nudge


def slope(evidence: Evidence) -> Array:
    """The paper's estimator, which is only as right as the critic."""
    return evidence.slopes.mean(axis=0)


def perturbation(evidence: Evidence) -> Array:
    """Perturbation times target. It needs no critic's slope, and is unbiased but very noisy."""
    return _correlation(evidence, evidence.targets)


def baseline(evidence: Evidence) -> Array:
    """Perturbation times TD error: the design baseline that the paper leaves open."""
    return _correlation(evidence, evidence.targets - evidence.values)


def residual(evidence: Evidence) -> Array:
    """The critic's slope, corrected by what the critic failed to predict. Unbiased for any critic."""
    predicted = evidence.values + (evidence.nudges * evidence.slopes).sum(axis=-1)
    return slope(evidence) + _correlation(evidence, evidence.targets - predicted)


def compatible(evidence: Evidence) -> Array:
    """The slope w of the compatible critic u·w + v(s, a), fitted by least squares on these steps."""
    root = jnp.sqrt(evidence.precision)
    inputs = (evidence.nudges * root).reshape(-1, root.size)
    errors = (evidence.targets - evidence.values).ravel()
    # The ridge only matters for a fixed parameter, whose column is zero.
    return root * jnp.linalg.solve(inputs.T @ inputs + 1e-4 * jnp.eye(root.size), inputs.T @ errors)


def _correlation(evidence: Evidence, errors: Array) -> Array:
    return evidence.precision * (evidence.nudges * errors[..., None]).mean(axis=(0, 1))


EstimatorName = Literal["residual", "baseline", "compatible", "slope", "perturbation"]
ESTIMATORS: dict[str, Callable[[Evidence], Array]] = {
    estimator.__name__: estimator for estimator in (residual, baseline, compatible, slope, perturbation)
}
