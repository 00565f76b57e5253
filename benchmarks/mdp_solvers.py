"""`exact` on large models, beside QuantEcon and mdpsolver.

    python benchmarks/mdp_solvers.py solve|gradient|design|million       needs quantecon

mdpsolver is timed if its extra is installed.

Every solver starts from arrays in memory and must reach the same accuracy, which is checked.
Times are the best of a few calls. Compilation, by JAX or Numba, is reported apart.
"""

import argparse
import resource
import subprocess
import sys
import time
from importlib.util import find_spec

import numpy as np
from large_models import MODELS, PARAMETERS, random_model
from quantecon.markov import DiscreteDP
from scipy.optimize import minimize

import envpg

ACCURACY = 1e-4  # of every value
GRADIENT_ACCURACY = 1e-4  # as a share of the largest slope
SWEEPS = 3, 6, 12, 25, 50, 100, 200  # QuantEcon's k, of which it gets the best


def timed(function, repeats=1):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        answer = function()
        times.append(time.perf_counter() - began)
    return answer, min(times)


def peer_values(arguments, sweeps, accuracy=ACCURACY, start=None):
    return -DiscreteDP(*arguments).solve("mpi", None if start is None else -start, accuracy, 10**6, sweeps).v


def tuned_sweeps(model):
    arguments = model.pairs(*model.plain()[1:3])
    peer_values(arguments, 100, 1e6)
    tried = SWEEPS[:3] if model.name == "random" else SWEEPS[3:]
    return min(tried, key=lambda sweeps: timed(lambda: peer_values(arguments, sweeps))[1])


def plain_problem(model):
    tables = model.plain()
    return envpg.Problem({}, envpg.TabularModel(lambda design: tables), envpg.Discounted(model.discount))


def mdpsolver_seconds(model):
    if not find_spec("mdpsolver"):
        return np.nan
    import mdpsolver

    successors, probabilities, costs = (array.tolist() for array in model.plain()[:3])
    solver = mdpsolver.model()
    solver.mdp(
        model.discount, (-np.array(costs)).tolist(), tranMatProbs=probabilities, tranMatColumns=successors
    )
    return timed(lambda: solver.solve(tolerance=ACCURACY))[1]


def solve(model):
    problem, sweeps, arguments = plain_problem(model), tuned_sweeps(model), model.pairs(*model.plain()[1:3])
    reference, first = timed(lambda: envpg.optimal_policy(problem, {}, tolerance=1e-9))
    tolerance = ACCURACY / abs(reference.cost)
    ours, fast = timed(lambda: envpg.optimal_policy(problem, {}, tolerance=tolerance), 5)
    theirs, slow = timed(lambda: peer_values(arguments, sweeps), 3)
    errors = [abs(values - reference.values).max() for values in (ours.values, theirs)]
    assert max(*errors, ours.error_bound) <= 1.01 * ACCURACY, errors
    other = mdpsolver_seconds(model)
    print(
        f"{model.name}: envpg {fast:.3f} s (first call {first:.1f} s), QuantEcon "
        f"{slow:.3f} s with k={sweeps}, "
        f"mdpsolver {other:.2f} s; ratio {min(slow, other) / fast:.2f}; errors "
        f"{errors[0]:.0e} and {errors[1]:.0e}"
    )


class Differences:
    """QuantEcon with central differences. Each solve starts from the values at the last centre."""

    def __init__(self, model, sweeps, step, accuracy):
        self.model, self.sweeps, self.step, self.accuracy, self.values = model, sweeps, step, accuracy, None

    def cost(self, z, start):
        values = peer_values(self.model.pairs(*self.model.arrays(z, np)), self.sweeps, self.accuracy, start)
        return self.model.start @ values + self.model.build_cost({"z": z}), values

    def __call__(self, z):
        cost, self.values = self.cost(z, self.values)
        slopes = []
        for shift in self.step * np.eye(PARAMETERS):
            above, values = self.cost(z + shift, self.values)
            # The other side is nearly the mirror image, which is a far better start.
            slopes.append((above - self.cost(z - shift, 2 * self.values - values)[0]) / (2 * self.step))
        return cost, np.array(slopes)


def tuned_differences(model, truth, point):
    """The loosest of the peer's accuracies at which its gradient is good enough, and the time that takes."""
    sweeps = tuned_sweeps(model)
    for accuracy in (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7):
        (_, slopes), seconds = timed(lambda: Differences(model, sweeps, 3e-3, accuracy)(point))  # noqa: B023
        if (error := abs(slopes - truth).max() / abs(truth).max()) <= GRADIENT_ACCURACY:
            break
    return Differences(model, sweeps, 3e-3, accuracy), seconds, error


def design(model, whole=True):
    problem, point = model.problem(), np.random.default_rng(0).uniform(-0.3, 0.3, PARAMETERS)
    (_, truth), first = timed(lambda: envpg.value_and_grad(problem, {"z": point}))
    for tolerance in (1e-2, 1e-3, 1e-4, 1e-5, 1e-6):
        (_, ours), fast = timed(lambda: envpg.value_and_grad(problem, {"z": point}, tolerance=tolerance), 3)  # noqa: B023
        if (error := abs(ours["z"] - truth["z"]).max() / abs(truth["z"]).max()) <= GRADIENT_ACCURACY:
            break
    peer, slow, peer_error = tuned_differences(model, truth["z"], point)
    print(
        f"{model.name}, gradient: envpg {fast:.2f} s (first call {first:.1f} s), QuantEcon {slow:.1f} s; "
        f"ratio {slow / fast:.1f}; errors {error:.0e} and {peer_error:.0e}",
        flush=True,
    )
    if whole:
        local = envpg.Exact(starts=1, moves=0)
        _, first = timed(lambda: envpg.solve(problem, local))
        solution, fast = timed(lambda: envpg.solve(problem, local))
        found, slow = timed(
            lambda: minimize(
                peer, np.zeros(PARAMETERS), jac=True, method="L-BFGS-B", bounds=[(-1, 1)] * PARAMETERS
            )
        )
        print(
            f"{model.name}, design: envpg {fast:.1f} s (first call {first:.1f} s), "
            f"QuantEcon in L-BFGS-B {slow:.0f} s "
            f"with {found.nfev} gradients; ratio {slow / fast:.1f}; "
            f"costs {solution.cost:.6f} and {envpg.value_and_grad(problem, {'z': found.x})[0]:.6f}",
            flush=True,
        )


def million():
    """Random models of both sizes take equally many sweeps, so a solve's time grows as a sweep's does."""
    subprocess.run([sys.executable, __file__, "memory"], check=True)
    seconds = []
    for states in (100_000, 1_000_000):
        model = random_model(states)
        problem, arguments = plain_problem(model), model.pairs(*model.plain()[1:3])
        calls = lambda: envpg.optimal_policy(problem, {}, tolerance=5e-6), lambda: peer_values(arguments, 6)  # noqa: B023
        seconds.append([timed(call, 3)[1] for call in calls])
    for who, small, large in zip(("envpg", "QuantEcon"), *seconds, strict=True):
        print(f"{who}: {small:.3f} s, then {large:.2f} s: {large / small:.1f} times")


def memory():
    solution = envpg.solve(random_model(1_000_000).problem(), envpg.Exact(starts=1, moves=0))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"a million states, whole design: {solution.status} in {solution.seconds:.0f} s and {peak:.2f} GiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["solve", "gradient", "design", "million", "memory"])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--seed", type=int, default=0, help="of the random model")
    options = parser.parse_args()
    if options.what in ("million", "memory"):
        return million() if options.what == "million" else memory()
    for name in options.models:
        model = random_model(seed=options.seed) if name == "random" else MODELS[name]()
        solve(model) if options.what == "solve" else design(model, options.what == "design")
    return None


if __name__ == "__main__":
    main()
