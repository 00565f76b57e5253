"""No-fly zones in the plane."""

from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
import shapely
from jaxtyping import Array

from envpg.relay.polygons import polygons_of
from envpg.relay.radio import power
from envpg.relay.site import Site

# The distance that relays keep from a zone, as a share of the site's size, and its minimum in km.
CLEARANCE, MIN_CLEARANCE = 1e-5, 1e-4
# The search simplifies zones to this many edges, buffered so that they still contain the true ones.
MAX_EDGES = 2_000


class Zones:
    def __init__(self, site: Site, box: np.ndarray) -> None:
        """`box` bounds the relays' positions without zones. It is enlarged to leave room around them."""
        size = float(np.ptp(box, axis=0).max()) or site.metres**-1
        self.clearance = max(CLEARANCE * size, MIN_CLEARANCE * site.users.geographic)
        window = shapely.box(*(box[0] - 2 * size), *(box[1] + 2 * size))
        self.shape = site.frame.shapes_in_plane(site.no_fly, 4 * size + float(abs(box).max())) & window
        usual = shapely.box(*box.ravel()).buffer(self.clearance)
        crossing = [part.bounds for part in polygons_of(self.shape) if part.intersects(usual)]
        places = np.vstack([box, np.reshape(crossing, (-1, 2))])
        self.box = np.clip(
            [places.min(axis=0) - 0.01 * size, places.max(axis=0) + 0.01 * size], box[0] - size, box[1] + size
        )

    @cached_property
    def _simplified(self) -> Any:
        shape, tolerance = self.shape, self.clearance
        while shapely.get_num_coordinates(shape) > MAX_EDGES:
            shape = self.shape.buffer(2 * tolerance, quad_segs=2).simplify(tolerance)
            tolerance = 2 * tolerance
        return shape

    @cached_property
    def free(self) -> list[Any]:
        """The parts of the box in which a relay may stand."""
        allowed = shapely.box(*self.box.ravel()) - self._simplified.buffer(2 * self.clearance, quad_segs=2)
        return polygons_of(allowed)

    def outside(self, place: np.ndarray) -> np.ndarray:
        """The nearest place that is allowed."""
        if not self.free:
            return place
        lines = shapely.shortest_line(self.free, shapely.Point(place))
        return shapely.get_coordinates(lines[shapely.length(lines).argmin()])[0]

    @cached_property
    def edges(self) -> np.ndarray:
        """[edge, end, axis]"""
        rings = map(
            shapely.get_coordinates, shapely.get_rings(np.array(polygons_of(self._simplified), object))
        )
        return np.concatenate(
            [np.zeros((0, 2, 2)), *(np.stack([ring[:-1], ring[1:]], axis=1) for ring in rings)]
        )


def signed_distances(places: Array, edges: np.ndarray) -> Array:
    """From each place to the nearest edge; negative inside a zone, and so positive in one of its holes."""
    x, y = (places[:, axis, None] - edges[:, 0, axis] for axis in (0, 1))
    run, rise = (edges[:, 1] - edges[:, 0]).T
    along = ((x * run + y * rise) / np.maximum(run**2 + rise**2, 1e-30)).clip(0, 1)
    nearest = power(((x - along * run) ** 2 + (y - along * rise) ** 2).min(axis=1), 0.5)
    straddles = (places[:, 1:] < edges[:, 0, 1]) != (places[:, 1:] < edges[:, 1, 1])
    crossings = (straddles & ((y * run - x * rise) * rise > 0)).sum(axis=1)
    return jnp.where(crossings % 2 == 1, -nearest, nearest)
