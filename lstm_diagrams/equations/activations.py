"""Parse an activation's name, and replace the activations of a cell."""

from typing import NamedTuple

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.option_skipping import skip_or_reject
from lstm_diagrams.equations.parser import parse_expression
from lstm_diagrams.ir.cell import ARITHMETIC, Cell
from lstm_diagrams.ir.expression import EquationError, Expression, make_call, resolve_function, resolve_settings
from lstm_diagrams.ir.functions import FUNCTIONS
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.ir.printer import ExpressionPrinter, format_literal, format_tokens
from lstm_diagrams.ir.rebuild import rebuild_cell
from lstm_diagrams.ir.roles import find_roles


class Activation(NamedTuple):
    function: str
    settings: tuple[float, ...] = ()

    def format_call(self, argument: str) -> str:
        """Format the call on `argument` in the language of cell files."""
        return f"{self.function}({', '.join([argument, *map(format_literal, self.settings)])})"

    def apply(self, argument: Expression) -> Expression:
        """Return the call on `argument` as an expression."""
        return make_call(self.function, argument, settings=self.settings)


def parse_activation(text: str, option: str = "activation") -> Activation:
    """Parse `text` such as `relu` or `hard_sigmoid(0.2)`. An error names `option`."""
    try:
        call = parse_expression(str(text)[:200])
        name = resolve_function(call.name or text)
        if name not in FUNCTIONS:
            raise EquationError(f"{name} is not an activation. Choose one such as tanh or relu.")
        required = [key for key, default in FUNCTIONS[name].settings.items() if default is None]
        if len(call.operands) < len(required):
            example = ", ".join(["0.2", "1"][: len(required)])
            raise EquationError(f"specify its {' and '.join(required)}, as in '{name}({example})'.")
        return Activation(name, resolve_settings(name, call.operands))
    except EquationError as error:
        raise Error(f"{format_option(option, text)}: {error}", option) from None


def replace_activations(cell: Cell, activation: str | None, gate_activation: str | None) -> Cell:
    """Return `cell` with `gate_activation` on its gates, and `activation` elsewhere except on an output layer."""
    if activation is None and gate_activation is None:
        return cell
    roles = find_roles(cell)
    gates = [signal for signal in roles.factors if cell.nodes[signal].op not in ARITHMETIC]
    recurrent_part = cell.ancestors[roles.hidden] | {roles.hidden} if roles.hidden else cell.nodes
    non_gates = [
        signal
        for signal, node in cell.nodes.items()
        if signal in recurrent_part and signal not in roles.factors and node.function
        if node.op == Op.LAYER or node.function in ("tanh", "relu", "identity")
    ]
    nodes = dict(cell.nodes)
    for keyword, text, signals, description in (
        ("activation", activation, non_gates, "activation outside its gates"),
        ("gate_activation", gate_activation, gates, "gates"),
    ):
        if text is not None:
            function, settings = parse_activation(text, keyword)
            if not signals:
                skip_or_reject(f"{format_option(keyword, text)}: {cell.name} has no {description}. Omit it.", keyword)
            nodes.update({signal: nodes[signal]._replace(function=function, settings=settings) for signal in signals})
    # An unnamed gate's identifier contains its activation.
    return rebuild_cell(
        cell, nodes, frozenset(format_tokens(ExpressionPrinter(nodes).print_operand(gate)) for gate in gates)
    )
