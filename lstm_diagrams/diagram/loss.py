"""The loss L whose gradient the figures show: an entry of the prediction, or the sum of the last output."""

from typing import TYPE_CHECKING

from lstm_diagrams.importers.subjects import Subject
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.roles import find_roles
from lstm_diagrams.styling.render_context import RenderContext, Spans, format_value

if TYPE_CHECKING:
    from lstm_diagrams.runtime.trace import DirectionTrace, Trace

_NORMALISED_FUNCTIONS = ("softmax", "sparsemax")


def get_loss_step(subject: Subject) -> int:
    """Return the step at which the loss L is evaluated: the last in the selected direction's evaluation order."""
    return 0 if subject.is_backward else subject.selected_trace.steps - 1


def _get_loss_signal(cell: Cell) -> str:
    """Return the signal summed by the loss L: the output of `cell`, or its hidden state if that sum is constant."""
    return (cell.nodes[cell.output].function in _NORMALISED_FUNCTIONS and find_roles(cell).hidden) or cell.output


def _is_loss_on_hidden(subject: Subject) -> bool:
    assert subject.trace is not None
    return not subject.trace.prediction_gradient and any(
        _get_loss_signal(direction.cell) != direction.cell.output for direction in subject.trace.layers[-1].directions
    )


def get_loss_trace(subject: Subject) -> DirectionTrace:
    """Return the trace of the selected layer and direction of `subject`, with the loss signal as its output."""
    return subject._replace(trace=get_loss_run(subject)).selected_trace


def get_loss_run(subject: Subject) -> Trace:
    """Return the trace of all layers of `subject`, with the loss signal as its output."""
    from lstm_diagrams.runtime.trace import Trace

    trace = subject.trace
    assert trace is not None
    if not _is_loss_on_hidden(subject):
        return trace
    *lower_layers, top_layer = trace.model.layers
    cells = (c.replace(output=_get_loss_signal(c)) for c in (direction.cell for direction in top_layer.directions))
    directions = tuple(
        direction._replace(cell=cell) for direction, cell in zip(top_layer.directions, cells, strict=True)
    )
    model = trace.model.replace(layers=(*lower_layers, top_layer._replace(directions=directions)))
    return Trace(model, trace.layer_input, trace.tokens)


def describe_loss(context: RenderContext, subject: Subject) -> Spans:
    """Return the caption sentence that defines the loss L of `subject`."""
    if (trace := subject.trace) and trace.prediction_gradient and trace.prediction is not None:
        index = trace.prediction_gradient.output_index
        value = format_value(float(trace.prediction.flat[index]), small=True)
        vocabulary = trace.model.vocabulary or {}
        if trace.prediction.shape == (trace.steps, len(vocabulary)):
            from lstm_diagrams.diagram.token_row import format_token

            step, token_id = divmod(index, len(vocabulary))
            token = next((token for token, other_id in vocabulary.items() if other_id == token_id), "?")
            return context.format_message("loss_token", token=format_token(context, token), step=step, value=value)
        key = "loss_scalar_prediction" if trace.prediction.size == 1 else "loss_prediction"
        return context.format_message(key, index=index, value=value)
    return context.format_message("loss_hidden" if _is_loss_on_hidden(subject) else "loss", step=get_loss_step(subject))
