"""Run an ONNX graph with onnxruntime, and return the tensors of each recurrent call."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.importers.onnx.call_sites import CallSite
from lstm_diagrams.importers.onnx.graph import OnnxGraph
from lstm_diagrams.importers.onnx.instrumentation import instrument_model, parse_log
from lstm_diagrams.importers.onnx.tensors import OnnxArray, read_external_data
from lstm_diagrams.importers.sample_output import find_first_array

_PYTHON_VERSION = sys.version_info[:2]
_MAX_CAUSE_WORDS = 50
_MAX_MODEL_BYTES = 2**31 - 1  # of a protobuf message


class OnnxCall(NamedTuple):
    """One execution of a CallSite, in time-major layout."""

    site: CallSite
    x: OnnxArray  # steps × batch × features
    h: OnnxArray  # steps × directions × batch × units
    initial: Mapping[str, OnnxArray]  # directions × batch × units; a state that the graph omits is absent
    final: Mapping[str, OnnxArray]
    lengths: OnnxArray  # steps of each sequence of the batch


class InstrumentedSession:
    """An instrumented model, loaded in onnxruntime."""

    def __init__(self, graph: OnnxGraph, sites: Sequence[CallSite]) -> None:
        self._uses, onnxruntime = sites, _import_onnxruntime()
        model = instrument_model(graph, sites)
        _embed_external_data(model, graph)
        self._log_name = model.graph.output[-1].name
        self._output_names = [output.name for output in model.graph.output[:-1]]
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # errors are raised as well as logged
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.load_model_format", "ONNX")
        try:
            # Other providers may load libraries or compiled code that a model names.
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"], read_config_from_model=False
            )
        except Exception as error:  # onnxruntime's exceptions have no common base class
            raise Error(f"onnxruntime cannot load the graph ({_format_cause(error)}). {format_layer_hint()}") from None

    def run(self, feeds: Mapping[str, OnnxArray]) -> list[OnnxCall]:
        """Run the graph on `feeds`, and return the recurrent calls in the order of execution."""
        (log,) = self._run_session([self._log_name], feeds)
        return [_create_call(site, tensors) for site, tensors in parse_log(log, self._uses)]

    def compute_output(self, feeds: Mapping[str, OnnxArray]) -> OnnxArray | None:
        """Run the graph on `feeds`, and return its first numeric output."""
        output: OnnxArray | None = find_first_array(self._run_session(self._output_names, feeds))
        return output

    def _run_session(self, output_names: Sequence[str], feeds: Mapping[str, OnnxArray]) -> Any:
        try:
            return self._session.run(output_names, dict(feeds))
        except Exception as error:
            shapes = ", ".join(f"'{name}' {array.shape}" for name, array in feeds.items())
            raise Error(
                f"onnxruntime cannot run the graph on {shapes} ({_format_cause(error)}). "
                f"Check the input's shape and values. {format_layer_hint()}"
            ) from None


def format_layer_hint() -> str:
    """Return the error hint for providing the layer's input directly, which bypasses onnxruntime."""
    option = format_option("input_at", "layer")
    return f"To run the recurrent layer alone, load the file with {option} and give the layer's own input."


def _import_onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # by default it uploads usage events
    try:
        return import_module("onnxruntime")
    except ImportError:
        hint = "Install it: pip install onnxruntime."
        if _PYTHON_VERSION >= (3, 15):
            hint = (
                f"It has no build for Python 3.{_PYTHON_VERSION[1]} yet: install lstm-diagrams in a Python 3.14 "
                'environment, with pip install ".[onnx]" in its checkout.'
            )
        raise Error(f"running the whole graph needs onnxruntime. {hint} {format_layer_hint()}") from None


def _format_cause(error: Exception) -> str:
    """Return the end of the message of `error`, because onnxruntime often prefixes a C++ signature."""
    words = str(error).split(" : ", 3)[-1].rstrip(". \n").split()
    return " ".join(words if len(words) <= _MAX_CAUSE_WORDS else ["…", *words[-_MAX_CAUSE_WORDS:]])


def _embed_external_data(model: Any, graph: OnnxGraph) -> None:
    """Inline the external tensor data of `model`, so that onnxruntime opens no file."""
    byte_count = model.ByteSize()
    for tensor in _find_tensors(model):
        if tensor.data_location == tensor.EXTERNAL:
            data = read_external_data(tensor, graph.path, _MAX_MODEL_BYTES - byte_count)
            byte_count += len(data)
            tensor.raw_data, tensor.data_location = data, tensor.DEFAULT
            tensor.ClearField("external_data")


def _find_tensors(message: Any) -> Iterator[Any]:
    if message.DESCRIPTOR.name == "TensorProto":
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in value if field.is_repeated else [value]:
                yield from _find_tensors(child)


def _create_call(site: CallSite, tensors: Mapping[str, OnnxArray]) -> OnnxCall:
    if site.is_step:
        x, h = tensors["x"].reshape(1, -1, site.input_size), tensors["h"].reshape(1, 1, -1, site.hidden_size)
    else:
        x, h = tensors["x"], tensors["all"]
    # The first state of a decomposed cell may be one row for the whole batch.
    initial, final = (
        {name: np.broadcast_to(tensors[prefix + name], h.shape[1:]) for name in "hc" if prefix + name in tensors}
        for prefix in ("initial_", "")
    )
    return OnnxCall(site, x, h, initial, final, tensors.get("lengths", np.full(x.shape[1], len(x))).astype(int))
