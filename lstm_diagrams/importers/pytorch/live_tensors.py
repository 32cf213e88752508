"""Read the tensors of a live PyTorch model, and run it without changing it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.pytorch.contents import (
    QUANTIZED_MESSAGE,
    LazyTensor,
    get_max_norm,
)


def copy_to_numpy(tensor: Any) -> NDArray[Any]:
    """Copy `tensor` from any device to a NumPy array, widening half precision to float32."""
    if tensor.is_quantized:
        raise Error(QUANTIZED_MESSAGE)
    if tensor.is_meta:
        raise Error("the tensors are on the meta device and have no data. Load the weights first.")
    widened = tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor
    return np.array(widened.detach().to_dense().numpy(force=True))


@contextmanager
def enter_evaluation_mode(net: Any) -> Iterator[None]:
    """Put a model in eval mode without gradients, then restore its attributes, buffers and random state."""
    import torch

    modules = list(net.modules())
    if any(map(torch.nn.parameter.is_lazy, net.parameters())):
        raise Error(f"{type(net).__name__}: a lazy layer has no weights yet. Run the model once first.")
    containers = [vars(module) for module in modules]
    containers += [
        value for attributes in containers for value in attributes.values() if isinstance(value, dict | list)
    ]
    container_copies = [(container, container.copy()) for container in containers]
    training_flags = [(module, module.training) for module in modules]
    tensors = [
        *net.buffers(),
        *(value for module in modules for value in vars(module).values() if torch.is_tensor(value)),
    ]
    tensors += [module.weight for module in modules if get_max_norm(vars(module).get)]  # a lookup modifies the rows
    tensor_copies = [(tensor, tensor.detach().clone()) for tensor in tensors if tensor.layout == torch.strided]
    unscaled_modules = [module for module in modules if vars(module).get("layers_are_rescaled") is False]
    devices = {weight.device.index for weight in net.parameters() if weight.is_cuda}
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=devices):
            net.eval()
            yield
    finally:
        for module in unscaled_modules:
            _undo_rwkv_rescaling(module)
        for container, copy in container_copies:
            container.clear()
            (container.update if isinstance(container, dict) else container.extend)(copy)
        for module, training in training_flags:
            module.training = training  # TorchScript stores this flag outside __dict__
        for tensor, value in tensor_copies:
            if not tensor.is_meta and not torch.equal(tensor, value):
                tensor.data = tensor.data.copy_(value) if tensor.shape == value.shape else value


def _undo_rwkv_rescaling(module: Any) -> None:
    """Restore the weights that transformers' RwkvModel divides in place on its first call in eval mode."""
    if module.layers_are_rescaled:
        module.training = True
        module._rescale_layers()


def wrap_live_tensor(tensor: Any) -> LazyTensor:
    """Return a lazy tensor that copies `tensor` when it is read."""
    has_data_pointer = str(tensor.layout) == "torch.strided" and not tensor.is_meta
    identity = (tensor.data_ptr(), tensor.shape, tensor.stride()) if has_data_pointer else None
    return LazyTensor(tuple(tensor.shape), partial(copy_to_numpy, tensor), identity)
