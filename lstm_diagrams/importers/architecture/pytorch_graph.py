"""Record a call of a PyTorch model as a `LayerGraph`. Importing this module imports PyTorch."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from lstm_diagrams.importers.architecture.layer_graph import (
    COPYING_KINDS,
    LayerGraph,
    LayerOperation,
    OperationKind,
    ReadoutMatch,
)
from lstm_diagrams.importers.architecture.readout_matching import match_outputs
from lstm_diagrams.importers.pytorch.call_recording import ModuleRecording, prepare_call
from lstm_diagrams.importers.pytorch.forward import is_runnable, make_required_arguments
from lstm_diagrams.importers.pytorch.live_tensors import copy_to_numpy
from lstm_diagrams.runtime.layers import Array

_PROBE_STEP_COUNT, _PROBE_BATCH_SIZE = 11, 2
_COPYING_FUNCTIONS = {
    *("view", "view_as", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "contiguous", "clone", "detach"),
    *("transpose", "permute", "swapaxes", "movedim", "t", "to", "float", "double", "long", "cpu", "type_as", "dropout"),
    *("dropout1d", "dropout2d", "getitem", "select", "narrow", "index_select", "gather", "chunk", "split", "unbind"),
    *("cat", "concat", "concatenate", "stack", "hstack", "pack_padded_sequence", "pad_packed_sequence"),
}
_JOINING_FUNCTIONS = ("cat", "concat", "concatenate", "stack", "hstack")
_SHAPE_FUNCTIONS = ("new_zeros", "new_ones", "new_full", "new_empty", "zeros_like", "ones_like", "full_like")
_ACTIVATIONS = {"relu", "tanh", "sigmoid", "softmax", "log_softmax", "gelu", "silu", "elu", "leaky_relu", "softplus"}
_STEPWISE_FUNCTIONS = {"add", "sub", "mul", "div", "neg", "exp", "log", "clamp", "one_hot", "layer_norm", "batch_norm"}
_LAYER_NAMES = {"layer_norm": "LayerNorm", "batch_norm": "BatchNorm", "conv1d": "Conv1d", "getitem": "select"}


def build_pytorch_graph(net: Any, call: tuple[tuple[Any, ...], dict[str, Any]] | None) -> LayerGraph | None:
    """Return the graph of `net` for `call` (args, kwargs), or else for a random input that forward accepts."""
    if not is_runnable(net) or not any(isinstance(module, nn.RNNBase | nn.RNNCellBase) for module in net.modules()):
        return None
    for args, kwargs in [call] if call else _iterate_probe_calls(net):
        with suppress(Exception):  # forward is the user's code
            return _record_graph(net, args, kwargs)[0]
    return None


def record_pytorch_values(
    net: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[LayerGraph, Callable[[int], Array]] | None:
    """Record a call of `net`. Return its graph, and a function that reads the result of an operation."""
    with suppress(Exception):  # forward is the user's code
        graph, recorder = _record_graph(net, args, kwargs)
        return graph, recorder.read_values
    return None


def _iterate_probe_calls(net: Any) -> Iterator[tuple[tuple[Any, ...], dict[str, Any]]]:
    """Yield arguments for forward: token ids if `net` has an embedding, then features of each layer's input width."""
    modules, rng = list(net.modules()), np.random.default_rng(0)
    batch_axis = int(any(getattr(module, "batch_first", True) is False for module in modules))
    shape = (_PROBE_STEP_COUNT, _PROBE_BATCH_SIZE) if batch_axis else (_PROBE_BATCH_SIZE, _PROBE_STEP_COUNT)
    token_counts = [module.num_embeddings for module in modules if isinstance(module, nn.Embedding)]
    batches: list[Any] = [rng.integers(min(token_counts), size=shape)] if token_counts else []
    attributes = ("input_size", "in_features", "in_channels")
    widths = dict.fromkeys(getattr(module, name, None) for module in modules for name in attributes)
    batches += [rng.normal(size=(*shape, width)) for width in widths if isinstance(width, int)]
    parameters = inspect.signature(net.forward).parameters.values()
    required_count = sum(parameter.default is parameter.empty for parameter in parameters)
    for batch in batches:
        keywords = make_required_arguments(net, batch, batch_axis)
        yield (batch,) * max(1, required_count - len(keywords)), keywords


def _record_graph(net: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[LayerGraph, _FunctionRecorder]:
    with prepare_call(net, args, kwargs) as ((args, kwargs), module_recorder):
        recorder = _FunctionRecorder(_list_tensors((args, kwargs)))
        for recording in filter(None, module_recorder.instrumented.values()):
            # `prepare_call` restores the attribute.
            recording.module.forward = partial(recorder.call_recurrent, recording, recording.module.forward)
        with recorder:
            result = net(*args, **kwargs)
    return LayerGraph(recorder.operations, recorder.resolve(result), recorder.match_readout), recorder


def _list_tensors(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


class _FunctionRecorder(TorchFunctionMode):  # type: ignore[misc]
    """Records the functions whose arguments depend on the elements of `inputs`."""

    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self.operations: list[LayerOperation] = []
        self._tensors: dict[int, torch.Tensor] = {}  # by operation; the references keep their ids unique
        self._indices: dict[int, int] = {}  # by tensor id
        self._copies: dict[int, torch.Tensor] = {}  # by operation: values as they were before any in-place function
        self._recordings: dict[int, ModuleRecording] = {}
        self._is_paused = False
        for tensor in inputs:
            self._append_operation(LayerOperation("input"), tensor)

    def resolve(self, value: Any) -> tuple[int, ...]:
        """Return the operations that produced the tensors in `value`."""
        return tuple(self._indices[id(tensor)] for tensor in _list_tensors(value) if id(tensor) in self._indices)

    def read_values(self, index: int) -> Array:
        """Return the result of the operation `index`, which is empty for the call of a recurrent module."""
        tensor = self._copies.get(index, self._tensors.get(index))
        return np.empty(0) if tensor is None else copy_to_numpy(tensor)

    def _append_operation(self, operation: LayerOperation, tensor: torch.Tensor) -> None:
        index = len(self.operations)
        self._indices[id(tensor)], self._tensors[index] = index, tensor
        if operation.kind in COPYING_KINDS:
            self._copies[index] = tensor.detach().clone()
        self.operations.append(operation)

    def call_recurrent(self, recording: ModuleRecording, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call a recurrent module, and record it as one operation."""
        self._is_paused = True
        result = forward(*args, **kwargs)
        call, name = len(self.operations), type(recording.module).__name__
        self.operations.append(
            LayerOperation("recurrent", self.resolve((args, kwargs)), name, layer_name=recording.name)
        )
        self._recordings[call] = recording
        for index, tensor in enumerate(tensor for tensor in _list_tensors(result) if tensor.is_floating_point()):
            self._append_operation(LayerOperation("state" if index else "output", (call,)), tensor)
        self._is_paused = False
        return result

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result, name = func(*args, **kwargs), getattr(func, "__name__", "").strip("_")
        if self._is_paused or name in _SHAPE_FUNCTIONS:
            return result
        if name == "get":  # a property, such as `data` or `T`
            name = "view"
        is_copy = name in _COPYING_FUNCTIONS
        # The other arguments of a copy are indices, lengths or shapes.
        inputs = self.resolve(args[:1] if is_copy and args else (args, kwargs))
        for tensor in _list_tensors(args[0] if name == "setitem" else result) if inputs else ():
            if tensor.dim() > 1 or not name.endswith("_sequence"):  # the others are batch sizes and lengths
                operation = _classify_call(name, args, kwargs, self._tensors[inputs[0]], tensor)
                self._append_operation(operation._replace(inputs=inputs), tensor)
        return result

    def match_readout(self, calls: Sequence[int], index: int) -> ReadoutMatch | None:
        """Compare the values of the operation `index` with the module's output, over all of its calls."""
        recording = self._recordings[calls[0]]
        if recording.failure or len({call.output.shape[1:] for call in recording.calls}) > 1:
            return None
        output = np.concatenate([call.output for call in recording.calls])
        directions = np.split(output, len(recording.layers[-1].directions), axis=-1)
        return match_outputs(np.stack(directions, axis=1), copy_to_numpy(self._copies[index]))


def _classify_call(
    name: str, args: Sequence[Any], kwargs: Mapping[str, Any], source: torch.Tensor, result: torch.Tensor
) -> LayerOperation:
    kind: OperationKind = "mixing"
    if name in ("linear", "embedding"):
        return LayerOperation("dense" if name == "linear" else "embedding", (), name.title(), width=result.shape[-1])
    if name in _ACTIVATIONS:
        axis = kwargs.get("dim", args[1] if args[1:] else -1) if "softmax" in name else -1
        if axis in (-1, source.dim() - 1):
            return LayerOperation("activation", activation=name)
    elif name.endswith("_sequence"):
        kind = "identity"
    elif name in _COPYING_FUNCTIONS:
        kind = "select"
        if result.numel() == source.numel() and name not in _JOINING_FUNCTIONS:
            kind = "identity" if result.shape[-1:] == source.shape[-1:] else "reshape"
    elif name in _STEPWISE_FUNCTIONS:
        kind = "stepwise"
    return LayerOperation(kind, name=_LAYER_NAMES.get(name, name))
