"""Compute the effective value of a weight that is stored in parts: normalised, pruned or with a raw copy."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.pytorch.contents import CheckpointContents, LazyTensor, join_key

COMPUTED_WEIGHT_HINT = "Pass the live model to ld.load, or save it after remove_parametrizations."
_MAX_RESIDUAL_RATIO = 0.1
# The key of a weight's main part: its module's name, then the weight's name in one of the two groups.
_STORED_PART = re.compile(r"(?:(.*?)\.)??(?:parametrizations\.(\w+)\.original\d*|(\w+?)(?:_orig|_raw|_v)+)")
_CHAINED_PARAMETRIZATION = re.compile(r"((?:.*\.)?parametrizations\.\w+)\.1")


def _apply_weight_norm(v: NDArray[Any], g: NDArray[Any]) -> Any:
    sizes = g.shape or (1,) * v.ndim
    if len(sizes) != v.ndim or any(size not in (1, full_size) for size, full_size in zip(sizes, v.shape, strict=True)):
        raise ValueError
    axes = tuple(axis for axis, size in enumerate(sizes) if size == 1)
    return g * v / np.sqrt(np.square(v, dtype=np.float64).sum(axes, keepdims=True))


def _apply_spectral_norm(weight: NDArray[Any], u: NDArray[Any], v: NDArray[Any]) -> Any:
    """Divide by the stored estimate of the largest singular value, as PyTorch does in eval mode."""
    if weight.ndim != 2 or (u.shape, v.shape) not in (((a,), (b,)) for a, b in (weight.shape, weight.shape[::-1])):
        raise ValueError
    matrices = [matrix for matrix in (weight, weight.T) if matrix.shape == (len(u), len(v))]
    if len(matrices) == 2 and not np.isclose(u @ weight @ v, v @ weight @ u, rtol=1e-6):
        # `dim` is not stored. The power iteration leaves u and v consistent with only one orientation of the matrix.
        matrices.sort(key=lambda matrix: _compute_residual(matrix, u, v))
        if _compute_residual(matrices[0], u, v) > _MAX_RESIDUAL_RATIO * _compute_residual(matrices[1], u, v):
            raise Error(f"the file does not record the dim of spectral_norm on a square matrix. {COMPUTED_WEIGHT_HINT}")
    return weight / (u @ matrices[0] @ v)


def _compute_residual(matrix: NDArray[Any], u: NDArray[Any], v: NDArray[Any]) -> float:
    """Return the distance of `u` or `v` from the result of one power iteration step on `matrix`."""
    pairs = ((matrix @ v, u), (matrix.T @ u, v))
    return min(float(np.linalg.norm(product / np.linalg.norm(product) - vector)) for product, vector in pairs)


def _apply_pruning_mask(weight: NDArray[Any], mask: NDArray[Any]) -> Any:
    if mask.shape != weight.shape:
        raise ValueError
    return weight * mask


# The key patterns of each reparametrization, the part with the weight's shape first.
# A plain tensor stored with them is a stale copy.
_REPARAMETRIZATIONS: list[tuple[tuple[str, ...], Callable[..., Any]]] = [
    (("{}_raw",), lambda raw: raw),
    (("{}_orig", "{}_mask"), _apply_pruning_mask),
    (("{}_orig", "{}_u", "{}_v"), _apply_spectral_norm),
    (("{}_v", "{}_g"), _apply_weight_norm),
    (("parametrizations.{}.original1", "parametrizations.{}.original0"), _apply_weight_norm),
    (("parametrizations.{}.original", "parametrizations.{}.0._u", "parametrizations.{}.0._v"), _apply_spectral_norm),
]


def find_effective_weight(
    name: str, module_tensors: Mapping[str, LazyTensor], depth: int = 2
) -> tuple[LazyTensor, set[str]] | None:
    """Return the weight `name` and the keys that it consumes, or None. Reparametrizations nest up to `depth`."""
    for patterns, combine in _REPARAMETRIZATIONS if depth else ():
        keys = [pattern.format(name) for pattern in patterns]
        parts = [part for key in keys if (part := find_effective_weight(key, module_tensors, depth - 1))]
        if len(parts) == len(keys):
            used_keys = {name}.union(*(keys for _, keys in parts))
            return _combine_parts(name, combine, [tensor for tensor, _ in parts]), used_keys
    return (module_tensors[name], {name}) if name in module_tensors else None


def make_unresolved_tensor(tensor: LazyTensor, cause: str) -> LazyTensor:
    """Return a tensor of the same shape whose `read` raises `cause`."""

    def raise_error() -> NoReturn:
        raise Error(cause)

    return tensor._replace(read=raise_error)


def describe_parametrization(name: str) -> str:
    """Return the error message for a weight with an unknown parametrization."""
    return f"{name} is computed by a parametrization whose code is not in the file. {COMPUTED_WEIGHT_HINT}"


def mark_chained_parametrizations(contents: CheckpointContents) -> CheckpointContents:
    """Return `contents` with each weight that has multiple parametrizations marked as unreadable.

    Chains are detected from module names, because a parametrization may have no tensors.
    """
    chains = {match[1] for name in contents.module_names if (match := _CHAINED_PARAMETRIZATION.fullmatch(name))}
    tensors = dict(contents.tensors)
    for key, tensor in contents.tensors.items():
        if (owner := key.rpartition(".")[0]) in chains:
            tensors[key] = make_unresolved_tensor(tensor, describe_parametrization(owner.rpartition(".")[2]))
    return contents._replace(tensors=tensors)


def resolve_weights(tensors: Mapping[str, LazyTensor], excluded_keys: Collection[str]) -> dict[str, LazyTensor]:
    """Replace the parts of each reparametrised weight by its effective value, and omit `excluded_keys`."""
    by_owner: dict[str, dict[str, LazyTensor]] = {}
    for key, tensor in tensors.items():
        head, separator, tail = key.rpartition("parametrizations.")
        owner = head.removesuffix(".") if separator else tail.rpartition(".")[0]
        by_owner.setdefault(owner, {})[key[len(owner) :].removeprefix(".")] = tensor
    resolved: dict[str, LazyTensor] = {}
    consumed_keys = set(excluded_keys)
    for key, tensor in tensors.items():
        if key in consumed_keys:
            continue
        match = _STORED_PART.fullmatch(key)
        owner, name = (match[1] or "", match[2] or match[3]) if match else ("", "")
        if match and (result := find_effective_weight(name, by_owner.get(owner, {}))):
            part_keys = {join_key(owner, part) for part in result[1]}
            consumed_keys |= part_keys
            for part_key in part_keys:
                resolved.pop(part_key, None)
            resolved[join_key(owner, name)] = result[0]
        elif match and (match[2] or key.endswith("_orig")):
            resolved[join_key(owner, name)] = make_unresolved_tensor(tensor, describe_parametrization(name))
        else:
            resolved[key] = tensor
    return resolved


def _combine_parts(name: str, combine: Callable[..., Any], parts: list[LazyTensor]) -> LazyTensor:
    def read_weight() -> NDArray[Any]:
        arrays = [part.read() for part in parts]
        try:
            with np.errstate(all="ignore"):  # non-finite values are rejected later
                return np.asarray(combine(*arrays), arrays[0].dtype)
        except Error:
            raise
        except ValueError, TypeError:
            shapes = " and ".join(str(array.shape) for array in arrays)
            raise Error(
                f"the component tensors of {name} have incompatible shapes: {shapes}. Save the effective weights."
            ) from None

    return LazyTensor(parts[0].shape, read_weight)
