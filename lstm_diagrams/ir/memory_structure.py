"""Find a cell's memories, and split each update into the coefficients of the previous value and the added content."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from lstm_diagrams.ir.canonical_order import sort_by_rank
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.node import Node, get_delayed_name
from lstm_diagrams.ir.operations import Op

TRANSPOSITIONS = (Op.ROW, Op.TRANSPOSE)
NORMS = ("layer_norm", "rms_norm", "l2_norm")
_CARRYING_OPS = (Op.ADD, Op.MULTIPLY, Op.DIVIDE, Op.MATMUL)
_WRITING_OPS = (Op.ADD, Op.MULTIPLY, Op.DIVIDE, Op.OUTER)


class MemoryStructure(NamedTuple):
    """The update of a state whose previous value reaches its new one through products, sums and norms alone."""

    path: frozenset[str]  # those products and sums
    coefficients: frozenset[str]  # the other operands of the products
    writes: frozenset[str]  # the other operands of the sums
    write_nodes: frozenset[str]  # the sums and products that compute the writes, and their operands


def list_variable_inputs(cell: Cell, signal: str) -> list[str]:
    """List the inputs of `signal` that are not constant."""
    return [source for source in cell.nodes[signal].inputs if source not in cell.constant_signals]


def list_carried_inputs(node: Node) -> list[str]:
    """List the inputs of `node` other than a divisor."""
    return [source for source in node.inputs if node.op != Op.DIVIDE or source == node.operands[0]]


@lru_cache(maxsize=1024)
def find_matrix_free_descendants(cell: Cell, start: str) -> frozenset[str]:
    """Return `start` and the signals that are reachable from it without a product with a weight matrix."""
    reached = {start}
    for signal, node in cell.nodes.items():
        has_matrix = any(term.kind == "matrix" for term in node.terms)
        direct = [term.sources[0] for term in node.terms if not term.weight] if has_matrix else node.inputs
        if reached.intersection(direct):
            reached.add(signal)
    return frozenset(reached)


def find_memory_content(cell: Cell, memory: str) -> frozenset[str]:
    """Return the signals that carry the previous or the new value of `memory`, with no weight matrix in between."""
    return find_matrix_free_descendants(cell, get_delayed_name(memory))


@lru_cache(maxsize=256)
def find_memory_structures(cell: Cell) -> Mapping[str, MemoryStructure]:
    """Return the structure of each memory of `cell`, in the order of structural rank."""
    paths = {state: path for state in sort_by_rank(cell, cell.states) if (path := _find_memory_path(cell, state))}
    all_path_nodes = frozenset[str]().union(*paths.values())
    structures = {}
    for memory, path in paths.items():
        carriers = {*path, get_delayed_name(memory)}
        edges = [(source, signal) for signal in path for source in cell.nodes[signal].inputs if source not in carriers]
        writes = frozenset(source for source, signal in edges if cell.nodes[signal].op == Op.ADD)
        coefficients = frozenset(source for source, signal in edges if cell.nodes[signal].op != Op.ADD)
        structures[memory] = MemoryStructure(path, coefficients, writes, _expand_writes(cell, writes, all_path_nodes))
    return structures


def is_memory_read(cell: Cell, signal: str) -> bool:
    """Return whether `signal` is the product of a memory's content with a vector, or a multiple of one."""
    node = cell.nodes[signal]
    if node.op == Op.MULTIPLY or node.function in TRANSPOSITIONS:
        return any(is_memory_read(cell, source) for source in node.inputs)
    memories = find_memory_structures(cell)
    return node.op == Op.MATVEC and any(node.operands[0] in find_memory_content(cell, memory) for memory in memories)


def is_rewrite(cell: Cell, signal: str) -> bool:
    """Return whether `signal` is an outer product with a memory read as an operand, such as (S k) kᵀ."""
    node = cell.nodes[signal]
    return node.op == Op.OUTER and any(is_memory_read(cell, source) for source in node.inputs)


def _find_memory_path(cell: Cell, state: str) -> frozenset[str]:
    """Return the products and sums on the paths from the previous value of `state` to its new value."""
    reached = {get_delayed_name(state)}
    for signal, node in cell.nodes.items():
        is_other_state = signal != state and signal in cell.states
        is_carrying = node.op in _CARRYING_OPS or node.function in NORMS
        if is_carrying and reached.intersection(list_carried_inputs(node)) and not is_other_state:
            reached.add(signal)
    path = {state} & reached
    for signal in reversed(list(cell.nodes)):
        if signal in reached and path.intersection(cell.consumers[signal]):
            path.add(signal)
    return frozenset(path - {get_delayed_name(state)})


def _expand_writes(cell: Cell, writes: Iterable[str], all_path_nodes: frozenset[str]) -> frozenset[str]:
    stack, visited = list(writes), set[str]()
    while stack:
        if (signal := stack.pop()) not in visited and signal not in all_path_nodes:
            visited.add(signal)
            node = cell.nodes[signal]
            if node.op in _WRITING_OPS or node.function in TRANSPOSITIONS:
                stack += list_carried_inputs(node)
    return frozenset(visited)
