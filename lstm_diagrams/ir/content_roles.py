"""Find the roles of signals that are not gates: candidates, keys, values, queries, normalisers and step sizes."""

from collections.abc import Iterator, Set

from lstm_diagrams.ir.canonical_order import sort_by_rank
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.factors import find_exponent_layer, find_factors
from lstm_diagrams.ir.gate_roles import GateAnalysis
from lstm_diagrams.ir.memory_structure import (
    TRANSPOSITIONS,
    find_memory_content,
    find_memory_structures,
    is_memory_read,
    is_rewrite,
    list_variable_inputs,
)
from lstm_diagrams.ir.node import Operand, get_delayed_name
from lstm_diagrams.ir.operations import Op


def analyse_content(cell: Cell, gates: GateAnalysis) -> tuple[dict[str, str], tuple[str, ...]]:
    """Return the role of each signal that is not a gate, and the layers whose results are written to a memory."""
    structures, normalisers = find_memory_structures(cell), _find_normalisers(cell)
    step_sizes = _find_step_sizes(cell, gates.decays)
    claims = [
        *((signal, "decay") for signal in (*gates.decays, *_list_constant_decays(cell))),
        *((signal, "normaliser") for signal in normalisers),
        *((signal, "stabiliser") for signal in _list_stabilisers(cell)),
        *((signal, "step_size") for signal in step_sizes),
    ]
    written_layers: set[str] = set()
    for memory in structures.keys() - normalisers:
        outer_products = [s for s in structures[memory].write_nodes if cell.nodes[s].op == Op.OUTER]
        key_index = _find_key_index(cell, memory) if outer_products else None
        key_operands = {str(cell.nodes[s].operands[key_index]) for s in outer_products if key_index is not None}
        layers = _find_written_layers(cell, memory, step_sizes | key_operands)
        written_layers |= layers
        weights = gates.exponential_weights & structures[memory].write_nodes
        if key_index is not None:
            claims += _list_associative_roles(cell, memory, outer_products, key_index, step_sizes)
        elif weights and normalisers:  # a softmax-weighted average of values, as in RWKV-4
            claims += [(layer, "key") for weight in weights if (layer := find_exponent_layer(cell, weight))]
            claims += [(layer, "value") for layer in layers]
        elif not outer_products:
            claims += [(layer, "candidate") for layer in layers if _is_candidate(cell, layer, memory, gates)]
    roles_by_signal: dict[str, set[str]] = {}
    for signal, role in claims:
        roles_by_signal.setdefault(signal, set()).add(role)
    unambiguous = sort_by_rank(cell, (signal for signal, roles in roles_by_signal.items() if len(roles) == 1))
    return {signal: roles_by_signal[signal].pop() for signal in unambiguous}, tuple(sort_by_rank(cell, written_layers))


def _list_constant_decays(cell: Cell) -> Iterator[str]:
    """Yield the constant coefficients of memories that are positive by construction."""
    for structure in find_memory_structures(cell).values():
        for signal in structure.coefficients & cell.constant_signals:
            if cell.nodes[signal].function in TRANSPOSITIONS:
                signal = cell.nodes[signal].inputs[0]
            if cell.nodes[signal].function in ("exp", "sigmoid"):
                yield signal


def _find_normalisers(cell: Cell) -> set[str]:
    """Return the memories whose content is used only as a divisor of another memory's content."""
    contents = {memory: find_memory_content(cell, memory) for memory in find_memory_structures(cell)}
    normalisers: set[str] = set()
    numerators: set[str] = set()
    for node in cell.nodes.values():
        if node.op == Op.DIVIDE:
            above, below = ({m for m in contents if operand in contents[m]} for operand in node.operands)
            numerators |= above
            if above:
                normalisers |= below
    return normalisers - numerators


def _list_stabilisers(cell: Cell) -> Iterator[str]:
    """Yield each state that is a running maximum and is subtracted in an exponent."""
    for state in cell.states:
        if cell.nodes[state].op == Op.MAX and state in find_memory_content(cell, state):
            sums = (cell.nodes[signal] for signal in cell.consumers[state] if cell.nodes[signal].op == Op.ADD)
            differences = (node.signal for node in sums if node.signs[node.operands.index(state)] < 0)
            if any(cell.nodes[c].function == "exp" for signal in differences for c in cell.consumers[signal]):
                yield state


def _find_step_sizes(cell: Cell, decays: Set[str]) -> set[str]:
    """Return the positive signals that scale a decay's exponent and either the same memory's write or a rate."""
    step_sizes = set()
    for memory, structure in find_memory_structures(cell).items():
        for decay in decays & cell.ancestors[memory]:
            for signal in (cell.ancestors[decay] & structure.write_nodes) - cell.constant_signals:
                is_positive = cell.nodes[signal].function in ("softplus", "exp")
                products = (c for c in cell.consumers[signal] if cell.nodes[c].op == Op.MULTIPLY)
                if is_positive and structure.write_nodes.intersection(products):
                    step_sizes.add(signal)
    for node in (cell.nodes[signal] for signal in decays if cell.nodes[signal].function == "exp"):
        step_sizes.update(_list_rate_multipliers(cell, node.inputs[0]))
    return step_sizes


def _list_rate_multipliers(cell: Cell, exponent: str) -> list[str]:
    """List the softplus Δ of an `exponent` ±Δ A, where A is a learned constant."""
    node, inputs = cell.nodes[exponent], list_variable_inputs(cell, exponent)
    if node.op == Op.ADD and len(node.operands) == 1:
        return _list_rate_multipliers(cell, node.inputs[0])
    has_rate = node.op == Op.MULTIPLY and len(node.inputs) > len(inputs) == 1
    return inputs if has_rate and cell.nodes[inputs[0]].function == "softplus" else []


def _list_reads(cell: Cell, memory: str) -> Iterator[tuple[str, bool]]:
    """Yield each product of the matrix `memory` with a vector, and whether the matrix is transposed in it."""
    content, transposed = find_memory_content(cell, memory), set[str]()
    for signal, node in cell.nodes.items():
        if signal in content and node.op == Op.MATVEC:
            if node.operands[0] in content:
                yield signal, node.operands[0] in transposed
        elif signal in content and (node.function == Op.TRANSPOSE) == transposed.isdisjoint(node.inputs):
            transposed.add(signal)


def _find_key_index(cell: Cell, memory: str) -> int | None:
    """Return the key's operand index in a write to `memory`, or None unless all reads contract the same axis."""
    indices = {0 if is_transposed else 1 for _, is_transposed in _list_reads(cell, memory)}
    return indices.pop() if len(indices) == 1 else None


def _list_associative_roles(
    cell: Cell, memory: str, outer_products: list[str], key_index: int, step_sizes: Set[str]
) -> list[tuple[str, str]]:
    """List the keys, values and queries of the matrix `memory`, each with its role."""
    ignored = {*find_factors(cell), *step_sizes, *(signal for signal in cell.nodes if is_memory_read(cell, signal))}
    writes = [cell.nodes[product].operands for product in outer_products if not is_rewrite(cell, product)]
    keys = {key for operands in writes if (key := _find_content_source(cell, str(operands[key_index]), ignored))}
    key_terms = ignored | keys  # also what is computed from those alone, such as the correction in q - d * k
    for signal, node in cell.nodes.items():
        if node.op != Op.LAYER and (inputs := list_variable_inputs(cell, signal)) and key_terms.issuperset(inputs):
            key_terms.add(signal)

    def find_source(operand: Operand) -> str | None:
        return _find_content_source(cell, str(operand), key_terms) or _find_content_source(cell, str(operand), ignored)

    claims: list[tuple[str | None, str]] = [(key, "key") for key in keys]
    claims += [(find_source(operands[1 - key_index]), "value") for operands in writes]
    for read, _ in _list_reads(cell, memory):
        if read not in cell.ancestors[memory]:
            claims.append((find_source(cell.nodes[read].operands[1]), "query"))
    return [(signal, role) for signal, role in claims if signal]


def _find_content_source(cell: Cell, signal: str, ignored: Set[str]) -> str | None:
    """Return the layer or named source of `signal`, skipping the `ignored` operands: `k` for `beta * k`."""
    node = cell.nodes[signal]
    if node.is_source or signal in ignored:
        return None
    if node.op == Op.LAYER or (node.is_named and _is_one_input_chain(cell, signal)):
        return signal
    inputs = [source for source in list_variable_inputs(cell, signal) if source not in ignored]
    if node.op == Op.FUNCTION and node.function not in TRANSPOSITIONS and len(cell.consumers[node.inputs[0]]) > 1:
        return signal if node.is_named else None  # the operand also has other uses, as a chunked sum has
    if len(inputs) == 1:
        return _find_content_source(cell, inputs[0], ignored)
    return signal if node.is_named and inputs else None


def _is_one_input_chain(cell: Cell, signal: str) -> bool:
    """Return whether `signal` is computed from one layer or source by operations with one variable input."""
    node, inputs = cell.nodes[signal], list_variable_inputs(cell, signal)
    return node.op == Op.LAYER or node.is_source or (len(inputs) == 1 and _is_one_input_chain(cell, inputs[0]))


def _find_written_layers(cell: Cell, memory: str, excluded: Set[str]) -> set[str]:
    """Return the nearest layers and named activations that the writes of `memory` are computed from."""
    structures = find_memory_structures(cell)
    stack = list(structures[memory].writes)
    visited = {*find_factors(cell), *cell.constant_signals, *excluded}.union(*(s.path for s in structures.values()))
    layers = set()
    while stack:
        if (signal := stack.pop()) not in visited:
            visited.add(signal)
            node = cell.nodes[signal]
            if node.op == Op.LAYER or (node.op == Op.FUNCTION and node.is_named):
                layers.add(signal)
            elif node.op != Op.MATVEC:
                stack += node.inputs
    return layers


def _is_candidate(cell: Cell, layer: str, memory: str, gates: GateAnalysis) -> bool:
    """Return whether `layer` is content that is activated or gated, and neither scales the memory nor other content."""
    structure, factors = find_memory_structures(cell)[memory], find_factors(cell)
    previous = get_delayed_name(memory)
    if {s for s in cell.ancestors[layer] if cell.nodes[s].is_source} == {previous}:  # it brings nothing new
        return False
    if any(layer == signal or layer in cell.ancestors[signal] for signal in structure.coefficients - factors):
        return False
    products = [s for s in structure.write_nodes if cell.nodes[s].op == Op.MULTIPLY and layer in cell.ancestors[s]]
    if any(len(set(list_variable_inputs(cell, product)) - factors) > 1 for product in products):
        return False
    is_gated = any(use.product in structure.path | structure.write_nodes for use in gates.uses)
    return is_gated or bool(cell.nodes[layer].function)
