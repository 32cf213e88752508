"""Run an ONNX file on the user's batches, and trace every sample."""

from pathlib import Path
from typing import Any

from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.batch_capture import CaptureBatch
from lstm_diagrams.importers.onnx.batch_tracing import trace_samples
from lstm_diagrams.importers.onnx.capture import execute_file
from lstm_diagrams.runtime.batch_trace import BatchTrace


def open_batch_capture(path: Path, rnn: str | None) -> CaptureBatch:
    """Return a function that captures the module `rnn` of the file at `path` on one batch."""

    def capture_file(args: tuple[Any, ...], kwargs: dict[str, Any]) -> BatchTrace:
        model, execution = execute_file(path, args, kwargs, rnn)
        try:
            return trace_samples(model, execution)
        except Error as error:
            raise Error(f"{path}: {error}") from None

    return capture_file
