"""The names of an input's entries, from the header of the table that it was read from."""

import math

from lstm_diagrams.importers.subjects import Subject
from lstm_diagrams.styling.render_context import RenderContext

_MAX_NAME_LENGTH = 20  # characters


def list_input_names(context: RenderContext, subject: Subject, signal: str) -> tuple[str, ...]:
    """Return a printable name for each entry of `signal`, if it is a vector input of layer 0 with named columns."""
    trace, cell = subject.trace, subject.cell
    if context.appearance.anonymous:
        return ()
    if trace is None or not trace.input_names or subject.layer or signal not in cell.inputs:
        return ()
    shapes = trace.layers[0].directions[0].shapes
    start = sum(math.prod(shapes[name]) for name in cell.inputs[: cell.inputs.index(signal)])
    names = trace.input_names[start : start + shapes[signal][0]] if len(shapes[signal]) == 1 else ()
    return tuple(format_column_name(context, name) for name in names)


def format_column_name(context: RenderContext, name: str) -> str:
    """Return a printable form of `name`, truncated to _MAX_NAME_LENGTH."""
    truncated = name if len(name) <= _MAX_NAME_LENGTH else name[: _MAX_NAME_LENGTH - 1] + "…"
    return context.typesetter.make_printable(truncated).replace("␣", " ")
