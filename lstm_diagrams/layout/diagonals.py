"""Simplify the end of a wire that enters a node at 45°."""

import math
from collections.abc import Sequence

type Point = tuple[float, float]
_MIN_SEGMENT_LENGTH = 1.2  # in scene units; a shorter segment ahead of the diagonal reads as a jog
_TOLERANCE = 1e-6


def _intersect_diagonal(tip: Point, tail: Point, start: Point, end: Point) -> tuple[Point, float]:
    """Intersect the diagonal through `tip` and `tail` with the line from `start` to `end`.

    Return the intersection point and its signed distance from `start`.
    """
    along = int(abs(start[0] - end[0]) < _TOLERANCE)
    distance = abs(start[1 - along] - tip[1 - along])
    x, y = (tip[axis] + math.copysign(distance, tail[axis] - tip[axis]) for axis in (0, 1))
    return (x, y), ((x, y)[along] - start[along]) * math.copysign(1, end[along] - start[along])


def extend_diagonal(points: Sequence[Point], approach: Sequence[Point]) -> list[Point]:
    """Join the orthogonal path `points`, which ends at a corner port, to the diagonal segment `approach`.

    The diagonal is extended backward to replace the last bends, which would otherwise form a jog.
    """
    tip, tail = approach[-1], (*points, *approach)[-2]
    for start_index in (len(points) - 3, len(points) - 2):
        if start_index >= 0:
            start, end = points[start_index : start_index + 2]
            corner, length = _intersect_diagonal(tip, tail, start, end)
            is_approaching = all((end[axis] - start[axis]) * (tip[axis] - tail[axis]) > -_TOLERANCE for axis in (0, 1))
            is_last = start_index == len(points) - 2
            if is_approaching and length > 0.4 and (is_last or _is_jog(tip, tail, *points[-3:])):
                return [*points[: start_index + 1], corner, tip]
    return [*points, *approach]


def _is_jog(tip: Point, tail: Point, before: Point, bend: Point, port: Point) -> bool:
    """Return whether the wire turns at `bend` too close to the diagonal through `tip` and `tail`."""
    is_bend = all(abs(before[axis] - port[axis]) > _TOLERANCE for axis in (0, 1))
    return is_bend and _intersect_diagonal(tip, tail, bend, port)[1] < _MIN_SEGMENT_LENGTH
