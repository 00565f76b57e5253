"""Code that JAX would freeze, round or differentiate into a wrong answer without any error."""

import random
import subprocess
import sys
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from problems import fixed
from scipy import sparse

import envpg

RNG = np.random.default_rng(0)


def simulated(cost, design=None, first=0.0, move=lambda design: 0.0, build_cost=None, **methods):
    def step(self, state, action, design, key):
        return envpg.Step(state + move(design), cost(design))

    members = {"action_space": Discrete(2), "reset": lambda self, design, key: first, "step": step} | methods
    simulator = type("Mine", (envpg.Simulator,), members)()
    return envpg.Problem(design or {"z": envpg.Real(0, 1)}, simulator, envpg.FiniteHorizon(20), build_cost)


def counting(self, state, action, design, key):
    self.time += 1
    return envpg.Step(state, design["z"] * (self.time > 10))


def restarting(self, design, key):
    self.time = 0
    return 0.0


CREW = {"crew": envpg.Integer(1, 900)}
TRAPS = {
    "NumPy's coin": (simulated(lambda d: d["z"] * (np.random.rand() < 1e-3)), "draws random"),  # noqa: NPY002
    "Python's coin": (simulated(lambda d: d["z"] * (random.random() < 1e-3)), "draws random"),
    "a generator's coin": (simulated(lambda d: d["z"] * (RNG.random() < 1e-3)), "draws random"),
    "a counter": (simulated(None, step=counting, reset=restarting), r"step changes self\.time"),
    "overflow in a step": (simulated(lambda d: 4_000 * d["crew"] ** 2, CREW), r"can reach 3\.24e\+09"),
    "overflow in a price": (
        simulated(lambda d: 1 / d["crew"], CREW, build_cost=lambda d: jnp.sum(d["crew"] * 5_000_000)),
        "past a learner's 32-bit integers",
    ),
    "overflow past a maximum": (
        simulated(lambda d: jnp.where(d["crew"] > 5, jnp.maximum(d["crew"], 1), 0) * 3_000_000, CREW),
        r"can reach 2\.7e\+09",
    ),
    "a stepped price": (
        simulated(lambda d: -d["z"], build_cost=lambda d: d["z"] + 3 * jnp.floor(4 * d["z"])),
        r"build cost jumps near z=0\.(25|5|75)",
    ),
    "a mask that a Real moves": (
        simulated(lambda d: d["z"], valid_actions=lambda self, seen, d: jnp.array([True, seen < d["z"]])),
        "z changes which actions are valid",
    ),
    "a far-off state": (
        simulated(lambda d: d["z"], first=-8e7, move=lambda d: d["z"]),
        "too close for float32",
    ),
    "a far-off observation": (
        simulated(lambda d: d["z"], move=lambda d: d["z"], observe=lambda self, state, d: 3e9 + state),
        "too close for float32",
    ),
    "a far-off integer": (simulated(lambda d: d["z"], first=900_000_000, move=lambda d: 2), "too close for"),
    "a loop": (simulated(lambda d: sum(range(d["crew"])), CREW), "cannot set a size or a count"),
    "a shape": (simulated(lambda d: jnp.ones(d["crew"]).sum(), CREW), "Pad to the largest"),
    "a slice": (simulated(lambda d: jnp.ones(9)[: d["crew"]].sum(), CREW), "Pad to the largest"),
    "a dict": (simulated(lambda d: {1: 2.0}[d["crew"]], CREW), "index an array"),
}


@pytest.mark.parametrize("name", TRAPS)
def test_a_trap_is_refused_by_its_cause(name):
    problem, message = TRAPS[name]
    with pytest.raises(envpg.InputError, match=message):
        envpg.solve(problem, steps=20_000)


def seeded_constant(design):
    np.random.seed(0)  # noqa: NPY002
    return design["z"] * np.random.rand()  # noqa: NPY002


@jax.jit
def both(design):
    return design["z"], design["crew"] > 3


@pytest.mark.parametrize(
    "problem",
    [
        simulated(seeded_constant),
        simulated(lambda d: 4e3 * d["crew"] ** 2, CREW),
        simulated(lambda d: d["z"], build_cost=lambda d: jnp.sqrt(d["z"]) + jnp.tanh(500 * (d["z"] - 0.3))),
        simulated(lambda d: d["z"], build_cost=lambda d: 1e9 + jnp.sin(300 * d["z"]) + abs(d["z"] - 0.5)),
        simulated(lambda d: d["z"], first=8e7),
        simulated(
            lambda d: d["k"] @ np.array([200, 4_000_000]) + d["k"][1] * 10**8,
            {"k": envpg.Integer(0, [900, 2])},
        ),
        simulated(lambda d: d["z"], first=2e4, move=lambda d: d["z"]),
        simulated(
            lambda d: d["z"],
            CREW | {"z": envpg.Real(0, 1)},
            valid_actions=lambda self, seen, d: jnp.array([True, both(d)[1]]),
        ),
    ],
)
def test_what_only_looks_like_one_is_allowed(problem):
    assert envpg.check(problem, steps=0).faults == ()


def test_another_threads_draws_are_not_laid_to_the_simulator():
    done = threading.Event()

    def draw():
        while not done.wait(1e-4):
            random.random()

    (thread := threading.Thread(target=draw)).start()
    try:
        assert envpg.check(simulated(lambda d: d["z"]), steps=0).ok
    finally:
        done.set()
        thread.join()


def test_a_fraction_for_terminated_is_a_probability():
    ending = simulated(None, step=lambda self, state, action, d, key: envpg.Step(state, d["z"], 0.25))
    found = envpg.evaluate(ending, {"z": 1}, lambda _: 0)
    assert found.cost == pytest.approx(4 * (1 - 0.75**20), rel=0.02)
    sure = simulated(None, step=lambda self, state, action, d, key: envpg.Step(state, d["z"], 1.0))
    assert envpg.evaluate(sure, {"z": 1}, lambda _: 0).cost_interval.trusted


ONE_STATE = envpg.Tables([[[0], [0]]], [[[1.0], [1.0]]], [[0.0, 1.0]])


def test_a_policy_on_a_model_may_take_the_time_but_not_toss_coins():
    problem = fixed(ONE_STATE, envpg.FiniteHorizon(6))
    assert envpg.evaluate(problem, {}, lambda state, t: int(t >= 2)).cost == 4
    assert envpg.evaluate(problem, {}, lambda state, t=1: t).cost == 6
    with pytest.raises(envpg.InputError, match="RandomTablePolicy"):
        envpg.evaluate(problem, {}, lambda state: int(RNG.random() < 0.1))
    assert envpg.evaluate(problem, {}, envpg.RandomTablePolicy(np.array([[0.9, 0.1]]))).cost == pytest.approx(
        0.6
    )


def test_tables_take_no_fraction_for_a_flag():
    with pytest.raises(envpg.InputError, match="True or False"):
        envpg.solve(fixed(ONE_STATE.replace(terminal=[0.3]), envpg.Discounted(0.5)))


def test_an_action_that_a_reward_forbids_stays_forbidden():
    tables = envpg.Tables.from_quantecon(np.array([[-np.inf, -3, -1]]), np.ones((1, 3, 1)))
    narrowed = tables.replace(valid=np.array([[True, True, False]]))
    assert envpg.optimal_policy(fixed(narrowed, envpg.Discounted(0.5)), {}).cost == pytest.approx(6)


P = [np.array([[0.5, 0.5], [0.0, 1.0]]), np.array([[1.0, 0.0], [0.2, 0.8]])]
BY_MOVE = [np.array([[2.0, 4.0], [9.0, 1.0]]), np.array([[0.0, 9.0], [10.0, 0.0]])]


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_numpy_matrices_are_read_as_arrays():
    def costs(P, R):
        return (-np.asarray(envpg.Tables.from_mdptoolbox(P, R).costs)).tolist()

    matrices = list(map(np.matrix, P))
    for transitions in (P, matrices, list(map(sparse.csr_matrix, P))):
        assert costs(transitions, np.matrix([[3, 0], [1, 2]])) == [[3, 0], [1, 2]]
        assert costs(transitions, list(map(np.matrix, BY_MOVE))) == [[3, 0], [1, 2]]
        assert (
            costs(transitions, np.matrix([5, 6]))
            == costs(transitions, np.matrix([5, 6]).T)
            == [[5, 5], [6, 6]]
        )
    pairs = envpg.Tables.from_quantecon(np.matrix([3, 1]), matrices[0], [0, 1], [0, 0])
    assert pairs.costs.tolist() == [[-3], [-1]]


class Dense(envpg.Model):
    """It starts in its last state, pays 1 a step, and ends in state 0."""

    chances: jax.Array
    entry: bool = False

    def action_values(self, design, future):
        return 1 + self.chances[:, None] @ future

    def start(self, design):
        return jnp.eye(len(self.chances))[-1]

    def valid(self, design):
        return self.chances.at[0].set(1)[:, :1] >= 0

    def terminal(self, design):
        return jnp.arange(len(self.chances)) == 0

    def interior(self):
        return Dense(self.chances[:-1, :-1]) if self.entry else self

    def simulator(self, design):
        raise NotImplementedError


def test_a_model_of_ones_own_is_checked():
    def cost(row, entry=False):
        model = Dense(jnp.array([[1, 0, 0], row, [0, 1, 0]]), entry)
        return envpg.optimal_policy(envpg.Problem({}, model, envpg.UntilTerminal()), {}).cost

    assert cost([0.25, 0.75, 0]) == cost([0.25, 0.75, 0], entry=True) == pytest.approx(5)
    with pytest.raises(envpg.InputError, match=r"state 1, action 0 sum to 1\.1"):
        cost([0.5, 0.6, 0])
    with pytest.raises(envpg.InputError, match=r"that interior\(\) leaves out"):
        cost([0.5, 0, 0.5], entry=True)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
def test_too_little_memory_is_named(tmp_path):
    (tmp_path / "mine.py").write_text(
        f"""
import resource, sys
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
from problems import envpg, jnp, leaving

jnp.ones(1).block_until_ready()
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2 * 10**9,) * 2)
problem = leaving(4, envpg.FiniteHorizon(90_000_000))
"""
    )
    command = [sys.executable, "-m", "envpg", "solve", "mine.py:problem", "--out", "run"]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (finished.returncode, finished.stderr.count("\n")) == (1, 1)
    assert "not enough memory" in finished.stderr
