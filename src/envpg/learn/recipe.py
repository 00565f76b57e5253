"""The shape of a learner."""

from typing import NamedTuple

from envpg.core.findings import Perturb
from envpg.learn.actor_critic import ActorCritic
from envpg.learn.pairs import Pairs
from envpg.learn.ppo import PPO
from envpg.learn.rollouts import Lanes, Shape
from envpg.learn.world import World


class Recipe(NamedTuple):
    """The choices that are fixed at compile time."""

    algorithm: ActorCritic | PPO
    shape: Shape
    perturb: Perturb
    estimator: str
    score_term: bool

    def idle_lanes(self, world: World) -> Lanes | Pairs:
        return (Lanes if self.perturb == "step" else Pairs).idle(world, self.shape.lanes)
