"""Find the nodes and edges that one cell has and another lacks. Signals are matched by role and wiring, not by name."""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import product
from typing import NamedTuple

from lstm_diagrams.ir.canonical_order import compute_structural_rank, label_edges
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.node import Node, get_delayed_name
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.ir.roles import GATE_ROLES, find_main_memory, find_roles, select_main_input


class CellDiff(NamedTuple):
    """The parts of one cell that the other lacks."""

    nodes: frozenset[str]
    edges: frozenset[tuple[str, str]]  # (source, consumer)
    states: frozenset[str]  # the states that only this cell has
    counterparts: dict[str, str]  # maps each matched signal to the other cell's


def _group_by_role(cell: Cell, includes_hidden: bool) -> Iterator[list[str]]:
    """Yield one list for each role of `cell`, in matching order: its signals, then the layers that they own."""
    roles, rank = find_roles(cell), compute_structural_rank(cell)

    def add_owned_layers(signals: Iterable[str]) -> list[str]:
        owners = sorted(signals, key=lambda signal: (not cell.nodes[signal].terms, rank[signal]))
        return [*owners, *(layer for layer, owner in roles.layer_owners.items() if owner in owners)]

    def select_signals(*role_names: str) -> list[str]:
        return add_owned_layers(signal for signal in cell.nodes if roles.get_role(signal) in role_names)

    yield list(cell.inputs)
    yield select_signals("normaliser")
    yield sorted(roles.memories, key=lambda memory: memory != find_main_memory(cell))
    yield [roles.hidden] if includes_hidden else []
    yield from map(select_signals, ("key", "value", "query", "stabiliser", "step_size", "decay"))
    yield list(roles.candidates)
    yield from map(select_signals, GATE_ROLES)
    for role in ("forget", "input"):
        yield add_owned_layers(gate for gate in roles.gates if role in roles.all_gate_roles[gate])
    yield [cell.output] if includes_hidden else []
    # A simple RNN's only layer corresponds to a candidate.
    layers = (signal for signal in cell.equations if cell.nodes[signal].terms and signal not in roles.factors)
    yield [layer for layer in layers if not _has_specific_role(cell, layer)]


def _has_specific_role(cell: Cell, signal: str) -> bool:
    """Return whether `signal` is a layer with a role more specific than content, such as a gate, key or query."""
    roles = find_roles(cell)
    role = roles.get_role(roles.layer_owners.get(signal, signal))
    return bool(cell.nodes[signal].terms) and role not in (None, "candidate", "hidden", "memory")


def _match_by_role(a: Cell, b: Cell) -> dict[str, str]:
    """Match the signals of `a` to those of `b` with the same role. A layer is matched only with a layer."""
    matches: dict[str, str] = {}
    hidden_a, hidden_b = (cell.nodes[find_roles(cell).hidden] for cell in (a, b))
    # Outputs that are no states, such as S @ q and S @ q + D * x, are matched by their wiring.
    includes_hidden = hidden_a.op == hidden_b.op or hidden_a.signal in a.states or hidden_b.signal in b.states
    for signals_a, signals_b in zip(
        _group_by_role(a, includes_hidden), _group_by_role(b, includes_hidden), strict=True
    ):
        unmatched = [signal for signal in signals_b if signal not in matches.values()]
        for signal in signals_a:
            compatible = (
                other for other in unmatched if (a.nodes[signal].op == Op.LAYER) == (b.nodes[other].op == Op.LAYER)
            )
            if signal not in matches and (match := next(compatible, None)):
                matches[signal] = match
                unmatched.remove(match)
    return matches


def _list_matchable_signals(cell: Cell) -> set[str]:
    """Return the signals of `cell` except delays (matched via their states) and activated gates (matched by role)."""
    gates = {gate for gate in find_roles(cell).gates if cell.nodes[gate].function}
    return {signal for signal, node in cell.nodes.items() if node.op != Op.DELAY} - gates


def _match_signals(a: Cell, b: Cell) -> dict[str, str]:
    """Match by role, then greedily match the nodes of equal `op` that share the most matched neighbours."""
    matches = _match_by_role(a, b)
    rank_a, rank_b = compute_structural_rank(a), compute_structural_rank(b)
    matchable_a, matchable_b = _list_matchable_signals(a), _list_matchable_signals(b)

    def count_shared_neighbours(signal_a: str, signal_b: str) -> int:
        inputs = sum(matches.get(signal) in b.nodes[signal_b].inputs for signal in a.nodes[signal_a].inputs)
        return inputs + sum(matches.get(signal) in b.consumers[signal_b] for signal in a.consumers[signal_a])

    def is_compatible(signal_a: str, signal_b: str) -> bool:
        node_a, node_b = a.nodes[signal_a], b.nodes[signal_b]
        if _has_specific_role(a, signal_a) or _has_specific_role(b, signal_b):
            return (
                _get_attributes(node_a) == _get_attributes(node_b) and count_shared_neighbours(signal_a, signal_b) > 1
            )
        return node_a.op == node_b.op

    while True:
        matches |= {
            get_delayed_name(state): get_delayed_name(matches[state])
            for state in a.states
            if matches.get(state) in b.states
        }
        pairs = product(matchable_a - set(matches), matchable_b - set(matches.values()))
        compatible = (pair for pair in pairs if is_compatible(*pair))
        best = max(
            compatible,
            key=lambda pair: (count_shared_neighbours(*pair), -rank_a[pair[0]], -rank_b[pair[1]], pair),
            default=None,
        )
        if best is None or not count_shared_neighbours(*best):
            return matches
        matches[best[0]] = best[1]


def _make_source_predicate(a: Cell, b: Cell, matches: dict[str, str]) -> Callable[[str, str], bool]:
    """Return a predicate for whether a signal of `a` matches one of `b`. The delayed hidden states always match."""
    hidden = (get_delayed_name(find_roles(a).hidden), get_delayed_name(find_roles(b).hidden))
    return lambda signal_a, signal_b: matches.get(signal_a) == signal_b or (signal_a, signal_b) == hidden


def _get_attributes(node: Node) -> tuple[object, ...]:
    """Return the attributes of `node` other than its edges."""
    numbers = sorted(operand for operand in node.operands if not isinstance(operand, str))
    return node.op, node.function, node.settings, node.clip, numbers, {term.convolution for term in node.terms} - {None}


def _collect_named_sources(cell: Cell, signal: str) -> set[str]:
    """Collect the named signals, inputs and delays that the expression of `signal` reads."""
    sources: set[str] = set()
    for source in cell.nodes[signal].inputs:
        node = cell.nodes[source]
        sources |= {source} if node.is_named or node.is_source else _collect_named_sources(cell, source)
    return sources


def _collect_scaled_sources(cell: Cell, signal: str, matched: Collection[str]) -> set[str]:
    """Collect the signals that `signal` reads through products which have no counterpart in the other cell."""
    sources: set[str] = set()
    for source in cell.nodes[signal].inputs:
        if cell.nodes[source].op == Op.MULTIPLY and source not in matched:
            content = select_main_input(cell, source, cell.nodes[source].inputs)
            sources |= {content} if content else set()
            sources |= _collect_scaled_sources(cell, source, matched)
    return sources


def _find_unmatched_parts(a: Cell, b: Cell, matches: dict[str, str]) -> CellDiff:
    nodes, edges, is_same_source = set(), set(), _make_source_predicate(a, b, matches)
    for signal, node in a.nodes.items():
        match = b.nodes.get(matches.get(signal, ""))
        if not node.is_source and (match is None or _get_attributes(node) != _get_attributes(match)):
            nodes.add(signal)
        other_edges = label_edges(match).items() if match else ()
        # If the other node reads the source through a gate, only the gate is a difference.
        gated = _collect_named_sources(b, match.signal) - set(match.inputs) if match and match.terms else set()
        gated |= _collect_scaled_sources(b, match.signal, matches.values()) if match else set()
        for source, kind in label_edges(node).items():
            is_shared = any(is_same_source(source, other) and kind == other_kind for other, other_kind in other_edges)
            if not is_shared and not any(is_same_source(source, other) for other in gated):
                edges.add((source, signal))
    states = (s for s in a.states if matches.get(s) not in b.states and (s in matches or s in nodes))
    return CellDiff(frozenset(nodes), frozenset(edges), frozenset(states), matches)


def diff_cells(a: Cell, b: Cell) -> tuple[CellDiff, CellDiff]:
    """Return the parts that only `a` has, and those that only `b` has."""
    matches = _match_signals(a, b)
    return _find_unmatched_parts(a, b, matches), _find_unmatched_parts(
        b, a, {signal_b: signal_a for signal_a, signal_b in matches.items()}
    )


def count_gates(cell: Cell) -> int:
    """Count the gates of `cell`. A named combination of other gates, such as i = 1 - f, does not count."""
    roles = find_roles(cell)
    owners = set(roles.layer_owners.values())
    return len([gate for gate in roles.gates if cell.nodes[gate].function or gate in owners] or roles.gates)
