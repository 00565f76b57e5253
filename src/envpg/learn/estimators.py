"""Estimators of the mean of ∇_ζ Q over on-policy steps: Theorem 1's direct term, per step."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float


class Samples(NamedTuple):
    """Perturbed steps, with two sides if antithetic, and the predictions of a critic not fitted on them."""

    perturbations: Float[Array, "side step parameter"]  # u - E u
    precision: Float[Array, " parameter"]  # 1 / Var u
    targets: Float[Array, "side step"]  # cost + discount * V(next state), with V at the nominal design
    values: Float[Array, " step"]  # the critic without a perturbation
    slopes: Float[Array, "step parameter"]  # its derivative in the perturbation


def slope(samples: Samples) -> Array:
    """The paper's estimator, which is only as right as the critic."""
    return samples.slopes.mean(axis=0)


def perturbation(samples: Samples) -> Array:
    """Perturbation times target. It needs no critic's slope, and is unbiased but very noisy."""
    return _correlation(samples, samples.targets)


def baseline(samples: Samples) -> Array:
    """Perturbation times TD error: the design baseline that the paper leaves open."""
    return _correlation(samples, samples.targets - samples.values)


def residual(samples: Samples) -> Array:
    """The critic's slope, corrected by what the critic failed to predict. Unbiased for any critic."""
    predicted = samples.values + (samples.perturbations * samples.slopes).sum(axis=-1)
    return slope(samples) + _correlation(samples, samples.targets - predicted)


def compatible(samples: Samples) -> Array:
    """The slope w of the compatible critic u·w + v(s, a), fitted by least squares on these steps."""
    root = jnp.sqrt(samples.precision)
    inputs = (samples.perturbations * root).reshape(-1, root.size)
    errors = (samples.targets - samples.values).ravel()
    # The ridge only matters for a fixed parameter, whose column is zero.
    return root * jnp.linalg.solve(inputs.T @ inputs + 1e-4 * jnp.eye(root.size), inputs.T @ errors)


def _correlation(samples: Samples, errors: Array) -> Array:
    return samples.precision * (samples.perturbations * errors[..., None]).mean(axis=(0, 1))


EstimatorName = Literal["residual", "baseline", "compatible", "slope", "perturbation"]
ESTIMATORS: dict[str, Callable[[Samples], Array]] = {
    estimator.__name__: estimator for estimator in (residual, baseline, compatible, slope, perturbation)
}
