"""Capture every sample of one batch, or of each batch of a data loader."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.common.errors import Error
from lstm_diagrams.common.progress import track_progress
from lstm_diagrams.importers.framework_types import is_instance, is_keras
from lstm_diagrams.importers.sample_output import find_index_by_shape
from lstm_diagrams.runtime.batch_input import concatenate_batches, is_batch_iterable
from lstm_diagrams.runtime.batch_trace import BatchTrace

type CaptureBatch = Callable[[tuple[Any, ...], dict[str, Any]], BatchTrace]  # given the model's arguments

_PADDING_PARAMETER = re.compile(r"(?i)(?:^|_)len(?:s|gths?)?$|mask")


def capture_batches(net: Any, args: tuple[Any, ...], kwargs: dict[str, Any], capture: CaptureBatch) -> BatchTrace:
    """Return the `BatchTrace` of `net` on `args`, or on each batch if `args` is one iterable of batches."""

    def capture_items(items: Iterable[Any]) -> BatchTrace:
        calls = (_bind_item(net, item, kwargs) for item in track_progress(items, "Capturing batches"))
        return concatenate_batches(capture(*call) for call in calls)

    if len(args) == 1 and is_batch_iterable(args[0]):
        loader = args[0]
        return capture_items(loader if isinstance(loader, Iterable) else map(loader.__getitem__, range(len(loader))))
    if not (len(args) == 1 and isinstance(args[0], list) and args[0]):
        return capture(args, kwargs)
    try:  # a list is the model's own input if the model accepts it
        return capture(args, kwargs)
    except Exception as list_error:  # the user's code may reject it in any way
        try:
            return capture_items(args[0])
        except Exception as item_error:
            raise (list_error if isinstance(list_error, Error) else item_error) from None


def _bind_item(net: Any, item: Any, kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return the model's arguments from a data loader's `item`, which may also contain the targets."""
    is_tuple = isinstance(item, tuple | list) and not is_instance(item, "torch.nn.utils.rnn", "PackedSequence")
    if not callable(net) or is_keras(net):
        return (item[0] if is_tuple else item,), kwargs
    signature = inspect.signature(net.forward if is_instance(net, "torch.nn", "Module") else net)
    parameters = [parameter for name, parameter in signature.parameters.items() if name not in kwargs]
    if isinstance(item, Mapping) and parameters and parameters[0].name in item:
        return (), {parameter.name: item[parameter.name] for parameter in parameters if parameter.name in item} | kwargs
    if not is_tuple:
        return (item,), kwargs
    positional = [parameter for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]
    count = max(1, sum(parameter.default is parameter.empty for parameter in positional))
    if len(item) > count and (names := [p.name for p in positional[count:] if _PADDING_PARAMETER.search(p.name)]):
        raise Error(
            f"each batch has {len(item)} parts, and one of them may be the optional argument '{names[0]}'. Pass a "
            f"function that takes all parts, as in ld.capture(lambda x, {names[0]}, y: net(x, {names[0]}), loader, "
            'sample="all").'
        )
    return tuple(item[:count]), kwargs


def attach_predictions(batch: BatchTrace, output: NDArray[Any] | None) -> BatchTrace:
    """Return `batch` with each sample's slice of `output`, if exactly one leading axis can be the batch axis."""
    if output is None:
        return batch
    indices = [find_index_by_shape(output.shape, len(batch.inputs), index) for index in range(len(batch.inputs))]
    if None in indices:
        return batch
    pairs = zip(batch.inputs, indices, strict=True)
    return batch.with_inputs([sample._replace(prediction=np.array(output[index])) for sample, index in pairs])


def decode_row_order(
    batch_size: int, find_changed_rows: Callable[[NDArray[np.intp]], NDArray[np.bool_] | None]
) -> list[int]:
    """Return the row of each sample in a layer's batch, which a model may sort, or [] unless each has exactly one.

    `find_changed_rows` runs the model with the given samples perturbed. It is called once for each bit of an index.
    """
    codes = np.arange(batch_size) + 1  # 0 remains for a row that never changes
    row_codes = np.zeros_like(codes)
    for bit in range(batch_size.bit_length()):
        samples = np.flatnonzero(codes >> bit & 1)
        is_changed = find_changed_rows(samples)
        if is_changed is None or not 0 < is_changed.sum() <= len(samples):
            return []
        row_codes[is_changed] += 1 << bit
    if ((row_codes == codes) | (row_codes == 0)).all():
        return list(range(batch_size))
    return list(map(int, np.argsort(row_codes))) if np.array_equal(np.sort(row_codes), codes) else []
