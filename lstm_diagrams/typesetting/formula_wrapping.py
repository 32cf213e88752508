"""Break a formula into lines, before its operators."""

from collections.abc import Callable, Sequence

from lstm_diagrams.typesetting.line_layout import Span

_MIN_FILL = 0.4  # a break that fills less of the line is taken only if there is no other


def _list_breaks(spans: Sequence[Span]) -> dict[int, float]:
    """Map the index of each operator that may start a line to its cost: the bracket depth, and more for a product."""
    costs, text = {}, ""
    for index, span in enumerate(spans):
        is_in_group = text.count("{") > text.count("}") or text.count(r"\left") > text.count(r"\right")
        operator = span.text.removeprefix(r"\,").removeprefix(r"\;")
        if index and not is_in_group and span.kind == "maths" and operator.startswith(" ") and "=" not in operator:
            depth = sum(map(text.count, "([")) - sum(map(text.count, ")]"))
            costs[index] = depth + (0.0 if operator.strip()[:1] in ("+", "-") else 0.5)
        text += span.text
    return costs


def wrap_formula(
    spans: Sequence[Span], measure: Callable[[Sequence[Span]], float], first_width: float, width: float
) -> dict[int, list[Span]]:
    """Wrap `spans` and map each line's start index to its spans. Line 1 has `first_width`; later lines have `width`."""
    costs, lines, start, spans = _list_breaks(spans), {}, 0, list(spans)
    while measure(spans[start:]) > (limit := width if start else first_width):
        widths = {index: measure(spans[start:index]) for index in costs if index > start}
        if not widths:
            break
        fitting = [index for index, line_width in widths.items() if line_width <= limit] or [min(widths)]
        end = min(fitting, key=lambda index: (widths[index] < _MIN_FILL * limit, costs[index], -index))
        lines[start], start = spans[start:end], end
        spans[start] = spans[start]._replace(text="{}" + spans[start].text)  # keeps the operator binary
    return lines | {start: spans[start:]}
