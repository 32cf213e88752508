"""Place a cell in the Olah style: each memory is a straight rail over a row of layers."""

import math

from lstm_diagrams.ir.collapsed_cell import CollapsedCell
from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.layout.grid import (
    JOIN,
    RIGHT,
    UP,
    GridNode,
    GridPlacement,
    LayoutRules,
    Net,
    format_input_terminal,
    format_output_terminal,
    format_state_terminal,
    list_ranked_consumers,
)
from lstm_diagrams.layout.placement.olah_structure import (
    find_boxed_layers,
    find_bus,
    find_descending_nodes,
    find_output_nodes,
    find_rails,
)

OLAH_RULES = LayoutRules(has_wide_layers=True, centres_single_column=True, equalises_layer_pitch=True, label_side=-1)
_RAIL_GAP = _INPUT_GAP = 0.01  # rows and columns are ordinal, so any positive gap separates two lines


class _OlahPlacer:
    """Signals ascend from the layers to the rails; those read from a rail descend to the row of h."""

    def __init__(self, cell: CollapsedCell) -> None:
        self.cell, self.roles = cell, cell.roles
        self.rails = find_rails(cell)
        self.rail_states = {signal: state for state, rail in self.rails.items() for signal in rail}
        self.source_signals = {signal for signal, node in cell.nodes.items() if node.is_source}
        self.bus, self.bus_consumers = find_bus(cell)
        descending_nodes = find_descending_nodes(cell, self.rails)
        self.boxed_layers = find_boxed_layers(cell, descending_nodes)
        self.output_nodes = find_output_nodes(cell, self.boxed_layers)
        self.descending_nodes = descending_nodes - self.output_nodes
        self.columns: dict[str, int] = {}
        self.last_column = 0
        self.aligned_inputs: dict[str, str] = {}  # each node's input in the same column
        self.row_partners: dict[str, str] = {}  # the consumer whose row a node shares
        self.heights: dict[str, float] = {}

    def allocate_column(self) -> int:
        self.last_column += 1
        return self.last_column

    def assign_column(self, signal: str) -> None:
        """Assign columns from left to right: first to the side inputs of `signal`, then to its aligned input."""
        if signal in self.columns or signal in self.source_signals:
            return
        self.assign_upstream_columns(signal)
        inputs = self.cell.sort_by_rank(set(self.cell.nodes[signal].inputs) - self.source_signals)
        unplaced_inputs = [source for source in inputs if source not in self.columns]
        aligned_input = self.cell.select_main_input(
            signal, [s for s in unplaced_inputs if self.is_column_shareable(s, signal, unplaced_inputs)]
        )
        for source in unplaced_inputs:
            if source != aligned_input and source not in self.columns:
                self.assign_column(source)
                if self.is_row_shareable(source, signal):
                    self.row_partners[source] = signal
        if aligned_input:
            self.assign_column(aligned_input)
            self.aligned_inputs[signal] = aligned_input
        self.columns[signal] = self.columns[aligned_input] if aligned_input else self.allocate_column()

    def assign_upstream_columns(self, signal: str) -> None:
        """Assign columns to the nodes that must precede `signal`, since rails and the bus run to the right."""
        rail_ancestors = [
            other for other in self.cell.sort_by_rank(self.cell.ancestors[signal]) if other in self.rail_states
        ]
        for source in sorted(rail_ancestors, key=lambda other: self.rail_states[other] != self.rail_states.get(signal)):
            self.assign_column(source)
        if signal in self.bus_consumers and JOIN not in self.columns and not self.source_signals.issuperset(self.bus):
            for member in self.bus:
                self.assign_column(member)
            self.columns[JOIN] = self.allocate_column()

    def is_column_shareable(self, source: str, consumer: str, siblings: list[str]) -> bool:
        """Return whether `source` flows in the direction of `consumer`, and no sibling depends on it."""
        return (
            (source in self.descending_nodes) == (consumer in self.descending_nodes)
            and not any(source in self.cell.ancestors[sibling] for sibling in siblings)
            and (consumer not in self.boxed_layers or len(self.cell.consumers[source]) == 1)
        )

    def is_row_shareable(self, source: str, consumer: str) -> bool:
        """Return whether the side input `source` has no height constraint, and can take the row of `consumer`."""
        is_unconstrained = (
            source not in self.aligned_inputs
            and source not in self.boxed_layers
            and source not in self.descending_nodes
        )
        return is_unconstrained and self.is_floating(consumer) and len(self.cell.consumers[source]) == 1

    def is_floating(self, signal: str) -> bool:
        """Return whether `signal` is neither on a rail nor a boxed layer."""
        return signal not in self.rail_states and signal not in self.boxed_layers

    def is_fork_row_required(self, source: str, consumer: str) -> bool:
        """Return whether `consumer` needs an empty row below it, where `source` forks to another consumer."""
        if (
            self.aligned_inputs.get(consumer, source) != source
            or consumer in self.row_partners
            or consumer in self.rail_states
        ):
            return False
        return any(self.is_floating(other) for other in self.cell.consumers[source] if other != consumer)

    def get_row_offset(self, source: str) -> int:
        """Return the number of rows from `source` up to its consumer."""
        return 0 if source in self.row_partners else 1

    def compute_height(self, signal: str) -> float:
        """Return the number of rows by which the ascending node `signal` is above the layers."""
        if signal not in self.heights:
            node = self.cell.nodes[signal]
            min_height = 0.0 if node.op == Op.LAYER else 1.0
            for source in set(node.inputs) - self.source_signals - self.descending_nodes:
                if source in self.rail_states and (source not in self.heights or signal in self.boxed_layers):
                    continue
                fork_rows = 1 if self.is_fork_row_required(source, signal) else 0
                min_height = max(
                    min_height, math.floor(self.compute_height(source)) + self.get_row_offset(source) + fork_rows
                )
            self.heights[signal] = min_height
        return self.heights[signal]

    def assign_descending_heights(self) -> None:
        """Assign heights to descending nodes in reverse order, each above its consumers and side inputs."""
        cell = self.cell
        for signal, node in reversed(list(cell.nodes.items())):
            if signal in self.descending_nodes:
                consumer_bounds = [
                    self.heights[consumer] + 1
                    for consumer in cell.consumers[signal]
                    if consumer in self.descending_nodes
                ]
                side_inputs = set(node.inputs) - self.source_signals - self.descending_nodes - set(self.rail_states)
                side_bounds = [self.compute_height(source) + self.get_row_offset(source) for source in side_inputs]
                is_projection = node.op == Op.LAYER and signal in cell.states
                height = max([0.2 if is_projection else 1.0, *consumer_bounds, *side_bounds])
                self.heights[signal] = math.floor(height) if consumer_bounds else height

    def assign_rail_heights(self) -> dict[str, float]:
        """Assign each rail its own row, above all of its inputs."""
        cell, levels = self.cell, dict[str, float]()
        level = 0.0
        for state, rail in self.rails.items():
            rail_inputs = {source for signal in rail for source in cell.nodes[signal].inputs}
            input_heights = [
                self.compute_height(s)
                for s in rail_inputs - self.source_signals - set(self.rail_states) - self.descending_nodes
            ]
            if state in self.roles.memories or state == list(self.rails)[-1]:
                self.assign_descending_heights()
                input_heights += [
                    self.compute_height(s)
                    for s in cell.nodes
                    if s in self.descending_nodes or s in self.boxed_layers - self.output_nodes
                ]
            level = levels[state] = max(level + _RAIL_GAP, math.floor(max(input_heights, default=0)) + 0.5)
            self.heights.update(dict.fromkeys(rail, level))
        return levels

    def assign_heights(self) -> dict[str, float]:
        """Assign every node its height, and return the height at which each state crosses the cell."""
        cell = self.cell
        levels = self.assign_rail_heights()
        for signal in cell.nodes:
            if signal not in self.source_signals and signal not in self.output_nodes:
                self.compute_height(signal)
        top = math.floor(max(self.heights.values(), default=0))
        levels |= self.assign_railless_levels(top)
        for signal, node in cell.nodes.items():
            if signal in self.output_nodes:
                input_heights = [self.heights[source] for source in node.inputs if source in self.output_nodes]
                self.heights[signal] = max([top, *input_heights]) + 1
        for signal, consumer in self.row_partners.items():
            self.heights[signal] = self.heights[consumer]
        for signal, source in self.aligned_inputs.items():
            if not cell.nodes[source].inputs and signal in self.rail_states:
                self.heights[source] = math.floor(self.heights[signal])
        return levels

    def assign_railless_levels(self, top: int) -> dict[str, float]:
        """Return the level of each state that has no rail: below the layers, with x lowest.

        If the cell has no rails, its first computed state is placed above `top`.
        """
        railless_states = [state for state in self.cell.sort_by_rank(self.cell.states)[::-1] if state not in self.rails]
        railless_states.sort(
            key=lambda state: (self.cell.nodes[state].is_source, state == "x", get_delayed_name(state) not in self.bus)
        )
        levels = {}
        if not self.rails and railless_states and not self.cell.nodes[railless_states[0]].is_source:
            levels[railless_states.pop(0)] = top + 0.5
        for depth, state in enumerate(railless_states, 1):
            levels[state] = -depth - 1 if state == "x" else -depth
        return levels

    def assign_columns(self) -> None:
        """Assign a column to every node, starting with the rail nodes and their dependencies."""
        cell = self.cell
        for signal in cell.sort_by_rank(self.descending_nodes)[::-1]:
            # A previous state exists only at the left end of its rail, so its consumers come first.
            if cell.ancestors[signal].isdisjoint(self.rail_states) and self.boxed_layers.intersection(
                cell.consumers[signal]
            ):
                self.assign_column(signal)
        for rail in self.rails.values():
            for signal in rail:
                self.assign_column(signal)
        if not self.rails:
            self.assign_column(cell.output)
        for signal in (*cell.sort_by_rank(cell.states)[::-1], *cell.sort_by_rank(cell.results)):
            self.assign_column(signal)

    def select_output_column(self, result: str) -> int:
        """Return the column of `result` if no node is above it, and otherwise a new column."""
        is_on_top = result in self.output_nodes and result not in self.rail_states
        is_unobstructed = is_on_top or (not self.rails and result not in self.aligned_inputs.values())
        return self.columns[result] if is_unobstructed else self.allocate_column()

    def build_grid_nodes(self) -> dict[str, GridNode]:
        """Return the grid nodes of the operations and of the join."""
        nodes = {
            signal: GridNode(
                self.columns[signal], -self.heights[signal], "layer" if signal in self.boxed_layers else "round"
            )
            for signal in self.cell.sort_by_rank(set(self.cell.nodes) - self.source_signals)
        }
        if JOIN in self.columns:
            lowest = min(self.heights[consumer] for consumer in self.bus_consumers)
            nodes[JOIN] = GridNode(self.columns[JOIN], 0.3 - lowest, "join", RIGHT)
        elif self.bus:
            nodes[JOIN] = GridNode(0, 1, "join", RIGHT)
        return nodes


def place_olah_style(cell: CollapsedCell) -> GridPlacement:
    """Return the Olah-style grid placement of `cell`, derived from the roles of its nodes."""
    placer = _OlahPlacer(cell)
    placer.assign_columns()
    levels = placer.assign_heights()
    nodes = placer.build_grid_nodes()
    output_columns = {result: placer.select_output_column(result) for result in cell.sort_by_rank(cell.results)}
    rows = [0, 1, *(grid_node.row for grid_node in nodes.values()), *(-level for level in levels.values())]
    left, top, right, bottom = body = (-1, min(rows) - 1, placer.last_column + 1, max(rows) + 1)

    targets = list_ranked_consumers(cell)
    for member in placer.bus:
        targets[member] = [JOIN, *(consumer for consumer in targets[member] if consumer not in placer.bus_consumers)]
    for index, signal in enumerate(cell.inputs):
        sole_consumer = nodes[targets[signal][0]] if len(targets[signal]) == 1 else None
        column = sole_consumer.column if sole_consumer and sole_consumer.row >= 0 else 0
        nodes[format_input_terminal(signal)] = GridNode(column + index * _INPUT_GAP, bottom + 1, "end", UP)
    for state, level in levels.items():
        nodes[format_input_terminal(get_delayed_name(state))] = GridNode(left - 1, -level, "end", RIGHT)
        nodes[format_state_terminal(state)] = GridNode(right + 1, -level, "end", RIGHT)
        targets[state].append(format_state_terminal(state))
    for result, column in output_columns.items():
        nodes[format_output_terminal(result)] = GridNode(column, top - 1, "end", UP)
        targets[result].append(format_output_terminal(result))

    nets = [
        Net(s, format_input_terminal(s) if s in placer.source_signals else s, tuple(target_names))
        for s, target_names in targets.items()
    ]
    if placer.bus:
        nets.insert(0, Net(JOIN, JOIN, tuple(placer.bus_consumers)))
    rail_signals = frozenset({*map(get_delayed_name, placer.rails), *placer.rail_states})
    return GridPlacement(
        "olah", OLAH_RULES._replace(drop_signals=rail_signals), nodes, tuple(nets), body, placer.rails, placer.bus
    )
