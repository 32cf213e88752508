"""Order the nodes of a graph with one collapsed node, the memory box, in columns and rows of either style."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lstm_diagrams.ir.canonical_order import sort_by_rank
from lstm_diagrams.ir.collapse import CollapsedGraph
from lstm_diagrams.ir.collapsed_cell import collapse_cell
from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.layout.grid import (
    DOWN,
    JOIN,
    LEFT,
    RIGHT,
    UP,
    GridBox,
    GridNode,
    GridPlacement,
    GridVector,
    Net,
    format_input_port,
    format_input_terminal,
    format_output_port,
    format_output_terminal,
    format_state_terminal,
)
from lstm_diagrams.layout.placement.olah_structure import find_bus
from lstm_diagrams.layout.placement.olah_style import OLAH_RULES
from lstm_diagrams.layout.placement.paper_style import PAPER_RULES
from lstm_diagrams.layout.placement.paper_terminals import has_stub_port

_SLOT_HEIGHT = 4  # rows for one gate or one state loop on a side of the box
_EPSILON = 0.001  # separates ports that would share a column or row


class OverviewParts(NamedTuple):
    """The collapsed graph of an overview, and the roles of the nodes outside its box."""

    graph: CollapsedGraph
    box_name: str  # the hidden signal
    box_states: tuple[str, ...]  # the states inside the box, except the hidden signal; the main memory first
    candidate: str  # the layer that feeds the box
    gate_roles: Mapping[str, str]  # the role of each gate layer outside the box
    output_nodes: tuple[str, ...]  # the nodes downstream of the box, in topological order

    def __hash__(self) -> int:
        return hash((self.graph.cell, self.candidate, *self.gate_roles))


class _PlacementBuilder:
    """Collects the grid nodes and nets that both styles share. The box's bottom edge is row 0."""

    def __init__(self, parts: OverviewParts) -> None:
        self.parts, self.cell = parts, parts.graph.cell
        self.box = parts.graph.collapsed_nodes[parts.box_name]
        self.nodes: dict[str, GridNode] = {}
        self.port_nets: list[Net] = []
        self.targets = {
            signal: [
                format_input_port(signal) if consumer == parts.box_name else consumer
                for consumer in sort_by_rank(self.cell, parts.graph.consumers[signal])
            ]
            for signal in sort_by_rank(self.cell, parts.graph.consumers)
        }
        # Each consumer of these signals has its own port, so no edge has to go round the box.
        self.internal_signals = {*self.box.outputs, *map(get_delayed_name, parts.box_states)} - {parts.box_name}

    def list_unplaced_inputs(self) -> list[str]:
        """List the inputs of the box that have no port yet."""
        return [
            signal for signal in sort_by_rank(self.cell, self.box.inputs) if format_input_port(signal) not in self.nodes
        ]

    def list_internal_inputs(self, consumer: str) -> list[str]:
        """List the signals that `consumer` reads from inside the box."""
        return sort_by_rank(self.cell, self.internal_signals.intersection(self.cell.nodes[consumer].inputs))

    def add_input_port(self, signal: str, column: float, row: float, facing: GridVector) -> None:
        if signal in self.box.inputs:
            self.nodes[format_input_port(signal)] = GridNode(column, row, "port", facing)

    def add_output_port(self, signal: str, consumer: str, port: GridNode, has_loops: bool = False) -> None:
        """Connect `signal` to `consumer` alone, through its own `port`."""
        name = format_output_port(signal, consumer)
        self.nodes[name] = port
        self.targets[signal].remove(consumer)
        self.port_nets.append(Net(signal, name, (consumer,), has_loops and bool(self.cell.nodes[signal].state)))

    def add_terminal(self, signal: str, name: str, grid_node: GridNode) -> None:
        self.nodes[name] = grid_node
        self.targets[signal].append(name)

    def add_state_terminals(self, state: str, left: float, right: float, row: float) -> None:
        self.nodes[format_input_terminal(get_delayed_name(state))] = GridNode(left, row, "end", RIGHT)
        self.add_terminal(state, format_state_terminal(state), GridNode(right, row, "end", RIGHT))

    def add_box_rail(self, state: str, box_columns: Sequence[float], end_columns: Sequence[float], row: float) -> None:
        """Add a straight rail for `state` through the collapsed node, in `row`."""
        self.add_input_port(get_delayed_name(state), box_columns[0], row, RIGHT)
        self.nodes[state] = GridNode(box_columns[1], row, "port", RIGHT)
        self.add_state_terminals(state, end_columns[0], end_columns[1], row)

    def add_outputs(self, column: float, port_column: float, box_top: float) -> float:
        """Stack the output nodes in `column` and add the output terminals. Return the top row of the body."""
        row = box_top - 1
        for signal in self.parts.output_nodes:
            self.nodes[signal] = GridNode(column, row, "layer" if self.cell.nodes[signal].op == "layer" else "round")
            for source in self.list_internal_inputs(signal):
                port_column -= _EPSILON
                self.add_output_port(source, signal, GridNode(port_column, box_top, "port", UP))
            row -= 1
        topmost = (self.parts.box_name, *self.parts.output_nodes)[-1]
        for result in sort_by_rank(self.cell, self.cell.results):
            port_column -= _EPSILON
            self.add_terminal(
                result,
                format_output_terminal(result),
                GridNode(column if result == topmost else port_column, row - 2, "end"),
            )
            if result in self.internal_signals:
                self.add_output_port(result, format_output_terminal(result), GridNode(port_column, box_top, "port", UP))
        return row

    def build_net(self, signal: str, has_loops: bool) -> Net:
        state, targets = self.cell.nodes[signal].state, tuple(self.targets[signal])
        if state and has_loops:
            return Net(
                signal,
                format_state_terminal(state) if format_state_terminal(state) in self.nodes else state,
                targets,
                is_delayed=True,
            )
        return Net(signal, signal if signal in self.nodes else format_input_terminal(signal), targets)

    def build_nets(self, has_loops: bool) -> tuple[Net, ...]:
        nets = [self.build_net(signal, has_loops) for signal, targets in self.targets.items() if targets]
        return (*nets, *self.port_nets)

    def build_boxes(
        self, bounds: tuple[float, float, float, float], title_rows: tuple[float, float]
    ) -> dict[str, GridBox]:
        ports = tuple(name for name, grid_node in self.nodes.items() if grid_node.kind == "port")
        consumers = {format_input_port(signal): members for signal, members in self.box.inputs.items()}
        return {self.parts.box_name: GridBox(bounds, title_rows, ports, consumers)}


def place_olah_overview(parts: OverviewParts) -> GridPlacement:
    """Return the Olah-style placement of `parts`: the collapsed node on its state rails, above the layers."""
    builder, cell, hidden = _PlacementBuilder(parts), parts.graph.cell, parts.box_name
    nodes, targets = builder.nodes, builder.targets
    output_gates = [layer for layer, role in parts.gate_roles.items() if role == "output"]
    layers = [*(layer for layer in parts.gate_roles if layer not in output_gates), parts.candidate, *output_gates]
    column: float = 1
    for layer in layers:
        for source in builder.list_internal_inputs(layer):
            column += 1
            builder.add_output_port(source, layer, GridNode(column, 0, "port", DOWN))
        column += 1
        nodes[layer] = GridNode(column, 1, "layer")
        builder.add_input_port(layer, column, 0, UP)
    rail_inputs = set(map(get_delayed_name, parts.box_states))
    for signal in builder.list_unplaced_inputs():
        if signal not in rail_inputs:
            column += 1
            builder.add_input_port(signal, column, 0, UP)
    box_right, box_top = column + 1, -2 - len(parts.box_states)
    end_columns = (-2, box_right + 3)
    for index, state in enumerate(parts.box_states):
        builder.add_box_rail(state, (1, box_right), end_columns, -2 - index)
    lower_states = [state for state in sort_by_rank(cell, cell.states) if state not in parts.box_states]
    bottom = 3
    if hidden in lower_states:
        builder.add_state_terminals(hidden, *end_columns, 2)
    for state in lower_states:
        if state != hidden:
            builder.add_state_terminals(state, *end_columns, bottom)
            bottom += 1
    if hidden in cell.states:
        nodes[hidden], output_column = GridNode(box_right, -1, "port", RIGHT), box_right + 1
    else:
        output_column = nodes[layers[-1]].column
        nodes[hidden] = GridNode(output_column, box_top, "port", UP)
    top = builder.add_outputs(output_column, box_right - 0.5, box_top)

    bus, bus_consumers = find_bus(collapse_cell(cell, kept_signals=frozenset(cell.nodes), repeats_constants=False))
    bus_consumers = [layer for layer in bus_consumers if layer in layers]
    if not bus_consumers or any(not cell.nodes[s].is_source or s in rail_inputs for s in bus):
        bus = ()
    for member in bus:
        targets[member] = [JOIN, *(target for target in targets[member] if target not in bus_consumers)]
    bus_nets = [Net(JOIN, JOIN, tuple(bus_consumers))] if bus else []
    if bus:
        nodes[JOIN] = GridNode(0, 2, "join", RIGHT)
    nodes[format_input_terminal("x")] = GridNode(0 if bus else nodes[layers[0]].column, bottom + 1, "end", UP)
    rules = OLAH_RULES._replace(priority_targets=frozenset({format_output_terminal(hidden), *parts.output_nodes[:1]}))
    boxes = builder.build_boxes((1, box_top, box_right, 0), (-2, 0))
    nets, body = (*bus_nets, *builder.build_nets(has_loops=False)), (-1, top, box_right + 2, bottom)
    return GridPlacement("olah", rules, nodes, nets, body, bus=bus, boxes=boxes)


def place_paper_overview(parts: OverviewParts, is_unrolled: bool) -> GridPlacement:
    """Return the paper-style placement of `parts`: the collapsed node on the spine, each gate on its usual side."""
    builder, cell, hidden = _PlacementBuilder(parts), parts.graph.cell, parts.box_name
    nodes, targets, has_loops = builder.nodes, builder.targets, not is_unrolled
    left, right, bottom = -4, 4, 2
    slot_counts = {-1: 0, 1: 0}  # by side of the box

    def allocate_row(side: int) -> int:
        slot_counts[side] += 1
        return -1 - _SLOT_HEIGHT * (slot_counts[side] - 1)

    arm_column = 3 if any(map(builder.list_internal_inputs, parts.gate_roles)) else right
    for layer, role in sorted(parts.gate_roles.items(), key=lambda item: item[1] == "output"):
        side = 1 if role in ("input", "reset") else -1
        row, facing = allocate_row(side), RIGHT if side < 0 else LEFT
        nodes[layer] = GridNode(side * arm_column, row, "layer", facing)
        builder.add_input_port(layer, side, row, facing)
        for index, source in enumerate(builder.list_internal_inputs(layer)):
            builder.add_output_port(
                source, layer, GridNode(side, row - 1 - index * _EPSILON, "port", (side, 0)), has_loops
            )
    internal_inputs = builder.list_internal_inputs(parts.candidate)
    nodes[parts.candidate] = GridNode(0, 1 if internal_inputs else bottom, "layer")
    builder.add_input_port(parts.candidate, 0, 0, UP)
    for index, source in enumerate(internal_inputs):
        builder.add_output_port(source, parts.candidate, GridNode(0.5 + index * _EPSILON, 0, "port", DOWN), has_loops)
    loop_offset = 2 if slot_counts[1] else 0  # a loop starts in the free rows above a gate
    if is_unrolled:
        slot_counts[1] = max(slot_counts.values())
    for state in parts.box_states:
        row = allocate_row(1)
        if is_unrolled:
            builder.add_box_rail(state, (-1, 1), (left - 2, right + 2), row)
        else:
            loop_bottom = row + loop_offset
            nodes[state] = GridNode(1, loop_bottom, "port", RIGHT)
            builder.add_terminal(state, format_state_terminal(state), GridNode(2, loop_bottom - 1, "tap"))
            builder.add_input_port(get_delayed_name(state), 1, loop_bottom - 2, LEFT)
    for index, signal in enumerate(builder.list_unplaced_inputs()):
        builder.add_input_port(signal, (-0.25 if signal == "x" else 0.25) + index * _EPSILON, 0, UP)
    box_top = min(grid_node.row for grid_node in nodes.values()) - 1
    nodes[hidden] = GridNode(0, box_top, "port", UP)
    top = builder.add_outputs(0, 0.5, box_top)
    if is_unrolled:
        for index, state in enumerate(s for s in sort_by_rank(cell, cell.states) if s not in parts.box_states):
            terminal_row = top - 1 if state == cell.output else bottom + 0.5 + index * _EPSILON
            builder.add_state_terminals(state, left - 2, right + 2, terminal_row)

    layers = [] if "x" in cell.states else [parts.candidate, *parts.gate_roles]
    stubs = [layer for layer in layers if layer in targets["x"] and has_stub_port(cell.nodes[layer], nodes[layer])]
    if cell.nodes[parts.candidate].inputs == ("x",):
        stubs = [layer for layer in stubs if layer != parts.candidate]
    targets["x"] = [target for target in targets["x"] if target not in stubs]
    if targets["x"]:
        column = max((nodes[target] for target in targets["x"]), key=lambda grid_node: grid_node.row).column
        nodes[format_input_terminal("x")] = GridNode(min(max(column, left + 0.25), right - 0.25), bottom + 1, "end", UP)
    title_rows = (-1 if is_unrolled else box_top, 0.0)
    if parts.gate_roles:  # between the two lowest rows of gates
        title_rows = (max(box_top, -1 - _SLOT_HEIGHT), -1.0)
    rules = PAPER_RULES._replace(loops_on_right=True, unbroken_axis=0 if is_unrolled else 1)
    boxes, nets = builder.build_boxes((-1, box_top, 1, 0), title_rows), builder.build_nets(has_loops)
    return GridPlacement("paper", rules, nodes, nets, (left, top, right, bottom), stubs=tuple(stubs), boxes=boxes)
