"""Each estimator on steps whose true slope is known, with a critic that is wrong."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from problems import one_choice

import envpg
from envpg.core.sampling import new_key
from envpg.core.softness import gibbs
from envpg.learn.actor_critic import actor_losses
from envpg.learn.agent import td_target
from envpg.learn.estimators import ESTIMATORS, Samples
from envpg.learn.perturbation import Perturbation

STEPS, REPEATS = 64, 4_000
RNG = np.random.default_rng(0)
TRUE_VALUES, TRUE_SLOPES = RNG.normal(20, 5, STEPS), RNG.normal(1, 1, (STEPS, 3))
CRITIC = TRUE_VALUES + RNG.normal(0, 0.1, STEPS), 0.8 * TRUE_SLOPES + 0.5


def both_sides(offsets):
    return jnp.stack([offsets, -offsets])


def estimates(name, unit=(0.5, 0.5, 0.5), antithetic=False):
    """Many independent estimates: their mean's error in standard errors, and their variance."""
    perturbation = Perturbation.around(jnp.array(unit), 0.1, jnp.ones(3))

    def estimate(key):
        offset_key, noise_key = jax.random.split(key)
        offsets = perturbation.sample(offset_key, (STEPS,))
        offsets = both_sides(offsets) if antithetic else offsets[None]
        targets = TRUE_VALUES + (offsets * TRUE_SLOPES).sum(-1) + 0.1 * jax.random.normal(noise_key, (STEPS,))
        return ESTIMATORS[name](Samples(offsets, perturbation.precision, targets, *CRITIC))

    found = np.array(jax.jit(jax.vmap(estimate))(jax.random.split(new_key(0), REPEATS)), float)
    error = abs(found.mean(axis=0) - TRUE_SLOPES.mean(axis=0))
    return (error / (found.std(axis=0) / REPEATS**0.5 + 1e-9)).max(), found.var(axis=0).sum()


@pytest.mark.parametrize("name", ["residual", "baseline", "compatible", "perturbation"])
@pytest.mark.parametrize(
    ("unit", "antithetic"), [((0.5, 0.5, 0.5), False), ((0, 1, 0.05), False), ((0, 1, 0.05), True)]
)
def test_unbiased_for_a_wrong_critic_also_at_bounds(name, unit, antithetic):
    assert estimates(name, unit, antithetic)[0] < 4


def test_the_papers_slope_inherits_the_critics_error():
    assert estimates("slope")[0] > 100


def test_each_refinement_lowers_the_variance():
    plain, baseline, residual = (estimates(name)[1] for name in ("perturbation", "baseline", "residual"))
    assert plain > 1_000 * baseline > 2_000 * residual > 4_000 * estimates("residual", antithetic=True)[1]


def test_perturbed_designs_stay_legal():
    perturbation = Perturbation.around(jnp.array([0.0, 0.99, 0.0]), 0.2, jnp.array([1.0, 1.0, 0.0]))
    units = perturbation.centre + both_sides(perturbation.sample(new_key(0), (1_000,)))
    assert (units >= 0).all()
    assert (units <= np.array([1, 1, 0]) + 1e-7).all()


def test_td_target_is_masked_at_an_ending():
    np.testing.assert_allclose(
        td_target(1.0, jnp.array([False, True]), jnp.array([10, jnp.nan]), 0.9), [10, 1]
    )


@pytest.mark.parametrize("offset", [0, 10])
def test_t8_the_actors_loss_is_least_at_the_gibbs_policy(offset):
    costs, valid, preferences = jnp.array([0.0, 1.0]) + offset, jnp.ones(2, bool), jnp.zeros(2)
    slope = jax.jit(jax.grad(actor_losses))
    for _ in range(50):
        preferences -= 2 * slope(preferences, costs, valid, 1.0)
    np.testing.assert_allclose(gibbs(preferences, valid, 1.0), [0.73106, 0.26894], atol=1e-4)


@pytest.mark.parametrize("estimator", ["baseline", "compatible"])
def test_an_estimator_can_be_selected(estimator):
    plain = one_choice(10)
    priced = envpg.Problem(plain.design, plain.dynamics, plain.objective, lambda d: (d["z"] - 0.2) ** 2)
    solution = envpg.solve(priced, envpg.Learn(estimator=estimator), steps=50_000)
    assert (solution.design["z"], solution.policy(0)) == (pytest.approx(0.2, abs=0.01), 0)
