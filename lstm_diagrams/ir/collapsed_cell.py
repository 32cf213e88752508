"""The graph that a figure draws: a cell with its blocks, constant expressions and one-input chains collapsed."""

from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from typing import Final

from lstm_diagrams.ir.canonical_order import compute_structural_rank
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.node import Node, Operand
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.ir.roles import Roles, find_roles, select_main_input

FORMULA: Final = "formula"  # this and BLOCK are values of `Node.op` in a `CollapsedCell` only
BLOCK: Final = "block"


class CollapsedCell(Cell):
    """A view of `source` for layout and drawing. It cannot be evaluated.

    A collapsed node has the name of its one output. A repeated constant has one node for each consumer, and those
    after the first have a key other than their `Node.signal`.
    """

    def __init__(self, source: Cell, nodes: Mapping[str, Node], members: Mapping[str, frozenset[str]]) -> None:
        self.name, self.output, self.declarations = source.name, source.output, source.declarations
        self.source, self.nodes = source, nodes
        self.equations = tuple(name for name in source.equations if name in nodes)
        self.members = members  # the signals of `source` that each collapsed node stands for

    @cached_property
    def rank(self) -> Mapping[str, tuple[int, ...]]:
        """The structural rank of each node in `source`. The copies of a constant follow their consumers' order."""
        rank = compute_structural_rank(self.source)
        return {
            name: (rank[node.signal], *(rank[consumer] for consumer in self.consumers[name] if name != node.signal))
            for name, node in self.nodes.items()
        }

    @cached_property
    def roles(self) -> Roles:
        """The roles in `source`, with each memory's path reduced to the visible nodes."""
        roles = find_roles(self.source)
        paths = {memory: path.intersection(self.nodes) for memory, path in roles.memories.items()}
        return roles._replace(memories={memory: path for memory, path in paths.items() if memory in self.states})

    def get_signal(self, name: str) -> str:
        """Return the signal of the node `name`, or `name` unchanged if there is no such node."""
        return self.nodes[name].signal if name in self.nodes else name

    def get_members(self, name: str) -> frozenset[str]:
        """Return the member signals of the node `name`. The result is empty unless the node is collapsed."""
        return self.members.get(self.get_signal(name), frozenset())

    def is_constant(self, name: str) -> bool:
        """Return whether the node `name` depends on no input and no state."""
        return self.get_signal(name) in self.source.constant_signals

    def list_gains(self, name: str) -> list[Operand]:
        """List the numeric operands of the product `name` in `source` that its node in this view omits."""
        node = self.nodes[name]
        operands = self.source.nodes[node.signal].operands if node.op == Op.MULTIPLY else ()
        return [operand for operand in operands if not isinstance(operand, str) and operand not in node.operands]

    def find_gain_chip(self, name: str) -> str | None:
        """Return the single-consumer constant input that displays the gains of `name`, or None."""
        chips = (s for s in self.nodes[name].inputs if self.is_constant(s) and len(self.consumers[s]) == 1)
        return next(chips, None) if self.list_gains(name) else None

    def sort_by_rank(self, names: Iterable[str]) -> list[str]:
        """Sort `names` independently of their spelling and of the order of the equations."""
        return sorted(names, key=self.rank.__getitem__)

    def select_main_input(self, consumer: str, inputs: Iterable[str]) -> str | None:
        """Select the one of `inputs` to align with `consumer`."""
        names = {self.get_signal(name): name for name in inputs}
        return names.get(select_main_input(self.source, self.get_signal(consumer), names) or "")


def _is_private(cell: Cell, signal: str, kept_signals: frozenset[str]) -> bool:
    """Return whether `signal` has exactly one consumer and no other use, so that it can be merged into it."""
    return len(cell.consumers[signal]) == 1 and signal not in (*cell.states, *cell.results, *kept_signals)


def _find_blocks(cell: Cell, expanded_blocks: frozenset[str], kept_signals: frozenset[str]) -> dict[str, set[str]]:
    """Map the result of each outermost collapsed block call to its members, including exclusively read input delays."""
    blocks: dict[str, set[str]] = {}
    for result, members in reversed(list(cell.blocks.items())):
        call, inner_signals = cell.nodes[result].block_call, members - {result}
        is_closed = call and call.name not in expanded_blocks and inner_signals.isdisjoint(kept_signals)
        is_nested = any(result in outer for outer in blocks.values())
        if is_closed and not is_nested and result not in cell.constant_signals:
            arguments = call.computed_arguments if call else frozenset()
            sources = {source for member in members for source in cell.nodes[member].inputs} - arguments
            constants = {s for s in sources & cell.constant_signals if not cell.nodes[s].is_named}
            blocks[result] = {*members, *constants}.union(*(cell.ancestors[constant] for constant in constants))
    for signal, node in cell.nodes.items():
        if node.state in cell.inputs and signal not in (*cell.states, *kept_signals):
            consumers = set(cell.consumers[signal])
            owners = [block for block in blocks.values() if block & consumers]
            reads_input = all(block.intersection(cell.consumers[node.state]) for block in owners)
            if reads_input and consumers <= set[str]().union(*owners):
                for block in owners:
                    block.add(signal)
    return blocks


def _find_chains(cell: Cell, excluded_signals: set[str], kept_signals: frozenset[str]) -> dict[str, list[str]]:
    """Map the last signal of each maximal one-input chain to its signals. A chain may start with layers."""
    chains: dict[str, list[str]] = {}
    for signal, node in cell.nodes.items():
        is_layer = node.op == Op.LAYER
        if signal in excluded_signals or node.op == Op.OUTER or not (is_layer or len(node.inputs) == 1):
            continue
        chains[signal] = [signal]
        source = cell.nodes[node.inputs[0]]
        if len(node.inputs) > 1 or source.signal not in chains or not _is_private(cell, source.signal, kept_signals):
            continue
        if is_layer:  # two matrices with nothing between them
            is_linear = source.op == Op.LAYER and not source.function and not source.clip
            can_merge = is_linear and all(term.kind != "factor" for term in (*source.terms, *node.terms))
        else:
            can_merge = not source.is_named and node.rank == source.rank
        if can_merge:
            chains[signal] = [*chains.pop(source.signal), signal]
    return chains


def _find_transposed_reads(cell: Cell, excluded_signals: set[str]) -> dict[str, str]:
    """Map each product Sᵀ q to its unnamed transpose node, if only matrix-vector products consume that node."""
    reads: dict[str, str] = {}
    for signal, node in cell.nodes.items():
        consumers = cell.consumers[signal]
        is_transpose = node.function == Op.TRANSPOSE and not node.is_named
        is_free = is_transpose and excluded_signals.isdisjoint((signal, *consumers))
        if is_free and all(cell.nodes[consumer].op == Op.MATVEC for consumer in consumers):
            reads |= dict.fromkeys(consumers, signal)
    return reads


def _collapse_chain(cell: Cell, chain: list[str]) -> Node | None:
    """Return the node that replaces `chain`, or None if `chain` is a single operation with a dedicated symbol."""
    first, last = cell.nodes[chain[0]], cell.nodes[chain[-1]]
    if first.op == Op.LAYER:
        function = [cell.nodes[signal].function for signal in chain if cell.nodes[signal].op == Op.LAYER][-1]
        layer = first._replace(signal=last.signal, function=function, is_named=last.is_named, rank=last.rank)
        return layer if chain[1:] else None
    is_formula = chain[1:] or last.op == Op.POWER or last.operands.count(last.inputs[0]) > 1
    return Node(last.signal, FORMULA, first.inputs, is_named=last.is_named, rank=last.rank) if is_formula else None


def _repeat_constants(cell: Cell, nodes: Mapping[str, Node]) -> dict[str, Node]:
    """Give each consumer of a constant its own copy, so that no wire runs from one constant to several nodes."""
    copies: dict[str, Node] = {}
    result, used_constants, rank = dict(nodes), set[str](), compute_structural_rank(cell)
    for signal in sorted(nodes, key=rank.__getitem__):
        node, constants = nodes[signal], cell.constant_signals.intersection(nodes[signal].inputs)
        names = {constant: f"{constant} (for {signal})" for constant in sorted(constants & used_constants)}
        used_constants |= constants
        copies |= {name: nodes[constant] for constant, name in names.items()}
        result[signal] = node._replace(
            operands=tuple(
                names.get(operand, operand) if isinstance(operand, str) else operand for operand in node.operands
            ),
            terms=tuple(term._replace(sources=tuple(names.get(s, s) for s in term.sources)) for term in node.terms),
        )
    return copies | result


@lru_cache(maxsize=256)
def collapse_cell(
    cell: Cell,
    expanded_blocks: frozenset[str] = frozenset(),
    kept_signals: frozenset[str] = frozenset(),
    repeats_constants: bool = True,
) -> CollapsedCell:
    """Collapse the blocks other than `expanded_blocks`, the constants and the chains. `kept_signals` stay visible."""
    members, replacements = dict[str, frozenset[str]](), dict[str, Node]()
    for signal, block in _find_blocks(cell, expanded_blocks, kept_signals).items():
        node = cell.nodes[signal]
        inputs = dict.fromkeys(s for m in cell.nodes if m in block for s in cell.nodes[m].inputs if s not in block)
        members[signal] = frozenset(block)
        replacements[signal] = Node(signal, BLOCK, tuple(inputs), is_named=node.is_named, rank=node.rank)
    for signal, transpose in _find_transposed_reads(
        cell, set(cell.constant_signals).union(kept_signals, *members.values())
    ).items():
        node = cell.nodes[signal]
        members[signal] = frozenset((transpose, signal))
        replacements[signal] = node._replace(operands=(*cell.nodes[transpose].operands, node.operands[1]))
    for signal, chain in _find_chains(cell, set(cell.constant_signals).union(*members.values()), kept_signals).items():
        if replacement := _collapse_chain(cell, chain):
            members[signal], replacements[signal] = frozenset(chain), replacement
    for signal in cell.constant_signals:
        node = cell.nodes[signal]
        if node.inputs and cell.ancestors[signal].isdisjoint(kept_signals):
            members[signal] = cell.ancestors[signal] | {signal}
            replacements[signal] = Node(signal, Op.CONSTANT, is_named=node.is_named, rank=node.rank)
    for signal, node in cell.nodes.items():
        if node.op == Op.MULTIPLY and len(node.inputs) > 1 and signal not in replacements:
            # A number is a gain on one of the wires, so that the node stays a plain product.
            replacements[signal] = node._replace(operands=tuple(o for o in node.operands if isinstance(o, str)))
    hidden_signals = set[str]().union(*(signals - {signal} for signal, signals in members.items()))
    visible = {*cell.inputs, *cell.results, *(cell.nodes.keys() - hidden_signals)}
    for signal in reversed(list(cell.nodes)):
        if signal in visible or any(cell.nodes[other].state == signal for other in cell.nodes.keys() - hidden_signals):
            visible.update([signal, *replacements.get(signal, cell.nodes[signal]).inputs])
    nodes = {signal: replacements.get(signal, node) for signal, node in cell.nodes.items() if signal in visible}
    visible_members = {signal: signals for signal, signals in members.items() if signal in visible}
    return CollapsedCell(cell, _repeat_constants(cell, nodes) if repeats_constants else nodes, visible_members)
