"""A model's prediction as a short phrase."""

from typing import TYPE_CHECKING, NamedTuple

from lstm_diagrams.styling.render_context import RenderContext, Spans, format_value

if TYPE_CHECKING:
    from lstm_diagrams.runtime.layers import Array
    from lstm_diagrams.runtime.trace import Trace

_MAX_LISTED_VALUES = 4  # a longer vector shows only its largest entries
_TOLERANCE = 1e-4


class PredictionEntry(NamedTuple):
    name: str  # its token or its index; empty if all entries are listed in order
    value: str
    probability: float | None = None


def select_prediction(trace: Trace, step: int = -1) -> Array | None:
    """Return the prediction vector of `trace` at `step`. A whole-sequence prediction belongs to the last step.

    Return None if the prediction is missing, has an unknown step order, or is only the cell's output.
    """
    import numpy as np

    prediction, step = trace.prediction, step % trace.steps
    if prediction is None or not prediction.size or not np.isfinite(prediction).all():
        return None
    architecture = trace.model.architecture
    # A forecast can have as many rows as its window has steps.
    reads_one_step = architecture is not None and architecture.readout in ("last", "final")
    has_step_axis = prediction.ndim > 1 or (prediction.ndim == 1 and predicts_one_number_per_step(trace))
    if has_step_axis and len(prediction) in (len(trace.kept_steps), trace.steps) and not reads_one_step:
        if trace.model.layers[-1].directions[0].is_backward:  # Keras returns these rows reversed, and ONNX does not
            return None
        prediction = prediction[step if len(prediction) == trace.steps else np.flatnonzero(trace.kept_steps)[step]]
    elif step != trace.steps - 1:
        return None
    if prediction.squeeze().ndim > 1:
        return None
    vector, h = prediction.ravel(), trace[trace.cell.output][step].ravel()
    return None if vector.shape == h.shape and np.allclose(vector, h, atol=_TOLERANCE) else vector


def predicts_one_number_per_step(trace: Trace) -> bool:
    """Return whether the layers after the cells apply to each step and end in a width of 1, which may be squeezed."""
    architecture = trace.model.architecture
    if architecture is None or architecture.readout != "sequence":
        return False
    widths = [layer.width for layer in architecture.after if layer.width]
    return widths[-1:] == [1] and not any(layer.mixes_steps for layer in architecture.after)


def convert_to_probabilities(vector: Array) -> Array | None:
    """Return `vector` for probabilities, exp(`vector`) for log-probabilities, and None otherwise (e.g. logits)."""
    import numpy as np

    probabilities: Array = np.exp(vector) if vector.max() <= 0 else vector
    is_distribution = (
        vector.dtype.kind == "f" and probabilities.min() >= 0 and abs(probabilities.sum() - 1) < _TOLERANCE
    )
    return probabilities if is_distribution and len(vector) > 1 else None


def describe_prediction(context: RenderContext, trace: Trace, step: int = -1, entry_count: int = 3) -> Spans:
    """Return a phrase such as "prediction 0.42" or "likeliest classes: 2 (81%), 0 (12%)", or () if there is none."""
    key, entries = list_prediction_entries(context, trace, step, entry_count)
    texts = [f"{name} ({value})" if name else value for name, value, _ in entries]
    return context.format_message(key, context.theme.ink, values=", ".join(texts)) if texts else ()


def list_prediction_entries(
    context: RenderContext, trace: Trace, step: int = -1, entry_count: int = 3
) -> tuple[str, list[PredictionEntry]]:
    """Return the message key and the entries of the prediction at `step`.

    The entries are its values or its largest components, and are empty if there is no prediction.
    """
    if (vector := select_prediction(trace, step)) is None:
        return "", []
    from lstm_diagrams.diagram.token_row import format_token

    tokens = {index: token for token, index in (trace.model.vocabulary or {}).items()}
    has_tokens, probabilities = len(tokens) == len(vector), convert_to_probabilities(vector)
    texts = [str(value) if isinstance(value, int) else format_value(value, small=True) for value in vector.tolist()]
    if probabilities is None and not has_tokens and len(vector) <= _MAX_LISTED_VALUES:
        return "prediction_values", [PredictionEntry("", text) for text in texts]
    if probabilities is None:
        key = "prediction_token_scores" if has_tokens else "prediction_scores"
    else:
        key = "prediction_tokens" if has_tokens else "prediction_classes"
        texts = list(map(_format_probability, probabilities.tolist()))
    return key, [
        PredictionEntry(
            format_token(context, tokens.get(index, "?")) if has_tokens else str(index),
            texts[index],
            None if probabilities is None else float(probabilities[index]),
        )
        for index in (-vector.astype(float)).argsort(kind="stable")[:entry_count].tolist()
    ]


def _format_probability(probability: float) -> str:
    return "<1%" if probability < 0.005 else ">99%" if probability >= 0.995 else f"{probability:.0%}"
