"""Make copies of a model's arguments in which the values of one sample differ, but not its length or padding."""

import copy
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.importers.framework_types import is_instance
from lstm_diagrams.importers.pytorch.live_tensors import copy_to_numpy

type _Index = tuple[int | slice | NDArray[np.intp], ...]

_MAX_DEPTH = 3


class BatchCandidate(NamedTuple):
    """An array or a list among the arguments, one of whose leading axes may be the batch axis."""

    shape: tuple[int, ...]
    perturb: Callable[[_Index], Any]  # returns all arguments, with the values at an index changed
    is_vector: bool = False  # often lengths or labels, so it is tried last


def list_batch_candidates(
    value: Any, rebuild: Callable[[Any], Any] = lambda value: value, depth: int = 0
) -> Iterator[BatchCandidate]:
    """Yield the candidates inside `value`. `rebuild` returns all arguments with a replacement for `value`."""
    if _is_array(value):
        snapshot = value.copy() if isinstance(value, np.ndarray) else value.detach().clone()  # forward may mutate it
        if value.ndim > 0:
            shape, is_vector = tuple(value.shape), value.ndim == 1
            yield BatchCandidate(shape, lambda index: rebuild(_perturb_array(snapshot, index)), is_vector)
            # For a sample that consists only of the padding value, or a model that ignores small changes.
            yield BatchCandidate(shape, lambda index: rebuild(_perturb_array(snapshot, index, False)), is_vector)
    elif is_instance(value, "torch.nn.utils.rnn", "PackedSequence"):
        from torch.nn.utils.rnn import pack_sequence, unpack_sequence

        def repack_sequences(sequences: Any) -> Any:
            return rebuild(pack_sequence(sequences, enforce_sorted=value.sorted_indices is None))

        yield next(list_batch_candidates(unpack_sequence(value), repack_sequences, 2))
    elif depth <= _MAX_DEPTH and not callable(value):
        if depth > 1 and isinstance(value, list | tuple) and all(map(_is_sequence, value)):
            yield BatchCandidate((len(value),), lambda index: rebuild(_perturb_elements(value, index[0])))
        for key, child in _list_items(value):

            def rebuild_child(replacement: Any, key: Any = key) -> Any:
                return rebuild(_replace_item(value, key, replacement))

            yield from list_batch_candidates(child, rebuild_child, depth + 1)


def _is_array(value: Any) -> bool:
    return (isinstance(value, np.ndarray) and value.dtype.kind in "fiu") or is_instance(value, "torch", "Tensor")


def _is_sequence(value: Any) -> bool:
    return isinstance(value, str | list) or (_is_array(value) and value.ndim > 0)


def _list_items(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return list(value.items())
    return list(enumerate(value) if isinstance(value, list | tuple) else getattr(value, "__dict__", {}).items())


def _replace_item(container: Any, key: Any, replacement: Any) -> Any:
    if isinstance(container, list | tuple):
        items = [*container[:key], replacement, *container[key + 1 :]]
        return getattr(container, "_make", type(container))(items)
    result = copy.copy(container)
    (result if isinstance(container, Mapping) else vars(result))[key] = replacement
    return result


def _perturb_elements(sequences: Any, indices: Any) -> Any:
    return reduce(_perturb_element, np.atleast_1d(indices).tolist(), sequences)


def _perturb_element(sequences: Any, index: Any) -> Any:
    element = sequences[index]
    if _is_array(element):
        return _replace_item(sequences, index, _perturb_array(element, (slice(None),)))
    reversed_element = (
        " ".join(element.split(" ")[::-1]) if isinstance(element, str) and " " in element else element[::-1]
    )
    alternatives = (other for other in (reversed_element, *sequences) if repr(other) != repr(element))
    replacement = next(alternatives, element)
    return _replace_item(sequences, index, replacement)


def _perturb_array(value: Any, index: _Index, preserve_padding: bool = True) -> Any:
    array = value.copy() if isinstance(value, np.ndarray) else copy_to_numpy(value)
    distinct, counts = np.unique(array, return_counts=True)
    # The model may derive lengths from the padding value, which is 0 or else the most frequent one.
    padding_values = [0, distinct[counts.argmax()]] if counts.max(initial=0) > 1 else [0]
    array[index] = _perturb_values(array[index], distinct, padding_values if preserve_padding else [])
    return array if isinstance(value, np.ndarray) else value.new_tensor(array)


def _perturb_values(values: NDArray[Any], distinct: NDArray[Any], preserved: list[Any]) -> NDArray[Any]:
    """Return `values` with noise added to floats and each integer replaced by its successor in `distinct`.

    Entries in `preserved` are unchanged. Integers come from `distinct` so that token ids remain valid.
    """
    if values.dtype.kind == "f":
        changed = (values if preserved else -values) + np.random.default_rng(0).uniform(
            0.2, 0.6, values.shape
        ) * np.where(values == 0, 1, values)
    elif len(ids := np.setdiff1d(distinct, preserved)):
        changed = ids[np.searchsorted(ids, values, side="right") % len(ids)]
    else:
        return values
    return np.where(np.isin(values, preserved), values, changed)
