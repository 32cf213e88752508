"""Connect a placement in the paper style to its outside: terminals, taps, stubs and nets."""

from collections.abc import Mapping
from itertools import pairwise

from lstm_diagrams.ir.collapsed_cell import CollapsedCell
from lstm_diagrams.ir.node import Node, get_delayed_name
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.layout.compaction import Box
from lstm_diagrams.layout.grid import (
    RIGHT,
    UP,
    GridNode,
    Net,
    RingStop,
    format_input_terminal,
    format_output_terminal,
    format_state_terminal,
    list_ranked_consumers,
    locate_tap,
    sort_stubs,
)

_GRID_SUBDIVISIONS = 1000  # per column or row; separates terminals that would share one
_MAX_WIRES_WITH_STUB = 4  # per layer


def has_stub_port(node: Node, grid_node: GridNode) -> bool:
    """Return whether `node` has a free port for a stub of x and needs no sign label at that port."""
    if grid_node.kind == "layer":
        return len(node.inputs) <= _MAX_WIRES_WITH_STUB + 1 and all(
            term.weight for term in node.terms if "x" in term.sources
        )
    return grid_node.kind == "round" and len(node.inputs) <= 2 and node.op != Op.DIVIDE and -1 not in node.signs


class TerminalBuilder:
    """Adds the terminals at which wires enter and leave the body, and tracks each signal's targets."""

    def __init__(
        self, cell: CollapsedCell, nodes: dict[str, GridNode], rings: Mapping[str, tuple[RingStop, ...]], body: Box
    ) -> None:
        self.cell, self.nodes, self.rings = cell, nodes, rings
        self.left, self.top, self.right, self.bottom = body
        self.targets = list_ranked_consumers(self.cell)
        self.ring_taps = {stop.signal: stop.name for stops in self.rings.values() for stop in stops if stop.is_tap}
        for memory, stops in self.rings.items():  # the ring's arcs replace these wires
            for source, target in pairwise([get_delayed_name(memory), *(s.name for s in stops if not s.is_tap)]):
                self.targets[source].remove(target)

    def add_terminal(self, signal: str, name: str, grid_node: GridNode) -> None:
        self.nodes[name] = grid_node
        self.targets[signal].append(name)

    def add_output_terminals(self, top_nodes: set[str]) -> None:
        """Add each result's terminal: in its column if it is in `top_nodes`, and otherwise beside that column."""
        for index, result in enumerate(self.cell.sort_by_rank(self.cell.results)):
            column = self.nodes[result].column + (0 if result in top_nodes else 0.5 + index / _GRID_SUBDIVISIONS)
            self.add_terminal(result, format_output_terminal(result), GridNode(column, self.top - 2, "end", UP))

    def add_rails(self) -> None:
        """Add the state terminals: in the node's row for a memory, above the body for the output, else below it."""
        for index, state in enumerate(self.cell.sort_by_rank(self.cell.states)):
            if state in self.cell.roles.memories:
                row = self.nodes[state].row
            elif state == self.cell.output:
                row = self.top - 1 + index / _GRID_SUBDIVISIONS
            else:
                row = self.bottom + 0.5 + index / _GRID_SUBDIVISIONS
            while GridNode(self.right + 2, row, "end", RIGHT) in self.nodes.values():
                row -= 0.25
            self.nodes[format_input_terminal(get_delayed_name(state))] = GridNode(self.left - 2, row, "end", RIGHT)
            self.add_terminal(state, format_state_terminal(state), GridNode(self.right + 2, row, "end", RIGHT))

    def add_taps(self) -> None:
        """Add a tap (the source of the delayed net) for each state that is a delay node or has no wire or ring."""
        for state in self.cell.sort_by_rank(self.cell.states):
            if self.cell.nodes[state].state or not (self.targets[state] or state in self.rings):
                self.add_terminal(state, format_state_terminal(state), locate_tap(self.nodes, state))

    def select_stubs(self, straddles_border: bool) -> tuple[str, ...]:
        """Return the nodes that receive x by a stub. Exclude the lowest node if its edge from x needs no bend."""
        cell, nodes, targets = self.cell, self.nodes, self.targets
        stubs = sort_stubs(
            cell, nodes, (s for s in targets["x"] if s in cell.nodes and has_stub_port(cell.nodes[s], nodes[s]))
        )
        if stubs:
            lowest = nodes[stubs[0]]
            has_feedback = any(targets[get_delayed_name(state)] for state in cell.states)
            reads_only_input = not has_feedback and cell.nodes[stubs[0]].inputs == ("x",)
            if (reads_only_input and lowest.facing == UP) or (not straddles_border and lowest.row == self.bottom - 1):
                del stubs[0]
        targets["x"] = [target for target in targets["x"] if target not in stubs]
        return tuple(stubs)

    def add_input_terminals(self) -> None:
        """Add the terminal of each input below its lowest consumer, unless every consumer has a stub."""
        for index, signal in enumerate(self.cell.inputs):
            if not self.targets[signal] and signal not in self.cell.states:
                continue
            consumers = self.targets[signal] or self.targets[get_delayed_name(signal)] or [self.cell.output]
            lowest = max((self.nodes[consumer] for consumer in consumers), key=lambda grid_node: grid_node.row)
            column = min(max(lowest.column, self.left + 0.25), self.right - 0.25) + index / _GRID_SUBDIVISIONS
            self.nodes[format_input_terminal(signal)] = GridNode(column, self.bottom + 1, "end", UP)

    def build_net(self, signal: str, is_unrolled: bool) -> Net:
        state, targets = self.cell.nodes[signal].state, tuple(self.targets[signal])
        if signal in self.ring_taps:
            return Net(signal, self.ring_taps[signal], targets, is_delayed=bool(state))
        if state and not is_unrolled:
            return Net(
                signal,
                format_state_terminal(state) if format_state_terminal(state) in self.nodes else state,
                targets,
                is_delayed=True,
            )
        return Net(signal, signal if signal in self.nodes else format_input_terminal(signal), targets)
