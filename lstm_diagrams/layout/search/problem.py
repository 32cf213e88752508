"""State a placement as variables, nets and costs for the annealer, and convert a solution back."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise

from lstm_diagrams.ir.collapsed_cell import BLOCK, CollapsedCell
from lstm_diagrams.ir.node import get_delayed_name, split_delay
from lstm_diagrams.layout.grid import (
    DOWN,
    JOIN,
    LEFT,
    RIGHT,
    UP,
    GridNode,
    GridPlacement,
    GridVector,
    Net,
    format_input_terminal,
    format_output_terminal,
    format_state_terminal,
    locate_tap,
    sort_stubs,
)
from lstm_diagrams.layout.routing.global_router import ANY_SIDE, PatternNet, PortCosts, Sink, WireCosts
from lstm_diagrams.layout.search.annealing import (
    FACINGS,
    ORIENTATION,
    X_AXIS,
    Y_AXIS,
    NetTemplate,
    PlacementProblem,
    Variable,
)

_LOWER_CORNERS: PortCosts = (((-1, 1), 14.0), ((1, 1), 14.0))
_CONSTANT_OFFSET = 0.25  # in grid lines, from a consumer to its constant
_OLAH_COSTS = WireCosts(leftward=3.0, downward=2.0)
_PAPER_COSTS = WireCosts(leftward=1.0, downward=4.0)
_MATRIX_COSTS = WireCosts(bend=9.0, length=0.6, leftward=2.0)  # a ribbon is wide, so it should be short and straight
_CONSTANT_COSTS = WireCosts(bend=6.0, length=1.0)
_TERMINAL_COSTS = WireCosts(length=0.1)
_OUTPUT_COSTS = WireCosts(length=0.15, leftward=12.0, downward=6.0)  # an output never runs against time
_BORDER_COSTS = WireCosts(bend=20.0, length=0.02)  # from a node straight to the border, where its feedback arrives
_AREA_COST = 0.05  # for each square scene unit
_RAISED_LAYER_COST = 6.0  # for each wide layer above the lowest row of them
_BLOCKED_RAIL_COST = 40.0  # a rail must stay straight, so no other node may be in its row
_TRAILING_COLUMN_COST = 5.0  # for each column of nodes to the right of the Olah style's output
_OFF_CENTRE_COST = 1.0  # for each column more on one side of the paper style's output than on the other
_OFF_AXIS_COST = 2.0  # for an output that is above no ring
_EXCESS_HEIGHT_COST, _MAX_ASPECT_RATIO = 1.5, 1.15  # for each scene unit of height beyond that multiple of the width
_LINE_PITCH, _LAYER_EXTRA, _RING_EXTRA = 2.6, 2.0, 3.0  # estimates in scene units; a ring also counts as a layer


def _reverse_direction(direction: GridVector) -> GridVector:
    return -direction[0], -direction[1]


class ProblemBuilder:
    """Gives each grid node a column and a row variable. Nodes on one rail, or on one ring, share variables."""

    def __init__(self, cell: CollapsedCell, placement: GridPlacement) -> None:
        self.cell, self.placement, self.is_olah = cell, placement, placement.rules.has_wide_layers
        self.nodes = {name: node for name, node in placement.nodes.items() if node.kind != "tap"}
        left, top, right, bottom = placement.body
        self.lines = [
            sorted({node.column for node in self.nodes.values() if left <= node.column <= right}),
            sorted({node.row for node in self.nodes.values() if top <= node.row <= bottom}),
        ]
        self.size = len(self.lines[0]) + 4, len(self.lines[1]) + 3
        self.wire_counts = Counter(target for net in placement.nets for target in net.targets)
        self.variables: list[Variable] = []
        self.orderings: list[tuple[int, int]] = []
        self.borders = {
            side: self.add_variable(Variable(axis, line, line, line))
            for side, axis, line in (
                (LEFT, 0, 0),
                (RIGHT, 0, self.size[0] - 1),
                (UP, 1, 0),
                (DOWN, 1, self.size[1] - 1),
            )
        }
        self.positions = {name: (self.add_line(name, X_AXIS), self.add_line(name, Y_AXIS)) for name in self.nodes}
        self.share_variables()
        self.order_rows()
        # In a chain, a stub on the right would meet those of the next cell.
        high = FACINGS.index(UP if placement.is_paper_chain else LEFT)
        self.orientations = {
            name: self.add_variable(Variable(ORIENTATION, min(high, FACINGS.index(node.facing)), 0, high))
            for name, node in self.nodes.items()
            if (node.kind == "layer" and not self.is_olah)
            or (name in placement.stubs and cell.nodes[name].inputs == ("x",))
        }
        feedback_signals = {net.signal for net in placement.nets if self.is_feedback(net)}
        self.leaves = [
            name for name in self.orientations if set(cell.nodes[name].inputs) <= {"x", *feedback_signals}
        ]  # the layers that only wires from outside the body enter

    def add_variable(self, variable: Variable) -> int:
        self.variables.append(variable)
        return len(self.variables) - 1

    def add_line(self, name: str, axis: int) -> int:
        """Return the variable for node `name` on `axis`: a border variable for a terminal, else a new variable."""
        node, lines = self.nodes[name], self.lines[axis]
        if (coordinate := (node.column, node.row)[axis]) not in lines:
            return self.borders[(LEFT, UP)[axis] if coordinate < lines[0] else (RIGHT, DOWN)[axis]]
        line = lines.index(coordinate) + 1
        is_fixed = (
            self.is_olah
            and line == 1
            and (name in (JOIN, format_input_terminal("x")) if axis == X_AXIS else node.kind == "end")
        )
        return self.add_variable(Variable(axis, line, 1, 1 if is_fixed else self.size[axis] - 2))

    def share_variables(self) -> None:
        """Share one position among the nodes of each ring, and one row among the ordered nodes of each rail."""
        positions = self.positions
        for memory, stops in self.placement.rings.items():
            positions |= {stop.name: positions[memory] for stop in stops}
        for state in self.cell.states:
            start = format_input_terminal(get_delayed_name(state))
            if start in positions and format_state_terminal(state) in positions:
                rail = self.placement.rails.get(state, ())
                for name in (*rail, format_state_terminal(state)):
                    positions[name] = positions[name][0], positions[start][1]
                self.orderings += pairwise(positions[name][0] for name in rail)
        rows = {row for _, row in positions.values()}
        for row in [row for row in rows if self.variables[row][1:] == (1, 1, 1)]:  # nothing is above the top rail
            for other in rows - {row, *self.borders.values()}:
                self.variables[other] = self.variables[other]._replace(low=2)

    def order_rows(self) -> None:
        """Constrain memories to lie above all wide layers, and operations that feed no layer above the lowest one."""
        cell, rows = self.cell, {name: row for name, (_, row) in self.positions.items()}
        layers = [name for name in rows if self.placement.is_wide_layer(name)]
        if not layers:
            return
        pairs = [(state, layer) for state in self.placement.rails if state in cell.roles.memories for layer in layers]
        lowest = max(layers, key=lambda layer: self.nodes[layer].row)
        upstream = set(layers).union(*(cell.ancestors[layer] for layer in layers))
        pairs += [(name, lowest) for name in rows if name in cell.nodes and name not in upstream]
        self.orderings += [(rows[a], rows[b]) for a, b in pairs if self.nodes[a].row < self.nodes[b].row]

    def is_feedback(self, net: Net) -> bool:
        """Return whether `net` reaches its targets from outside the body."""
        is_from_outside = format_output_terminal(net.source) in self.nodes or net.source not in self.positions
        is_result = is_from_outside and self.get_source(net) in (None, *self.cell.results)
        return net.is_delayed and (is_result or self.is_inner_feedback(net))

    def is_inner_feedback(self, net: Net) -> bool:
        """Return whether `net` is the delay of a state other than a result, and only layers on the border read it."""
        if not net.is_delayed or net.source not in self.cell.states or net.source in self.cell.results:
            return False
        return all(
            self.placement.has_node(target, "layer") and set(self.cell.nodes[target].inputs) <= {"x", net.signal}
            for target in net.targets
        )

    def get_source(self, net: Net) -> str | None:
        """Return the positioned node from which `net` starts; for a tap, that is its state."""
        return next((name for name in (net.source, split_delay(net.signal)[0]) if name in self.positions), None)

    def list_ports(self, name: str, is_entering: bool, facing: GridVector) -> PortCosts:
        """List the sides at which a wire may enter or leave the node `name`."""
        node = self.nodes[name]
        if ports := node.entries if is_entering else node.exits:
            return tuple((port, 0.0) for port in ports)
        if node.kind == "round" and name not in self.orientations:
            has_many_inputs = is_entering and len(self.cell.nodes[name].inputs) > 2
            return (*ANY_SIDE, *_LOWER_CORNERS) if has_many_inputs else ANY_SIDE
        if not is_entering:
            return ((facing, 0.0),)
        if node.kind == "end":
            return ((_reverse_direction(facing), 0.0),)
        if self.placement.is_wide_layer(name) and self.wire_counts[name] > 1:  # these enter side by side from below
            return (DOWN, 0.0), ((-1, 1), 3.0), ((1, 1), 3.0), (LEFT, 8.0), (RIGHT, 8.0)
        lateral_cost = 0.0 if node.kind == "join" else 14.0 if self.placement.is_wide_layer(name) else 6.0
        return (
            (_reverse_direction(facing), 0.0),
            (facing[::-1], lateral_cost),
            (_reverse_direction(facing[::-1]), lateral_cost),
        )

    def select_costs(self, net: Net, target: str) -> WireCosts:
        node = self.cell.nodes.get(net.signal)
        if self.cell.is_constant(net.signal):
            return _CONSTANT_COSTS
        if self.is_olah and target == format_output_terminal(net.signal):
            return _OUTPUT_COSTS
        if self.nodes[target].kind == "end" or net.signal == JOIN or (net.signal in self.cell.inputs and self.is_olah):
            return _TERMINAL_COSTS._replace(leftward=2.0, downward=2.0, length=0.15)
        if node and node.rank == 2:
            return _MATRIX_COSTS
        if net.signal in self.placement.rules.drop_signals:
            return _OLAH_COSTS._replace(downward=0.0)
        return _OLAH_COSTS if self.is_olah else _PAPER_COSTS

    def build_net(self, source: str, connections: list[tuple[Net, str]]) -> NetTemplate:
        """Return the net template from `source` to `connections`.

        The rail connection is first, so others branch off it.
        """
        oriented = [name for name in (source, *(target for _, target in connections)) if name in self.orientations]
        rail_edges = {
            edge
            for state, rail in self.placement.rails.items()
            for edge in pairwise((format_input_terminal(get_delayed_name(state)), *rail, format_state_terminal(state)))
        }
        connections = sorted(connections, key=lambda connection: (source, connection[1]) not in rail_edges)
        is_on_rail = (source, connections[0][1]) in rail_edges

        def build_pattern(*orientations: int) -> PatternNet:
            facings = {name: FACINGS[value] for name, value in zip(oriented, orientations, strict=True)}
            sinks = tuple(
                Sink(
                    *self.positions[target],
                    self.list_ports(target, True, facings.get(target, self.nodes[target].facing)),
                    _TERMINAL_COSTS if (source, target) in rail_edges else self.select_costs(net, target),
                )
                for net, target in connections
            )
            exits = self.list_ports(source, False, facings.get(source, self.nodes[source].facing))
            return PatternNet(*self.positions[source], ((RIGHT, 0.0),) if is_on_rail else exits, sinks)

        return NetTemplate(build_pattern, tuple(self.orientations[name] for name in oriented))

    def build_border_net(self, name: str) -> NetTemplate:
        """Return the template of a straight wire between the node `name` and the border behind it."""
        x_index, y_index = self.positions[name]

        def build_pattern(orientation: int) -> PatternNet:
            side = _reverse_direction(FACINGS[orientation])
            end = (self.borders[side], y_index) if side[0] else (x_index, self.borders[side])
            sink = Sink(*end, ((_reverse_direction(side), 0.0),), _BORDER_COSTS)
            return PatternNet(x_index, y_index, ((side, 2.0 if side == RIGHT else 0.0),), (sink,))

        if name in self.orientations:
            return NetTemplate(build_pattern, (self.orientations[name],))
        return NetTemplate(build_pattern, (self.add_variable(Variable(ORIENTATION, 0, 0, len(FACINGS) - 1)),))

    def build_shape_cost(self) -> Callable[[list[int]], float]:
        """Return a cost function of the variables that penalises area, height, raised layers and blocked rails."""
        inner = [self.positions[name] for name, node in self.nodes.items() if node.kind != "end"]
        large = [self.positions[name] for name, node in self.nodes.items() if node.kind in ("layer", "ring")]
        rings = [self.positions[memory] for memory in self.placement.rings]
        columns, rows, large_columns, large_rows, ring_columns, ring_rows = (
            [p[axis] for p in nodes] for nodes in (inner, large, rings) for axis in (0, 1)
        )
        output = self.positions.get(format_output_terminal(self.cell.output))
        rail_rows = {self.positions[state][1] for state in self.placement.rails}
        other_rows = [row for row in rows if row not in rail_rows]
        raised_layer_cost = _RAISED_LAYER_COST if self.is_olah else 0.0

        def compute_shape_cost(values: list[int]) -> float:
            get_value = values.__getitem__
            layer_rows = [*map(get_value, large_rows)]
            used_columns = {*map(get_value, columns)}
            width = _LINE_PITCH * len(used_columns) + _LAYER_EXTRA * len({*map(get_value, large_columns)})
            height = _LINE_PITCH * len({*map(get_value, rows)}) + _LAYER_EXTRA * len({*layer_rows})
            if rings:
                width += _RING_EXTRA * len({*map(get_value, ring_columns)})
                height += _RING_EXTRA * len({*map(get_value, ring_rows)})
            trailing_count = sum(column > values[output[0]] for column in used_columns) if output else 0
            imbalance = abs(len(used_columns) - 1 - 2 * trailing_count)
            output_cost = _TRAILING_COLUMN_COST * trailing_count if self.is_olah else _OFF_CENTRE_COST * imbalance
            if rings and output and values[output[0]] not in map(get_value, ring_columns):
                output_cost += _OFF_AXIS_COST
            raised_count = len(layer_rows) - layer_rows.count(max(layer_rows, default=0))
            blocked_rail_count = len({*map(get_value, rail_rows)}.intersection(map(get_value, other_rows)))
            area = (width + 4) * (height + 4)
            return (
                _AREA_COST * area
                + _EXCESS_HEIGHT_COST * max(0.0, height - _MAX_ASPECT_RATIO * width)
                + output_cost
                + raised_layer_cost * raised_count
                + _BLOCKED_RAIL_COST * blocked_rail_count
            )

        return compute_shape_cost

    def build_problem(self) -> PlacementProblem:
        """Return the annealing problem. A delayed net that branches off its state's wire is merged into that net."""
        connections: dict[str, list[tuple[Net, str]]] = {}
        wired_nodes = {target for net in self.placement.nets if not net.is_delayed for target in net.targets}
        border_nodes = dict.fromkeys(leaf for leaf in self.leaves if leaf not in wired_nodes)
        for net in self.placement.nets:
            targets, source = [target for target in net.targets if target in self.positions], self.get_source(net)
            if self.is_feedback(net) or not source:
                border_nodes |= dict.fromkeys(targets)
                if source and self.is_inner_feedback(net):  # its wire needs a path out of the body
                    border_nodes[source] = None
            elif targets:
                connections.setdefault(source, []).extend((net, target) for target in targets)
        nets = [*(self.build_net(*item) for item in connections.items()), *map(self.build_border_net, border_nodes)]
        nodes = list(dict.fromkeys(self.positions.values()))
        orientations = {self.positions[name]: index for name, index in self.orientations.items()}
        return PlacementProblem(
            self.size, self.variables, nodes, nets, self.orderings, self.build_shape_cost(), orientations, self.is_olah
        )

    def attach_constants(self, nodes: dict[str, GridNode]) -> dict[str, str]:
        """Move each constant that is next to its consumer to a grid line of its own, and map it to the consumer."""
        attached_nodes = {}
        for signal, source, targets, _ in self.placement.nets:
            if self.cell.is_constant(signal) and len(targets) == 1:
                node, (column, row, *_) = nodes[source], nodes[targets[0]]
                dx, dy = node.column - column, node.row - row
                if abs(dx) + abs(dy) == 1:
                    nodes[source] = node._replace(
                        column=column + _CONSTANT_OFFSET * dx, row=row + _CONSTANT_OFFSET * dy
                    )
                    attached_nodes[source] = targets[0]
        return attached_nodes

    def build_placement(self, values: Sequence[int]) -> GridPlacement:
        """Return the placement in which the variables have `values`."""
        left, _, right, bottom = body = (0, 0, self.size[0] - 1, self.size[1] - 1)
        outside = {self.borders[LEFT]: -2, self.borders[UP]: -2, self.borders[RIGHT]: right + 2}
        outside[self.borders[DOWN]] = bottom + 1
        nodes = {}
        for name, (x_index, y_index) in self.positions.items():
            column, row = (outside.get(index, values[index]) for index in (x_index, y_index))
            facing = FACINGS[values[self.orientations[name]]] if name in self.orientations else self.nodes[name].facing
            nodes[name] = self.nodes[name]._replace(column=column, row=row, facing=facing)
            if self.is_olah and row == 1 and nodes[name].kind == "round" and len(self.cell.nodes[name].inputs) == 3:
                nodes[name] = nodes[name]._replace(entries=(LEFT, DOWN, *(port for port, _ in _LOWER_CORNERS)))
        for name in self.leaves:  # a leaf's sum or block straddles the border, unless a node is in between
            if (node := nodes[name]).kind != "layer" and self.cell.nodes[name].op != BLOCK:
                continue
            moved = (
                node._replace(row=bottom)
                if node.facing == UP
                else node._replace(column=left if node.facing == RIGHT else right)
            )
            low, high = sorted((node[:2], moved[:2]))
            axis = 0 if node.facing == UP else 1
            if not any(
                other is not node and other[axis] == node[axis] and low <= other[:2] <= high for other in nodes.values()
            ):
                nodes[name] = moved
        attached_nodes = self.attach_constants(nodes)
        for state in self.cell.states:
            if self.placement.has_node(tap := format_state_terminal(state), "tap"):
                nodes[tap] = locate_tap(nodes, state)
        stubs = sort_stubs(self.cell, nodes, self.placement.stubs)
        return self.placement._replace(
            nodes=nodes,
            body=body,
            stubs=tuple(stubs),
            is_rule_based=False,
            rules=self.placement.rules._replace(
                attached_nodes=attached_nodes,
                top_rail_row=1 if self.is_olah else None,
                centres_vertical_terminals=False,
            ),
        )
