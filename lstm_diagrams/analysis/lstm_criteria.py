"""Decide whether a cell is an LSTM by three structural criteria, and give the evidence for each."""

from typing import NamedTuple

from lstm_diagrams.ir.cell import ARITHMETIC, Cell
from lstm_diagrams.ir.functions import FUNCTIONS
from lstm_diagrams.ir.gate_roles import GateUse
from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.ir.printer import ExpressionPrinter, format_tokens
from lstm_diagrams.ir.roles import find_main_memory, find_memory_gates, find_roles

LSTM_GATES = ("input", "forget", "output")


class Criterion(NamedTuple):
    claim: str
    evidence: str
    missing_parts: tuple[str, ...] = ()  # empty if the claim holds


def evaluate_lstm_criteria(cell: Cell) -> tuple[Criterion, Criterion, Criterion]:
    """Evaluate the three LSTM criteria for `cell`, which is an LSTM if no criterion has `missing_parts`."""
    return _check_recurrent_layer(cell), _check_memory(cell), _check_gates(cell)


def join_words(words: list[str] | tuple[str, ...], conjunction: str = "and") -> str:
    """Join `words` with commas, and the last two with `conjunction`."""
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else "".join(words)


def get_hidden_state(cell: Cell) -> str:
    """Return the hidden state of `cell`, or its output if it has none."""
    return find_roles(cell).hidden


def find_recurrent_layers(cell: Cell) -> list[str]:
    """List the layers that read both x and h[t-1], with no activation in between."""
    roles, required = find_roles(cell), {"x", get_delayed_name(get_hidden_state(cell))}
    linear_sources: dict[str, set[str]] = {}  # the required sources that reach each signal with no activation
    weighted_sources: dict[str, set[str]] = {}  # those of them that have passed through a layer
    for signal, node in cell.nodes.items():
        linear_inputs = [s for s in node.inputs if cell.nodes[s].function not in FUNCTIONS and s not in roles.memories]
        linear_sources[signal] = required.intersection(node.inputs).union(*(linear_sources[s] for s in linear_inputs))
        weighted_sources[signal] = (
            linear_sources[signal] if node.terms else set().union(*(weighted_sources[s] for s in linear_inputs))
        )
    ordered_signals = dict.fromkeys((*cell.equations, *cell.nodes))
    layers = [s for s in ordered_signals if cell.nodes[s].op not in ARITHMETIC and weighted_sources[s] == required]
    return [layer for layer in layers if cell.nodes[layer].terms] or layers


def _check_recurrent_layer(cell: Cell) -> Criterion:
    claim, sources = "It extends a simple RNN", f"x and {get_delayed_name(get_hidden_state(cell))}"
    layers = find_recurrent_layers(cell)
    if not layers:
        return Criterion(claim, f"no layer reads both {sources}", (f"a layer that reads {sources}",))
    named = [layer for layer in layers if cell.nodes[layer].is_named] or layers[:1]
    return Criterion(
        claim,
        f"the layers {join_words(named)} read {sources}" if named[1:] else f"the layer {named[0]} reads {sources}",
    )


def _check_memory(cell: Cell) -> Criterion:
    hidden, memory = get_hidden_state(cell), find_main_memory(cell)
    claim, missing_parts = f"It has a memory apart from {hidden}", (f"a memory apart from {hidden}",)
    if memory is None:
        return Criterion(claim, "no state's old value reaches its new one by products and sums alone", missing_parts)
    if memory == hidden:
        return Criterion(claim, f"{hidden} itself is the only memory", missing_parts)
    is_normalised = any(cell.nodes[signal].function for signal in find_roles(cell).memories[memory])
    operations = "products, sums and a norm" if is_normalised else "products and sums"
    return Criterion(claim, f"{get_delayed_name(memory)} reaches {memory} by {operations} alone")


def _check_gates(cell: Cell) -> Criterion:
    claim, memory = "Input, forget and output gates surround the memory", find_main_memory(cell)
    gate_uses = find_memory_gates(cell, memory) if memory else {}
    missing = [role for role in LSTM_GATES if role not in gate_uses]
    verbs = {"input": "admits", "forget": "keeps", "output": "lets out"}
    evidence = [
        f"{gate_uses[role].gate} {verbs[role]} {_format_gated_expression(cell, gate_uses[role])}"
        for role in verbs
        if role in gate_uses
    ]
    evidence += [f"there is no {join_words(missing, 'or')} gate"] if missing else []
    missing_parts = tuple(f"{'a' if role == 'forget' else 'an'} {role} gate" for role in missing)
    return Criterion(claim, "; ".join(evidence), missing_parts)


def _format_gated_expression(cell: Cell, use: GateUse) -> str:
    product = cell.nodes[use.product]
    content = tuple(source for source in product.inputs if source not in find_roles(cell).factors)
    return format_tokens(ExpressionPrinter(cell.nodes).print_expression(product._replace(operands=content)))
