"""Record the ATen operations of a run on a `Tape`. Importing this module imports PyTorch."""

import math
import os
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from functools import cache
from traceback import walk_stack
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from lstm_diagrams.importers.pytorch.tracer.tape import ZERO_ID, Operand, Tape, TapeEntry
from lstm_diagrams.importers.sample_output import find_first_array

# These copy elements of their first argument, so running them on ids gives the ids of the result.
_REARRANGEMENTS = {"clone", "cat", "stack", "repeat", "flip", "roll", "index", "index_select", "gather"}
# These write elements of the named argument into their first.
_ASSIGNMENTS = {"copy": "src", "index_put": "values", "index_copy": "source"}
_LIBRARY_DIRECTORIES = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(__file__) + os.sep)


@cache
def _has_decomposition(function: Any) -> bool:
    """Return whether `function` is a composite such as `linear`, which reaches the recorder in inference mode."""
    return bool(function._can_decompose())


def _bind_arguments(function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    parameters = function._schema.arguments
    defaults = {parameter.name: parameter.default_value for parameter in parameters if not parameter.is_out}
    return defaults | dict(zip(defaults, args, strict=False)) | {key: kwargs[key] for key in defaults if key in kwargs}


def _list_tensors(value: Any) -> list[torch.Tensor]:
    parts = value if isinstance(value, list | tuple) else [value]
    return [part for part in parts if isinstance(part, torch.Tensor) and part.layout == torch.strided]


def _is_view(tensor: torch.Tensor, base: torch.Tensor) -> bool:
    return tensor.dtype == base.dtype and tensor.untyped_storage() is base.untyped_storage()


def _get_storage_size(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage().nbytes() // tensor.element_size())


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    """Tracks the ids that each storage holds, so views and in-place operations need no rules of their own."""

    def __init__(self, model_tensors: Iterable[tuple[str, torch.Tensor]], inputs: list[torch.Tensor]) -> None:
        super().__init__()
        self._entries: list[TapeEntry] = []
        self._next_id = ZERO_ID
        # By storage and dtype: the entry whose result fills the storage, or else a tensor of ids.
        self._contents: Any = WeakIdKeyDictionary()
        self._names: Any = WeakIdKeyDictionary()
        self._constants: dict[object, TapeEntry] = {}
        self._call_sites: dict[object, tuple[int, str]] = {}
        self._has_inputs = bool(inputs)
        self._append_entry(TapeEntry("tensor", torch.zeros(1), is_constant=True))
        for name, tensor in model_tensors:
            if _list_tensors(tensor):
                self._names.setdefault(tensor.untyped_storage(), name)
        for tensor in inputs:
            self._write_entry(tensor, self._append_entry(TapeEntry("input", tensor.clone(), False, input_distance=0)))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports the compiler, which takes seconds; capture already disables it

    def build_tape(self, result: Any) -> Tape:
        """Return the tape of the run that returned `result`."""
        results = [self._read_operand(tensor) for tensor in _list_tensors(tree_leaves(result))]
        return Tape(self._entries, results, *map(self._read_operand, _list_tensors([find_first_array(result)])))

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _has_decomposition(func):
            with self:
                return func.decompose(*args, **kwargs)
        name, is_mutable = func.overloadpacket.__name__.removesuffix("_"), func._schema.is_mutable
        arguments = _bind_arguments(func, args, kwargs)
        tensors = {
            f"{key}{index or ''}": tensor
            for key, value in arguments.items()
            for index, tensor in enumerate(_list_tensors(value))
        }
        if name.endswith("_like") or name.startswith("new_") or (name in ("zero", "fill") and len(tensors) == 1):
            tensors = {}  # only the shape is read
        for tensor in tensors.values():
            self._get_content(tensor)  # before the operation overwrites it
        result = func(*args, **kwargs)
        results = _list_tensors(result)
        if not results or torch.Tag.inplace_view in func.tags:
            return result
        if not is_mutable and any(_is_view(results[0], tensor) for tensor in tensors.values()):
            return result
        if is_mutable and name in _ASSIGNMENTS and not arguments.get("accumulate"):
            ids = {_ASSIGNMENTS[name]: self._read_ids(arguments[_ASSIGNMENTS[name]]), "self": self._view_ids(args[0])}
            func(*(tree_map_only(torch.Tensor, torch.Tensor.cpu, arguments) | ids).values())
        elif (moved_ids := self._rearrange_ids(func, name, args, results[0])) is not None:
            self._view_ids(results[0], is_new=not is_mutable).copy_(moved_ids)
        else:
            self._record_operation(func, name, arguments, tensors, results)
        return result

    def _rearrange_ids(self, func: Any, name: str, args: tuple[Any, ...], result: torch.Tensor) -> torch.Tensor | None:
        """Return the ids of `result` if the operation only copies elements that depend on the input."""
        is_cast = name == "_to_copy" and (result.is_floating_point() or result.dtype == args[0].dtype)
        is_zero_padding = name == "constant_pad_nd" and not any(args[2:])
        if not (name in _REARRANGEMENTS or is_cast or is_zero_padding):
            return None
        if all(self._read_operand(tensor).is_constant for tensor in _list_tensors(args[0])):
            return None
        ids = tree_map_only(torch.Tensor, self._read_ids, args[0])
        function = func.overloadpacket
        return ids if is_cast else function(ids, *tree_map_only(torch.Tensor, torch.Tensor.cpu, args[1:]))

    def _record_operation(
        self, func: Any, name: str, arguments: dict[str, Any], tensors: dict[str, torch.Tensor], results: list[Any]
    ) -> None:
        operands = {key: self._read_operand(tensor) for key, tensor in tensors.items()}
        settings = {key: value for key, value in arguments.items() if not _list_tensors(value)}
        producers = [producer for operand in operands.values() for producer in operand.producers]
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        is_constant = not is_random and all(producer.is_constant for producer in producers)
        call_site, location = self._find_call_site()
        for index, result in enumerate(results):
            # A constant that each step computes again, such as a normalised weight, is stored once.
            key = None
            if is_constant:
                key = (name, index, result.shape, result.dtype, repr(settings), *(o.key for o in operands.values()))
            if (entry := self._constants.get(key)) is None:
                values = result.detach().clone(memory_format=torch.contiguous_format)
                entry = TapeEntry(name, values, is_constant, operands, settings, index, call_site, location)
                entry.has_parameters = any(producer.has_parameters for producer in producers)
                entry.input_distance = 1 + min((producer.input_distance for producer in producers), default=math.inf)
                if is_constant:
                    entry.parameter_names = frozenset().union(*(producer.parameter_names for producer in producers))
                    self._constants[key] = entry
                self._append_entry(entry)
            self._write_entry(result, entry)

    def _find_call_site(self) -> tuple[int, str]:
        """Return a number that identifies the user's call stack, and the file and line of its innermost call."""
        frames = [
            frame for frame, _ in walk_stack(None) if not frame.f_code.co_filename.startswith(_LIBRARY_DIRECTORIES)
        ]
        key = tuple((id(frame.f_code), frame.f_lasti) for frame in frames)
        if key not in self._call_sites:
            self._call_sites[key] = len(self._call_sites), f"{frames[0].f_code.co_filename}, line {frames[0].f_lineno}"
        return self._call_sites[key]

    def _append_entry(self, entry: TapeEntry) -> TapeEntry:
        entry.first_id = self._next_id
        self._next_id += max(entry.values.numel(), 1)
        self._entries.append(entry)
        return entry

    def _get_content(self, tensor: torch.Tensor) -> TapeEntry | torch.Tensor:
        """Return the recorded content of the storage of `tensor`. A storage without a record gets a new tape entry."""
        storage = tensor.untyped_storage()
        contents: dict[torch.dtype, TapeEntry | torch.Tensor] = self._contents.setdefault(storage, {})
        if tensor.dtype not in contents:
            values = tensor.detach().as_strided((_get_storage_size(tensor),), (1,), 0).clone()
            is_parameter = storage in self._names or tensor.requires_grad or isinstance(tensor, torch.nn.Parameter)
            # A callable without tensor arguments finds its input elsewhere, as in lambda: net(batch).
            is_input = not (is_parameter or self._has_inputs or tensor.numel() == 1)
            entry = TapeEntry("input" if is_input else "tensor", values, not is_input, has_parameters=is_parameter)
            if is_input:
                entry.input_distance = 0
                entry.values = values.view(tensor.shape) if len(values) == tensor.numel() else values
            elif is_parameter:
                entry.parameter_names = frozenset([self._names.get(storage, "")])
            contents[tensor.dtype] = self._append_entry(entry)
        return contents[tensor.dtype]

    def _write_entry(self, tensor: torch.Tensor, entry: TapeEntry) -> None:
        fills_storage = tensor.numel() == _get_storage_size(tensor)
        if fills_storage and tensor.is_contiguous():
            self._contents.setdefault(tensor.untyped_storage(), {})[tensor.dtype] = entry
        else:
            ids = torch.arange(entry.first_id, entry.first_id + tensor.numel(), device="cpu")
            self._view_ids(tensor, is_new=fills_storage).copy_(ids.view(tensor.shape))

    def _view_ids(self, tensor: torch.Tensor, is_new: bool = False) -> torch.Tensor:
        """Return a writable view of the ids of `tensor`. With `is_new`, the storage's previous ids are discarded."""
        size = _get_storage_size(tensor)
        content = torch.zeros(size, dtype=torch.int64, device="cpu") if is_new else self._get_content(tensor)
        if isinstance(content, TapeEntry):
            content = torch.arange(content.first_id, content.first_id + size, device="cpu")
        self._contents.setdefault(tensor.untyped_storage(), {})[tensor.dtype] = content
        return content.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def _read_ids(self, tensor: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self._read_operand(tensor).get_all_ids().copy())

    def _read_operand(self, tensor: torch.Tensor) -> Operand:
        content, shape = self._get_content(tensor), tuple(tensor.shape)
        if isinstance(content, TapeEntry):
            return Operand(shape, (content,), content.first_id + int(tensor.storage_offset()), tensor.stride())
        ids = self._view_ids(tensor).numpy().copy()
        producers, remaining_ids = [], np.sort(ids, axis=None)
        while len(remaining_ids):
            entry = self._entries[bisect_right(self._entries, remaining_ids[0], key=lambda entry: entry.first_id) - 1]
            producers.append(entry)
            remaining_ids = remaining_ids[np.searchsorted(remaining_ids, entry.first_id + entry.values.numel()) :]
        return Operand(shape, tuple(producers), explicit_ids=ids)
