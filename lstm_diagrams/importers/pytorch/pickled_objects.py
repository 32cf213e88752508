"""Identify tensors, modules and containers among the stubs of a PyTorch pickle."""

import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from lstm_diagrams.importers.pytorch.contents import (
    QUANTIZED_MESSAGE,
    CheckpointContents,
    LazyTensor,
    ModuleInfo,
    TensorContainer,
    collect_tensors,
    get_activation_name,
    get_batch_first,
    get_max_norm,
    make_unreadable_tensor,
)
from lstm_diagrams.importers.pytorch.storage import CORRUPT_FILE_MESSAGE, TensorStorage, make_tensor_view
from lstm_diagrams.importers.pytorch.unpickler import STORAGE_STUB_NAME, PickleStub, get_global_name

_WRAPPER_FUNCTIONS = ("_rebuild_parameter", "_rebuild_parameter_with_state", "_rebuild_device_tensor_from_cpu_tensor")
_MEMBER_ATTRIBUTES = ("_parameters", "_buffers", "_modules")
_BUILT_IN_CLASS = re.compile(r"(__torch__\.)?torch\.nn\.(modules\.rnn|utils\.parametrize)\.")
# A constant of a scripted class, or the last argument of the operator in a traced one.
_SCRIPTED_BATCH_FIRST = re.compile(
    r"batch_first : Final\[bool\] = (True|False)|torch\.(?:lstm|gru|rnn_tanh|rnn_relu)\(.*, (True|False)\)"
)
_REDUNDANT_ATTRIBUTE = re.compile(r"_flat_weight|_all_weights$|_\w*hooks")  # these duplicate a module's tensors


def list_pickled_contents(
    root: Any, load_storage: Callable[[PickleStub], TensorStorage], read_source: Callable[[str], str]
) -> CheckpointContents:
    """List the tensors under `root`. `read_source` returns the source of a TorchScript class."""

    def classify_value(value: Any) -> LazyTensor | TensorContainer | None:
        if isinstance(value, dict | list | tuple):
            return TensorContainer(_iterate_entries(value))
        if not isinstance(value, PickleStub) or value.name == STORAGE_STUB_NAME:
            return None
        if value.name.startswith(("torch._utils._rebuild", "torch._tensor._rebuild", "torch.tensor._rebuild")):
            return _rebuild_tensor(value, load_storage)
        if value.name.startswith("numpy.") and value.name.endswith(("._reconstruct", "._frombuffer")):
            return make_unreadable_tensor(
                "the weights are pickled NumPy arrays. Save them as tensors, or with numpy.savez."
            )
        state = value.state if isinstance(value.state, dict) else {}
        if "_parameters" in state or (state and value.name.startswith("__torch__.")):
            return TensorContainer(_iterate_attributes(state), _describe_module(value, read_source))
        if value.name == "collections.OrderedDict" and "_metadata" in state:
            return TensorContainer(
                _iterate_entries(value), module_names=(key for key, _ in _iterate_entries(state["_metadata"]))
            )
        return TensorContainer(chain(_iterate_entries(value), [(None, value.state)]))

    return collect_tensors(root, classify_value)


def _iterate_entries(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list | tuple):
        yield from enumerate(value)
    elif isinstance(value, PickleStub):
        yield from value.entries
        if value.name == "collections.OrderedDict" and value.arguments:  # Python 2 passed a list of pairs
            pairs = value.arguments[0] if isinstance(value.arguments[0], list) else []
            yield from ((pair[0], pair[1]) for pair in pairs if isinstance(pair, list | tuple) and len(pair) == 2)
        elif value.name.startswith("torch.jit._pickle."):
            yield from ((None, inner) for inner in value.arguments[:1])
        else:
            yield from enumerate(value.arguments)


def _iterate_attributes(state: dict[Any, Any]) -> Iterator[tuple[Any, Any]]:
    for key, value in state.items():
        if key in _MEMBER_ATTRIBUTES:
            yield from _iterate_entries(value)
        elif isinstance(key, str) and not _REDUNDANT_ATTRIBUTE.match(key):
            yield key, value


def parse_scripted_activation(source: str) -> str | None:
    """Return a simple RNN's activation from TorchScript source: a constant if scripted, a call if traced."""
    constants = dict(re.findall(r'(?m)^ +(mode|nonlinearity) : Final\[str\] = "(\w+)"', source))
    function_names = set(re.findall(r"torch\.(?:rnn_)?(relu|tanh)", source))
    return get_activation_name(constants.get) or (function_names.pop() if len(function_names) == 1 else None)


def _describe_module(value: PickleStub, read_source: Callable[[str], str]) -> ModuleInfo:
    name, state = value.name, value.state
    is_scripted = name.startswith("__torch__.")
    is_subclass = not is_scripted and "mode" in state and "_all_weights" in state  # from nn.LSTM, nn.GRU or nn.RNN

    def get_activation() -> str | None:
        return get_activation_name(state.get) or (parse_scripted_activation(read_source(name)) if is_scripted else None)

    is_standard = True if _BUILT_IN_CLASS.match(name) else None if is_subclass else False
    batch_first = get_batch_first(state.get)
    if is_scripted and is_standard and (match := _SCRIPTED_BATCH_FIRST.search(read_source(name))):
        batch_first = (match[1] or match[2]) == "True"
    return ModuleInfo(name.rpartition(".")[2], is_standard, get_activation, get_max_norm(state.get), batch_first)


def _rebuild_tensor(value: PickleStub, load_storage: Callable[[PickleStub], TensorStorage]) -> LazyTensor:
    function, arguments = value.name.rpartition(".")[2], value.arguments
    for _ in range(4):  # a parameter may wrap a subclass, which wraps the tensor
        if function in _WRAPPER_FUNCTIONS and arguments and isinstance(inner := arguments[0], PickleStub):
            function, arguments = inner.name.rpartition(".")[2], inner.arguments
        elif function.startswith("_rebuild_from_type") and len(arguments) > 2 and isinstance(arguments[2], tuple):
            function, arguments = get_global_name(arguments[0]).rpartition(".")[2], arguments[2]
    if function == "_rebuild_qtensor":
        return make_unreadable_tensor(QUANTIZED_MESSAGE)
    if function not in ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3"):
        return make_unreadable_tensor(f"a weight has the unsupported tensor type {function}. Save dense CPU tensors.")
    if len(arguments) < 4 or get_global_name(arguments[0]) != STORAGE_STUB_NAME:
        return make_unreadable_tensor(CORRUPT_FILE_MESSAGE)
    storage, extra_arguments = load_storage(arguments[0]), arguments[6:]
    if function.endswith("v3") and extra_arguments:
        storage, extra_arguments = (
            storage._replace(dtype=get_global_name(extra_arguments[0]).removeprefix("torch.")),
            extra_arguments[1:],
        )
    if extra_arguments and extra_arguments[0]:
        return make_unreadable_tensor("a weight is a negated or conjugated view. Save it after resolve_neg().")
    return make_tensor_view(storage, *arguments[1:4])
