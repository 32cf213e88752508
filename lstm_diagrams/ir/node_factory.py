"""Convert resolved expressions to nodes: fuse learned terms with their activation, and share equal subexpressions."""

from collections.abc import Sequence

from lstm_diagrams.common import limits
from lstm_diagrams.ir.convolution import Convolution
from lstm_diagrams.ir.declarations import Declarations, ParameterKind
from lstm_diagrams.ir.expression import (
    Equation,
    EquationError,
    Expression,
    flatten_product,
    flatten_sum,
    fold_constant,
    make_previous,
    resolve_settings,
)
from lstm_diagrams.ir.node import BlockCall, Node, Operand, Term, get_delayed_name
from lstm_diagrams.ir.operations import OPERATIONS, Op
from lstm_diagrams.ir.printer import ExpressionPrinter, format_tokens
from lstm_diagrams.ir.rank_inference import RankInference

_MAX_FAN_IN = 7  # the wires that fit on a drawn node; a longer sum or product becomes a chain of nodes
_RANK_NAMES = {1: "a vector", 2: "a matrix"}


class NodeFactory:
    """Builds `nodes` from equations that are added in topological order."""

    def __init__(self, declarations: Declarations, rank_inference: RankInference) -> None:
        self.nodes: dict[str, Node] = {}
        self._declarations, self._rank_inference = declarations, rank_inference
        self._signals_by_structure: dict[object, str] = {}
        self._current_equation = ""

    def add_equation(self, equation: Equation) -> None:
        """Add the named node of `equation`, after the nodes that it reads."""
        self._current_equation = equation.name
        node = self._build_node(self._rank_inference.select_operations(equation.expression))
        rank, expected_rank = self._infer_node_rank(node), self._rank_inference.ranks.get(equation.name, 1)
        if rank != expected_rank and node.op != Op.CONSTANT:
            raise EquationError(
                f"{equation.name} is {_describe_rank(rank)}, but its declared size or its delayed value makes it "
                f"{_describe_rank(expected_rank)}. Specify one length for each axis in [sizes]."
            )
        self._add_node(node._replace(signal=equation.name, is_named=True, rank=expected_rank))

    def _add_node(self, node: Node) -> str:
        self.nodes.setdefault(node.signal, node)
        if len(self.nodes) > limits.CELL_NODES:
            raise EquationError(f"the cell has more than the limit of {limits.CELL_NODES} operations.")
        return node.signal

    def _intern_node(self, node: Node) -> str:
        """Add an unnamed `node`, unless an equal one exists. A variadic operation's operand order is ignored."""
        operands = [repr(pair) for pair in zip(node.operands, node.signs or node.operands, strict=True)]
        if operands and node.operation.is_variadic:
            operands.sort()
        terms = sorted(map(repr, node.terms))
        key = (node.op, node.function, node.settings, node.clip, node.block_call, *operands, *terms)
        if key not in self._signals_by_structure:
            identifier = format_tokens(ExpressionPrinter(self.nodes).print_expression(node))
            node = node._replace(signal=identifier, rank=self._infer_node_rank(node))
            self._signals_by_structure[key] = self._add_node(node)
        return self._signals_by_structure[key]

    def _infer_node_rank(self, node: Node) -> int:
        """Return the rank of the result of `node`, after checking those of its operands."""
        ranks = [self.nodes[source].rank for source in node.inputs]
        if node.op == Op.LAYER:
            factors = (term.weight for term in node.terms if term.weight and term.kind == "factor")
            ranks += (self._declarations.get_parameter_rank(factor, "factor") for factor in factors)
        elif node.operation.signature:
            for operand, letters in zip(node.operands, node.operation.operand_axes, strict=True):
                if (rank := self.nodes[str(operand)].rank) != len(letters) and "..." not in letters:
                    raise EquationError(
                        f"{node.function or node.op} takes {_describe_rank(len(letters))}, "
                        f"but {operand} is {_describe_rank(rank)}."
                    )
            return node.operation.result_rank or max(ranks)
        rank = max(ranks, default=1)
        if node.function and node.operation.mixes_units and rank > 1:
            raise EquationError(f"{node.function} takes a vector, but its operand is {_describe_rank(rank)}.")
        return rank

    def _build_node(self, expression: Expression) -> Node:
        built = self._build_expression(expression)
        if isinstance(built, str):
            return Node("", Op.ADD, (built,), (1,))
        return built if isinstance(built, Node) else Node("", Op.CONSTANT, (built,))

    def _build_operand(self, expression: Expression) -> Operand:
        built = self._build_expression(expression)
        return self._intern_node(built) if isinstance(built, Node) else built

    def _build_signal(self, expression: Expression) -> str:
        operand = self._build_operand(expression)
        return operand if isinstance(operand, str) else self._intern_node(Node("", Op.CONSTANT, (operand,)))

    def _get_parameter_kind(self, expression: Expression) -> ParameterKind | None:
        return self._declarations.parameter_kinds[expression.name] if expression.kind == "parameter" else None

    def _build_expression(self, expression: Expression) -> Node | Operand:
        if (number := fold_constant(expression)) is not None:
            return number
        match expression.kind:
            case "name" | "previous":
                return self._build_reference(expression)
            case "parameter":
                kind, rank = self._get_parameter_kind(expression), self._rank_inference.infer_rank(expression)
                return self._add_node(Node(expression.name, Op.PARAMETER, parameter_kind=kind, rank=rank))
            case "argument":
                return self._build_operand(expression.operands[0])
            case "block":
                return self._build_block(expression)
            case "product":
                factors = flatten_product(expression)
                return self._build_chain(Op.MULTIPLY, [(1, self._build_operand(factor)) for factor in factors])
            case "quotient" | "power":
                op = Op.DIVIDE if expression.kind == "quotient" else Op.POWER
                return Node("", op, tuple(map(self._build_operand, expression.operands)))
            case "concat":
                raise EquationError("[a, b] concatenates vectors for a parameter matrix only. Write it as W @ [a, b].")
            case "call" if not _is_linear_map(expression):
                return self._build_call(expression)
        return self._build_sum(expression)

    def _build_reference(self, reference: Expression) -> str:
        signal, rank = reference.name, self._rank_inference.infer_rank(reference)
        if signal in self._declarations.inputs:
            self._add_node(Node(signal, Op.INPUT, rank=rank))
        if reference.lag > limits.DELAY_STEPS:
            raise EquationError(f"{signal}[t-{reference.lag}] exceeds the delay limit of {limits.DELAY_STEPS} steps.")
        for _ in range(reference.lag):
            signal = self._add_node(Node(get_delayed_name(signal), Op.DELAY, state=signal, rank=rank))
        return signal

    def _build_block(self, call: Expression) -> Node:
        body, *arguments = call.operands
        is_whole_block = body.kind == "block"  # the inner call keeps its own node
        node = Node("", Op.ADD, (self._build_operand(body),), (1,)) if is_whole_block else self._build_node(body)
        computed = (part for part in _list_evaluated_parts(body) if part.kind == "argument" and part.name == call.name)
        operands = frozenset(map(self._build_operand, computed))
        return node._replace(block_call=BlockCall(call.name, tuple(arguments), operands))

    def _build_chain(self, op: str, signed_operands: list[tuple[int, Operand]]) -> Node:
        """Apply the variadic `op`, in several nodes if there are more than `_MAX_FAN_IN` operands."""
        if len(signed_operands) > _MAX_FAN_IN:
            while len(signed_operands) > 3:
                signed_operands[:3] = [(1, self._intern_node(self._build_chain(op, signed_operands[:3])))]
        signs, operands = zip(*signed_operands, strict=True)
        return Node("", op, operands, signs if op == Op.ADD else ())

    def _match_learned_term(self, sign: int, addend: Expression) -> Term | None:
        """Return `addend` as a term if it is a bias, `W @ v`, `conv(W, v)` or `p * v`."""
        if self._get_parameter_kind(addend) == "bias":
            return Term(addend.name, (), sign, "bias")
        if _is_linear_map(addend):
            if len(addend.operands) < 2 or self._get_parameter_kind(addend.operands[0]) != "matrix":
                raise EquationError(f"write it as {addend.name}(W, v), where the kernel W is a parameter matrix.")
            matrix, operand, *settings = addend.operands
            sources = tuple(map(self._build_signal, operand.operands if operand.kind == "concat" else [operand]))
            convolution = self._build_convolution(addend.name, sources, settings) if addend.kind == "call" else None
            return Term(matrix.name, sources, sign, "matrix", convolution)
        factors = sorted(flatten_product(addend), key=lambda factor: self._get_parameter_kind(factor) != "factor")
        if list(map(self._get_parameter_kind, factors)) == ["factor", None] and fold_constant(factors[1]) is None:
            return Term(factors[0].name, (self._build_signal(factors[1]),), sign, "factor")
        return None

    def _build_convolution(self, op: str, sources: Sequence[str], settings: Sequence[Expression]) -> Convolution:
        axis_count = max(self.nodes[source].rank for source in sources) - 1
        for source in sources:
            if self.nodes[source].rank != axis_count + 1 or not axis_count:
                raise EquationError(
                    f"{op} takes images, but {source} is {_describe_rank(self.nodes[source].rank)}. "
                    "Specify the input's channels and pixels, as in: sizes = { x = [3, 16, 16] }"
                )
        values = [_fold_axis_setting(setting, axis_count) for setting in settings]
        if len(values) > 2 or not all(values):
            raise EquationError(
                f"write it as {op}(W, v, stride, dilation). stride and dilation are optional: an integer from 1 to "
                f"{limits.WIDTH:,}, or a list of {axis_count}."
            )
        strides, dilations, *_ = *values, (1,) * axis_count, (1,) * axis_count
        return Convolution(strides, dilations, op == Op.CONV)

    def _build_layer(self, terms: list[Term]) -> Node:
        while len((node := Node("", Op.LAYER, terms=tuple(terms))).inputs) > _MAX_FAN_IN:
            if len(terms) <= 2 or any(len(term.sources) > _MAX_FAN_IN - 2 for term in terms):
                raise EquationError(
                    f"this layer concatenates too many vectors. Use at most {_MAX_FAN_IN - 2} for each matrix."
                )
            count = 3 if len(Node("", Op.LAYER, terms=tuple(terms[:3])).inputs) <= _MAX_FAN_IN else 2
            terms[:count] = [Term(None, (self._intern_node(self._build_layer(terms[:count])),))]
        return node

    def _is_single_layer(self, addends: Sequence[tuple[int, Expression]]) -> bool:
        """Return whether every matrix product among `addends` has the rank of their sum, as a layer's terms must."""
        ranks = [self._rank_inference.infer_rank(addend) for _, addend in addends]
        return all(
            rank == max(ranks) for rank, (_, addend) in zip(ranks, addends, strict=True) if _is_linear_map(addend)
        )

    def _build_sum(self, expression: Expression) -> Node:
        """Build the sum `expression`: one linear layer for its learned terms, plus the remaining addends."""
        addends = list(flatten_sum(expression))
        has_layer = any(_is_linear_map(addend) for _, addend in addends) and self._is_single_layer(addends)
        terms: list[Term] = []
        signed_operands: list[tuple[int, Operand]] = []
        layer_index = 0
        for sign, addend in addends:
            # p * h[t-1] in the equation of h is the path of a memory, which a layer would hide.
            is_memory_path = make_previous(self._current_equation) in flatten_product(addend)
            if has_layer and not is_memory_path and (term := self._match_learned_term(sign, addend)):
                layer_index = layer_index if terms else len(signed_operands)
                terms.append(term)
            else:
                signed_operands.append((sign, self._build_operand(addend)))
        if terms and not signed_operands:
            return self._build_layer(terms)
        if terms:
            signed_operands.insert(layer_index, (1, self._intern_node(self._build_layer(terms))))
        return self._build_chain(Op.ADD, self._group_erase_term(signed_operands))

    def _group_erase_term(self, addends: list[tuple[int, Operand]]) -> list[tuple[int, Operand]]:
        """Split a matrix memory's `kept - erased + written` into two sums, so that each term has its own ⊕.

        The grouping is independent of the order of `addends`. Any other sum is returned unchanged.
        """
        signals = [(sign, s) for sign, s in addends if isinstance(s, str) and self.nodes[s].rank == 2]
        if len(addends) != 3 or sorted(sign for sign, _ in signals) != [-1, 1, 1]:
            return addends
        dependants = {get_delayed_name(self._current_equation)}
        for signal, node in self.nodes.items():
            if not dependants.isdisjoint(node.inputs):
                dependants.add(signal)
        erased, written, kept = sorted(signals, key=lambda addend: (addend[0], addend[1] in dependants))
        if written[1] in dependants or kept[1] not in dependants:
            return addends
        return [(1, self._intern_node(self._build_chain(Op.ADD, [kept, erased]))), written]

    def _build_call(self, call: Expression) -> Node:
        name, arguments, operation = call.name, call.operands, OPERATIONS[call.name]
        count = operation.operand_count
        if len(arguments) < count:
            raise EquationError(f"{name} takes {count} operands. Write {name}({', '.join('abcd'[:count])}).")
        if operation.is_variadic:
            is_constant = all(fold_constant(argument) is not None for argument in arguments)
            first = self._build_signal(arguments[0]) if is_constant else self._build_operand(arguments[0])
            return self._build_chain(name, [(1, first), *((1, self._build_operand(other)) for other in arguments[1:])])
        settings = resolve_settings(name, arguments[count:])
        if count > 1:
            return Node("", name, tuple(map(self._build_signal, arguments[:count])), settings=settings)
        if not operation.signature and (layer := self._match_layer(arguments[0])):
            return layer._replace(function=name, settings=settings)
        return Node("", Op.FUNCTION, (self._build_signal(arguments[0]),), function=name, settings=settings)

    def _match_layer(self, argument: Expression) -> Node | None:
        """Return an activation's `argument` as a layer if it is a sum, possibly clipped, with a learned term."""
        clip = None
        if argument.kind == "call" and argument.name == "clip":
            low, high = resolve_settings("clip", argument.operands[1:])
            argument, clip = argument.operands[0], (low, high)
        signed_addends = list(flatten_sum(argument))
        if not self._is_single_layer(signed_addends):
            return None
        addends = [(sign, addend, self._match_learned_term(sign, addend)) for sign, addend in signed_addends]
        reads_signal = any(
            term.sources if term else not self._get_parameter_kind(addend) and fold_constant(addend) is None
            for _, addend, term in addends
        )
        if not (reads_signal and any(term for _, _, term in addends)):
            return None
        terms = [term or Term(None, (self._build_signal(addend),), sign) for sign, addend, term in addends]
        return self._build_layer(terms)._replace(clip=clip)


def _is_linear_map(expression: Expression) -> bool:
    return expression.kind == "matmul" or (expression.kind == "call" and expression.name in (Op.CONV, Op.CONV_VALID))


def _describe_rank(rank: int) -> str:
    return _RANK_NAMES.get(rank, "an image")


def _list_evaluated_parts(expression: Expression) -> list[Expression]:
    """List `expression` and its subexpressions, except block arguments that are kept only for printing."""
    operands = expression.operands[:1] if expression.kind == "block" else expression.operands
    return [expression, *(part for operand in operands for part in _list_evaluated_parts(operand))]


def _fold_axis_setting(setting: Expression, axis_count: int) -> tuple[int, ...]:
    """Return a stride or dilation for each spatial axis, or () if `setting` is invalid."""
    values = map(fold_constant, setting.operands if setting.kind == "concat" else [setting] * axis_count)
    integers = [int(value) if value and value.is_integer() and 1 <= value <= limits.WIDTH else 0 for value in values]
    return tuple(integers) if len(integers) == axis_count and all(integers) else ()
