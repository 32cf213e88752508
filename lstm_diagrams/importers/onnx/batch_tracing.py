"""Turn the recurrent calls of one run into the traces of all samples."""

from functools import partial

import numpy as np

from lstm_diagrams.importers.batch_capture import attach_predictions, decode_row_order
from lstm_diagrams.importers.onnx.tensors import OnnxArray
from lstm_diagrams.importers.onnx.tracing import StackExecution, check_outputs, find_sample_row, select_row
from lstm_diagrams.importers.recorded_calls import create_sample
from lstm_diagrams.runtime.batch_trace import BatchTrace
from lstm_diagrams.runtime.model import Model


def trace_samples(model: Model, execution: StackExecution) -> BatchTrace:
    """Trace `model` on every sample of `execution`, and check h against onnxruntime's output."""
    rows = _find_row_order(execution)
    selected = [select_row(model, execution, row) for row in rows]
    samples = [create_sample(row_model, x, kept) for row_model, x, kept in selected]
    batch = BatchTrace(selected[0][0], samples)
    for outputs, row in zip(batch.iterate_outputs(), rows, strict=True):
        check_outputs(batch.model, outputs, execution, row)
    is_in_order = rows == list(range(len(rows)))
    return attach_predictions(batch, execution.session.compute_output(execution.feeds)) if is_in_order else batch


def _find_row_order(execution: StackExecution) -> list[int]:
    """Return the row of each sample in the layer's batch, which a graph may sort."""
    batch_size = execution.x.shape[1]
    shape = execution.feeds[execution.input_name].shape if execution.input_name else ()

    def find_changed_rows(axis: int, samples: OnnxArray) -> OnnxArray:
        return np.asarray(execution.find_dependents((*[slice(None)] * axis, samples)).any(axis=0))

    for axis, size in enumerate(shape[:2]):
        if size == batch_size and (order := decode_row_order(batch_size, partial(find_changed_rows, axis))):
            return order
    return [find_sample_row(execution, sample)[0] for sample in range(batch_size)]
