"""Lower a cell to primitives: single rows of the table of operations, which are all that the evaluator knows."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.declarations import Shape
from lstm_diagrams.ir.node import Node, Operand, Term
from lstm_diagrams.ir.operation_spec import Operation
from lstm_diagrams.ir.operations import OPERATIONS, Op
from lstm_diagrams.ir.printer import get_sum_identifier


class Primitive(NamedTuple):
    """`signal = op(*operands, *settings)`. An operand is a signal, a parameter, a column block or a number."""

    signal: str
    op: str
    operands: tuple[Operand, ...]
    settings: tuple[float, ...] = ()

    @property
    def operation(self) -> Operation:
        """The entry of the operation table."""
        return OPERATIONS[self.op]

    @property
    def inputs(self) -> list[str]:
        """The operands that are not numbers."""
        return [operand for operand in self.operands if isinstance(operand, str)]


class ColumnBlock(NamedTuple):
    """The columns of `matrix` that multiply `sources[source_index]` in `matrix @ [*sources]`."""

    matrix: str
    sources: tuple[str, ...]
    source_index: int


class Dataflow(NamedTuple):
    primitives: Mapping[str, Primitive]  # in topological order
    column_blocks: Mapping[str, ColumnBlock]
    signals: tuple[str, ...]  # the keys of a trace; any other primitive is a temporary
    origins: Mapping[str, str]  # for each signal and temporary, the cell's node that it belongs to and has the shape of
    shapes: Mapping[str, Shape]  # of each of these, and of each parameter
    carriers: Mapping[str, str]  # for each state, the value that the next step reads: itself, or a delay's copy
    varying: frozenset[str]  # all that depends on an input or a delay; the rest is constant
    recurrent: frozenset[str]  # all that depends on a delay
    looped: tuple[str, ...]  # the recurrent primitives that the next step needs, in order
    bypassed: Mapping[str, str]  # each log that reads the operand of a sigmoid, and that sigmoid
    partial_sums: frozenset[str]  # temporary addends that no derivative reads, so their sum may overwrite them


@lru_cache(maxsize=256)
def build_dataflow(cell: Cell, shapes: tuple[tuple[str, Shape], ...]) -> Dataflow:
    """Lower `cell`, whose signals and parameters have `shapes`, and classify each primitive by what it depends on."""
    lowering = _Lowering(cell, dict(shapes))
    primitives = lowering.primitives
    required = set(lowering.carriers.values())
    for signal in reversed(primitives):
        if signal in required:
            required.update(primitives[signal].inputs)
    return Dataflow(
        primitives,
        lowering.column_blocks,
        tuple(dict.fromkeys((*cell.inputs, *cell.equations, *cell.nodes, *lowering.sum_signals))),
        lowering.origins,
        lowering.shapes,
        lowering.carriers,
        frozenset(lowering.varying),
        frozenset(lowering.recurrent),
        tuple(signal for signal in primitives if signal in required and signal in lowering.recurrent),
        lowering.bypassed,
        frozenset(_list_partial_sums(lowering)),
    )


def _list_partial_sums(lowering: _Lowering) -> Iterator[str]:
    for primitive in lowering.primitives.values():
        if primitive.operation.syntax == "signed_sum":
            for source in primitive.inputs:
                is_temporary = source.startswith("#") and source in lowering.varying
                # An operation that has `negating_operands` is multilinear: its derivatives do not read its result.
                if is_temporary and lowering.primitives[source].operation.negating_operands:
                    yield source


class _Lowering:
    def __init__(self, cell: Cell, shapes: dict[str, Shape]) -> None:
        self.shapes = shapes
        self._broadcasts: dict[tuple[str, Shape], str] = {}
        self.primitives: dict[str, Primitive] = {}
        self.column_blocks: dict[str, ColumnBlock] = {}
        self.sum_signals: list[str] = []
        self.origins = {signal: signal for signal in cell.nodes}
        self.varying = {signal for signal, node in cell.nodes.items() if node.is_source}
        self.recurrent = {signal for signal, node in cell.nodes.items() if node.op == Op.DELAY}
        self.bypassed: dict[str, str] = {}
        for node in cell.nodes.values():
            self._origin = node.signal
            if node.is_leaf or node.signal in self.primitives:  # a layer's sum may have the same identifier
                continue
            if node.op == Op.LAYER:
                self._lower_layer(node, get_sum_identifier(cell, node.signal))
            else:
                self._lower_operation(node)
        self.carriers = {state: state for state in cell.states}
        for state in cell.states:
            if cell.nodes[state].op == Op.DELAY:  # u[t-1] lives in the previous step, so u[t-2] needs a copy of it
                self._origin = state
                self.carriers[state] = self._emit_primitive("", "identity", state)

    def _broadcast_operand(self, operand: Operand) -> Operand:
        """Return `operand` with the shape of the current node, so that elementwise primitives never broadcast."""
        shape = self.shapes[self._origin]
        if not isinstance(operand, str) or self.shapes[operand] == shape:
            return operand
        if (operand, shape) not in self._broadcasts:
            settings = (len(self.shapes[operand]), *shape)
            self._broadcasts[operand, shape] = self._emit_primitive("", Op.BROADCAST, operand, settings=settings)
        return self._broadcasts[operand, shape]

    def _emit_primitive(self, signal: str, op: str, *operands: Operand, settings: tuple[float, ...] = ()) -> str:
        """Append a primitive and return its signal. An empty `signal` makes it a temporary."""
        if not OPERATIONS[op].mixes_units:
            operands = tuple(map(self._broadcast_operand, operands))
        signal = signal or f"#{len(self.primitives)}"  # no identifier contains the comment sign
        # NumPy would promote float32 arrays to float64 for a subclass of float.
        operands = tuple(operand if isinstance(operand, str) else float(operand) for operand in operands)
        settings = tuple(setting if isinstance(setting, int) else float(setting) for setting in settings)
        self.primitives[signal] = Primitive(signal, op, operands, settings)
        self.origins.setdefault(signal, self._origin)
        self.shapes.setdefault(signal, self.shapes[self._origin])
        for dependants in (self.varying, self.recurrent):
            if not dependants.isdisjoint(operands):
                dependants.add(signal)
        return signal

    def _lower_operation(self, node: Node) -> None:
        if node.op == Op.ADD:
            self._lower_sum(node.signal, list(zip(node.signs, node.operands, strict=True)))
        elif node.operation.is_variadic:
            self._fold_operands(node.signal, node.operands[0], [(node.op, operand) for operand in node.operands[1:]])
        elif node.function == "log" and (inner := self.primitives.get(node.inputs[0])) and inner.op == "sigmoid":
            # The sigmoid of a large negative number rounds to zero, although its log is finite.
            self.bypassed[node.signal] = inner.signal
            self._emit_primitive(node.signal, "log_sigmoid", *inner.operands)
        else:
            settings = (*node.settings, node.rank) if "..." in node.operation.signature else node.settings
            self._emit_primitive(node.signal, node.function or node.op, *node.operands, settings=settings)

    def _fold_operands(self, signal: str, first: Operand, others: Sequence[tuple[str, Operand]]) -> None:
        for op, operand in others[:-1]:
            first = self._emit_primitive("", op, first, operand)
        op, operand = others[-1]
        self._emit_primitive(signal, op, first, operand)

    def _lower_sum(self, signal: str, addends: list[tuple[int, Operand]]) -> None:
        addends[:2] = sorted(addends[:2], key=lambda addend: -addend[0])  # b - a saves the negation of -a + b
        (sign, first), *others = addends
        if not others:
            self._emit_primitive(signal, "identity" if sign > 0 else Op.NEGATE, first)
            return
        first = first if sign > 0 else self._emit_primitive("", Op.NEGATE, first)
        self._fold_operands(signal, first, [(Op.ADD if sign > 0 else Op.SUBTRACT, addend) for sign, addend in others])

    def _lower_layer(self, layer: Node, total: str) -> None:
        self.sum_signals.append(total)
        if total not in self.primitives:
            self._lower_terms(total, layer.terms)
        argument = self._emit_primitive("", "clip", total, settings=layer.clip) if layer.clip else total
        if layer.signal != total:
            self._emit_primitive(layer.signal, layer.function or "identity", argument, settings=layer.settings)

    def _lower_terms(self, total: str, terms: Sequence[Term]) -> None:
        first = terms[0]
        if len(terms) == len(first.sources) == first.sign == 1:
            self._lower_term(first, total)
            return
        # Non-recurrent addends go first, so that their partial sum is computed outside the time loop.
        matrices_first = sorted(terms, key=lambda term: term.kind != "matrix")
        addends: list[tuple[int, Operand]] = [
            (term.sign, addend) for term in matrices_first for addend in self._lower_term(term)
        ]
        self._lower_sum(total, sorted(addends, key=lambda addend: addend[1] in self.recurrent))

    def _lower_term(self, term: Term, signal: str = "") -> list[str]:
        """Return the addends of `term`, without its sign: one for each source, or the bias."""
        if term.weight is None:
            return list(term.sources)
        if not term.sources:
            return [term.weight]
        op: str = Op.MATVEC if term.kind == "matrix" else Op.MULTIPLY
        settings: tuple[int, ...] = ()
        if term.convolution:
            op, settings = term.convolution.op, term.convolution.strides + term.convolution.dilations
        if len(term.sources) == 1:
            return [self._emit_primitive(signal, op, term.weight, term.sources[0], settings=settings)]
        addends = []
        for index, source in enumerate(term.sources):
            block_name = f"{term.weight}#{len(self.column_blocks)}"
            self.column_blocks[block_name] = ColumnBlock(term.weight, term.sources, index)
            addends.append(self._emit_primitive("", op, block_name, source, settings=settings))
        return addends
