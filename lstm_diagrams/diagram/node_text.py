"""The text inside a node: an activation's name, a short arithmetic form such as "1−", or a formula."""

from collections.abc import Set

from lstm_diagrams.ir.node import Node
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.styling.render_context import Spans
from lstm_diagrams.styling.signal_formatter import SignalFormatter
from lstm_diagrams.typesetting.line_layout import Span


def recolour_spans(spans: Spans, colour: str) -> Spans:
    """Return `spans` in one `colour`."""
    return tuple(span._replace(colour=colour) for span in spans)


def format_formula(formatter: SignalFormatter, signal: str, members: Set[str]) -> Spans:
    """Format the expression that `members` compute for `signal`, with a dot for their input."""
    return recolour_spans(formatter.notation.format_formula(signal, members), formatter.context.theme.ink)


def format_activation(formatter: SignalFormatter, node: Node) -> Spans:
    """Format the name of the activation and the clip of `node`. Return () if it has neither."""
    latex = formatter.notation.format_function_latex(node.function, node.signal) if node.function else ""
    if node.clip:
        latex += r"\circ \mathrm{clip}" if latex else r"\mathrm{clip}"
    return (Span(latex, formatter.context.theme.ink, "maths"),) if latex else ()


def format_short_arithmetic(formatter: SignalFormatter, node: Node) -> Spans:
    """Format the arithmetic `node` as its constant operands and one operator for its signals, such as "1−"."""
    sign = node.operation.latex
    signs = ["+" if value > 0 else "-" for value in node.signs] or [sign] * len(node.operands)
    parts = [
        (operand_sign, "" if isinstance(operand, str) else formatter.notation.format_number_latex(operand))
        for operand_sign, operand in zip(signs, node.operands, strict=True)
    ]
    if node.op != Op.DIVIDE and node.inputs:  # the numbers first, then one sign for all signals
        last_sign = signs[node.operands.index(node.inputs[0])] if len(node.inputs) == 1 else sign
        parts = [*(part for part in parts if part[1]), (last_sign, "")]
    latex = ""
    for operand_sign, text in parts:
        if latex or operand_sign == "-":
            latex += f"{{{operand_sign}}}"
        latex += f"{{{text}}}"
    return (Span("=" if latex == "{}" else latex, formatter.context.theme.ink, "maths"),)
