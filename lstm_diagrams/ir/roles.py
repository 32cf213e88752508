"""Infer the role of each signal from the structure of the graph. Names are not used, and no role is guessed."""

from collections.abc import Iterable, Mapping, Set
from functools import lru_cache
from typing import NamedTuple

from lstm_diagrams.ir.canonical_order import compute_structural_rank, sort_by_rank
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.content_roles import analyse_content
from lstm_diagrams.ir.factors import find_exponent_layer, find_factors, is_exponential
from lstm_diagrams.ir.gate_roles import GATE_ROLES as GATE_ROLES
from lstm_diagrams.ir.gate_roles import GateUse, analyse_gates
from lstm_diagrams.ir.memory_structure import find_memory_content, find_memory_structures, list_variable_inputs
from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.ir.operations import Op


class Roles(NamedTuple):
    gates: Mapping[str, str]  # the role of each gate, one of GATE_ROLES
    all_gate_roles: Mapping[str, frozenset[str]]  # the roles of all its uses: a coupled gate has "forget" and "input"
    gate_uses: tuple[GateUse, ...]
    factors: frozenset[str]  # the gates, the variable decays, and combinations of them such as 1 - z
    memories: Mapping[str, frozenset[str]]  # the nodes on the path from each memory's previous value to its new one
    matrix_memories: frozenset[str]
    candidates: tuple[str, ...]  # the layers whose results are written to a memory, whatever their roles
    hidden: str  # the state that the cell exposes, or else its output
    signal_roles: Mapping[str, str]  # candidate, decay, step_size, key, value, query, normaliser or stabiliser
    layer_owners: Mapping[str, str]  # for a layer with no role, the one signal that it computes

    def get_role(self, signal: str) -> str | None:
        """Return the role of `signal`: a value of `gates` or `signal_roles`, "hidden", "memory" or None."""
        if signal in self.gates:
            return self.gates[signal]
        if signal == self.hidden:
            return "hidden"
        return self.signal_roles.get(signal, "memory" if signal in self.memories else None)


@lru_cache(maxsize=256)
def find_roles(cell: Cell) -> Roles:
    """Infer the role of each signal from the graph of `cell`."""
    memories = {memory: structure.path for memory, structure in find_memory_structures(cell).items()}
    has_images = any(cell.nodes[name].rank > 1 for name in cell.inputs)
    hidden = _find_hidden_state(cell, has_images)
    gates = analyse_gates(cell, hidden)
    signal_roles, candidates = analyse_content(cell, gates)
    return Roles(
        gates=gates.roles,
        all_gate_roles=gates.all_roles,
        gate_uses=gates.uses,
        factors=find_factors(cell),
        memories=memories,
        matrix_memories=frozenset(m for m in memories if cell.nodes[m].rank == 2 and not has_images),
        candidates=candidates,
        hidden=hidden,
        signal_roles=signal_roles,
        layer_owners=_find_layer_owners(cell, gates.roles.keys(), {*gates.roles, *signal_roles, hidden}),
    )


def _find_hidden_state(cell: Cell, has_images: bool) -> str:
    """Return the output or, if that is an output layer, the state or layer that it reads."""
    output, memories, factors = cell.nodes[cell.output], find_memory_structures(cell), find_factors(cell)
    if output.signal in cell.states and output.function != "softmax":
        return output.signal
    if output.op in (Op.LAYER, Op.FUNCTION):
        reached = set(output.inputs)
        for signal in reversed(sort_by_rank(cell, cell.ancestors[cell.output] - factors - cell.constant_signals)):
            node = cell.nodes[signal]
            if signal not in reached or (node.rank > 1 and not has_images):
                continue
            if node.is_named and (signal in cell.states or (node.function and node.op == Op.LAYER) or memories):
                return signal
            if node.op in (Op.LAYER, Op.FUNCTION, Op.ADD) or len(list_variable_inputs(cell, signal)) == 1:
                reached.update(node.inputs)
    recurrent_states = [
        state
        for state in cell.states
        if state not in (*memories, *cell.inputs) and state in cell.ancestors[cell.output]
        if not cell.nodes[state].is_source and _is_fed_back(cell, state)
    ]
    return max(recurrent_states, key=compute_structural_rank(cell).__getitem__, default=cell.output)


def _is_fed_back(cell: Cell, state: str) -> bool:
    """Return whether a layer reads the previous value of `state`, and `state` depends on some previous state."""
    previous = get_delayed_name(state)
    is_recurrent = any(cell.nodes[s].state and cell.nodes[s].state not in cell.inputs for s in cell.ancestors[state])
    return is_recurrent and any(cell.nodes[consumer].op == Op.LAYER for consumer in cell.consumers[previous])


def _find_layer_owners(cell: Cell, gates: Set[str], signals_with_roles: Set[str]) -> dict[str, str]:
    owners = {}
    for layer, node in cell.nodes.items():
        if node.op != Op.LAYER or node.is_named:
            continue
        signal = layer
        while signal not in signals_with_roles and not cell.nodes[signal].is_named:
            consumer, *other_consumers = cell.consumers[signal]
            if other_consumers or cell.nodes[consumer].op == Op.LAYER or len(list_variable_inputs(cell, consumer)) > 1:
                break
            signal = consumer
        else:
            # A product with a learned rate is a node of its own, so the layer before it is not the decay.
            has_rate = any(len(cell.nodes[s].inputs) > 1 for s in cell.ancestors[signal] if layer in cell.ancestors[s])
            if signal != layer and not (has_rate and is_exponential(cell, signal)):
                owners[layer] = signal
    for gate in sort_by_rank(cell, gates):  # a stabilised gate, exp(a - m), owns the layer a
        exponent_layer = find_exponent_layer(cell, gate) if is_exponential(cell, gate) else None
        if exponent_layer and exponent_layer not in signals_with_roles:
            owners[exponent_layer] = gate
    return owners


def has_hidden_state(cell: Cell) -> bool:
    """Return whether `Roles.hidden` is a hidden state: fed back, read by an output layer, or gated like an LSTM's h."""
    roles, memory = find_roles(cell), find_main_memory(cell)
    if roles.hidden in cell.states or memory is None:
        return roles.hidden in cell.states or roles.hidden != cell.output
    uses = find_memory_gates(cell, memory)
    is_gated = "forget" in uses and "output" in uses and uses["output"].product == roles.hidden
    return is_gated and memory not in roles.matrix_memories


def has_candidate_input(cell: Cell, signal: str) -> bool:
    """Return whether `signal` is computed from a candidate within the step, as c is and sLSTM's normaliser is not."""
    return not cell.ancestors[signal].isdisjoint(find_roles(cell).candidates)


def find_memory_gates(cell: Cell, memory: str) -> dict[str, GateUse]:
    """Return the uses of gates that act as the "input", "forget" and "output" gate of `memory`."""
    roles, structure = find_roles(cell), find_memory_structures(cell)[memory]
    content = find_memory_content(cell, memory)
    uses: dict[str, GateUse] = {}
    for use in roles.gate_uses:
        is_before_hidden = use.product == roles.hidden or use.product in cell.ancestors[roles.hidden]
        if use.product in structure.path:
            uses.setdefault(use.role, use)
        elif use.role == "output" and use.product in content and is_before_hidden:
            uses.setdefault("output", use)
        elif use.product in structure.write_nodes and use.product != roles.hidden:
            uses.setdefault("input", use)
    return uses


@lru_cache(maxsize=256)
def find_main_memory(cell: Cell) -> str | None:
    """Return the memory of `cell` most like an LSTM's c. Prefer a candidate input, a matrix, not h, more gates."""
    roles = find_roles(cell)

    def score_memory(memory: str) -> tuple[int, ...]:
        return (
            roles.get_role(memory) != "normaliser",
            has_candidate_input(cell, memory),
            memory in roles.matrix_memories,
            memory != roles.hidden,
            len(find_memory_gates(cell, memory)),
        )

    return max(roles.memories, key=score_memory, default=None)


def select_main_input(cell: Cell, consumer: str, inputs: Iterable[str]) -> str | None:
    """Return the primary one of the `inputs` of `consumer`: memory content, then other content, then factors."""
    roles, rank, node = find_roles(cell), compute_structural_rank(cell), cell.nodes[consumer]

    def compute_priority(signal: str) -> tuple[bool, ...]:
        upstream = cell.ancestors[signal] | {signal}
        is_variable = signal not in cell.constant_signals
        is_content = signal not in roles.factors and roles.get_role(signal) != "step_size"
        is_divisor = node.op == Op.DIVIDE and signal == node.operands[1]
        is_read_matrix = node.op == Op.MATVEC and cell.nodes[signal].rank == 2
        from_memory = not upstream.isdisjoint(roles.memories) or is_read_matrix
        from_candidate = not upstream.isdisjoint(roles.candidates)
        is_computed = bool(cell.nodes[signal].inputs)
        is_key = roles.get_role(signal) == "key"
        return is_variable, is_content, not is_divisor, from_memory, from_candidate, not is_key, is_computed

    return max(inputs, key=lambda signal: (compute_priority(signal), rank[signal]), default=None)
