"""Build a cell again from edited nodes, so that its layers and the identifiers of unnamed signals match the edit."""

from collections.abc import Collection, Mapping, Sequence

from lstm_diagrams.ir.builder import CellBuilder
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.declarations import Declarations
from lstm_diagrams.ir.expression import (
    Expression,
    SymbolicNumber,
    make_call,
    make_concat,
    make_convolution,
    make_matmul,
    make_number,
    make_power,
    make_previous,
    make_product,
    make_quotient,
    make_reference,
    make_sum,
    make_transpose,
)
from lstm_diagrams.ir.node import Node, Operand, Term, split_delay
from lstm_diagrams.ir.operations import Op


def rebuild_cell(
    cell: Cell, nodes: Mapping[str, Node], gates: frozenset[str] | None, inlined: Collection[str] = ()
) -> Cell:
    """Return `cell` built from `nodes`. The equations in `inlined` are substituted into their consumers.

    A call of a block that the edit changes is written out, since the block's definition no longer describes it.
    """
    shapes = {name: shape for name, shape in cell.declarations.shapes.items() if name not in inlined}
    equations = convert_to_expressions(cell, nodes, inlined)
    return build_from_expressions(cell, equations, cell.declarations._replace(shapes=shapes), gates)


def convert_to_expressions(
    cell: Cell, nodes: Mapping[str, Node] | None = None, inlined: Collection[str] = ()
) -> dict[str, Expression]:
    """Return the right-hand side of each equation not in `inlined`, built from `nodes` (default: `cell.nodes`)."""
    nodes = nodes or cell.nodes
    converter = _NodeConverter(cell, nodes, inlined)
    return {name: converter.convert_node(nodes[name]) for name in cell.equations if name not in inlined}


def build_from_expressions(
    cell: Cell,
    equations: Mapping[str, Expression],
    declarations: Declarations,
    gates: frozenset[str] | None,
    new_blocks: Mapping[str, tuple[Sequence[str], Expression]] = {},
) -> Cell:
    """Return `cell` with other `equations`, which may call its blocks or `new_blocks` (formals and body by name)."""
    builder = CellBuilder(cell.name, declarations=declarations)
    for name, (formals, body) in new_blocks.items():
        builder.define_block(name, formals, body)
    called: set[str] = set()
    pending = list(equations.values())
    bodies = {name: _restore_source_expression(block.expression) for name, block in cell.block_definitions.items()}
    while pending:
        names = {part.name for part in pending.pop().walk() if part.kind == "call" and part.name in bodies} - called
        called |= names
        pending += (bodies[name] for name in names)
    for name, block in cell.block_definitions.items():
        if name in called:
            builder.define_block(name, block.formals, bodies[name], block.location)
    for name, expression in equations.items():
        builder.define_signal(name, expression, cell.locations[name])
    return builder.build(cell.output, gates)


def _restore_source_expression(expression: Expression) -> Expression:
    """Convert the resolved `expression` back to its unresolved source form."""
    match expression.kind:
        case "parameter" | "constant" | "formal":
            return make_previous(expression.name, expression.lag) if expression.lag else make_reference(expression.name)
        case "argument":
            return _restore_source_expression(expression.operands[0])
        case "block":
            return make_call(expression.name, *map(_restore_source_expression, expression.operands[1:]))
    return expression._replace(operands=tuple(map(_restore_source_expression, expression.operands)))


class _NodeConverter:
    def __init__(self, cell: Cell, nodes: Mapping[str, Node], inlined: Collection[str]) -> None:
        self._nodes, self._inlined = nodes, inlined
        self._edited = set(inlined)  # and all that read such a node within one equation
        for signal, node in nodes.items():
            sources = (source for source in node.inputs if source in inlined or not nodes[source].is_named)
            if node != cell.nodes.get(signal) or self._edited.intersection(sources):
                self._edited.add(signal)

    def _convert_operand(self, operand: Operand) -> Expression:
        if not isinstance(operand, str):
            return (
                _restore_source_expression(operand.expression)
                if isinstance(operand, SymbolicNumber)
                else make_number(operand)
            )
        node = self._nodes[operand]
        return make_reference(operand) if node.is_named and operand not in self._inlined else self.convert_node(node)

    def _convert_term(self, term: Term) -> Expression:
        sources = [self._convert_operand(source) for source in term.sources]
        if term.weight is None:
            return sources[0]
        weight = make_reference(term.weight)
        if term.convolution:
            return make_convolution(weight, make_concat(*sources), term.convolution)
        return make_matmul(weight, *sources) if term.kind == "matrix" else make_product(weight, *sources)

    def convert_node(self, node: Node) -> Expression:
        if node.block_call and node.signal not in self._edited:
            return make_call(node.block_call.name, *map(_restore_source_expression, node.block_call.arguments))
        operands = [self._convert_operand(operand) for operand in node.operands]
        settings = [self._convert_operand(setting) for setting in node.settings]
        match node.op:
            case Op.INPUT | Op.PARAMETER:
                return make_reference(node.signal)
            case Op.DELAY:
                return make_previous(*split_delay(node.signal))
            case Op.CONSTANT:
                return operands[0]
            case Op.ADD:
                return make_sum(*operands, signs=node.signs)
            case Op.MULTIPLY:
                return make_product(*operands)
            case Op.DIVIDE:
                return make_quotient(*operands)
            case Op.POWER:
                return make_power(*operands)
            case Op.MATVEC | Op.MATMUL:
                return make_matmul(*operands)
            case Op.FUNCTION if node.operation.syntax == "transpose":
                return make_transpose(*operands)
            case Op.LAYER:
                total = make_sum(*map(self._convert_term, node.terms), signs=[term.sign for term in node.terms])
                total = make_call("clip", total, *map(self._convert_operand, node.clip)) if node.clip else total
                return make_call(node.function, total, *settings) if node.function else total
        return make_call(node.function or node.op, *operands, *settings)
