"""Optimise a system's design and its control policy together."""

# Each name is imported on first use, so that the commands start without JAX.
lazy from envpg.core.constraints import Constraint as Constraint, ConstraintResult as ConstraintResult
lazy from envpg.core.controller import Controller as Controller
lazy from envpg.core.findings import Check as Check
lazy from envpg.core.intervals import Interval as Interval
lazy from envpg.core.model import Model as Model
lazy from envpg.core.objectives import (
    AverageCost as AverageCost,
    Discounted as Discounted,
    FiniteHorizon as FiniteHorizon,
    UntilTerminal as UntilTerminal,
)
lazy from envpg.core.parameters import Choice as Choice, Integer as Integer, Points as Points, Real as Real
lazy from envpg.core.policy import (
    Policy as Policy,
    RandomTablePolicy as RandomTablePolicy,
    TablePolicy as TablePolicy,
)
lazy from envpg.core.problem import Problem as Problem
lazy from envpg.core.sampling import draw as draw
lazy from envpg.core.simulator import Simulator as Simulator, Step as Step
lazy from envpg.core.space import Design as Design
lazy from envpg.core.tables import Tables as Tables
lazy from envpg.core.tabular import TabularModel as TabularModel
lazy from envpg.driver.check import check as check
lazy from envpg.driver.codesign import CoDesign as CoDesign
lazy from envpg.driver.evaluate import (
    ValueAndGrad as ValueAndGrad,
    evaluate as evaluate,
    value_and_grad as value_and_grad,
)
lazy from envpg.driver.sampled import Evaluation as Evaluation
lazy from envpg.driver.solve import resume as resume, solve as solve, sweep as sweep
lazy from envpg.envs.rollout import Decision as Decision
lazy from envpg.errors import InputError as InputError, SolveError as SolveError
lazy from envpg.exact.given import generalised_q as generalised_q, gradient_terms as gradient_terms
lazy from envpg.exact.method import Exact as Exact
lazy from envpg.exact.optimum import optimal_policy as optimal_policy
lazy from envpg.exact.oracle import Oracle as Oracle
lazy from envpg.gym.simulator import GymSimulator as GymSimulator
lazy from envpg.learn.actor_critic import ActorCritic as ActorCritic
lazy from envpg.learn.agent import Agent as Agent
lazy from envpg.learn.design_gradient import DesignGradient as DesignGradient, Estimate as Estimate
lazy from envpg.learn.ppo import PPO as PPO
lazy from envpg.learn.settings import Learn as Learn
lazy from envpg.runs.history import History as History, Record as Record
lazy from envpg.runs.solution import Solution as Solution, load as load
lazy from envpg.search.annealing import Annealing as Annealing, Knobs as Knobs

lazy from . import gym as gym, relay as relay, sheets as sheets

__all__ = [name for name in dir() if not name.startswith("_")]
