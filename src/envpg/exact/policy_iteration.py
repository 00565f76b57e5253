"""Policy iteration, hard or soft. On a large model, policies are evaluated inexactly until they settle."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from envpg.core.softness import gibbs, greedy, surprise
from envpg.errors import InputError
from envpg.exact import direct
from envpg.exact.chain import NEGLIGIBLE, Chain, may_continue, significant, under
from envpg.exact.sweeps import ROUNDING, Stopping

MAX_ITERATIONS = 1_000
# Gains below this share of the values are rounding.
TIE = 1e-12
# While a policy still changes, its evaluation need only cut the residual to this share.
FORCING = 0.03
FIRST_RUNS, MORE_RUNS = 3, 1.1  # the cap on such an evaluation's runs of sweeps, and its growth per iteration
MAX_STALLS = 3

Regulariser = Literal["kl", "entropy"]


class Softness(NamedTuple):
    """The regulariser: KL to the uniform policy or, as in the paper, negative entropy. None is hard."""

    temperature: Any = None
    against_uniform: bool = True

    @staticmethod
    def of(temperature: float, regulariser: Regulariser) -> Softness:
        if regulariser not in ("kl", "entropy"):
            raise InputError(f'regulariser must be "kl" or "entropy", got {regulariser!r}')
        if not 0 <= temperature < np.inf:
            raise InputError(f"temperature must be 0 or more, got {temperature}")
        return Softness(np.array(temperature, float) if temperature else None, regulariser == "kl")

    def state_values(self, policy: Array, action_values: Array, valid: Array) -> Array:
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


class PolicyValues(NamedTuple):
    """A policy, and values that are close to its own."""

    policy: Array
    values: Array
    residuals: Array  # [state]: one backup under the policy, less the values
    span: Array  # of the residuals, with 0 and those of the best actions: it bounds the error per step
    settled: Array  # False if the values are NaN, or a cap was reached
    stalled: Array  # whether that was for lack of progress in sweeps


class _Iterate(NamedTuple):
    evaluated: PolicyValues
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
    must_terminate: bool,
    live: Array | None = None,
) -> PolicyValues:
    """Improve a policy from a guess of its values, or only evaluate it if its `live` states are given.

    If `must_terminate`, so must the first policy. Values then only fall, and a state changes its choice
    only for a strict gain, so no policy can settle into a cycle of zero cost that never terminates.
    """
    improves, live = live is None, ~chain.terminal if live is None else live

    def iterate(last: _Iterate) -> _Iterate:
        policy = last.evaluated.policy
        policy_chain = chain.following(policy, live)
        per_step = live * softness.state_values(policy, chain.costs, chain.valid)
        stop = _stopping_rule(last, per_step, must_terminate, improves)
        stop = stop._replace(typical_size=_typical_size(chain, last.evaluated.values))
        values, stalled = policy_chain.totals(per_step, last.evaluated.values, stop)
        changed = jnp.array(False)
        if improves:
            action_values = chain.action_values(values)
            best = softness.best_policy(action_values, chain.valid)
            own, least = (
                live * softness.state_values(p, action_values, chain.valid) - values for p in (policy, best)
            )
            gains = own - least > TIE * (abs(values) + _typical_size(chain, values))
            # A soft policy has no ties to keep, and converges quadratically, so it takes every step.
            switch = gains if softness.temperature is None else True
            policy = jnp.where(switch, best, policy)
            residuals = jnp.where(switch, least, own)
            changed = gains.any()
        else:
            own = least = residuals = (
                per_step + chain.discount * policy_chain.expected_next(values) - chain.gain(values) - values
            )

        span = residuals.max(initial=0) - least.min(initial=0)
        allowed = tolerance * _step_size(chain, per_step, values, must_terminate) * chain.iterative
        # Rounding is relative to each state's value, or to the largest once the policy stops changing.
        sizes = abs(values) + abs(per_step)
        sizes = jnp.where(last.changed, sizes + _typical_size(chain, values), sizes.max())
        settled = (span <= allowed) | ~changed & (abs(own) <= allowed / 2 + 4 * ROUNDING * sizes).all()
        stalls = last.stalls + stalled * jnp.where(changed, 1, MAX_STALLS)
        evaluated = PolicyValues(policy, values, residuals, span, settled, ~settled & (stalls >= MAX_STALLS))
        return _Iterate(evaluated, changed, allowed, last.iterations + 1, stalls)

    def unfinished(last: _Iterate) -> Array:
        cap = MAX_ITERATIONS if chain.matrix is not None else MAX_ITERATIONS + chain.size
        over = last.evaluated.settled | last.evaluated.stalled | jnp.isnan(last.evaluated.span)
        return ~over & (last.iterations < cap)

    no, zero, count = jnp.array(False), jnp.zeros(()), jnp.zeros((), int)
    first = PolicyValues(policy, values, 0 * values, zero + jnp.inf, no, no)
    return jax.lax.while_loop(unfinished, iterate, _Iterate(first, ~no, zero, count, count)).evaluated


def _typical_size(chain: Chain, values: Array) -> Array:
    """The size of the values, ignoring a huge penalty in a state that is never reached."""
    from_start = 1e3 * chain.start @ abs(values)
    return jnp.minimum(abs(values).mean(), jnp.where(from_start > 0, from_start, jnp.inf))


def _step_size(chain: Chain, per_step: Array, values: Array, must_terminate: bool) -> Array:
    """What `tolerance` is a share of: the cost of a typical step, unless those that count are cheaper."""
    from_start = chain.start @ values
    level = from_start if must_terminate else (1 - chain.discount) * from_start + chain.gain(values)
    return jnp.minimum(abs(per_step).mean(), abs(level))


def _stopping_rule(last: _Iterate, per_step: Array, must_terminate: bool, improves: bool) -> Stopping:
    first = last.iterations == 0
    if must_terminate:
        # Only complete evaluations and plain sweeps keep the values above the optimal ones.
        complete = ~last.changed | (last.iterations % 8 == 0) | (not improves)
        return Stopping(0.0, jnp.where(complete, jnp.inf, 0))
    residual = jnp.where(first, jnp.ptp(per_step), last.evaluated.span)
    rough = first | last.changed
    return Stopping(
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
        actions, ends, _, depth = state
        probabilities = jnp.where(chain.valid, chain.expected(ends.astype(float)), 0.0)
        joins = ~ends & (probabilities.max(axis=-1) > NEGLIGIBLE)
        actions = jnp.where(joins, greedy(-probabilities, chain.valid), actions)
        return actions, ends | joins, joins.any(), depth + 1

    first = preferred, ends, ~ends.all() & ~given_up, jnp.zeros((), int)
    actions, ends, growing, _ = jax.lax.while_loop(
        lambda state: state[2] & may_continue(chain, state[3]), extend, first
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
