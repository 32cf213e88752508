"""Find a leader and a position for each callout, in the free space of a finished diagram.

The constants are in multiples of `CalloutCanvas.font_size`.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from lstm_diagrams.layout.compaction import Box
from lstm_diagrams.layout.obstacles import Obstacle, Vector, cast_ray, split_line

RING_RADIUS, DISC_RADIUS = 0.21, 0.72
_LEADER_CLEARANCE, _TIGHT_CLEARANCE = 0.34, 0.12
_REMARK_CLEARANCE = 1.0
_MIN_LEADER_LENGTH, _MAX_LEADER_LENGTH, _LENGTH_STEP = 2.0, 11.0, 0.5
_DISC_DISTANCES = (2.0, 1.6, 2.5, 3.0, 3.6, 4.3, 5.0, 6.0, 7.0, 8.5, 10.0)
_START_PITCH, _MAX_STARTS_PER_SIDE = 0.8, 9
_MAX_TANGENT_COSINE = 0.72
_MAX_ATTEMPTS = 3
_OVERHANG_COST = 0.25  # in leader length, for each unit by which a remark widens the panel
_DIRECTIONS = tuple(
    (math.cos(math.radians(angle)), math.sin(math.radians(angle))) for angle in (240, 300, 120, 60, 210, 330, 150, 30)
)


class CalloutCanvas(NamedTuple):
    """The space of one panel. Callouts may widen `bounds` up to `max_width`, and make it taller without limit."""

    obstacles: tuple[Obstacle, ...]
    bodies: tuple[Box, ...]  # a leader may cross their borders; a remark stands outside them
    bounds: Box
    max_width: float
    font_size: float


class Target(NamedTuple):
    """A shape on which a leader may start: the outline of a node, or a part of a wire."""

    shape: Obstacle
    cost: float = 0.0  # added to the leader's length when candidates are compared
    tangent: Vector = (0.0, 0.0)  # set at a point of a slanted or curved wire, which a leader leaves steeply
    own_parts: frozenset[Obstacle] = frozenset()  # of that wire, around the point; they are no obstacles


class CalloutRequest(NamedTuple):
    targets: tuple[Target, ...]
    sizes: tuple[Vector, ...]  # of the remark at each measure, in order of preference


class PlacedCallout(NamedTuple):
    """A leader that ends at a corner of the remark's `box` or, if `size_index` is None, at the centre of a disc."""

    start: Vector
    end: Vector
    box: Box
    size_index: int | None


class _Ray(NamedTuple):
    start: Vector
    direction: Vector
    free_length: float
    cost: float

    def get_point(self, length: float) -> Vector:
        return self.start[0] + length * self.direction[0], self.start[1] + length * self.direction[1]


def _sample_interval(low: float, high: float, pitch: float) -> list[float]:
    """Return an odd number of positions between `low` and `high`, the middle one first."""
    count = min(_MAX_STARTS_PER_SIDE, int((high - low) / pitch)) | 1
    offsets = sorted(range(-(count // 2), count // 2 + 1), key=abs)
    return [(low + high) / 2 + offset * (high - low) / (count + 1) for offset in offsets]


def _iterate_starts(shape: Obstacle, pitch: float) -> Iterator[tuple[Vector, Sequence[Vector]]]:
    """Yield points on `shape`, each with the directions that leave it."""
    (left, top, right, bottom), radius = shape.core, shape.radius
    xs, ys = _sample_interval(left, right, pitch), _sample_interval(top, bottom, pitch)
    if shape.is_line:
        yield from ((point, _DIRECTIONS) for point in product(xs, ys))
        return
    for sign, edge_x, edge_y in ((-1, left - radius, top - radius), (1, right + radius, bottom + radius)):
        if right - left > 0.2:
            yield from (((x, edge_y), [d for d in _DIRECTIONS if sign * d[1] > 0]) for x in xs)
        if bottom - top > 0.2:
            yield from (((edge_x, y), [d for d in _DIRECTIONS if sign * d[0] > 0]) for y in ys)
    if min(right - left, bottom - top) <= 0.2:  # a circle or a capsule: leave it along the normal
        for dx, dy in _DIRECTIONS:
            yield ((right if dx > 0 else left) + radius * dx, (bottom if dy > 0 else top) + radius * dy), [(dx, dy)]


def _list_rays(
    canvas: CalloutCanvas, targets: Sequence[Target], clearance: float, crosses_wires: bool = False
) -> list[_Ray]:
    """List the candidate leader rays from `targets` whose start ring overlaps no other obstacle."""
    unit = canvas.font_size
    rays, limit = [], _MAX_LEADER_LENGTH * unit
    for shape, cost, tangent, own_parts in targets:
        bounds = shape.bounds
        others = [o for o in canvas.obstacles if o.measure_distance(bounds) < limit + unit]
        others = [other for other in others if not other.is_inside(shape) and other not in own_parts]
        barriers = [other for other in others if not (crosses_wires and other.is_line)]
        for start, directions in _iterate_starts(shape, _START_PITCH * unit):
            ring_distance = min((other.measure_distance((*start, *start)) for other in others), default=math.inf)
            if ring_distance >= (RING_RADIUS + max(_TIGHT_CLEARANCE, clearance / 2)) * unit:
                rays += [
                    _Ray(start, direction, cast_ray(start, direction, barriers, clearance * unit, limit), cost * unit)
                    for direction in directions
                    if abs(direction[0] * tangent[0] + direction[1] * tangent[1]) < _MAX_TANGENT_COSINE
                ]
    return rays


def _measure_width(canvas: CalloutCanvas, box: Box) -> float:
    """Return the width of the union of the bounds of `canvas` and `box`."""
    return max(canvas.bounds[2], box[2]) - min(canvas.bounds[0], box[0])


def _place_remark(canvas: CalloutCanvas, rays: Sequence[_Ray], sizes: Sequence[Vector]) -> PlacedCallout | None:
    """Return the lowest-cost callout along `rays` for the first of `sizes` that fits, or None if none fits."""
    unit, panel_width = canvas.font_size, canvas.bounds[2] - canvas.bounds[0]
    obstacles = [*map(Obstacle, canvas.bodies), *canvas.obstacles]
    for size_index, (width, height) in enumerate(sizes):
        best, best_cost = None, math.inf
        for ray in rays:
            length = _MIN_LEADER_LENGTH * unit
            while length <= ray.free_length and length + ray.cost < best_cost:
                x, y = ray.get_point(length)
                left, top = x if ray.direction[0] > 0 else x - width, y if ray.direction[1] > 0 else y - height
                box = left, top, left + width, top + height
                new_width = _measure_width(canvas, box)
                cost = length + ray.cost + _OVERHANG_COST * (new_width - panel_width)
                if new_width > canvas.max_width + 1e-9 or cost >= best_cost - 1e-9:
                    break
                if all(other.measure_distance(box) >= _REMARK_CLEARANCE * unit for other in obstacles):
                    best, best_cost = PlacedCallout(ray.start, (x, y), box, size_index), cost
                length += _LENGTH_STEP * unit
        if best:
            return best
    return None


def _place_disc(canvas: CalloutCanvas, rays: Sequence[_Ray], clearance: float) -> PlacedCallout | None:
    """Return a disc callout along `rays`, preferring short leaders and large free margins; None if none fits."""
    unit, radius = canvas.font_size, DISC_RADIUS * canvas.font_size
    best, best_cost = None, math.inf
    for distance, ray in product(_DISC_DISTANCES, rays):
        length = distance * unit
        cost = abs(distance - _DISC_DISTANCES[0]) * unit + ray.cost / 3
        if length - radius > ray.free_length or cost >= best_cost:
            continue
        x, y = ray.get_point(length)
        box = x - radius, y - radius, x + radius, y + radius
        gap = min(other.measure_distance((x, y, x, y)) for other in canvas.obstacles) - radius
        if gap < clearance * unit or _measure_width(canvas, box) > canvas.max_width + 1e-9:
            continue
        for left, top, right, bottom in canvas.bodies:
            if abs(min(x - left, y - top, right - x, bottom - y)) < radius + 0.2 * unit:  # it covers the border
                cost += 3 * unit
        cost += 1.5 * max(0.0, unit - gap)
        if cost < best_cost - 1e-9:
            best, best_cost = PlacedCallout(ray.start, (x, y), box, None), cost
    return best


def _place_callout(canvas: CalloutCanvas, request: CalloutRequest) -> PlacedCallout | None:
    targets = request.targets
    rays = _list_rays(canvas, targets, _LEADER_CLEARANCE)
    return (
        _place_remark(canvas, rays, request.sizes)
        or _place_disc(canvas, rays, _LEADER_CLEARANCE)
        or _place_disc(canvas, _list_rays(canvas, targets, _TIGHT_CLEARANCE), _TIGHT_CLEARANCE)
        # The target is enclosed, so the leader has to cross a wire.
        or _place_disc(canvas, _list_rays(canvas, targets, _TIGHT_CLEARANCE, crosses_wires=True), _TIGHT_CLEARANCE)
    )


def _place_in_order(canvas: CalloutCanvas, requests: Sequence[CalloutRequest]) -> list[PlacedCallout | None]:
    """Return the placement of each of `requests`, or None for it. Earlier callouts are obstacles for later ones."""
    placements = []
    for request in requests:
        placements.append(placed := _place_callout(canvas, request))
        if placed:
            ring = Obstacle((*placed.start, *placed.start), RING_RADIUS * canvas.font_size)
            # The padding keeps a remark nearer to its own shelf than to another's.
            padding = 0.0 if placed.size_index is None else _REMARK_CLEARANCE * canvas.font_size
            added = (ring, *split_line(placed.start, placed.end, 0.0), Obstacle(placed.box, padding))
            left, top, right, bottom = canvas.bounds
            bounds = min(left, placed.box[0]), top, max(right, placed.box[2]), bottom
            canvas = canvas._replace(obstacles=(*canvas.obstacles, *added), bounds=bounds)
    return placements


@lru_cache(maxsize=32)  # the frames of an animation or a walkthrough have the same canvas
def place_callouts(canvas: CalloutCanvas, requests: tuple[CalloutRequest, ...]) -> tuple[PlacedCallout | None, ...]:
    """Return the placement of each of `requests`, or None where it fails. Retries put failed requests first."""
    order = list(range(len(requests)))
    for _ in range(_MAX_ATTEMPTS):
        placements = dict(zip(order, _place_in_order(canvas, [requests[index] for index in order]), strict=True))
        if all(placements.values()):
            break
        order.sort(key=lambda index: placements[index] is not None)
    return tuple(placements[index] for index in range(len(requests)))
