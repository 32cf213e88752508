"""Rank a cell's signals by structure alone, independently of their names and of the order of the equations."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.node import Node


def label_edges(node: Node) -> dict[str, str]:
    """Map each input of `node` to a name-independent edge label: its term kind, sign or operand index."""
    uses: dict[str, list[str]] = {source: [] for source in node.inputs}
    for term in node.terms:
        for source in term.sources:
            uses[source].append(f"{term.kind}{term.sign}")
    for index, operand in enumerate(node.operands):
        if isinstance(operand, str):
            uses[operand].append(str(node.signs[index] if node.signs else 0 if node.operation.is_variadic else index))
    return {source: " ".join(sorted(kinds)) for source, kinds in uses.items()}


def list_neighbours(cell: Cell) -> dict[str, list[tuple[str, str]]]:
    """List each signal's sources and consumers, delays included, each with the label of its edge."""
    edges: dict[str, list[tuple[str, str]]] = {signal: [] for signal in cell.nodes}
    for signal, node in cell.nodes.items():
        for source, kind in (label_edges(node) | ({node.state: "delay"} if node.state else {})).items():
            edges[signal].append(("<" + kind, source))
            edges[source].append((">" + kind, signal))
    return edges


def _rank_keys(keys: Mapping[str, Any]) -> dict[str, int]:
    indices = {key: index for index, key in enumerate(sorted(set(keys.values())))}
    return {signal: indices[key] for signal, key in keys.items()}


@lru_cache(maxsize=256)
def compute_structural_rank(cell: Cell) -> dict[str, int]:
    """Assign each signal a distinct rank, which increases with its depth in the graph."""
    edges = list_neighbours(cell)
    depth: dict[str, int] = {}
    keys: dict[str, Any] = {}
    for signal, node in cell.nodes.items():
        depth[signal] = 1 + max((depth[source] for source in node.inputs), default=0)
        numbers = sorted(operand for operand in node.operands if not isinstance(operand, str))
        keys[signal] = (depth[signal], node.op, signal == cell.output, node.function, node.is_named, *numbers)
    rank = _rank_keys(keys)
    # Colour refinement; signals that it cannot tell apart are interchangeable, so any one may go first.
    while tied := [value for value, count in Counter(rank.values()).items() if count > 1]:
        refined = _rank_keys({s: (rank[s], *sorted((kind, rank[other]) for kind, other in edges[s])) for s in rank})
        if refined == rank:
            first = next(signal for signal in rank if rank[signal] == min(tied))
            refined = _rank_keys({signal: (rank[signal], signal != first) for signal in rank})
        rank = refined
    return rank


def sort_by_rank(cell: Cell, signals: Iterable[str]) -> list[str]:
    """Sort `signals` by structural rank, which is independent of names and of the order of the equations."""
    return sorted(signals, key=compute_structural_rank(cell).__getitem__)
