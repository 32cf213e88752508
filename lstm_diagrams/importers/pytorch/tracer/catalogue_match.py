"""Recognise a traced cell as one of the catalogue, whatever its names and the order of its operands."""

from collections.abc import Mapping

from lstm_diagrams.common.file_io import list_templates
from lstm_diagrams.equations.cell_file import read_built_in_cell
from lstm_diagrams.ir.canonical_order import sort_by_rank
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.node import Node


def _describe_structure(cell: Cell) -> tuple[list[object], list[str]]:
    """Return a description of `cell` without names, and its signals and weights in that description's order."""
    signals = sort_by_rank(cell, cell.nodes)
    indices = {signal: index for index, signal in enumerate(signals)}
    weights: dict[str, int] = {}

    def describe_node(node: Node) -> object:
        operands = [(str(indices.get(str(operand), f"={operand}")), sign) for operand, sign in _pair_signs(node)]
        if operands and node.operation.is_variadic:
            operands.sort()
        terms = sorted(
            (repr(term._replace(weight=None, sources=tuple(str(indices[s]) for s in term.sources))), term.weight)
            for term in node.terms
        )
        weighted_terms = [(text, weight and weights.setdefault(weight, len(weights))) for text, weight in terms]
        return node.op, node.function, node.settings, node.clip, indices.get(node.state), operands, weighted_terms

    nodes = [describe_node(cell.nodes[signal]) for signal in signals]
    return [indices[cell.output], *nodes], [*signals, *weights]


def _pair_signs(node: Node) -> zip[tuple[str | float, int]]:
    return zip(node.operands, node.signs or [1] * len(node.operands), strict=True)


def find_catalogue_cell(cell: Cell) -> tuple[Cell, Mapping[str, str]] | None:
    """Return the catalogue's cell with the graph of `cell`, and its name for each signal and parameter of `cell`."""
    if (1,) in cell.declarations.shapes.values() or "x" in cell.declarations.shapes:
        return None  # the catalogue's cell would lose these shapes
    structure, names = _describe_structure(cell)
    for catalogue_name in list_templates("cells"):
        candidate = read_built_in_cell(catalogue_name).cell
        if (
            len(candidate.nodes) == len(cell.nodes)
            and candidate.output == cell.output
            and not candidate.declarations.shapes
        ):
            candidate_structure, candidate_names = _describe_structure(candidate)
            if candidate_structure == structure:
                return candidate, dict(zip(names, candidate_names, strict=True))
    return None
