"""Rounded boxes as obstacles, with the distance queries that callout placement needs."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lstm_diagrams.layout.compaction import Box

type Vector = tuple[float, float]
_MAX_SLANT_EXTENT = 0.2  # of the box around one part of a slanted line, on its shorter axis


class Obstacle(NamedTuple):
    """All points within `radius` of `core`. That covers boxes, circles and axis-parallel strokes."""

    core: Box
    radius: float = 0.0
    is_line: bool = False

    @property
    def bounds(self) -> Box:
        (left, top, right, bottom), radius = self.core, self.radius
        return left - radius, top - radius, right + radius, bottom + radius

    def translate(self, dx: float, dy: float) -> Obstacle:
        """Return a copy that is moved by (`dx`, `dy`)."""
        left, top, right, bottom = self.core
        return self._replace(core=(left + dx, top + dy, right + dx, bottom + dy))

    def is_inside(self, other: Obstacle) -> bool:
        """Return whether `bounds` lies within the bounds of `other`."""
        inner, outer = self.bounds, other.bounds
        return all(inner[axis] > outer[axis] - 0.02 and inner[axis + 2] < outer[axis + 2] + 0.02 for axis in (0, 1))

    def measure_distance(self, box: Box) -> float:
        """Return the distance to `box`, which is at most 0 if they overlap."""
        left, top, right, bottom = self.core
        return math.hypot(max(left - box[2], box[0] - right, 0), max(top - box[3], box[1] - bottom, 0)) - self.radius


def split_line(start: Vector, end: Vector, radius: float) -> Iterator[Obstacle]:
    """Yield obstacles that cover the stroke from `start` to `end`: one if it is axis-parallel."""
    dx, dy = end[0] - start[0], end[1] - start[1]
    count = max(1, math.ceil(min(abs(dx), abs(dy)) / _MAX_SLANT_EXTENT))
    for index in range(count):
        left, right = sorted(start[0] + dx * part / count for part in (index, index + 1))
        top, bottom = sorted(start[1] + dy * part / count for part in (index, index + 1))
        yield Obstacle((left, top, right, bottom), radius, is_line=True)


def cast_ray(start: Vector, direction: Vector, obstacles: Iterable[Obstacle], clearance: float, limit: float) -> float:
    """Return the length, at most `limit`, over which a ray from `start` stays `clearance` from `obstacles`.

    `direction` is a unit vector that is not axis-parallel.
    """
    (x, y), (dx, dy) = start, direction
    for (left, top, right, bottom), radius, _ in obstacles:
        padding = radius + clearance
        x_entry, x_exit = (left - padding - x) / dx, (right + padding - x) / dx
        y_entry, y_exit = (top - padding - y) / dy, (bottom + padding - y) / dy
        if dx < 0:
            x_entry, x_exit = x_exit, x_entry
        if dy < 0:
            y_entry, y_exit = y_exit, y_entry
        entry = max(x_entry, y_entry, 0.0)
        if entry < limit and entry <= x_exit and entry <= y_exit:
            limit = entry
    return limit
