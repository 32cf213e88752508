"""Trace every sample of a transformers model's batch, with one run of the model for each."""

from typing import Any

from lstm_diagrams.common.progress import track_progress
from lstm_diagrams.importers.batch_capture import CaptureBatch
from lstm_diagrams.importers.pytorch.transformers_models.capture import capture
from lstm_diagrams.importers.sample_output import find_first_array
from lstm_diagrams.runtime.batch_trace import BatchTrace


def open_batch_capture(net: Any, rnn: str | None) -> CaptureBatch:
    """Return a function that captures one layer and head of `net` on one batch."""

    def capture_batch(args: tuple[Any, ...], kwargs: dict[str, Any]) -> BatchTrace:
        inputs = {name: value for name, value in kwargs.items() if name not in ("layer", "head")}
        samples = track_progress(range(len(find_first_array((args, inputs)))), "Capturing samples")
        return BatchTrace.from_traces([capture(net, args, dict(kwargs), sample, rnn, None) for sample in samples])

    return capture_batch
