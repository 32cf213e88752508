"""Find the factors of a cell: the gates, the decays, and what is computed from those and constants alone."""

from functools import lru_cache

from lstm_diagrams.ir.canonical_order import compute_structural_rank, sort_by_rank
from lstm_diagrams.ir.cell import ARITHMETIC, Cell
from lstm_diagrams.ir.memory_structure import (
    TRANSPOSITIONS,
    find_memory_content,
    find_memory_structures,
    list_variable_inputs,
)
from lstm_diagrams.ir.node import Node
from lstm_diagrams.ir.operations import Op

_FACTOR_OPS = (*ARITHMETIC, Op.POWER, Op.OUTER)
_FACTOR_FUNCTIONS = ("sqrt", "log", *TRANSPOSITIONS)
_BRANCH_ACTIVATIONS = ("silu", "gelu")  # these gate only in a branch that multiplies what is read from a memory


def is_combination(node: Node) -> bool:
    """Return whether `node` is a factor whenever all of its variable inputs are."""
    return node.op in _FACTOR_OPS or (node.op == Op.FUNCTION and node.function in _FACTOR_FUNCTIONS)


@lru_cache(maxsize=256)
def find_factors(cell: Cell) -> frozenset[str]:
    """Return the non-constant signals of `cell` that scale content, and the factors they are computed from."""
    rank = compute_structural_rank(cell)
    content: set[str] = set()
    while True:
        factors: set[str] = set()
        for signal, node in cell.nodes.items():
            if signal in content or signal in cell.constant_signals:
                continue
            if is_combination(node):
                if factors.issuperset(list_variable_inputs(cell, signal)):
                    factors.add(signal)
            elif _is_gating_function(cell, node):
                factors.add(signal)
        used: set[str] = set()
        for signal in reversed(list(cell.nodes)):
            if signal in used or (cell.nodes[signal].op == Op.MULTIPLY and signal not in factors):
                used.update(factors.intersection(cell.nodes[signal].inputs))
        # A product of two sigmoids that scales nothing is itself gated content, as in the LSTM of 1997.
        unused_products = [
            signal
            for signal in sort_by_rank(cell, factors - used)
            if cell.nodes[signal].op == Op.MULTIPLY and len(list_variable_inputs(cell, signal)) > 1
        ]
        if not unused_products:
            return frozenset(used)
        inputs = list_variable_inputs(cell, unused_products[0])
        content.add(max(inputs, key=lambda s: (cell.nodes[s].op != Op.LAYER, -len(cell.consumers[s]), rank[s])))


def _is_gating_function(cell: Cell, node: Node) -> bool:
    if cell.gates is not None:
        return node.signal in cell.gates
    if node.function in _BRANCH_ACTIVATIONS:
        return _is_output_branch(cell, node.signal)
    if node.function == "cumsum":  # the master gates of ON-LSTM
        return cell.nodes[node.inputs[0]].function == "softmax"
    return bool(node.function) and node.operation.can_gate


def _is_output_branch(cell: Cell, signal: str) -> bool:
    """Return whether `signal` is independent of the memories, and only multiplies their content."""
    memories = find_memory_structures(cell)
    content = frozenset[str]().union(*(find_memory_content(cell, memory) for memory in memories))
    if signal in content or any(signal in cell.ancestors[memory] for memory in memories):
        return False
    return all(cell.nodes[consumer].op == Op.MULTIPLY and consumer in content for consumer in cell.consumers[signal])


def find_exponent_layer(cell: Cell, signal: str) -> str | None:
    """Return the one layer that `signal` adds with a positive sign, under exp or log: `a` for `exp(a - m)`."""
    node = cell.nodes[signal]
    if any(term.kind == "matrix" for term in node.terms):
        return signal
    if node.op == Op.ADD:
        addends = [operand for operand, sign in zip(node.operands, node.signs, strict=True) if sign > 0]
    elif _is_positive_scaling(node):  # with tanh, the soft cap c * tanh(a / c)
        addends = list(node.operands)
    elif node.function in ("exp", "log", "log_sigmoid", "sigmoid", "tanh"):
        addends = [*node.operands, *(term.sources[0] for term in node.terms if not term.weight and term.sign > 0)]
    else:
        return None
    layers = {find_exponent_layer(cell, addend) for addend in addends if isinstance(addend, str)} - {None}
    return layers.pop() if len(layers) == 1 else None


def _is_positive_scaling(node: Node) -> bool:
    """Return whether `node` multiplies or divides one signal by positive numbers."""
    numbers = [operand for operand in node.operands if not isinstance(operand, str)]
    is_scaling = node.op == Op.MULTIPLY or (node.op == Op.DIVIDE and isinstance(node.operands[0], str))
    return is_scaling and len(numbers) == len(node.operands) - 1 and min(numbers, default=0) > 0


def is_exponential(cell: Cell, signal: str) -> bool:
    """Return whether `signal` is an exp, or a constant raised to a variable power."""
    node = cell.nodes[signal]
    if node.op == Op.POWER:
        return node.operands[0] not in list_variable_inputs(cell, signal)
    return node.function == "exp"


def is_rate_exponential(cell: Cell, signal: str) -> bool:
    """Return whether `signal` is the exponential of a rate, such as exp(Δ A), and not of a layer or of a state."""
    if not is_exponential(cell, signal) or find_exponent_layer(cell, signal):
        return False
    return not any(signal in find_memory_content(cell, state) for state in cell.states if state not in cell.inputs)
