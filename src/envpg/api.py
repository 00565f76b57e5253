"""The public names."""

from envpg.core.constraints import Constraint, ConstraintResult
from envpg.core.findings import Check
from envpg.core.model import Model
from envpg.core.objectives import AverageCost, Discounted, FiniteHorizon, UntilTerminal
from envpg.core.parameters import Choice, Integer, Points, Real
from envpg.core.policy import Policy, RandomTablePolicy, TablePolicy
from envpg.core.problem import Problem
from envpg.core.sampling import draw
from envpg.core.simulator import Simulator, Step
from envpg.core.space import Design
from envpg.core.tables import Tables
from envpg.core.tabular import TabularModel
from envpg.driver.check import check
from envpg.driver.evaluate import ValueAndGrad, evaluate, value_and_grad
from envpg.driver.sampled import Evaluation
from envpg.driver.solve import resume, solve, sweep
from envpg.errors import InputError, SolveError
from envpg.exact.method import Exact
from envpg.exact.oracle import Oracle
from envpg.exact.queries import generalised_q, gradient_terms, optimal_policy
from envpg.gym.simulator import GymSimulator
from envpg.learn.actor_critic import ActorCritic
from envpg.learn.ppo import PPO
from envpg.learn.settings import Learn
from envpg.runs.history import History, Record
from envpg.runs.solution import Solution, load
from envpg.search.annealing import Annealing, Knobs

__all__ = [
    "PPO",
    "ActorCritic",
    "Annealing",
    "AverageCost",
    "Check",
    "Choice",
    "Constraint",
    "ConstraintResult",
    "Design",
    "Discounted",
    "Evaluation",
    "Exact",
    "FiniteHorizon",
    "GymSimulator",
    "History",
    "InputError",
    "Integer",
    "Knobs",
    "Learn",
    "Model",
    "Oracle",
    "Points",
    "Policy",
    "Problem",
    "RandomTablePolicy",
    "Real",
    "Record",
    "Simulator",
    "Solution",
    "SolveError",
    "Step",
    "TablePolicy",
    "Tables",
    "TabularModel",
    "UntilTerminal",
    "ValueAndGrad",
    "check",
    "draw",
    "evaluate",
    "generalised_q",
    "gradient_terms",
    "load",
    "optimal_policy",
    "resume",
    "solve",
    "sweep",
    "value_and_grad",
]
