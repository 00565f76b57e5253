"""The Environment Parameter Gradient Theorem for a known model, as compiled code."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from envpg.core.model import Model
from envpg.core.problem import Problem
from envpg.core.softness import greedy, state_values
from envpg.core.space import Design
from envpg.errors import InputError
from envpg.exact.chain import DENSE_STATES, NEGLIGIBLE, Chain, closure
from envpg.exact.policy_iteration import Softness, policy_iteration, policy_values, terminating_actions


class Analysis(NamedTuple):
    """All that the theorem says of one policy at one design."""

    cost: Array  # inf where the policy never ends or none is optimal
    policy: Array  # [state, action]; zero at terminal states
    values: Array  # [state]
    action_values: Array  # [state, action], without the entropy term
    occupancy: Array  # [state]
    direct: Design
    start: Design
    build: Design

    @property
    def gradient(self) -> Design:
        """The whole gradient for an optimal policy (Corollary 1) or one that ignores the design."""
        return jax.tree.map(lambda *terms: sum(terms), self.direct, self.start, self.build)


class KnownProblem(NamedTuple):
    """A problem with a model, as an argument for compiled code. Use it with float64 on."""

    model: Model
    build_cost: Callable[[Design], Array]
    discount: np.ndarray | float
    must_end: bool

    @staticmethod
    def of(problem: Problem, design: Design) -> "KnownProblem":
        if not isinstance(problem.dynamics, Model):
            raise InputError(
                'Exact answers need a Model, but this problem has a Simulator: use method="learn"'
            )
        if problem.objective.horizon is not None:
            raise InputError(
                'Exact answers need Discounted or UntilTerminal: for FiniteHorizon, use method="learn"'
            )
        discount = float(problem.objective.discount)
        with jax.enable_x64(True):
            # Equinox takes longer to bind a method than a small model takes to solve.
            model = type(problem.dynamics).prepared(problem.dynamics, design)
            build_cost = problem.prepared_build_cost(design)
        return KnownProblem(
            model, build_cost, discount if discount == 1 else np.array(discount), discount == 1
        )

    def work(self, design: Design) -> int:
        """Roughly what one analysis costs, in backups of one state and action."""
        models = self.model, self.model.interior()
        with jax.enable_x64(True):
            (states, actions), (inner, _) = (jax.eval_shape(model.valid, design).shape for model in models)
        return actions * (states + inner * min(inner, DENSE_STATES))

    def chain(self, design: Design) -> Chain:
        return Chain(self.model.interior(), design, self.discount)

    def optimal(self, design: Design, softness: Softness) -> Analysis:
        """The analysis of the optimal policy."""
        chain = self.chain(design)
        actions, ends = self._first_actions(chain)
        policy, values = policy_iteration(chain, actions, softness)

        def with_entry_states(action_values: Array) -> Array:
            best = softness.best_policy(action_values, self.model.valid(design))
            return best.at[: chain.size].set(policy)

        analysis = self._analyse(design, chain, values, with_entry_states, softness)
        # A policy that is paid to circle gives a singular system, and visits of any sign and size.
        visits = analysis.occupancy
        sound = ends.all() & (visits.max() < 1 / NEGLIGIBLE) & (visits.min() > -1e-6 * visits.max())
        return analysis._replace(cost=jnp.where(sound & jnp.isfinite(analysis.cost), analysis.cost, jnp.inf))

    def following(self, design: Design, policy: Array, softness: Softness) -> Analysis:
        """The analysis of a given policy, which may circle in states that it never reaches."""
        chain = self.chain(design)
        policy = policy * ~self.model.terminal(design)[:, None]
        inner = policy[: chain.size]
        ends = closure(chain.terminal, chain.onward(inner)) if self.must_end else jnp.ones(chain.size, bool)
        stopped = policy.at[: chain.size].multiply(ends[:, None])
        values = policy_values(chain, stopped[: chain.size], softness)
        analysis = self._analyse(design, chain, values, lambda _: stopped, softness)
        reached = closure(analysis.occupancy[: chain.size] > NEGLIGIBLE, chain.inflow(inner))
        return analysis._replace(cost=jnp.where((reached & ~ends).any(), jnp.inf, analysis.cost))

    def generalised_q(self, step_design: Design, values: Array) -> Array:
        """Equation (5), given the values of the future design."""
        return self.model.action_values(step_design, self.discount * values)

    def _first_actions(self, chain: Chain) -> tuple[Array, Array]:
        given = self.model.first_policy()
        if self.must_end and given is None:
            return terminating_actions(chain)
        actions = greedy(chain.costs, chain.valid) if given is None else given[: chain.size]
        return actions, jnp.ones(chain.size, bool)

    def _analyse(
        self,
        design: Design,
        chain: Chain,
        inner_values: Array,
        choose: Callable[[Array], Array],
        softness: Softness,
    ) -> Analysis:
        start, pull_back_start = jax.vjp(self.model.start, design)
        is_entry = jnp.arange(len(start)) >= chain.size
        future_values = jnp.zeros_like(start).at[: chain.size].set(inner_values)
        action_values, pull_back = jax.vjp(self.generalised_q, design, future_values)
        policy = choose(action_values)
        values = state_values(policy, action_values + softness.penalties(policy, self.model.valid(design)))

        # Pulled back to the future values, a backup says where its states lead.
        _, arrivals = pull_back((start * is_entry)[:, None] * policy)
        inner_visits = chain.occupancy(policy[: chain.size], (start + arrivals)[: chain.size])
        occupancy = start.at[: chain.size].set(inner_visits)

        # Pulled back to the design, it gives Theorem 1's direct term for all parameters at once.
        direct, _ = pull_back(occupancy[:, None] * policy)
        build_cost, build = jax.value_and_grad(lambda design: 1.0 * self.build_cost(design))(design)
        cost = start @ values + build_cost
        (start_term,) = pull_back_start(values)
        return Analysis(cost, policy, values, action_values, occupancy, direct, start_term, build)
