"""One greedy pass of the grid router: route each connection in priority order, at one grid pitch."""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from lstm_diagrams.layout.grid import (
    RIGHT,
    SIDES,
    UP,
    GridPlacement,
    GridVector,
    Net,
    format_output_port,
    format_output_terminal,
)
from lstm_diagrams.layout.routing.maze import BEND_COST, CROSSING_COST, Maze, SearchEndpoint
from lstm_diagrams.layout.routing.ports import DIAGONAL_COST, compute_rear_offset, get_port_costs, list_headings

type Connection = tuple[Net, str]  # a net and one of its targets
_FORK_COST = 3  # in grid units
_MAX_DIRECT_PATH_POINTS = 5  # endpoints and bends; a path with more is indirect
_HORIZONTAL, _VERTICAL, _STATE_TERMINAL, _OTHER, _OUTPUT_TERMINAL, _DELAYED = range(
    6
)  # connection classes, in routing order


class Branch(NamedTuple):
    """A part of a signal's routing tree, from a node or (if `source` is empty) a fork, to a node."""

    signal: str
    source: str
    target: str
    points: tuple[GridVector, ...]  # its ends and bends
    is_delayed: bool


def _remove_collinear_points(points: list[GridVector]) -> tuple[GridVector, ...]:
    """Return the endpoints and the bends of the path through `points`."""
    turns = (
        b
        for a, b, c in zip(points, points[1:], points[2:], strict=False)
        if (b[0] - a[0], b[1] - a[1]) != (c[0] - b[0], c[1] - b[1])
    )
    return (points[0], *turns, points[-1])


class RoutingAttempt:
    """One routing attempt at one grid pitch. Point sets are integer bitsets, as in `Maze`."""

    def __init__(self, placement: GridPlacement, pitch: int) -> None:
        self.placement, self.pitch = placement, pitch
        corners = [(grid_node.column, grid_node.row) for grid_node in placement.nodes.values()]
        for bounds in (placement.body, *(box.bounds for box in placement.boxes.values())):
            corners += [bounds[:2], bounds[2:]]
        columns = sorted({column for column, _ in corners})
        rows = sorted({row for _, row in corners}.union(*(box.title_rows for box in placement.boxes.values())))
        grid_x, grid_y = ({key: pitch * index for index, key in enumerate(keys, 1)} for keys in (columns, rows))
        self.points = {
            name: (grid_x[grid_node.column], grid_y[grid_node.row]) for name, grid_node in placement.nodes.items()
        }
        left, top, right, bottom = placement.body
        left, top, right, bottom = self.body = grid_x[left], grid_y[top], grid_x[right], grid_y[bottom]
        maze = self.maze = Maze(pitch * (len(columns) + 1) + 1, pitch * (len(rows) + 1) + 1)
        maze.borders = [
            maze.encode_rectangle(left, top, right, top) | maze.encode_rectangle(left, bottom, right, bottom),
            maze.encode_rectangle(left, top, left, bottom) | maze.encode_rectangle(right, top, right, bottom),
        ]
        self.inside = maze.encode_rectangle(left, top, right, bottom)
        if placement.rules.top_rail_row in grid_y:
            self.inside = maze.encode_rectangle(left, grid_y[placement.rules.top_rail_row], right, bottom)
        self.occupied = maze.borders[0] | maze.borders[1]  # unavailable as ports
        self.boxes = {}
        for name, ((left, top, right, bottom), (title_top, title_bottom), _, _) in placement.boxes.items():
            left, top, right, bottom = grid_x[left], grid_y[top], grid_x[right], grid_y[bottom]
            self.boxes[name] = (left, top, right, bottom), (grid_y[title_top], grid_y[title_bottom])
            maze.passable_points &= ~maze.encode_rectangle(left - 1, top - 1, right + 1, bottom + 1)
        self.wire_counts = Counter(target for net in placement.nets for target in net.targets)
        self.stubs = {name: self.reserve_stub(name) for name in placement.stubs}
        self.port_points = {name: self.reserve_ports(name) for name in placement.nodes}
        for name, grid_node in placement.nodes.items():
            coordinate, lines = (grid_node.column, columns) if grid_node.facing[0] else (grid_node.row, rows)
            if grid_node.kind == "end" and coordinate in (lines[0], lines[-1]):
                self.block_terminal_line(*self.points[name], grid_node.facing)
        self.trees: dict[str, int] = {}  # the points from which a signal may fork
        self.branches: list[Branch] = []
        self.crossings: set[GridVector] = set()
        self.indirect_connections: list[Connection] = []
        self.detour_costs: dict[Connection, int] = {}  # of the connections with a crossing or several bends
        self.prioritised: list[Connection] = []
        self.cost = 0

    def reserve_stub(self, name: str) -> GridVector:
        """Reserve the port for the stub of `name`: the rear port, or a corner if wires need the rear one."""
        port = compute_rear_offset(self.placement.nodes[name].facing, 1, 1 if self.wire_counts[name] else 0)
        point = self.maze.encode_points([self.get_port_point(name, port)])
        self.occupied |= point
        self.maze.passable_points &= ~point
        return port

    def reserve_ports(self, name: str) -> int:
        """Block the ports of `name` for all other nodes' wires, and return their bitset."""
        grid_node = self.placement.nodes[name]
        entries = self.get_node_ports(name, True) if self.wire_counts[name] >= len(SIDES) else ()
        port_points = self.maze.encode_points(
            self.get_port_point(name, port) for port in (*SIDES, *entries, *grid_node.entries, *grid_node.exits)
        )
        self.maze.passable_points &= ~(port_points | self.maze.encode_points([self.points[name]]))
        return port_points

    def block_terminal_line(self, column: int, row: int, facing: GridVector) -> None:
        """Block the grid line through the terminal at (`column`, `row`), so that no wire is routed beyond it."""
        self.maze.passable_points &= ~self.encode_line(column, row, is_vertical=bool(facing[0]))

    def encode_line(self, column: int, row: int, is_vertical: bool) -> int:
        """Return the bitset of the whole column or row through a point."""
        maze = self.maze
        return (
            maze.encode_rectangle(column, 0, column, maze.height - 1)
            if is_vertical
            else maze.encode_rectangle(0, row, maze.width - 1, row)
        )

    def get_port_point(self, name: str, port: GridVector) -> GridVector:
        return self.points[name][0] + port[0], self.points[name][1] + port[1]

    def get_node_ports(self, name: str, is_entering: bool) -> dict[GridVector, int]:
        return get_port_costs(
            self.placement.nodes[name], is_entering, self.wire_counts[name], self.placement.is_wide_layer(name)
        )

    def list_free_endpoints(self, name: str, is_entering: bool) -> list[SearchEndpoint]:
        """List the free ports of `name`, once for each heading."""
        endpoints = []
        for port, cost in self.get_node_ports(name, is_entering).items():
            point = self.maze.encode_points([self.get_port_point(name, port)])
            from_below = port[1] > 0 and self.placement.is_wide_layer(name)
            port_headings = [SIDES.index(UP)] if from_below else list_headings(port, is_entering)
            if not point & self.occupied and point & (self.maze.passable_points | self.port_points[name]):
                endpoints += [SearchEndpoint(point, heading, cost) for heading in port_headings]
        return endpoints

    def encode_corridor(self, name: str) -> int:
        """Return the bitset of the line from `name` to the grid boundary: behind a node, or through a terminal."""
        (column, row), grid_node, maze = self.points[name], self.placement.nodes[name], self.maze
        if grid_node.kind == "end":
            return self.encode_line(column, row, is_vertical=not grid_node.facing[0])
        if grid_node.facing == UP:
            return maze.encode_rectangle(column, row, column, maze.height - 1)
        return (
            maze.encode_rectangle(0, row, column, row)
            if grid_node.facing == RIGHT
            else maze.encode_rectangle(column, row, maze.width - 1, row)
        )

    def route_feedback_loop(self, net: Net) -> str | None:
        """Route the delayed output `net` around the body to the last layer on that path, and return that layer."""
        nodes, encode_rectangle, margin = self.placement.nodes, self.maze.encode_rectangle, self.pitch // 2
        if not (net.is_delayed and format_output_terminal(net.source) in nodes):
            return None
        left, top, right, bottom = (
            side + direction * margin for side, direction in zip(self.body, (-1, -1, 1, 1), strict=True)
        )
        has_left_arm = any(nodes[target].facing == RIGHT for target in net.targets)
        direction = 1 if has_left_arm and not self.placement.rules.loops_on_right else -1
        start = self.points[format_output_terminal(net.source)][0]
        perimeter = (
            encode_rectangle(left, top, start, top) if direction > 0 else encode_rectangle(start, top, right, top)
        )
        perimeter |= (
            encode_rectangle(left, top, left, bottom)
            | encode_rectangle(right, top, right, bottom)
            | encode_rectangle(left, bottom, right, bottom)
        )

        def compute_perimeter_order(target: str) -> tuple[int, int]:
            side, (column, row) = -direction * nodes[target].facing[0], self.points[target]
            return side, -side * row if side else direction * column

        targets = sorted(net.targets, key=compute_perimeter_order, reverse=True)
        return next(
            (
                target
                for target in targets
                if self.connect_target(net, target, perimeter | self.encode_corridor(target))
            ),
            None,
        )

    def route_connection(self, net: Net, target: str) -> bool:
        """Connect `target`, inside the body if possible. Return whether a path exists."""
        if net.source == format_output_port(net.signal, target):  # try the direct path, which has at most one bend
            (left, right), (top, bottom) = map(sorted, zip(self.points[net.source], self.points[target], strict=True))
            if self.connect_target(net, target, self.maze.encode_rectangle(left, top, right, bottom)):
                return True
        terminals = [name for name in (net.source, *net.targets) if self.placement.has_node(name, "end")]
        allowed_points = self.inside
        for end in terminals:
            allowed_points |= self.encode_corridor(end)
        is_feedback = net.is_delayed and not self.placement.has_node(net.source, "on ring")
        may_leave_body = is_feedback or (self.placement.rules.routes_inputs_outside and net.source in terminals)
        return (not may_leave_body and self.connect_target(net, target, allowed_points)) or self.connect_target(
            net, target
        )

    def list_start_endpoints(self, net: Net) -> tuple[list[SearchEndpoint], int]:
        """Return the endpoints at which a new branch can start, and the bitset of those that are forks."""
        forks = self.trees.get(net.signal, 0)
        kind = self.placement.nodes[net.source].kind if net.source in self.placement.nodes else ""
        if kind == "port" and all(b.source != net.source for b in self.branches):
            return self.list_free_endpoints(net.source, False), 0
        if net.is_delayed and not forks and kind != "tap":
            forks = self.trees.get(net.source, 0)
            column, _ = self.points.get(net.source, (0, 0))
            outside = forks & self.maze.encode_points((column, row) for row in range(self.body[1]))
            if outside:
                return [SearchEndpoint(outside, heading, 0) for heading in range(4)], outside
        endpoints = [SearchEndpoint(forks, heading, _FORK_COST) for heading in range(4) if forks]
        # A memory on the spine sends one wire up and another on to the next step.
        has_multiple_exits = kind in ("ring", "tap") or net.source in self.placement.rules.multi_exit_nodes
        return endpoints + (
            self.list_free_endpoints(net.source, False) if not forks or has_multiple_exits else []
        ), forks

    def connect_target(self, net: Net, target: str, allowed_points: int = -1) -> bool:
        """Route the cheapest path to `target` within `allowed_points` (default: all). Return whether one exists."""
        starts, forks = self.list_start_endpoints(net)
        blocked = self.trees.get(net.signal, 0) | ~allowed_points
        path = self.maze.find_path(
            starts, self.list_free_endpoints(target, True), blocked, self.port_points[target] & ~self.occupied
        )
        if path is None:
            return False
        self.record_branch(net, "" if self.maze.encode_points(path[:1]) & forks else net.source, target, path)
        return True

    def record_branch(self, net: Net, source: str, target: str, path: list[GridVector]) -> None:
        """Record `path` as a branch of `net`, with its cost. Later wires may cross it, except at a bend."""
        maze, start, end = self.maze, [self.points[source]] if source else [], self.points[target]
        bends, path_points = _remove_collinear_points([*start, *path, end]), maze.encode_points(path)
        crossed = path_points & (maze.wires[0] | maze.wires[1]) & ~maze.encode_points(bends)
        self.crossings.update(point for point in path if crossed and crossed & maze.encode_points([point]))
        for a, b in pairwise(path):
            maze.wires[a[0] == b[0]] |= maze.encode_points((a, b))
        maze.passable_points &= ~maze.encode_points(bends)
        self.occupied |= path_points
        fork_points = path_points if source else path_points & ~maze.encode_points(path[:1])
        self.trees[net.signal] = self.trees.get(net.signal, 0) | fork_points
        self.branches.append(Branch(net.signal, source, target, bends, net.is_delayed))

        diagonal_count = sum(a[0] != b[0] and a[1] != b[1] for a, b in pairwise(bends))
        if self.placement.is_wide_layer(target) and path[-1][1] > end[1] and path[-1][0] != end[0]:
            diagonal_count -= 1  # it is drawn vertical, off centre
        bend_cost = BEND_COST * (2 if net.signal in self.placement.rules.matrix_signals else 1)
        self.cost += (
            len(path) + bend_cost * len(bends) + CROSSING_COST * crossed.bit_count() + DIAGONAL_COST * diagonal_count
        )
        if (detour_cost := bend_cost * (len(bends) - 3) + CROSSING_COST * crossed.bit_count()) > 0:
            self.detour_costs[net, target] = detour_cost
        if not net.is_delayed and (diagonal_count or len(bends) > _MAX_DIRECT_PATH_POINTS):
            self.indirect_connections.append((net, target))

    def compute_priority(self, net: Net, target: str) -> tuple[int, ...]:
        """Return the sort key: straight wires and rail branches, then short nets, farthest `target` first."""
        start = self.points.get(net.source) or self.points[target]
        lengths = {
            name: abs(self.points[name][0] - start[0]) + abs(self.points[name][1] - start[1]) for name in net.targets
        }
        end, grid_node = self.points[target], self.placement.nodes[target]
        if net.is_delayed:
            return (_DELAYED, max(lengths.values()), -lengths[target])
        if start[1] == end[1] and grid_node.kind != "layer":
            return (_HORIZONTAL, lengths[target])
        if start[0] == end[0] and (grid_node.kind != "layer" or start[1] > end[1]):
            return (_VERTICAL, lengths[target])
        is_drop = grid_node.kind == "round" and start[1] < end[1] and net.signal in self.placement.rules.drop_signals
        if is_drop or target in self.placement.rules.priority_targets:
            return (_VERTICAL, lengths[target])
        if grid_node.kind == "end":
            return (_STATE_TERMINAL if grid_node.facing == RIGHT else _OUTPUT_TERMINAL, lengths[target])
        is_bus = self.placement.nodes[net.source].kind == "join" or grid_node.kind == "join"
        return (_OTHER, 0 if is_bus else max(lengths.values()), -lengths[target])

    def route_all(self, failed_connections: list[Connection], prioritised: list[Connection]) -> Connection | None:
        """Route the current step's nets, then the delayed ones. Return the first connection that fails."""
        self.prioritised, matrix_signals = prioritised, self.placement.rules.matrix_signals
        for is_delayed in (False, True):
            nets = [net for net in self.placement.nets if net.is_delayed == is_delayed]
            feedback_loops = (
                []
                if any(net.is_delayed for net, _ in failed_connections)
                else [(net, self.route_feedback_loop(net)) for net in nets]
            )
            connections = [
                (net, target) for net in nets for target in net.targets if (net, target) not in feedback_loops
            ]
            order = {connection: self.compute_priority(*connection) for connection in connections}
            connections.sort(key=lambda connection: (connection[0].signal not in self.trees, order[connection]))
            connections.sort(
                key=lambda connection: (
                    connection not in failed_connections,
                    order[connection][0] != _HORIZONTAL,
                    not (order[connection][0] == _VERTICAL and connection[0].signal in matrix_signals),
                    connection not in prioritised,
                )
            )
            if failed := next(
                (connection for connection in connections if not self.route_connection(*connection)), None
            ):
                return failed
        return None
