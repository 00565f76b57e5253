"""The air-to-ground link of Al-Hourani, Kandeepan and Lardner (2014), and the settings that they fitted."""

from typing import Any, NamedTuple

LIGHT_SPEED = 299_792_458.0  # m/s


class Terrain(NamedTuple):
    """The probability of a line of sight at an elevation of t degrees is 1 / (1 + a exp(-b (t - a)))."""

    a: Any
    b: Any
    clear: Any  # the loss in dB beyond that of free space, with a line of sight and without
    blocked: Any


TERRAINS = {
    "suburban": Terrain(4.88, 0.43, 0.1, 21.0),
    "urban": Terrain(9.61, 0.16, 1.0, 20.0),
    "dense-urban": Terrain(12.08, 0.11, 1.6, 23.0),
    "high-rise": Terrain(27.23, 0.08, 2.3, 34.0),
}
