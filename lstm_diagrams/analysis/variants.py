"""Recognise a catalogue cell, or a published variant of the LSTM, from the graph alone."""

from collections.abc import Collection, Mapping
from functools import lru_cache

from lstm_diagrams.analysis.diff_text import describe_differences, simplify_cell
from lstm_diagrams.analysis.lstm_criteria import find_recurrent_layers, get_hidden_state
from lstm_diagrams.common.file_io import list_templates
from lstm_diagrams.equations.cell_file import CellFile, read_built_in_cell
from lstm_diagrams.ir.builder import CellBuilder
from lstm_diagrams.ir.canonical_order import list_neighbours
from lstm_diagrams.ir.cell import ARITHMETIC, Cell
from lstm_diagrams.ir.expression import (
    Expression,
    make_call,
    make_matmul,
    make_number,
    make_previous,
    make_product,
    make_reference,
    make_sum,
)
from lstm_diagrams.ir.functions import FUNCTIONS
from lstm_diagrams.ir.gate_roles import GateUse
from lstm_diagrams.ir.memory_structure import NORMS, find_matrix_free_descendants
from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.ir.roles import (
    find_main_memory,
    find_memory_gates,
    find_roles,
)

# Upper-case keys are the variants of Greff and others (2017).
_VARIANT_DESCRIPTIONS = {
    "NIG": "no input gate",
    "NFG": "no forget gate",
    "NOG": "no output gate",
    "CIFG": "coupled input and forget gates",
    "peepholes": "peepholes: gates read the memory",
    "FGR": "full gate recurrence",
    "NIAF": "no activation on the candidate",
    "NOAF": "no activation after the memory",
    "projection": "a projection of the output",
    "feedforward": "no recurrent weights",
    "convolutions": "convolutions in place of matrices",
}


def find_catalogue_cell(cell: Cell) -> CellFile | None:
    """Return the catalogue file with the graph structure of `cell`, ignoring names, biases and activations, or None."""
    files = map(read_built_in_cell, list_templates("cells"))
    return next((file for file in files if _hash_structure(file.cell) == _hash_structure(cell)), None)


@lru_cache(maxsize=256)
def _hash_structure(cell: Cell) -> list[int]:
    """Hash the graph of `cell` by colour refinement (Weisfeiler-Leman), ignoring names."""
    factors = find_roles(cell).factors
    neighbours = list_neighbours(cell)
    colours = {}
    for signal, node in cell.nodes.items():
        numbers = sorted(operand for operand in node.operands if not isinstance(operand, str))
        function = bool(node.function) if node.function in FUNCTIONS else node.function
        attributes = (node.op, function, node.rank, signal in factors, signal == cell.output)
        colours[signal] = hash((*attributes, *numbers))
    for _ in range(8):  # enough rounds to distinguish the catalogue's cells
        colours = {s: hash((colours[s], *sorted((kind, colours[o]) for kind, o in neighbours[s]))) for s in colours}
    return sorted(colours.values())


def describe_lstm_variant(cell: Cell) -> list[str]:
    """List how `cell` differs from the standard LSTM, published variants first. Empty if it differs too much."""
    cell = simplify_cell(cell)
    roles, memory, hidden = find_roles(cell), find_main_memory(cell), get_hidden_state(cell)
    if (
        memory is None
        or memory in (hidden, *roles.matrix_memories)
        or len(gate_uses := find_memory_gates(cell, memory)) < 2
    ):
        return []
    if any(node.function == "chunk" for node in cell.nodes.values()):  # such gates have no layers to compare
        norms = sorted({node.function for node in cell.nodes.values()}.intersection(NORMS))
        return ["gates that are chunks of one sum", *norms]
    nodes, memory_ancestors = cell.nodes, cell.ancestors[memory]
    gate_sources = {
        cell.get_undelayed_name(s) for gate in roles.factors if nodes[gate].terms for s in nodes[gate].inputs
    }
    output_path = find_matrix_free_descendants(cell, memory) & (cell.ancestors[hidden] | {hidden})
    after_memory = {s for s in (*cell.ancestors[hidden], hidden) if memory in (s, *cell.ancestors[s])}
    candidates = memory_ancestors.intersection(roles.candidates)
    forget_sources, input_sources = (
        _collect_activations(cell, gate_uses[role].gate) if role in gate_uses else None for role in ("forget", "input")
    )
    previous_gates = {get_delayed_name(gate) for gate in roles.gates if gate in cell.states}
    conditions = {
        "NIG": "input" not in gate_uses,
        "NFG": "forget" not in gate_uses,
        "NOG": "output" not in gate_uses,
        "CIFG": forget_sources == input_sources and not _has_shared_factor(cell, gate_uses),
        "peepholes": memory in gate_sources,
        "FGR": all(use.gate in gate_sources for use in gate_uses.values()) and bool(previous_gates),
        "NIAF": bool(candidates) and not any(_is_nonlinear(cell, s) for s in candidates),
        "NOAF": not any(_is_nonlinear(cell, s) for s in after_memory - roles.factors),
        "projection": any(
            nodes[s].terms and not _is_nonlinear(cell, s) and output_path >= {*nodes[s].inputs} for s in after_memory
        ),
        "convolutions": _has_convolutions(cell),
        "feedforward": not find_recurrent_layers(cell),
    }
    variant_keys = [key for key in _VARIANT_DESCRIPTIONS if conditions[key]]
    peephole_sources = {memory, get_delayed_name(memory), *(previous_gates if "FGR" in variant_keys else ())}

    def is_described(source: str, consumer: str) -> bool:
        return source in peephole_sources and consumer in roles.factors and bool(nodes[consumer].terms)

    other_differences = min(
        (describe_differences(cell, reference, is_described) for reference in _build_reference_lstms(variant_keys)),
        key=len,
    )
    # Greff's variants are the LSTM with peepholes and one change.
    is_greff_variant = not other_differences and len(set(variant_keys) - {"peepholes"}) == 1
    phrases = [
        f"{_VARIANT_DESCRIPTIONS[key]} (Greff's {key})"
        if is_greff_variant and key.isupper()
        else _VARIANT_DESCRIPTIONS[key]
        for key in variant_keys
    ]
    return phrases + other_differences


def _has_shared_factor(cell: Cell, gate_uses: Mapping[str, GateUse]) -> bool:
    """Return whether the same factor scales both the previous memory and the new content."""
    forget_sources, input_sources = (
        find_roles(cell).factors & {*cell.nodes[gate_uses[role].product].inputs} for role in ("forget", "input")
    )
    return forget_sources == input_sources


def _build_reference_lstms(variant_keys: Collection[str]) -> list[Cell]:
    """Build the standard LSTM with `variant_keys` applied. CIFG gives two cells: either gate may have weights."""
    complemented_gates = ("f", "i") if "CIFG" in variant_keys else (None,)
    return [_build_reference_lstm(variant_keys, gate) for gate in complemented_gates]


def _build_reference_lstm(variant_keys: Collection[str], complemented_gate: str | None) -> Cell:
    builder = CellBuilder("LSTM")

    def build_weighted_sum(name: str) -> Expression:
        terms = [make_matmul(builder.declare_parameter(f"W_{name}", "matrix"), make_reference("x"))]
        if "feedforward" not in variant_keys:
            terms.append(make_matmul(builder.declare_parameter(f"U_{name}", "matrix"), make_previous("h")))
        return make_sum(*terms, builder.declare_parameter(f"b_{name}", "bias"))

    def apply_gate(gate: str, content: Expression) -> Expression:
        return make_product(make_reference(gate), content) if gate in gates else content

    gates = [gate for gate in "fio" if f"N{gate.upper()}G" not in variant_keys]
    for gate in gates:
        if gate == complemented_gate:
            other_gate = make_reference("i" if gate == "f" else "f")
            builder.define_signal(gate, make_sum(make_number(1), other_gate, signs=(1, -1)))
        else:
            builder.define_signal(gate, make_call("sigmoid", build_weighted_sum(gate)))
    candidate = build_weighted_sum("g")
    candidate = builder.define_signal("g", candidate if "NIAF" in variant_keys else make_call("tanh", candidate))
    memory = builder.define_signal("c", make_sum(apply_gate("f", make_previous("c")), apply_gate("i", candidate)))
    output = apply_gate("o", memory if "NOAF" in variant_keys else make_call("tanh", memory))
    if "projection" in variant_keys:
        output = make_matmul(builder.declare_parameter("W_p", "matrix"), output)
    builder.define_signal("h", output)
    return builder.build()


def _has_convolutions(cell: Cell) -> bool:
    return any(term.convolution for node in cell.nodes.values() for term in node.terms)


def _is_nonlinear(cell: Cell, signal: str) -> bool:
    node = cell.nodes[signal]
    return node.function not in ("", "identity") or node.op in (Op.DIVIDE, Op.MAX, Op.MIN)


def _collect_activations(cell: Cell, gate: str) -> set[str]:
    """Collect the activations from which `gate` is computed: for 1 - i, only i."""
    node = cell.nodes[gate]
    return (
        set().union(*(_collect_activations(cell, source) for source in node.inputs))
        if node.op in ARITHMETIC
        else {gate}
    )
