"""Policy iteration, hard or soft. On a large model, policies are evaluated only as closely as pays."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from envpg.core.softness import gibbs, greedy, surprise
from envpg.errors import InputError
from envpg.exact import direct
from envpg.exact.chain import NEGLIGIBLE, Chain, significant, under, within_reach
from envpg.exact.sweeps import ROUNDING, Goal

MAX_ITERATIONS = 1_000
# Gains below this share of the values are rounding.
TIE = 1e-12
# While a policy still changes, its evaluation need only cut the residual to this share.
FORCING = 0.03
FIRST_RUNS, MORE_RUNS = 3, 1.1
MAX_STALLS = 3

Regulariser = Literal["kl", "entropy"]


class Softness(NamedTuple):
    """The regulariser: KL to the uniform policy or, as in the paper, negative entropy. None is hard."""

    temperature: Any = None
    against_uniform: bool = True

    @staticmethod
    def of(temperature: float, regulariser: Regulariser) -> "Softness":
        if regulariser not in ("kl", "entropy"):
            raise InputError(f'regulariser must be "kl" or "entropy", got {regulariser!r}')
        if not 0 <= temperature < np.inf:
            raise InputError(f"temperature must be 0 or more, got {temperature}")
        return Softness(np.array(temperature, float) if temperature else None, regulariser == "kl")

    def paid(self, policy: Array, action_values: Array, valid: Array) -> Array:
        """Each state's mean action value under a policy, with its penalty."""
        return under(policy, action_values + self.penalties(policy, valid))

    def penalties(self, policy: Array, valid: Array) -> Any:
        if self.temperature is None:
            return 0.0
        return self.temperature * surprise(policy, valid, self.against_uniform)

    def best_policy(self, action_values: Array, valid: Array) -> Array:
        if self.temperature is None:
            return greedy(action_values, valid)
        return gibbs(action_values, valid, self.temperature)


class Valued(NamedTuple):
    """A policy, and values that are close to its own."""

    policy: Array
    values: Array
    residuals: Array  # [state]: one backup under the policy, less the values
    span: Array  # of the residuals, with 0 and those of the best actions: it bounds the error per step
    settled: Array  # False if the values are NaN, or a cap was reached
    stalled: Array  # whether that was for lack of progress in sweeps


class _Iterate(NamedTuple):
    valued: Valued
    changed: Array
    allowed: Array
    iterations: Array
    stalls: Array


def policy_iteration(
    chain: Chain,
    policy: Array,
    values: Array,
    softness: Softness,
    tolerance: Any,
    must_end: bool,
    live: Array | None = None,
) -> Valued:
    """Improve a policy from a guess of its values, or only evaluate it if its `live` states are given.

    If `must_end`, the first policy must terminate. Values then only fall, and a state changes its choice
    only for a strict gain, so no policy can settle into a free cycle and report a cost below any ending.
    """
    improves, live = live is None, ~chain.terminal if live is None else live

    def iterate(last: _Iterate) -> _Iterate:
        policy = last.valued.policy
        policy_chain = chain.following(policy, live)
        per_step = live * softness.paid(policy, chain.costs, chain.valid)
        goal = _goal(last, per_step, must_end, improves)._replace(usual=_usual(chain, last.valued.values))
        values, stalled = policy_chain.totals(per_step, last.valued.values, goal)
        changed = jnp.array(False)
        if improves:
            action_values = chain.action_values(values)
            best = softness.best_policy(action_values, chain.valid)
            own, least = (
                live * softness.paid(p, action_values, chain.valid) - values for p in (policy, best)
            )
            gains = own - least > TIE * (abs(values) + _usual(chain, values))
            # A soft policy has no ties to protect, and its last small step doubles the correct digits.
            switch = gains if softness.temperature is None else True
            policy = jnp.where(switch, best, policy)
            residuals = jnp.where(switch, least, own)
            changed = gains.any()
        else:
            own = least = residuals = (
                per_step + chain.discount * policy_chain.onward(values) - chain.gain(values) - values
            )

        span = residuals.max(initial=0) - least.min(initial=0)
        allowed = tolerance * _step_size(chain, per_step, values, must_end) * chain.iterative
        # Each state is held to its own size. Only if that fails twice may rounding from others be to blame.
        sizes = abs(values) + abs(per_step)
        sizes = jnp.where(last.changed, sizes + _usual(chain, values), sizes.max())
        settled = (span <= allowed) | ~changed & (abs(own) <= allowed / 2 + 4 * ROUNDING * sizes).all()
        stalls = last.stalls + stalled * jnp.where(changed, 1, MAX_STALLS)
        valued = Valued(policy, values, residuals, span, settled, ~settled & (stalls >= MAX_STALLS))
        return _Iterate(valued, changed, allowed, last.iterations + 1, stalls)

    def unfinished(last: _Iterate) -> Array:
        cap = MAX_ITERATIONS if chain.matrix is not None else MAX_ITERATIONS + chain.size
        over = last.valued.settled | last.valued.stalled | jnp.isnan(last.valued.span)
        return ~over & (last.iterations < cap)

    no, zero, count = jnp.array(False), jnp.zeros(()), jnp.zeros((), int)
    first = _Iterate(Valued(policy, values, 0 * values, zero + jnp.inf, no, no), ~no, zero, count, count)
    return jax.lax.while_loop(unfinished, iterate, first).valued


def _usual(chain: Chain, values: Array) -> Array:
    """The size of the values, unswayed by a huge penalty in a state that is never reached."""
    from_start = 1e3 * chain.start @ abs(values)
    return jnp.minimum(abs(values).mean(), jnp.where(from_start > 0, from_start, jnp.inf))


def _step_size(chain: Chain, per_step: Array, values: Array, must_end: bool) -> Array:
    """What `tolerance` is a share of: the cost of a typical step, unless those that count are cheaper."""
    from_start = chain.start @ values
    level = from_start if must_end else (1 - chain.discount) * from_start + chain.gain(values)
    return jnp.minimum(abs(per_step).mean(), abs(level))


def _goal(last: _Iterate, per_step: Array, must_end: bool, improves: bool) -> Goal:
    first = last.iterations == 0
    if must_end:
        # Only whole evaluations and plain sweeps keep the values above the optimal ones.
        whole = ~last.changed | (last.iterations % 8 == 0) | (not improves)
        return Goal(0.0, jnp.where(whole, jnp.inf, 0))
    residual = jnp.where(first, jnp.ptp(per_step), last.valued.span)
    rough = first | last.changed
    return Goal(
        jnp.maximum(last.allowed / 4, rough * FORCING * residual),
        jnp.where(rough, FIRST_RUNS * MORE_RUNS**last.iterations, jnp.inf),
    )


def terminating_actions(chain: Chain, preferred: Array) -> tuple[Array, Array, Array]:
    """Actions that lead to a terminal state, the states that have one, and whether the search was given up.

    States keep a preferred action that does. The others are found backwards from those.
    """
    ends, given_up = chain.following(preferred).reaching(chain.terminal)
    if chain.factorise:
        return *_nearest_first(chain, preferred, ends), given_up

    def extend(state: Any) -> Any:
        actions, ends, _, rounds = state
        probabilities = jnp.where(chain.valid, chain.expected(ends.astype(float)), 0.0)
        joins = ~ends & (probabilities.max(axis=-1) > NEGLIGIBLE)
        return (
            jnp.where(joins, greedy(-probabilities, chain.valid), actions),
            ends | joins,
            joins.any(),
            rounds + 1,
        )

    first = preferred, ends, ~ends.all() & ~given_up, jnp.zeros((), int)
    actions, ends, growing, _ = jax.lax.while_loop(
        lambda state: state[2] & within_reach(chain, state[3]), extend, first
    )
    return actions, ends, given_up | growing


def _nearest_first(chain: Chain, preferred: Array, ends: Array) -> tuple[Array, Array]:
    assert chain.transitions is not None
    rows, successors, probabilities = significant(chain.transitions.edges(chain.valid * 1.0))
    states = rows // chain.valid.shape[1]
    hops = direct.hops((states, successors, probabilities), ends)
    nearer = jnp.zeros(chain.valid.size).at[rows].add(probabilities * (hops[successors] < hops[states]))
    actions = jnp.where(ends, preferred, greedy(-nearer.reshape(chain.valid.shape), chain.valid))
    return actions, jnp.isfinite(hops)
