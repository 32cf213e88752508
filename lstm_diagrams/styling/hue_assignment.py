"""Assign one of the theme's hues to each signal, by role."""

from functools import lru_cache

from lstm_diagrams.ir.canonical_order import sort_by_rank
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.memory_structure import (
    find_memory_content,
    find_memory_structures,
    is_rewrite,
    list_variable_inputs,
)
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.ir.roles import find_roles, select_main_input

_HUES_BY_ROLE = {
    **dict.fromkeys(("forget", "update", "decay"), "forget"),
    **dict.fromkeys(("input", "write_strength"), "input"),
    **dict.fromkeys(("output", "reset"), "output"),
    **dict.fromkeys(("candidate", "value"), "candidate"),
    "key": "extra1",
    "query": "extra2",
    "step_size": "extra3",
    "normaliser": "memory",
    "stabiliser": "extra4",
}
# The signals that have one of these roles share its hue.
_REPEATABLE_ROLES = ("decay", "candidate", "key", "value", "query", "write_strength")
_SPARE_HUES = ("extra1", "extra2", "input", "output", "forget", "extra3", "extra4")


@lru_cache(maxsize=256)
def assign_hues(cell: Cell, declared_roles: tuple[tuple[str, str], ...] = ()) -> dict[str, str]:
    """Map each signal to a key of `Theme.hues`. `declared_roles` are (signal, role) pairs that override the graph's."""
    roles, preferred_hues = find_roles(cell), _list_preferred_hues(cell)
    hues = {**dict.fromkeys(cell.inputs, "x"), **dict.fromkeys(roles.memories, "memory")}
    hues |= {signal: "memory" for path in roles.memories.values() for signal in path}
    hues.setdefault(roles.hidden, "hidden")
    hues |= {signal: _HUES_BY_ROLE[role] for signal, role in declared_roles if role in _HUES_BY_ROLE}
    for signal, preferred_hue in preferred_hues.items():
        if preferred_hue and (preferred_hue not in hues.values() or roles.get_role(signal) in _REPEATABLE_ROLES):
            hues.setdefault(signal, preferred_hue)
    for signal in (signal for signal in preferred_hues if signal not in hues):
        related_gates = [gate for gate in preferred_hues if gate in hues and _is_same_gate_chain(cell, gate, signal)]
        spare_hue = next((hue for hue in _SPARE_HUES if hue not in hues.values()), "bus")
        hues[signal] = hues[related_gates[0]] if related_gates else spare_hue
    hues = {layer: hues[owner] for layer, owner in roles.layer_owners.items() if owner in hues} | hues
    for signal, node in cell.nodes.items():
        if signal not in hues and node.op != Op.DELAY:
            source = None if node.op == Op.LAYER else _select_hue_source(cell, signal)
            hues[signal] = hues.get(cell.get_undelayed_name(source), "bus") if source else "bus"
            is_outer_write = node.op == Op.OUTER and not is_rewrite(cell, signal)
            if (hues[signal] == "x" or is_outer_write) and _is_matrix_write(cell, signal):
                hues[signal] = _HUES_BY_ROLE["value"]
    for signal, node in cell.nodes.items():
        if node.op == Op.DELAY:
            hues.setdefault(signal, hues.get(node.state, "bus"))
    decays = [signal for signal, role in roles.signal_roles.items() if role == "decay"]
    for signal in cell.constant_signals - dict(declared_roles).keys():
        if any(signal in cell.ancestors[decay] for decay in decays):
            hues[signal] = _HUES_BY_ROLE["decay"]
    return hues


def _list_preferred_hues(cell: Cell) -> dict[str, str]:
    """Map each signal of `cell` that needs a distinct hue to its preferred hue, or to "", in priority order."""
    roles = find_roles(cell)
    decays = [signal for signal, role in roles.signal_roles.items() if role == "decay"]
    layers = [signal for signal in sort_by_rank(cell, cell.nodes) if cell.nodes[signal].op == Op.LAYER]
    preferred_hues = {gate: _HUES_BY_ROLE.get(roles.gates[gate], "") for gate in sort_by_rank(cell, roles.gates)[::-1]}
    for signal, role in reversed(list(roles.signal_roles.items())):
        if role in _HUES_BY_ROLE:
            preferred_hues[signal] = _HUES_BY_ROLE[role]
    for layer in (*roles.candidates[::-1], *layers):
        node, signal = cell.nodes[layer], roles.layer_owners.get(layer, layer)
        if preferred_hues.get(signal) or _is_low_rank_factor(cell, layer):
            continue
        if any(layer in cell.ancestors[decay] for decay in decays):
            preferred_hues[signal] = _HUES_BY_ROLE["step_size"]
        elif layer in roles.candidates or node.is_named or node.function:
            preferred_hues.setdefault(signal, "output" if signal in cell.results else "candidate")
    return preferred_hues


def _is_low_rank_factor(cell: Cell, layer: str) -> bool:
    """Return whether `layer` is linear and only feeds the matrix of one other layer."""
    consumers = [cell.nodes[consumer] for consumer in cell.consumers[layer]]
    if cell.nodes[layer].function or len(consumers) != 1 or consumers[0].inputs != (layer,):
        return False
    return any(term.kind == "matrix" for term in consumers[0].terms)


def _is_same_gate_chain(cell: Cell, first: str, second: str) -> bool:
    """Return whether gates `first` and `second` share a role and one derives from the other, like f / (f + i) and f."""
    gates = find_roles(cell).gates
    has_same_role = first in gates and gates[first] == gates.get(second)
    return has_same_role and (first in cell.ancestors[second] or second in cell.ancestors[first])


def _is_matrix_write(cell: Cell, signal: str) -> bool:
    structures = find_memory_structures(cell)
    return any(signal in structures[memory].write_nodes for memory in find_roles(cell).matrix_memories)


def _select_hue_source(cell: Cell, signal: str) -> str | None:
    """Return the input whose hue `signal` inherits: the value for a memory write, the memory for a read."""
    inputs, node = list_variable_inputs(cell, signal), cell.nodes[signal]
    if node.op == Op.DIVIDE and node.operands[0] in inputs:  # a divisor only scales
        return str(node.operands[0])
    if _is_matrix_write(cell, signal):
        preferred = [source for source in inputs if cell.nodes[source].op != Op.MATVEC]
    else:
        read_memories = [memory for memory in find_roles(cell).memories if signal not in cell.ancestors[memory]]
        preferred = [s for s in inputs if any(s in find_memory_content(cell, memory) for memory in read_memories)]
    return select_main_input(cell, signal, preferred or inputs)
