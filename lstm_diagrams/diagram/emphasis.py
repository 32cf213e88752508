"""The emphasised subgraphs of a cell: the one in focus, and the one that a comparison marks."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from lstm_diagrams.common.errors import Error, format_option, suggest_name
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.ir.roles import find_roles
from lstm_diagrams.layout.grid import format_output_terminal, format_state_terminal

FADED_OPACITY = 0.35
_ROLES = ("rnn", "memory", "gates", "forget", "input", "output", "update", "reset", "candidate")


class Subgraph(NamedTuple):
    """A set of nodes and a set of edges. An edge is a signal and the node or terminal that it reaches."""

    nodes: frozenset[str] = frozenset()
    edges: frozenset[tuple[str, str]] = frozenset()

    def has_edge(self, signal: str, targets: Iterable[str] | None = None) -> bool:
        """Return whether there is an edge from `signal` to any of `targets`. None means any target."""
        if targets is None:
            return any(source == signal for source, _ in self.edges)
        return any((signal, target) in self.edges for target in targets)


class Emphasis(NamedTuple):
    highlighted: Subgraph | None = None  # everything outside it is faded; None fades nothing
    marked: Subgraph = Subgraph()
    gradient_levels: Mapping[str, float] = {}  # each signal's gradient norm, scaled to 0..1


def collect_equation_nodes(cell: Cell, signal: str) -> set[str]:
    """Return `signal` and the unnamed nodes of its equation."""
    equation_nodes = {signal}
    for other in reversed(list(cell.nodes)):
        node = cell.nodes[other]
        if not node.is_named and not node.is_source and equation_nodes.intersection(cell.consumers[other]):
            equation_nodes.add(other)
    return equation_nodes


def select_subgraph(cell: Cell, nodes: Iterable[str]) -> Subgraph:
    """Return the subgraph of `nodes`, their incoming edges and the outgoing edges of their results."""
    selected_nodes = frozenset(nodes)
    edges = {(source, signal) for signal in selected_nodes for source in cell.nodes[signal].inputs}
    for signal in selected_nodes:
        edges |= {
            (signal, terminal(signal))
            for terminal in (format_state_terminal, format_output_terminal)
            if signal in (*cell.states, *cell.results)
        }
        if not any(source == signal for source, _ in edges) or not cell.nodes[signal].inputs:
            edges |= {(signal, consumer) for consumer in cell.consumers[signal]}
    return Subgraph(selected_nodes, frozenset(edges))


def find_simple_rnn(cell: Cell) -> str:
    """Return the layer that forms a simple RNN: one that is not a gate and depends on x and a previous state."""
    roles = find_roles(cell)
    previous_states = {get_delayed_name(state) for state in cell.states if state != "x"}
    for signal in (*roles.candidates, *cell.nodes):
        ancestors = cell.ancestors[signal]
        if (
            cell.nodes[signal].op == Op.LAYER
            and signal not in roles.factors
            and "x" in ancestors
            and ancestors & previous_states
        ):
            return signal
    cause = "no layer other than a gate reads both x and a previous state"
    raise Error(f"{cell.name} has no simple RNN subgraph: {cause}.", "focus")


def _select_rnn(cell: Cell) -> Subgraph:
    """Select the simple RNN's layer and the path from it to the hidden state."""
    roles, layer = find_roles(cell), find_simple_rnn(cell)
    hidden = roles.hidden or cell.output
    layers = {signal for signal in collect_equation_nodes(cell, layer) if cell.nodes[signal].op == Op.LAYER}
    upstream = (cell.ancestors[hidden] | {hidden}) - roles.factors
    path_nodes = {
        s for s in upstream if s == layer or layer in cell.ancestors[s] or s in collect_equation_nodes(cell, layer)
    }
    edges = {(source, signal) for signal in path_nodes for source in cell.nodes[signal].inputs if source in path_nodes}
    input_edges = select_subgraph(cell, collect_equation_nodes(cell, layer)).edges
    edges |= {edge for edge in input_edges if edge[0] not in roles.factors} | {
        (hidden, format_state_terminal(hidden)),
        (hidden, format_output_terminal(hidden)),
    }
    return Subgraph(frozenset(layers), frozenset(edges))


def _select_memory(cell: Cell) -> Subgraph:
    """Select the path from each memory's previous value to its new value."""
    memories = find_roles(cell).memories
    nodes = frozenset().union(*memories.values())
    memory_signals = {*nodes, *map(get_delayed_name, memories)}
    return Subgraph(nodes, frozenset(edge for edge in select_subgraph(cell, nodes).edges if edge[0] in memory_signals))


def _select_gates(cell: Cell, role: str) -> Subgraph:
    """Return the subgraph of the gates with `role`, their derived factors and the products that use either."""
    roles = find_roles(cell)
    gates = {gate for gate in roles.gates if role in ("gates", roles.gates[gate], *roles.all_gate_roles[gate])}
    derived = {factor for factor in roles.factors if gates & cell.ancestors[factor] and not cell.nodes[factor].terms}
    factors = derived | (gates & roles.factors)
    product_edges = {
        (f, consumer) for f in factors for consumer in cell.consumers[f] if cell.nodes[consumer].op == Op.MULTIPLY
    }
    nodes = frozenset(factors.union(*(collect_equation_nodes(cell, gate) for gate in gates)))
    return Subgraph(
        nodes | {product for _, product in product_edges}, select_subgraph(cell, nodes).edges | product_edges
    )


def _select_role(cell: Cell, role: str) -> Subgraph:
    if role == "rnn":
        return _select_rnn(cell)
    if role == "memory":
        subgraph = _select_memory(cell)
    elif role == "candidate":
        subgraph = select_subgraph(
            cell, (s for layer in find_roles(cell).candidates for s in collect_equation_nodes(cell, layer))
        )
    else:
        subgraph = _select_gates(cell, role)
    if not subgraph.nodes:
        missing = role if role in ("memory", "gates", "candidate") else f"{role} gate"
        cause = f"{format_option('focus', role)}: {cell.name} has no {missing}"
        raise Error(f"{cause}. Focus on one of: {', '.join(cell.equations)}.", "focus")
    return subgraph


def select_focus(cell: Cell, names: Sequence[str]) -> Subgraph | None:
    """Return the subgraph that the `focus` option selects, or None. A signal's name takes precedence over a role."""
    signals_by_text = {signal.replace(" ", ""): signal for signal in cell.nodes}
    subgraphs = []
    for name in names:
        if signal := signals_by_text.get("".join(name.split()).replace("[t]", "").replace("⊙", "*")):
            subgraphs.append(select_subgraph(cell, collect_equation_nodes(cell, signal)))
        elif name.lower() in _ROLES:
            subgraphs.append(_select_role(cell, name.lower()))
        else:
            hint = suggest_name(name, (*cell.equations, *_ROLES))
            raise Error(
                f"{format_option('focus', name)}: {cell.name} has no signal or role of that name. {hint}", "focus"
            )
    nodes = frozenset(node for subgraph in subgraphs for node in subgraph.nodes)
    edges = frozenset(edge for subgraph in subgraphs for edge in subgraph.edges)
    return Subgraph(nodes, edges) if subgraphs else None
