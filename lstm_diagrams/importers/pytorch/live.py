"""Read a live PyTorch model, or a state dict of tensors or NumPy arrays."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from lstm_diagrams.common.option_specs import ModelOptions
from lstm_diagrams.importers.framework_types import is_instance
from lstm_diagrams.importers.module_selection import ModuleCandidate
from lstm_diagrams.importers.pytorch.contents import (
    QUANTIZED_MESSAGE,
    LazyTensor,
    ModuleInfo,
    TensorContainer,
    collect_tensors,
    get_activation_name,
    get_batch_first,
    get_max_norm,
    make_unreadable_tensor,
)
from lstm_diagrams.importers.pytorch.forward import describe_forward, is_runnable
from lstm_diagrams.importers.pytorch.live_tensors import enter_evaluation_mode, wrap_live_tensor
from lstm_diagrams.importers.pytorch.modules import find_recurrent_modules
from lstm_diagrams.importers.pytorch.pickled_objects import parse_scripted_activation


def find_modules(subject: Any, source: str, options: ModelOptions) -> list[ModuleCandidate]:
    """List the recurrent modules of a model or a state dict."""
    runner = partial(describe_forward, subject) if is_runnable(subject) else None
    return find_recurrent_modules(collect_tensors(subject, _classify_value), source, options, runner)


def _classify_value(value: Any) -> LazyTensor | TensorContainer | None:
    if isinstance(value, np.ndarray):
        return LazyTensor(value.shape, partial(np.array, value), id(value))
    if isinstance(value, Mapping):
        return TensorContainer(value.items(), module_names=getattr(value, "_metadata", ()))
    if isinstance(value, list | tuple):
        return TensorContainer(enumerate(value))
    if is_instance(value, "torch.nn.parameter", "UninitializedTensorMixin"):
        return make_unreadable_tensor("a lazy layer has no weights yet. Run the model once first.")
    if is_instance(value, "torch", "Tensor"):
        return wrap_live_tensor(value)
    if is_instance(value, "torch", "ScriptObject"):
        return make_unreadable_tensor(QUANTIZED_MESSAGE)
    if is_instance(value, "torch.nn", "Module"):
        return TensorContainer(_iterate_members(value), _describe_module(value))
    return None


def _is_packed_weight(value: Any) -> bool:
    """Return whether `value` contains quantized weights, as opposed to a scripted module's handle."""
    return is_instance(value, "torch", "ScriptObject") and not is_instance(value, "torch._C", "ScriptModule")


def _iterate_members(module: Any) -> Iterator[tuple[str, Any]]:
    tensors = dict(module._parameters.items()) | dict(module._buffers.items())
    for hook in module._forward_pre_hooks.values():
        if is_instance(hook, "torch.nn.utils.spectral_norm", "SpectralNorm"):  # only the hook records its `dim`
            tensors = {key: value for key, value in tensors.items() if key.rpartition("_")[0] != hook.name}
            tensors[hook.name] = hook.compute_weight(module, do_power_iteration=False)
    yield from tensors.items()
    yield from ((key, value) for key, value in vars(module).items() if _is_packed_weight(value))
    for key, child in module._modules.items():
        if key == "parametrizations" and not is_instance(module, "torch.jit", "ScriptModule"):
            with enter_evaluation_mode(module):
                effective_weights = [(name, getattr(module, name)) for name in child]
            yield from effective_weights
        else:
            yield key, child


def _describe_module(module: Any) -> ModuleInfo:
    import torch

    def get_attribute(name: str) -> object:
        return getattr(module, name, None)

    if isinstance(module, torch.jit.ScriptModule) and hasattr(module, "_c"):

        def get_activation() -> str | None:
            return get_activation_name(get_attribute) or parse_scripted_activation(getattr(module, "code", ""))

        is_standard = module._c._type().qualified_name().startswith("__torch__.torch.nn.")
        return ModuleInfo(
            module.original_name,
            is_standard,
            get_activation,
            get_max_norm(get_attribute),
            get_batch_first(get_attribute),
        )
    built_in_classes = (
        torch.nn.LSTM,
        torch.nn.GRU,
        torch.nn.RNN,
        torch.nn.LSTMCell,
        torch.nn.GRUCell,
        torch.nn.RNNCell,
    )
    is_standard = any(type(module).forward is built_in_class.forward for built_in_class in built_in_classes)
    return ModuleInfo(
        type(module).__name__,
        is_standard,
        partial(get_activation_name, get_attribute),
        get_max_norm(get_attribute),
        get_batch_first(get_attribute),
    )
