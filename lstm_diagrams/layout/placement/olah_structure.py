"""Classify a cell's nodes for the Olah style: rails, the bus, boxed layers, descending nodes and output nodes."""

from collections import Counter
from collections.abc import Mapping
from itertools import combinations

from lstm_diagrams.ir.collapsed_cell import CollapsedCell
from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.ir.operations import Op


def find_rails(cell: CollapsedCell) -> dict[str, tuple[str, ...]]:
    """Find each state's longest layer-free path from its previous value to its new one, lowest rail first."""
    rank, memories = cell.rank, cell.roles.memories
    rails: dict[str, tuple[str, ...]] = {}
    for state in sorted(cell.sort_by_rank(cell.states), key=lambda state: cell.nodes[state].rank):
        excluded_signals = {signal for rail in rails.values() for signal in rail} | (set(cell.states) - {state})
        chains: dict[str, tuple[str, ...]] = {get_delayed_name(state): ()}
        for signal, node in cell.nodes.items():
            predecessors = [source for source in node.inputs if source in chains]
            is_on_path = signal in memories[state] if state in memories else node.op != Op.LAYER
            if predecessors and is_on_path and signal not in excluded_signals:
                chains[signal] = (*chains[max(predecessors, key=lambda s: (len(chains[s]), rank[s]))], signal)
        if state in chains and not cell.nodes[state].is_source:
            rails[state] = chains[state]
    return rails


def find_bus(cell: CollapsedCell) -> tuple[tuple[str, ...], list[str]]:
    """Return the two or three vectors whose concatenation removes the most wires, and their consumer layers."""
    matrix_inputs = {}
    for signal in cell.sort_by_rank(cell.nodes):
        terms = cell.nodes[signal].terms
        weighted_sources = {
            source for term in terms if term.weight and term.kind != "factor" for source in term.sources
        }
        matrix_inputs[signal] = cell.sort_by_rank(
            weighted_sources - {term.sources[0] for term in terms if not term.weight}
        )
    saved_wire_counts: Counter[tuple[str, ...]] = Counter()
    for sources in matrix_inputs.values():
        for members in (*combinations(sources, 2), *combinations(sources, 3)):
            saved_wire_counts[members] += len(members) - 1
    for members, count in saved_wire_counts.most_common():
        is_shared = count >= 2 * (len(members) - 1)  # by two layers or more
        if is_shared or not any(cell.nodes[member].inputs for member in members):
            return members, [signal for signal, sources in matrix_inputs.items() if set(members) <= set(sources)]
    return (), []


def find_descending_nodes(cell: CollapsedCell, rails: Mapping[str, tuple[str, ...]]) -> set[str]:
    """Return the non-layer nodes, such as tanh(c), that read from `rails` and have no direct edge to a rail."""
    rail_nodes = {signal for rail in rails.values() for signal in rail}
    ascending_nodes = set(rail_nodes)
    for signal in reversed(list(cell.nodes)):
        if signal in ascending_nodes and cell.nodes[signal].op != Op.LAYER:
            ascending_nodes.update(cell.nodes[signal].inputs)
    rail_derived = rail_nodes | {get_delayed_name(state) for state in rails}
    descending_nodes = set()
    for signal, node in cell.nodes.items():
        is_output_layer = node.is_named and signal not in cell.states and not cell.consumers[signal]
        is_small = node.op != Op.LAYER or (not node.function and len(node.inputs) == 1 and not is_output_layer)
        if is_small and signal not in ascending_nodes and rail_derived.intersection(node.inputs):
            rail_derived.add(signal)
            descending_nodes.add(signal)
    return descending_nodes


def find_boxed_layers(cell: CollapsedCell, descending_nodes: set[str]) -> set[str]:
    """Find the layers that are drawn as boxes. An unnamed matrix product is drawn as a small Σ instead."""
    layers = (
        node
        for node in cell.nodes.values()
        if node.op == Op.LAYER
        and (node.function or node.is_named or node.signal in {*cell.members, *cell.roles.layer_owners})
    )
    # A linear projection of an intermediate result is a small Σ on the output's wire.
    projections = {
        result
        for result in cell.results
        if not cell.nodes[result].function
        and result not in cell.states
        and not any(cell.nodes[source].is_named or cell.nodes[source].is_source for source in cell.nodes[result].inputs)
    }
    return {node.signal for node in layers} - descending_nodes - projections


def find_output_nodes(cell: CollapsedCell, boxed_layers: set[str]) -> set[str]:
    """Find the output layers and their descendants, which are placed above the rails."""
    factors, states = cell.roles.factors, set(cell.states) - {"x"}
    recurrent = set(cell.states).union(*(cell.ancestors[state] for state in cell.states))
    output_nodes: set[str] = set()
    for signal, node in cell.nodes.items():
        is_output_layer = (
            signal in boxed_layers and signal not in factors and not cell.ancestors[signal].isdisjoint(states)
        )
        if signal not in recurrent and (is_output_layer or output_nodes.intersection(node.inputs)):
            output_nodes.add(signal)
    return output_nodes
