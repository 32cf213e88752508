"""Lay out the plain dataflow graph: rows from Graphviz, and orthogonal wires in the channels between them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import combinations, pairwise
from typing import NamedTuple

from lstm_diagrams.ir.collapsed_cell import CollapsedCell
from lstm_diagrams.layout.placement.graph_style import (
    NODE_GAP,
    LayeredGraph,
    RowPlacement,
    RowVertex,
    build_layered_graph,
    generate_placements,
)
from lstm_diagrams.layout.routing.channel import Track, assign_track_levels

type Point = tuple[float, float]
_MIN_SIDE_ENTRY_LENGTH = 1.1  # of a wire that enters a node from the side
_TRACK_PITCH = 0.7  # between tracks
_EXIT_GAP, _ENTRY_GAP, _SIGN_GAP = 0.5, 1.1, 0.4  # below a channel's tracks, above them, and extra for a sign


class NodeSize(NamedTuple):
    """The size of a node or terminal, and of its signal's label above it. Both are centred on its wire."""

    size: Point = (0.0, 0.0)
    label_size: Point = (0.0, 0.0)
    is_flat: bool = False  # all wires enter from below; otherwise up to three do, from the left, below and the right
    has_sign: bool = False  # a wire that enters it has a sign
    is_right_aligned: bool = False  # the left half of its label is blank


def get_port_pitch(has_sign: bool) -> float:
    """Return the spacing of a node's bottom ports. It is larger if `has_sign`, to make the sign unambiguous."""
    return 1.6 if has_sign else NODE_GAP


class GraphEdgePath(NamedTuple):
    """A polyline that ends at a fork, or at its `target`."""

    signal: str
    points: tuple[Point, ...]
    gaps: tuple[int, ...]  # the points at which it passes under another wire
    target: str
    consumers: frozenset[str]


class GraphLayout(NamedTuple):
    """A laid-out graph, which spans `left` to `right`, and y = 0 up to `top`."""

    left: float
    right: float
    top: float
    points: Mapping[str, Point]  # the centre of each node and terminal
    label_anchors: Mapping[str, Point]  # the bottom centre of each signal's label, on its wire
    paths: Sequence[GraphEdgePath]


class Port(NamedTuple):
    """The x at which a wire rises to a node, and its entry `side`: left (-1), bottom (0) or right (1)."""

    x: float
    side: int


class _GraphRouter:
    def __init__(
        self, cell: CollapsedCell, rows: LayeredGraph, node_sizes: Mapping[str, NodeSize], placement: RowPlacement
    ) -> None:
        self.cell, self.rows, self.node_sizes, self.placement = cell, rows, node_sizes, placement
        self.segments: dict[str, list[tuple[Point, Point]]] = {signal: [] for signal in rows.targets}
        self.endpoints: dict[str, dict[Point, str]] = {signal: {} for signal in rows.targets}
        self.starts: dict[str, Point] = {}
        self.gaps: set[tuple[str, Point]] = set()
        self.points: dict[str, Point] = {}
        self.label_anchors: dict[str, Point] = {}
        self.sources: dict[str, list[str]] = {name: [] for name in rows.first_rows}
        for signal, targets in rows.targets.items():
            for target in targets:
                self.sources[target].append(signal)

    def _get_size(self, name: str, row: int) -> NodeSize:
        return self.node_sizes[name] if self.rows.first_rows[name] == row else NodeSize()

    def _get_state(self, name: str) -> str:
        return self.cell.nodes[name].state if name in self.cell.nodes else ""

    def _get_arrival_x(self, signal: str, row: int) -> float:
        """Return the x coordinate from which `signal` arrives at `row`."""
        lower_row, state = self.placement[row - 1], self._get_state(signal)
        if state and row <= self.rows.first_rows[state]:
            return self.placement[row][signal]
        return lower_row[signal if signal in lower_row else state]

    def _assign_flat_ports(self, x: float, node_size: NodeSize, preferred_xs: list[float]) -> list[Port]:
        """Return evenly spaced ports below the node at `x`, shifted if that aligns one with `preferred_xs`."""
        half_width, pitch = node_size.size[0] / 2 - 0.35, get_port_pitch(node_size.has_sign)
        even_xs = [x + pitch * (n - (len(preferred_xs) - 1) / 2) for n in range(len(preferred_xs))]
        shifts = sorted(
            (preferred_x - other_x for preferred_x, other_x in zip(preferred_xs, even_xs, strict=True)), key=abs
        )
        shift = shifts[0] if abs(shifts[0]) + even_xs[-1] - x <= half_width else 0
        return [Port(round(other_x + shift, 2), 0) for other_x in even_xs]

    def _assign_round_ports(self, x: float, half_width: float, preferred_xs: list[float], free: Point) -> list[Port]:
        """Select the entry sides with the fewest bends, within the `free` interval of the row."""

        def make_port(side: int, preferred_x: float) -> Port:
            far, near = free[side > 0], x + side * half_width
            if not side:
                return Port(x, side)
            return Port(preferred_x if min(far, near) <= preferred_x <= max(far, near) else round(near, 2), side)

        def count_bends(ports: list[Port]) -> float:
            pairs = zip(ports, preferred_xs, strict=True)
            return sum(
                abs(p.side) + (2 + 0.01 * abs(p.x - preferred_x) if p.x != preferred_x else 0)
                for p, preferred_x in pairs
            )

        return min(
            (list(map(make_port, sides, preferred_xs)) for sides in combinations((-1, 0, 1), len(preferred_xs))),
            key=count_bends,
        )

    def _assign_ports(self, row: int) -> dict[tuple[str, str], Port]:
        """Assign a port to each (signal, node) pair in `row`."""
        ports: dict[tuple[str, str], Port] = {}
        items, occupied_right = list(self.placement[row].items()), -math.inf
        for index, (name, x) in enumerate(items):
            node_size, half = self._get_size(name, row), self._get_size(name, row).size[0] / 2
            sources = self.sources[name] if self.rows.first_rows[name] == row else []
            sources = sorted(sources, key=lambda signal: self._get_arrival_x(signal, row))
            preferred_xs, node_ports = [self._get_arrival_x(signal, row) for signal in sources], []
            if len(sources) > 1 and not node_size.is_flat:
                free = [occupied_right + NODE_GAP - 0.1, math.inf]
                for other, other_x in items[index + 1 : index + 2]:
                    free[1] = (
                        other_x - _get_half_width(self._get_size(other, row), len(self.sources[other])) - NODE_GAP + 0.1
                    )
                # A wire that passes next to the node may turn straight into it.
                for side, (other, other_x) in (
                    (0, items[max(0, index - 1)]),
                    (1, items[min(index + 1, len(items) - 1)]),
                ):
                    if other in sources and sources[-side] == other and (side or occupied_right <= other_x):
                        free[side] = preferred_xs[-side] = other_x
                # So may the wire that rises to the right side of the node before it.
                if index and ports.get((sources[0], items[index - 1][0])) == Port(occupied_right, 1):
                    free[0] = preferred_xs[0] = occupied_right
                node_ports = self._assign_round_ports(
                    x, _get_half_width(node_size, len(sources)), preferred_xs, (free[0], free[1])
                )
            elif sources:
                node_ports = self._assign_flat_ports(x, node_size, preferred_xs) if node_size.is_flat else [Port(x, 0)]
            ports |= {(signal, name): port for signal, port in zip(sources, node_ports, strict=True)}
            occupied_right = max([x + half, *(port.x for port in node_ports)])
        return ports

    def _generate_tracks(
        self, row: int, ports: Mapping[tuple[str, str], Port], forks: Mapping[str, str]
    ) -> Iterator[Track]:
        """Yield the tracks of the channel below `row`."""
        lower_row, upper_row = self.placement[row - 1], self.placement[row]
        entries: dict[str, set[float]] = {}
        for (signal, _), port in ports.items():
            entries.setdefault(signal, set()).add(port.x)
        for signal in self.rows.targets:
            below = tuple(lower_row[name] for name in (signal, forks.get(signal, "")) if name in lower_row)
            passes = signal in upper_row and (self._get_state(signal) or self.rows.first_rows[signal] < row)
            above = tuple(sorted({*entries.get(signal, ()), *([upper_row[signal]] if passes else [])}))
            if len(below) + len(above) > 1:
                yield Track(signal, bool(self._get_state(signal)), below, above)

    def _add_polyline(self, signal: str, *points: Point) -> None:
        self.segments[signal] += [(a, b) for a, b in pairwise(points) if a != b]

    def _route_channel(self, row: int, ports: Mapping[tuple[str, str], Port], floor: float) -> float:
        """Route the channel below `row`, and return the y coordinate of its top."""
        lower_row = self.placement[row - 1]
        forks = {
            s: state
            for s in self.rows.targets
            if (state := self._get_state(s)) and self.rows.first_rows[state] == row - 1
        }
        levels = assign_track_levels(list(self._generate_tracks(row, ports, forks)), forks)
        has_sign = any(self._get_size(name, row).has_sign for name in self.placement[row])
        highest = max(levels.values(), default=-1)
        ceiling = floor - (_EXIT_GAP + _TRACK_PITCH * highest + _ENTRY_GAP) - (_SIGN_GAP if has_sign else 0)
        ys = {
            track: floor - _EXIT_GAP - _TRACK_PITCH * level if level >= 0 else floor for track, level in levels.items()
        }
        verticals: list[tuple[str, float, float, float]] = []
        for track, y in ys.items():
            if track.signal in forks and track.below:
                self.starts[track.signal] = (lower_row[forks[track.signal]], y)
            verticals += [(track.signal, x, floor, y) for x in track.below if x == lower_row.get(track.signal)]
            verticals += [(track.signal, x, y, ceiling) for x in track.above]
            if track.jog and track.below:
                upper = next(other for other in ys if other.signal == track.signal and other.above)
                verticals.append((track.signal, track.jog[0], y, ys[upper]))
        for signal, x, low, high in verticals:
            self._add_polyline(signal, (x, low), (x, high))
        for track, y in ys.items():
            pins = track.pins
            crossed = {x for _, x, low, high in verticals if pins[0] < x < pins[-1] and low > y > high} - set(pins)
            self.gaps |= {(track.signal, (x, y)) for x in crossed}
            self._add_polyline(track.signal, *((x, y) for x in sorted({*pins, *crossed})))
        return ceiling

    def _route_row(self, row: int, ports: Mapping[tuple[str, str], Port], floor: float) -> float:
        """Position the nodes and labels of `row`, route it, and return the y coordinate of its top."""
        node_sizes = {name: self._get_size(name, row) for name in self.placement[row]}
        height = max((node_size.size[1] for node_size in node_sizes.values()), default=0.0)
        middle, ceiling = (
            floor - height / 2,
            floor - height - max((r.label_size[1] for r in node_sizes.values()), default=0.0),
        )
        for name, x in self.placement[row].items():
            if self.rows.first_rows[name] == row:
                self.points[name], self.label_anchors[name] = (x, middle), (x, floor - height)
            if self.rows.first_rows[name] < row or self._get_state(name):
                self._add_polyline(name, (x, floor), (x, middle), (x, ceiling))
            elif name in self.rows.targets:
                self.starts[name] = (x, middle - node_sizes[name].size[1] / 2 if name != "x" else floor - height - 0.4)
                self._add_polyline(name, self.starts[name], (x, ceiling))
        for (signal, name), port in ports.items():
            (x, _), (width, node_height) = self.points[name], node_sizes[name].size
            endpoint = (x + port.side * width / 2, middle) if port.side else (port.x, middle + node_height / 2)
            self._add_polyline(signal, (port.x, floor), (port.x, endpoint[1]), endpoint)
            self.endpoints[signal][endpoint] = name
        return ceiling

    def _split_paths(self, signal: str) -> list[GraphEdgePath]:
        """Split the wire of `signal` into paths at its forks, discarding branches that reach no target."""
        successors: dict[Point, dict[Point, None]] = {}
        for a, b in self.segments[signal]:
            successors.setdefault(a, {})[b] = successors.setdefault(b, {})[a] = None
        endpoints, order = self.endpoints[signal], [self.starts[signal]]
        for point in order:
            for other in successors[point]:
                del successors[other][point]
                order.append(other)
        consumers: dict[Point, frozenset[str]] = {}
        for point in reversed(order):
            successors[point] = {other: None for other in successors[point] if consumers[other]}
            consumers[point] = frozenset([endpoints[point]] if point in endpoints else ()).union(
                *map(consumers.__getitem__, successors[point])
            )
        paths, queue = [], [[order[0], other] for other in successors[order[0]]]
        for polyline in queue:
            while len(successors[polyline[-1]]) == 1:
                (after,) = successors[polyline[-1]]
                straight = any(polyline[-2][axis] == after[axis] for axis in (0, 1))
                polyline[-1:] = (
                    [after] if straight and (signal, polyline[-1]) not in self.gaps else [polyline[-1], after]
                )
            queue += [[polyline[-1], other] for other in successors[polyline[-1]]]
            gaps = tuple(index for index, point in enumerate(polyline) if (signal, point) in self.gaps)
            paths.append(
                GraphEdgePath(signal, tuple(polyline), gaps, endpoints.get(polyline[-1], ""), consumers[polyline[-1]])
            )
        return paths

    def route_all(self) -> GraphLayout:
        ports = [self._assign_ports(row) for row in range(len(self.placement))]
        (source, x), *others = self.placement[0].items()
        entries = [port.x for (signal, _), port in ports[1].items() if signal == source]
        if entries and not others:
            self.placement[0][source] = min(entries, key=lambda entry: abs(entry - x))
        top = self._route_row(0, {}, 0.0)
        for row in range(1, len(self.placement)):
            top = self._route_row(row, ports[row], self._route_channel(row, ports[row], top))
        paths = [path for signal in self.rows.targets for path in self._split_paths(signal)]
        xs = [x + side * 0.3 for path in paths for x, _ in path.points for side in (-1, 1)]
        for name, (x, _) in self.points.items():
            node_size = self.node_sizes[name]
            right = max(node_size.size[0], node_size.label_size[0]) / 2
            left = node_size.size[0] / 2 if node_size.is_right_aligned else right
            xs += [x - left, x + right]
        return GraphLayout(min(xs), max(xs), top, self.points, self.label_anchors, paths)


def _get_half_width(node_size: NodeSize, input_count: int) -> float:
    """Return half the width of a node, with the wires that may enter it from the sides."""
    if input_count <= 1 or node_size.is_flat or node_size.size[0] <= 0:
        return node_size.size[0] / 2
    return node_size.size[0] / 2 + (
        _MIN_SIDE_ENTRY_LENGTH + _SIGN_GAP if node_size.has_sign else _MIN_SIDE_ENTRY_LENGTH
    )


def _compute_layout_cost(layout: GraphLayout) -> float:
    lengths = [math.dist(a, b) for path in layout.paths for a, b in pairwise(path.points)]
    gaps, kinks = sum(len(path.gaps) for path in layout.paths), sum(length < 0.6 for length in lengths)
    return len(lengths) + 2 * gaps + 3 * kinks + 0.08 * sum(lengths) + 0.4 * (layout.right - layout.left - layout.top)


@lru_cache(maxsize=64)
def compute_graph_layout(cell: CollapsedCell, sizes: tuple[tuple[str, NodeSize], ...]) -> GraphLayout:
    """Place and route `cell`, given the `sizes` of its signals and output terminals."""
    rows, node_sizes = build_layered_graph(cell), dict(sizes)

    def get_width(vertex: RowVertex) -> float:
        name, row = vertex
        if rows.first_rows.get(name) != row:
            return 0.0
        inputs = len(cell.nodes[name].inputs) if name in cell.nodes else 1
        return max(2 * _get_half_width(node_sizes[name], inputs), node_sizes[name].label_size[0])

    return min(
        (
            _GraphRouter(cell, rows, node_sizes, placement).route_all()
            for placement in generate_placements(rows, get_width)
        ),
        key=_compute_layout_cost,
    )
