"""Collapse subgraphs of a cell into single nodes, for drawing. The cell itself, and its values, do not change."""

from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from lstm_diagrams.ir.cell import Cell


class CollapsedNode(NamedTuple):
    """A subgraph that is drawn as one node, with the signals that cross its boundary."""

    members: frozenset[str]
    inputs: Mapping[str, tuple[str, ...]]  # each incoming signal, with the members that consume it
    outputs: tuple[str, ...]  # the members that are states, are results, or have a consumer outside


class CollapsedGraph(NamedTuple):
    """The quotient graph of `cell`. A collapsed node has the name of one of its members.

    It can have a cycle where the cell has none: a peephole gate reads from the collapsed node that it feeds.
    """

    cell: Cell
    collapsed_nodes: Mapping[str, CollapsedNode]
    consumers: Mapping[str, tuple[str, ...]]  # each visible signal, with the nodes outside its own that consume it


def collapse_subgraphs(
    cell: Cell, subgraphs: Mapping[str, Iterable[str]], omitted_edges: Container[tuple[str, str]] = ()
) -> CollapsedGraph:
    """Collapse each of the disjoint `subgraphs`, which map a name to the member signals, into one node.

    The (signal, consumer) pairs in `omitted_edges` are left out of the result.
    """
    member_sets = {name: frozenset(members) for name, members in subgraphs.items()}
    owners = {member: name for name, members in member_sets.items() for member in members}
    if len(owners) < sum(map(len, member_sets.values())) or any(owners.get(name) != name for name in member_sets):
        raise ValueError(f"subgraphs {sorted(member_sets)}: expected disjoint sets, each named after a member.")
    consumers = {}
    for signal in cell.nodes:
        direct_consumers = (consumer for consumer in cell.consumers[signal] if (signal, consumer) not in omitted_edges)
        nodes = dict.fromkeys(owners.get(consumer, consumer) for consumer in direct_consumers)
        external_nodes = tuple(node for node in nodes if node != owners.get(signal))
        if external_nodes or signal not in owners or signal in (*cell.states, *cell.results):
            consumers[signal] = external_nodes
    collapsed_nodes = {}
    for name, members in member_sets.items():
        inputs = {
            signal: tuple(consumer for consumer in cell.consumers[signal] if consumer in members)
            for signal, nodes in consumers.items()
            if name in nodes
        }
        collapsed_nodes[name] = CollapsedNode(members, inputs, tuple(s for s in consumers if s in members))
    return CollapsedGraph(cell, collapsed_nodes, consumers)
