"""The public names."""

from envpg.core.model import Model
from envpg.core.objectives import Discounted, UntilTerminal
from envpg.core.parameters import Points, Real
from envpg.core.policy import Policy, TablePolicy
from envpg.core.problem import Problem
from envpg.core.sampling import draw
from envpg.core.simulator import Simulator, Step
from envpg.core.space import Design
from envpg.core.tabular import Tables, TabularModel
from envpg.driver.evaluate import Evaluation, evaluate
from envpg.driver.solution import History, Record, Solution
from envpg.driver.solve import solve
from envpg.errors import InputError, SolveError
from envpg.exact.method import Exact
from envpg.exact.oracle import Oracle
from envpg.exact.queries import generalised_q, gradient_terms, optimal_policy, value_and_grad
from envpg.learn.method import Learn
from envpg.search.annealing import Annealing, Knobs

__all__ = ['Annealing', 'Design', 'Discounted', 'Evaluation', 'Exact', 'History', 'InputError', 'Knobs', 'Learn', 'Model', 'Oracle', 'Points', 'Policy', 'Problem', 'Real', 'Record', 'Simulator', 'Solution', 'SolveError', 'Step', 'TablePolicy', 'Tables', 'TabularModel', 'UntilTerminal', 'draw', 'evaluate', 'generalised_q', 'gradient_terms', 'optimal_policy', 'solve', 'value_and_grad']
