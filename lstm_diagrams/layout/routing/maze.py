"""Find the cheapest orthogonal path on a grid. A point set is an integer bitset, so a wavefront is one shift."""

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import NamedTuple

from lstm_diagrams.layout.grid import SIDES, GridVector

BEND_COST = 9  # all three costs are in grid units
CROSSING_COST = 26
BORDER_COST = 7


class SearchEndpoint(NamedTuple):
    """A start or end of a path: a bitset of points, the heading there as an index of SIDES, and a cost."""

    points: int
    heading: int
    cost: int


class Maze:
    """A routing grid. Points are numbered in column-major order, and axis 0 is horizontal."""

    def __init__(self, width: int, height: int) -> None:
        self.width, self.height = width, height
        self.shifts = [dx * height + dy for dx, dy in SIDES]
        self.passable_points = self.encode_rectangle(1, 1, width - 2, height - 2)  # bitset
        self.wires = [0, 0]  # points that a wire passes straight through, along each axis
        self.borders = [0, 0]

    def encode_points(self, points: Iterable[GridVector]) -> int:
        """Return the bitset of `points`."""
        bitset = 0
        for column, row in points:
            bitset |= 1 << column * self.height + row
        return bitset

    def encode_rectangle(self, left: int, top: int, right: int, bottom: int) -> int:
        """Return the bitset of a rectangle, including its edges."""
        column = (1 << bottom - top + 1) - 1 << top
        return sum(column << column_index * self.height for column_index in range(left, right + 1))

    def find_path(
        self, starts: list[SearchEndpoint], ends: list[SearchEndpoint], blocked: int, target_ports: int
    ) -> list[GridVector] | None:
        """Return the cheapest path from `starts` to `ends` avoiding `blocked`, with `target_ports` only at its end."""
        passable = (self.passable_points | target_ports) & ~blocked
        move_costs = []
        for axis in (0, 1):
            free = passable & ~self.wires[axis] & ~self.borders[axis]
            wires, borders = free & self.wires[1 - axis], free & self.borders[1 - axis]
            move_costs.append(((1, free ^ (wires | borders)), (1 + CROSSING_COST, wires), (1 + BORDER_COST, borders)))
        bucket_queue: dict[int, list[int]] = defaultdict(lambda: [0] * 4)
        for start in starts:
            bucket_queue[start.cost][start.heading] |= start.points
        reached: dict[int, list[int]] = {}
        # A bitset operation is linear in the grid size, and three times slower on a negative integer.
        unvisited = [(1 << self.width * self.height) - 1] * 4
        goal_points = reduce(or_, (end.points for end in ends), target_ports)
        best: tuple[int, int, SearchEndpoint] | None = None
        while bucket_queue and (best is None or min(bucket_queue) < best[0]):
            cost = min(bucket_queue)
            fronts = reached[cost] = bucket_queue.pop(cost)
            for heading, shift in enumerate(self.shifts):
                front = fronts[heading] = fronts[heading] & unvisited[heading]
                if not front:
                    continue
                unvisited[heading] ^= front
                if front & goal_points:
                    for end in ends:
                        if end.heading == heading and front & end.points and (not best or cost + end.cost < best[0]):
                            best = (cost + end.cost, cost, end)
                    front ^= front & target_ports
                moved = front << shift if shift > 0 else front >> -shift
                for move_cost, points in move_costs[heading % 2]:
                    if arrived := moved & points:
                        bucket = bucket_queue[cost + move_cost]
                        bucket[heading] = bucket[heading] | arrived if bucket[heading] else arrived
            for axis in (0, 1):
                if turning := fronts[axis] | fronts[axis + 2]:
                    bucket = bucket_queue[cost + BEND_COST]
                    for heading in (1 - axis, 3 - axis):
                        bucket[heading] = bucket[heading] | turning if bucket[heading] else turning
        return self._reconstruct_path(best[2], best[1], starts, reached, target_ports) if best else None

    def _reconstruct_path(
        self,
        end: SearchEndpoint,
        cost: int,
        starts: list[SearchEndpoint],
        reached: dict[int, list[int]],
        target_ports: int,
    ) -> list[GridVector]:
        point, heading = end.points.bit_length() - 1, end.heading
        path = [point]
        empty_fronts = [0] * 4
        while not any(s.cost == cost and s.heading == heading and s.points >> point & 1 for s in starts):
            cross_axis, previous_point = 1 - heading % 2, point - self.shifts[heading]
            move_cost = (
                1
                + CROSSING_COST * (self.wires[cross_axis] >> point & 1)
                + BORDER_COST * (self.borders[cross_axis] >> point & 1)
            )
            if (
                reached.get(cost - move_cost, empty_fronts)[heading] >> previous_point & 1
                and not target_ports >> previous_point & 1
            ):
                point, cost = previous_point, cost - move_cost
                path.append(point)
            else:
                cost -= BEND_COST
                heading = next(turn % 4 for turn in (heading + 1, heading - 1) if reached[cost][turn % 4] >> point & 1)
        return [divmod(point, self.height) for point in reversed(path)]
