"""Describe in words how a cell differs from a reference cell."""

from collections.abc import Callable, Iterable

from lstm_diagrams.analysis.cell_diff import diff_cells
from lstm_diagrams.analysis.lstm_criteria import get_hidden_state, join_words
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.node import Node
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.ir.rebuild import rebuild_cell
from lstm_diagrams.ir.roles import find_main_memory, find_memory_gates, find_roles


def simplify_cell(cell: Cell) -> Cell:
    """Fuse each named sum with its activation (z = W @ x, f = sigmoid(z)), and remove factors that equal 1."""
    nodes, sums, ones = dict(cell.nodes), set(), set()
    for signal in set(cell.equations) - {*cell.states, cell.output}:
        node, consumers = nodes[signal], [nodes[consumer] for consumer in cell.consumers[signal]]
        if node.terms and not node.function and [consumer.op for consumer in consumers] == [Op.FUNCTION]:
            sums.add(signal)
        elif (
            node.op == Op.CONSTANT
            and node.operands == (1,)
            and [consumer.op for consumer in consumers] == [Op.MULTIPLY]
        ):
            remaining = tuple(operand for operand in consumers[0].operands if operand != signal)
            if remaining:
                ones.add(signal)
                nodes[consumers[0].signal] = consumers[0]._replace(operands=remaining)
    if not (sums or ones):
        return cell
    return rebuild_cell(cell, nodes, cell.gates, inlined=sums | ones)


def _find_containing_equations(cell: Cell, signals: Iterable[str]) -> list[str]:
    """List the equations whose expressions contain any of `signals`."""
    stack, visited = list(signals), set[str]()
    while stack:
        if (signal := stack.pop()) not in visited:
            visited.add(signal)
            stack += () if cell.nodes[signal].is_named else cell.consumers[signal]
    return [name for name in cell.equations if name in visited]


def _describe_activation(node: Node) -> str:
    name = node.function or "no activation"
    return f"{name} of a clipped sum" if node.clip else name


def describe_differences(cell: Cell, reference: Cell, is_described: Callable[[str, str], bool]) -> list[str]:
    """List the differences of `cell` from `reference`, except the edges (source, consumer) that are `is_described`."""
    diff, reference_diff = diff_cells(cell, reference)
    nodes, gates, matches = cell.nodes, find_roles(cell).gates, diff.counterparts
    memory = find_main_memory(cell)
    standard_signals = {
        *matches,
        get_hidden_state(cell),
        *(use.gate for use in (find_memory_gates(cell, memory) if memory else {}).values()),
    }
    extra_signals = [name for name in cell.equations if name in diff.nodes and name not in standard_signals]
    phrases = [
        f"a further {'gate' if s in gates else 'state' if s in cell.states else 'signal'}, {s}" for s in extra_signals
    ]
    described = set(extra_signals)

    def add_phrase(signals: Iterable[str], phrase: str) -> None:
        if equations := [name for name in _find_containing_equations(cell, signals) if name not in extra_signals]:
            phrases.append(f"{phrase} in {join_words(equations)}")
            described.update(equations)

    added_edges = {(source, consumer) for source, consumer in diff.edges if not is_described(source, consumer)}
    removed_edges = {
        (reference_diff.counterparts.get(source), reference_diff.counterparts.get(consumer))
        for source, consumer in reference_diff.edges
    }
    for signal, node in nodes.items():
        match = reference.nodes.get(matches.get(signal, ""))
        if match and match.op == node.op and _describe_activation(match) != _describe_activation(node):
            add_phrase([signal], f"{_describe_activation(node)} for {_describe_activation(match)}")
        elif not match and not node.is_named and node.op in (Op.LAYER, Op.FUNCTION, Op.PARAMETER):
            add_phrase([signal], f"the term {signal}")
        layers = [consumer for consumer in matches if nodes[consumer].terms]
        add_phrase([r for r in layers if (signal, r) in added_edges - removed_edges], signal)
        add_phrase([r for r in layers if (signal, r) in removed_edges - added_edges], f"no {signal}")
    # The caller describes convolutions, which change nothing else in a layer.
    changed_nodes = (signal for signal in diff.nodes if not any(term.convolution for term in nodes[signal].terms))
    changed = [*changed_nodes, *(consumer for _, consumer in added_edges | removed_edges if consumer)]
    if rest := [name for name in _find_containing_equations(cell, changed) if name not in described]:
        phrases.append(f"{'other equations' if rest[1:] else 'another equation'} for {join_words(rest)}")
    return phrases
