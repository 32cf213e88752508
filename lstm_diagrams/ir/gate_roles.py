"""Classify each gate by what its products scale. A gate whose use proves no role is a plain "gate"."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from lstm_diagrams.ir.canonical_order import sort_by_rank
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.factors import (
    find_exponent_layer,
    find_factors,
    is_combination,
    is_exponential,
    is_rate_exponential,
)
from lstm_diagrams.ir.memory_structure import (
    find_memory_content,
    find_memory_structures,
    is_memory_read,
    is_rewrite,
    list_carried_inputs,
    list_variable_inputs,
)
from lstm_diagrams.ir.node import Node, get_delayed_name
from lstm_diagrams.ir.operations import Op

GATE_ROLES = ("forget", "input", "output", "update", "reset", "write_strength", "gate")


class GateUse(NamedTuple):
    """A product that has a gate as a factor, and the gate's role in that product."""

    gate: str
    product: str
    role: str
    factor: str  # the operand of the product: the gate itself, or a combination such as 1 - z


class GateAnalysis(NamedTuple):
    roles: Mapping[str, str]
    all_roles: Mapping[str, frozenset[str]]
    uses: tuple[GateUse, ...]
    decays: frozenset[str]  # the variable ones
    exponential_weights: frozenset[str]  # exponentials that scale a write, in a cell with no forget gate


def analyse_gates(cell: Cell, hidden: str) -> GateAnalysis:
    """Find the gates of `cell` and their roles. `hidden` is its hidden state."""
    all_uses = list(_list_factor_uses(cell, hidden))
    decays = frozenset(
        use.gate
        for use in all_uses
        if use.role == "forget" and all(is_rate_exponential(cell, base) for base in _find_activations(cell, use.gate))
    )
    uses = [use for use in all_uses if _has_gate_activation(cell, use.gate, allows_exponential=True)]
    if cell.gates is None and not any(use.role == "forget" for use in uses):
        uses = [use for use in uses if _has_gate_activation(cell, use.gate, allows_exponential=False)]
    weights = {use.gate for use in all_uses if use.role == "input"} - {use.gate for use in uses} - decays

    uses_by_gate: dict[str, list[GateUse]] = {}
    for use in uses:
        uses_by_gate.setdefault(use.gate, []).append(use)
    roles = {gate: _select_role(cell, gate_uses, hidden) for gate, gate_uses in uses_by_gate.items()}
    all_roles = {gate: frozenset(use.role for use in gate_uses) for gate, gate_uses in uses_by_gate.items()}
    _add_inner_gates(cell, decays, roles, all_roles)
    ordered_roles = {signal: roles[signal] for signal in (*cell.equations, *cell.nodes) if signal in roles}
    return GateAnalysis(ordered_roles, all_roles, tuple(uses), decays, frozenset(weights))


def _list_operand_gates(cell: Cell, signal: str) -> list[str]:
    """List the gates among the operands of the combination `signal`, excluding a divisor as in f / (f + i)."""
    variable_inputs = list_variable_inputs(cell, signal)
    sources = [source for source in list_carried_inputs(cell.nodes[signal]) if source in variable_inputs]
    return sort_by_rank(cell, {gate for source in sources or variable_inputs for gate in _list_gates(cell, source)})


def _is_composite(cell: Cell, factor: str) -> bool:
    return is_combination(cell.nodes[factor]) and not is_exponential(cell, factor)


def _list_gates(cell: Cell, factor: str) -> list[str]:
    """List the activations and the named signals in the expression `factor`: z for 1 - z."""
    is_expanded = _is_composite(cell, factor) and not cell.nodes[factor].is_named
    return _list_operand_gates(cell, factor) if is_expanded else [factor]


def _find_activations(cell: Cell, factor: str) -> set[str]:
    """Return the activations that `factor` is computed from, traversing named signals."""
    if not _is_composite(cell, factor):
        return {factor}
    return {base for gate in _list_operand_gates(cell, factor) for base in _find_activations(cell, gate)}


def _has_gate_activation(cell: Cell, factor: str, allows_exponential: bool) -> bool:
    """Return whether `factor` is made from a sigmoid or, if `allows_exponential`, from the exponential of a layer."""
    return any(
        not is_exponential(cell, base) or (allows_exponential and find_exponent_layer(cell, base) is not None)
        for base in _find_activations(cell, factor)
    )


def _list_factor_uses(cell: Cell, hidden: str) -> Iterator[GateUse]:
    factors = find_factors(cell)
    for signal in sort_by_rank(cell, cell.nodes):
        node = cell.nodes[signal]
        if node.op == Op.MULTIPLY and signal not in factors:
            for factor in sort_by_rank(cell, factors.intersection(node.inputs)):
                for role in _classify_product(cell, node, hidden):
                    yield from (GateUse(gate, signal, role, factor) for gate in _list_gates(cell, factor))


def _classify_product(cell: Cell, product: Node, hidden: str) -> tuple[str, ...]:
    """Return the roles of a gate in `product`, the primary one first."""
    signal, structures = product.signal, find_memory_structures(cell)
    content = [source for source in list_variable_inputs(cell, signal) if source not in find_factors(cell)]
    for memory, structure in structures.items():
        if signal in structure.path:
            return _classify_path_product(cell, content, memory)
    is_written = any(signal in structure.write_nodes for structure in structures.values())
    if not is_written and _is_reset(cell, signal, content, hidden):
        return ("reset",)
    reaches_output = any(signal == end or signal in cell.ancestors[end] for end in (hidden, cell.output))
    if reaches_output and any(
        find_memory_content(cell, memory).intersection(content) and signal not in cell.ancestors[memory]
        for memory in structures
    ):
        return ("output",)
    return ("input",) if is_written else ("gate",)


def _classify_path_product(cell: Cell, content: list[str], memory: str) -> tuple[str, ...]:
    """Return the roles of a gate that scales `content` on the path of `memory`: two for h + z * (n - h)."""
    writes = find_memory_structures(cell)[memory].writes
    for node in (cell.nodes[source] for source in content):
        if len(node.inputs) == 2 and sorted(node.signs) == [-1, 1] and writes.intersection(node.inputs):
            is_write_added = node.operands[node.signs.index(1)] in writes
            return ("input", "forget") if is_write_added else ("forget", "input")
    return ("forget",)


def _is_reset(cell: Cell, product: str, content: list[str], hidden: str) -> bool:
    """Return whether `product` scales the previous state and feeds a layer, but no gate."""
    structures = find_memory_structures(cell)
    previous = {get_delayed_name(state) for state in (hidden, *structures)}
    previous |= structures[hidden].path - {hidden} if hidden in structures else set()

    def is_previous(signal: str) -> bool:
        node = cell.nodes[signal]
        return signal in previous or (bool(node.inputs) and not node.function and previous.issuperset(node.inputs))

    reached = {product}
    for signal, node in cell.nodes.items():
        is_reached = any(source in reached and not cell.nodes[source].function for source in node.inputs)
        if is_reached and node.op in (Op.LAYER, Op.ADD, Op.FUNCTION):
            reached.add(signal)
    feeds_memory = any(product in cell.ancestors[memory] for memory in structures)
    layers = [signal for signal in reached if cell.nodes[signal].op == Op.LAYER]
    has_layer = feeds_memory or any(cell.nodes[layer].function for layer in layers)
    return any(map(is_previous, content)) and has_layer and len(reached) > 1 and reached.isdisjoint(find_factors(cell))


def _select_role(cell: Cell, uses: list[GateUse], hidden: str) -> str:
    """Return the primary role of the gate with the given `uses`, which determines its display name."""
    structures = find_memory_structures(cell)
    for memory, structure in structures.items():
        forgetting = {use.factor for use in uses if use.product in structure.path}
        writing = {use.factor for use in uses if use.product in structure.write_nodes}
        is_difference = any(use.role == "input" and use.product in structure.path for use in uses)
        if hidden in structures and (is_difference or (forgetting and writing - forgetting)):
            return "update"
        if writing and not forgetting and _is_delta_rule(cell, memory):
            return "gate" if _is_erasing_only(cell, memory, uses) else "write_strength"
        if forgetting and _is_momentum(cell, memory):
            return "gate"
    primary_roles = {use.product: use.role for use in reversed(uses)}
    direct_uses = [use for use in uses if use.factor == use.gate] or uses
    return min((primary_roles[use.product] for use in direct_uses), key=GATE_ROLES.index)


def _is_momentum(cell: Cell, memory: str) -> bool:
    """Return whether `memory` is a matrix that is added to another memory, so that it holds updates, not content."""
    paths = (structure.path for other, structure in find_memory_structures(cell).items() if other != memory)
    return cell.nodes[memory].rank == 2 and any(path.intersection(cell.consumers[memory]) for path in paths)


def _is_erasing_only(cell: Cell, memory: str, uses: list[GateUse]) -> bool:
    """Return whether `uses` scale none of the outer products that write a value to `memory`."""
    nodes = find_memory_structures(cell)[memory].write_nodes
    writes = [signal for signal in nodes if cell.nodes[signal].op == Op.OUTER and not is_rewrite(cell, signal)]
    return bool(writes) and not any(
        use.product in cell.ancestors[write] or write in cell.ancestors[use.product] for use in uses for write in writes
    )


def _is_delta_rule(cell: Cell, memory: str) -> bool:
    """Return whether the update of `memory` erases by a key: S - (S k) kᵀ, or S (I - k kᵀ)."""
    structure = find_memory_structures(cell)[memory]
    return any(cell.nodes[signal].op == Op.MATMUL for signal in structure.path) or any(
        is_memory_read(cell, signal) for signal in structure.write_nodes
    )


def _add_inner_gates(
    cell: Cell, decays: frozenset[str], roles: dict[str, str], all_roles: dict[str, frozenset[str]]
) -> None:
    """Add to `roles` and `all_roles` the gates that act only via a named factor. A sole gate inherits its role."""
    factors, direct_gates = find_factors(cell), set(roles)
    for outer in reversed(sort_by_rank(cell, factors)):
        if outer in decays:
            inner_factors = [s for s in factors & cell.ancestors[outer] if not _is_composite(cell, s)]
            inner_gates = [s for s in inner_factors if cell.nodes[s].is_named]
        elif outer in roles and _is_composite(cell, outer):
            inner_gates = _list_operand_gates(cell, outer)
            if len(inner_gates) == 1 and not cell.nodes[inner_gates[0]].is_named:
                continue  # in p + (1 - p) * sigmoid(...), the sigmoid is a part of one gate
        else:
            continue
        for gate in inner_gates:
            if gate not in direct_gates and _has_gate_activation(cell, gate, allows_exponential=outer not in decays):
                role = roles.get(outer, "gate") if len(inner_gates) == 1 else "gate"
                roles[gate] = role if roles.get(gate, role) == role else "gate"
                all_roles[gate] = all_roles.get(gate, frozenset()) | all_roles.get(outer, {"gate"})
