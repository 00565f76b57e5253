"""Gymnasium and MuJoCo environments as simulators, and correct setters for the stock ones."""

from envpg.gym.setters import set_classic, set_mujoco

__all__ = ["set_classic", "set_mujoco"]
