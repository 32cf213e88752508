"""Estimate a net's route from a few patterns, fast enough to score thousands of placements.

Nodes are at even coordinates, with one track between neighbours. A route is a bitset with three bits for each point:
a horizontal wire, a vertical wire and a port.
"""

from functools import cache
from itertools import pairwise
from typing import NamedTuple

from lstm_diagrams.layout.grid import DOWN, LEFT, SIDES, UP, GridVector

type PortCosts = tuple[tuple[GridVector, float], ...]  # each side of a node that a wire may use, with its cost
type Pattern = tuple[float, int]  # a cost and a bitset
ANY_SIDE: PortCosts = tuple((side, 0.0) for side in SIDES)

_HORIZONTAL, _VERTICAL, _PORT = 1, 2, 4
_BITS_PER_POINT = 3
_CROSSING_COST = 6.0
_OVERLAP_COST = 9.0  # for each point shared with a node, a port or a parallel wire
_UNROUTABLE_COST = 200.0
_MAX_DETOUR_COST = 12.0  # patterns that exceed the cheapest by more are not tried


class WireCosts(NamedTuple):
    """The cost of a bend, of a point of wire, and of a segment that runs to the left or downward."""

    bend: float = 3.0
    length: float = 0.25
    leftward: float = 0.0
    downward: float = 0.0


class Sink(NamedTuple):
    """A target of a net: the indices of its two coordinates, and the costs of reaching it."""

    x_index: int
    y_index: int
    entries: PortCosts
    costs: WireCosts


class PatternNet(NamedTuple):
    """A net whose nodes are given by indices into a list of coordinates."""

    x_index: int
    y_index: int
    exits: PortCosts
    sinks: tuple[Sink, ...]


def weigh_bends(bend_count: int) -> float:
    """Return the cost of `bend_count` bends, in units of one bend. Bends after the first are jogs and cost more."""
    return bend_count + 0.7 * max(0, bend_count - 1)


class GlobalRouter:
    """Routes nets on a grid of `column_count` by `row_count` node positions."""

    def __init__(self, column_count: int, row_count: int) -> None:
        width, height = 2 * column_count + 1, 2 * row_count + 1
        self.column_stride = _BITS_PER_POINT * height
        self.origin = width * self.column_stride  # the bit offset of a pattern's source
        self.horizontal = sum(_HORIZONTAL << _BITS_PER_POINT * index for index in range(width * height))
        self.vertical = self.horizontal << 1
        # A track between nodes holds several wires in the detailed router, so an overlap there costs less.
        self.tracks = sum(
            (_HORIZONTAL * (y % 2 == 0) + _VERTICAL * (x % 2 == 0)) << x * self.column_stride + _BITS_PER_POINT * y
            for x in range(width)
            for y in range(height)
        )
        self.node_bitsets = {
            (column, row): (_HORIZONTAL | _VERTICAL) << self.get_bit_offset(column, row)
            for column in range(column_count)
            for row in range(row_count)
        }
        self.list_patterns = cache(self._list_patterns)
        self.list_options = cache(self._list_options)

    def get_bit_offset(self, column: int, row: int) -> int:
        return (2 * column + 1) * self.column_stride + _BITS_PER_POINT * (2 * row + 1)

    def encode_top_track(self) -> int:
        """Return the bitset of the horizontal track above row 1."""
        offsets = range(2 * _BITS_PER_POINT, self.origin, self.column_stride)
        return sum(_HORIZONTAL << offset for offset in offsets)

    def _encode_path(self, points: list[GridVector]) -> int:
        """Return the bitset of a polyline from a source's port to a target's, relative to the source."""
        offsets = [self.origin + x * self.column_stride + _BITS_PER_POINT * y for x, y in points]
        bitset = _PORT << offsets[0] | _PORT << offsets[-1]
        for (a, b), ends in zip(pairwise(points), pairwise(offsets), strict=True):
            if a != b:
                bit, stride = (_VERTICAL, _BITS_PER_POINT) if a[0] == b[0] else (_HORIZONTAL, self.column_stride)
                for offset in range(min(ends), max(ends) + 1, stride):
                    bitset |= bit << offset
        return bitset

    def _list_patterns(
        self, dx: int, dy: int, exit_side: GridVector, entry: GridVector
    ) -> list[tuple[int, int, int, int]]:
        """List the straight and L-shaped paths between two ports: bitset, bends, leftward and downward segments."""
        end, patterns = (2 * dx + entry[0], 2 * dy + entry[1]), list[tuple[int, int, int, int]]()
        for corner in dict.fromkeys([(end[0], exit_side[1]), (exit_side[0], end[1])]):
            points = [(0, 0), exit_side, corner, end, (2 * dx, 2 * dy)]
            headings: list[GridVector] = []
            for (x, y), (next_x, next_y) in pairwise(points):
                heading = (next_x > x) - (next_x < x), (next_y > y) - (next_y < y)
                if heading != (0, 0) and [heading] != headings[-1:]:
                    headings.append(heading)
            # A wire neither reverses nor turns sharply at the diagonal of a corner port.
            if all(a[0] * b[0] + a[1] * b[1] >= 0 for a, b in pairwise(headings)):
                bitset = self._encode_path(points[1:-1])
                for port, side in ((exit_side, exit_side), (end, entry)):
                    offset = self.origin + port[0] * self.column_stride + _BITS_PER_POINT * port[1]
                    bitset |= 0 if all(side) else (_VERTICAL if side in (UP, DOWN) else _HORIZONTAL) << offset
                bend_count = max(0, sum(not all(heading) for heading in headings) - 1)
                patterns.append((bitset, bend_count, headings.count(LEFT), headings.count(DOWN)))
        return patterns

    def _list_options(self, dx: int, dy: int, exits: PortCosts, entries: PortCosts, costs: WireCosts) -> list[Pattern]:
        """List the paths to a sink at offset `dx`, `dy`, cheapest first. The costs exclude length and conflicts."""
        options = sorted(
            (
                exit_cost
                + entry_cost
                + costs.bend * weigh_bends(bends)
                + costs.leftward * lefts
                + costs.downward * downs,
                bitset,
            )
            for exit_side, exit_cost in exits
            for entry, entry_cost in entries
            for bitset, bends, lefts, downs in self.list_patterns(dx, dy, exit_side, entry)
        )
        return [option for option in options if option[0] <= options[0][0] + _MAX_DETOUR_COST]

    def compute_obstacles(self, occupied: int) -> tuple[int, int]:
        """Return two bitsets: where a new wire would overlap the wires in `occupied`, and where it would cross them."""
        on_tracks = occupied & self.tracks
        return occupied ^ on_tracks, on_tracks | (occupied & self.horizontal) << 1 | (occupied & self.vertical) >> 1

    def compute_conflict_cost(self, bitset: int, occupied: int) -> float:
        """Return the cost of the overlaps and crossings of `bitset` with `occupied`."""
        overlaps, crossings = self.compute_obstacles(occupied)
        return _OVERLAP_COST * (bitset & overlaps).bit_count() + _CROSSING_COST * (bitset & crossings).bit_count()

    def estimate_net(self, net: PatternNet, coordinates: list[int]) -> float:
        """Return a lower bound on the cost of `net`: its fewest bends, and the length of its longest branch."""
        x, y, total, length_cost = coordinates[net.x_index], coordinates[net.y_index], 0.0, 0.0
        for x_index, y_index, entries, costs in net.sinks:
            dx, dy = coordinates[x_index] - x, coordinates[y_index] - y
            options = self.list_options(dx, dy, net.exits, entries, costs)
            total += options[0][0] if options else _UNROUTABLE_COST
            length_cost = max(length_cost, 2 * costs.length * (abs(dx) + abs(dy)))
        return total + length_cost

    def route_net(self, net: PatternNet, coordinates: list[int], occupied: int) -> tuple[float, float, int]:
        """Return the cheapest tree of `net`: its cost with conflicts, its cost without them, and its bitset."""
        x, y = coordinates[net.x_index], coordinates[net.y_index]
        shift = self.origin - self.get_bit_offset(x, y)
        overlaps, crossings = self.compute_obstacles(occupied)
        overlaps, crossings = overlaps << shift, crossings << shift
        best = (1e6, 1e6, 0)
        # The branches of a tree share one exit.
        for exits in (net.exits,) if len(net.sinks) == 1 else zip(net.exits):
            total, conflict_total, tree = 0.0, 0.0, 0
            for x_index, y_index, entries, costs in net.sinks:
                lowest, lowest_conflict, branch = _UNROUTABLE_COST, 0.0, 0
                options = self.list_options(coordinates[x_index] - x, coordinates[y_index] - y, exits, entries, costs)
                for cost, bitset in options:
                    if cost >= lowest:
                        break
                    if tree:
                        bitset ^= bitset & tree
                    cost += costs.length * bitset.bit_count()
                    if cost < lowest:
                        conflict = (
                            _OVERLAP_COST * (bitset & overlaps).bit_count()
                            + _CROSSING_COST * (bitset & crossings).bit_count()
                        )
                        if cost + conflict < lowest:
                            lowest, lowest_conflict, branch = cost + conflict, conflict, bitset
                total, conflict_total, tree = total + lowest, conflict_total + lowest_conflict, tree | branch
                if total >= best[0]:
                    break
            else:
                best = total, total - conflict_total, tree
        return best[0], best[1], best[2] >> shift
