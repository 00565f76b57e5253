from . import gym as gym, relay as relay, sheets as sheets
from .core.constraints import Constraint as Constraint, ConstraintResult as ConstraintResult
from .core.controller import Controller as Controller
from .core.findings import Check as Check
from .core.intervals import Interval as Interval
from .core.model import Model as Model
from .core.objectives import (
    AverageCost as AverageCost,
    Discounted as Discounted,
    FiniteHorizon as FiniteHorizon,
    UntilTerminal as UntilTerminal,
)
from .core.parameters import Choice as Choice, Integer as Integer, Points as Points, Real as Real
from .core.policy import Policy as Policy, RandomTablePolicy as RandomTablePolicy, TablePolicy as TablePolicy
from .core.problem import Problem as Problem
from .core.sampling import draw as draw
from .core.simulator import Simulator as Simulator, Step as Step
from .core.space import Design as Design
from .core.tables import Tables as Tables
from .core.tabular import TabularModel as TabularModel
from .driver.check import check as check
from .driver.codesign import CoDesign as CoDesign
from .driver.evaluate import (
    ValueAndGrad as ValueAndGrad,
    evaluate as evaluate,
    value_and_grad as value_and_grad,
)
from .driver.sampled import Evaluation as Evaluation
from .driver.solve import resume as resume, solve as solve, sweep as sweep
from .envs.rollout import Decision as Decision
from .errors import InputError as InputError, SolveError as SolveError
from .exact.given import generalised_q as generalised_q, gradient_terms as gradient_terms
from .exact.method import Exact as Exact
from .exact.optimum import optimal_policy as optimal_policy
from .exact.oracle import Oracle as Oracle
from .gym.simulator import GymSimulator as GymSimulator
from .learn.actor_critic import ActorCritic as ActorCritic
from .learn.agent import Agent as Agent
from .learn.design_gradient import DesignGradient as DesignGradient, Estimate as Estimate
from .learn.ppo import PPO as PPO
from .learn.settings import Learn as Learn
from .runs.history import History as History, Record as Record
from .runs.solution import Solution as Solution, load as load
from .search.annealing import Annealing as Annealing, Knobs as Knobs
