"""Run a user's model, and trace the recurrent layers inside it."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np

from lstm_diagrams.common.errors import Error
from lstm_diagrams.common.option_validation import validate_options
from lstm_diagrams.importers.batch_capture import capture_batches
from lstm_diagrams.importers.format_detection import detect_format
from lstm_diagrams.importers.framework_types import is_keras
from lstm_diagrams.importers.model_arguments import has_variadic_keywords, is_model_argument, pop_non_model_keyword
from lstm_diagrams.importers.sample_output import find_first_array
from lstm_diagrams.runtime.batch_trace import BatchTrace
from lstm_diagrams.runtime.trace import Trace

_TRANSFORMERS_PACKAGE = "pytorch.transformers_models"
_SELECTION_HINTS = {
    "layer": "This trace holds every layer of a stack: choose one afterwards, as in ld.draw(trace, layer=0).",
    "head": 'For a head of a hand-written cell, use rnn=, as in rnn="name#2".',
}


@overload
def capture(net: Any, /, *args: Any, sample: Literal["all"], **kwargs: Any) -> BatchTrace: ...
@overload
def capture(net: Any, /, *args: Any, sample: int | None = None, **kwargs: Any) -> Trace: ...
def capture(
    net: Any, /, *args: Any, sample: int | Literal["all"] | None = None, rnn: str | None = None, **kwargs: Any
) -> Trace | BatchTrace:
    """Call `net(*args, **kwargs)` and trace one sample of the batch. The model is not modified.

    Args:
        net: A PyTorch or Keras model, any callable that runs a PyTorch model, or the path of an ONNX or Keras file.
        *args: The model's positional inputs.
        sample: The index of the sample to trace; by default the first. "all" gives a `BatchTrace`, also of a data
            loader or another iterable of batches.
        rnn: Any part of the name of the recurrent module to trace, if there are several.
        **kwargs: The model's keyword inputs. `tokens=` labels the sample's steps, `columns=` names the input's
            columns, and `output_index=` selects the entry of the prediction that gradients are taken of. Each goes
            to the model instead if that has an input of the same name. So do `layer=` and `head=`, which otherwise
            select one head of one layer of a transformers model.

    Example:
        >>> import torch
        >>> trace = ld.capture(torch.nn.LSTM(3, 8, batch_first=True), torch.randn(4, 10, 3), sample=2)
    """
    tokens, columns, output_index = (
        pop_non_model_keyword(net, kwargs, name) for name in ("tokens", "columns", "output_index")
    )
    columns = list(map(str, columns)) if hasattr(columns, "dtype") else columns  # such as a data frame's
    options = validate_options("trace", {"sample": sample, "rnn": rnn, "columns": columns})
    output_index = validate_options("gradients", {"output_index": output_index}).selection.output_index
    if isinstance(net, str | os.PathLike):
        net = Path(net).expanduser()
        package, function = _detect_runnable_format(net), "capture_file"
    elif callable(net):
        package, function = _detect_framework(net, args, options.model.rnn), "capture"
    else:
        raise Error(f"capture runs a PyTorch or Keras model, not a {type(net).__name__}. Use ld.load(...).run(x).")
    if package != _TRANSFORMERS_PACKAGE:
        _reject_layer_selection(net, kwargs)
    if options.data.sample == "all":
        if output_index is not None:
            raise Error("output_index applies to one sample. Set its index, as in sample=0.", "output_index")
        open_capture = import_module(f"lstm_diagrams.importers.{package}.batch").open_batch_capture
        return capture_batches(net, args, kwargs, open_capture(net, options.model.rnn)).with_tokens(tokens)
    run = getattr(import_module(f"lstm_diagrams.importers.{package}.capture"), function)
    trace: Trace = run(net, args, kwargs, options.data.sample or 0, options.model.rnn, tokens)
    if names := options.data.columns or tuple(map(str, getattr(args[0] if args else None, "columns", ()))):
        _assign_column_names(trace, names, find_first_array((args, kwargs)) if options.data.columns else args[0])
    if output_index is not None:
        trace = trace.select_output(output_index)
    reader = import_module("lstm_diagrams.importers.architecture.reader")
    trace.model = reader.attach_architecture(trace, net, args, kwargs, may_be_handwritten=package == "pytorch")
    trace.differentiate_prediction = None  # the model may be trained further, and the trace must not keep it alive
    return trace


def _assign_column_names(trace: Trace, names: tuple[str, ...], batch: Any) -> None:
    """Set the column names of the model's input `batch`, and of the first layer's input if that equals it."""
    shape, x = tuple(getattr(batch, "shape", ())), trace.layer_input
    if shape and len(names) not in (*shape[-2:], 1):
        raise Error(f"columns has {len(names)} names, but the input has shape {shape}. Name each column.", "columns")
    trace.model_input_names = names
    if shape[-1:] == (len(names),) == x.shape[1:]:
        values = np.asarray(batch.detach().cpu().double() if hasattr(batch, "detach") else batch, x.dtype)
        if all(np.isin(x[:, index], values[..., index]).all() for index in range(len(names))):
            trace.input_names = names


def _detect_framework(net: Any, args: tuple[Any, ...], rnn: str | None) -> str:
    """Return the importer package that implements capture for the callable `net`."""
    if is_keras(net):
        return "keras"
    if "transformers" in sys.modules:
        reader = import_module(f"lstm_diagrams.importers.{_TRANSFORMERS_PACKAGE}.layers")
        if reader.is_requested(reader.list_layers(net, args), rnn):
            return _TRANSFORMERS_PACKAGE
    return "pytorch"


def _reject_layer_selection(net: Any, kwargs: dict[str, Any]) -> None:
    """Reject `layer=` and `head=` unless `net` takes them, by name or in its own **kwargs."""
    for name, hint in _SELECTION_HINTS.items():
        if name in kwargs and not is_model_argument(net, name, kwargs[name]) and not has_variadic_keywords(net):
            raise Error(f"capture takes {name}= only for the recurrent models of transformers. {hint}", name)


def _detect_runnable_format(path: Path) -> str:
    if not path.exists():
        raise Error(f"{path}: there is no such file. Check the path.")
    if (file_format := detect_format(path)) == "pytorch":
        raise Error(
            f"{path}: capture does not run a PyTorch file, because its forward method is arbitrary code. Pass the "
            f"live model, or run the recurrent layer alone with ld.load({str(path)!r}).run(x)."
        )
    if file_format == "flax":
        raise Error(f"{path}: a Flax file contains only weights. Run its cell with ld.load({str(path)!r}).run(x).")
    return file_format
