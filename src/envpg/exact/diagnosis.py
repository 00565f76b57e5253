"""What to do when an analysis gives no finite cost: name the cause, or try again by factorisation."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from envpg.core.compiling import compiled
from envpg.core.parameters import Floats, describe
from envpg.core.softness import greedy
from envpg.errors import InputError, SolveError
from envpg.exact.chain import as_probabilities, significant
from envpg.exact.direct import recurrent_classes
from envpg.exact.known import KnownProblem, masks
from envpg.exact.policy_iteration import terminating_actions
from envpg.exact.theorem import Query, analyse


def verify(known: KnownProblem, numbers: Floats) -> None:
    """Raise if the model is wrong at this design."""
    design = known.space.decode(numbers)
    try:
        known.model.verify(design)
        if not known.rules.objective.may_terminate:
            for state in np.flatnonzero(masks(known, numbers)[1])[:1]:
                raise InputError(
                    f"state {state} is terminal, but under AverageCost nothing ends: use UntilTerminal"
                )
    except InputError as error:
        raise InputError(f"{_at(known, numbers)}, {error}") from None


def diagnose(known: KnownProblem, query: Query) -> KnownProblem | None:
    """The problem set to factorise, if sweeps stalled on it. Raises for any other cause that it finds."""
    verify(known, query.numbers)
    stalled, can_factorise, ends, edges = jax.device_get(_diagnostics(known, query))
    at = _at(known, query.numbers)
    if query.policy is None and not (known.is_controlled and stalled):
        fails = "the controller never leads" if known.is_controlled else "no policy leads"
        for state in np.flatnonzero(~ends)[:1]:
            raise SolveError(
                f"{at}, {fails} from state {state} to a terminal state: "
                "give it a way out, mark it terminal, or use Discounted"
            )
    if edges is not None and len(classes := recurrent_classes(edges[1:], len(ends))) > 1:
        label = "state {}" if known.is_controlled else "state {}, action {}"
        one, other = (label.format(state, edges[0][state]) for state in classes[:2])
        raise SolveError(
            f"{at}, the policy has {len(classes)} recurrent classes, so its average cost depends on where it "
            f"starts: {one} and {other} never lead to each other. Connect them, or use Discounted"
        )
    if stalled and not can_factorise:
        raise SolveError(
            f"{at}, the values did not settle, since the chain mixes too slowly for sweeps or has several "
            "recurrent classes: give the model as Tables, which can be factorised, or lower the discount"
        )
    return known.factorising() if stalled else None


def no_optimum_error(known: KnownProblem, query: Query) -> SolveError:
    at, softness = _at(known, query.numbers), query.softness
    has_bonus = softness.temperature is not None and not softness.against_uniform
    if has_bonus and known.rules.objective.must_terminate:
        return SolveError(
            f"{at}, the entropy form is unbounded below: its bonus pays the policy for circling. "
            'Use regulariser="kl", a lower temperature, or Discounted'
        )
    hint = ", perhaps only with a constraint's multiplier" if known.constraints.expected else ""
    return SolveError(
        f"{at}, the cost is not finite or policy iteration did not settle: "
        f"look for NaN in the model or the build cost, or a cycle whose total cost is negative{hint}"
    )


def checked_answer[Answer](
    ask: Callable[[KnownProblem, Query], Answer], known: KnownProblem, query: Query
) -> Answer:
    """An answer whose first entry is a cost, in NumPy. Only that of a given policy may be infinite."""
    answer = jax.tree.map(np.asarray, ask(known, query))
    if np.isfinite(answer[0]):
        return answer
    if factorising := diagnose(known, query):
        return checked_answer(ask, factorising, query)
    if query.policy is None:
        raise no_optimum_error(known, query)
    return answer


def _at(known: KnownProblem, numbers: Floats) -> str:
    return f"At {describe(known.space.layout.design(numbers))}" if numbers.size else "In the model"


@compiled
def _diagnostics(known: KnownProblem, query: Query) -> tuple:
    chain = known.chain(known.space.decode(query.numbers))
    analysis = analyse(known, query, chain)
    ends, edges = jnp.ones(chain.size, bool), None
    if known.rules.objective.must_terminate:
        _, ends, given_up = terminating_actions(chain, greedy(chain.costs, chain.valid))
        ends |= given_up
    if known.rules.needs_one_class and (chain.matrix is not None or chain.transitions is not None):
        probabilities = as_probabilities(analysis.policy[: chain.size], chain.valid)
        edges = probabilities.argmax(axis=-1), *significant(chain.edges(probabilities))
    return analysis.stalled, chain.transitions is not None and not chain.factorise, ends, edges
