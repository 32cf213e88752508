"""Find the tables that could embed tokens as a recurrent module's input."""

import re
from functools import partial

import numpy as np

from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.module_selection import EmbeddingTables
from lstm_diagrams.importers.pytorch.contents import CheckpointContents, is_ancestor, join_key
from lstm_diagrams.runtime.layers import Array

ADAPTER_HINT = "Pass the live model to ld.load, or save it with the adapter merged (merge_and_unload in PEFT)."
_TABLE_NAME = re.compile(r"emb|wte|lookup|table", re.IGNORECASE)


def list_embedding_tables(contents: CheckpointContents, include_all: bool, source: object) -> EmbeddingTables:
    """List the matrices that are likely embeddings, or every matrix if `include_all` is true."""
    tables = {}
    visited_identities = set()
    for key, tensor in contents.tensors.items():
        if len(tensor.shape) != 2:
            continue
        if include_all or (_is_likely_embedding(contents, key) and (tensor.identity or key) not in visited_identities):
            visited_identities.add(tensor.identity)  # a decoder tied to the embedding is the same table
            tables[key] = (tensor.shape, partial(_read_table, contents, key, source))
    return tables


def _is_likely_embedding(contents: CheckpointContents, key: str) -> bool:
    owner, _, tensor_name = key.rpartition(".")
    if tensor_name != "weight":
        return "emb" in tensor_name.lower() and not tensor_name.startswith(("weight", "lora_"))
    if ".lora_" in key:
        return False
    if owner in contents.modules:
        return "Linear" not in contents.modules[owner].class_name
    return join_key(owner, "bias") not in contents.tensors  # an embedding has no bias


def is_possibly_linear(contents: CheckpointContents, key: str, output_width: int) -> bool:
    """Return whether the matrix `key` could be the weight of a bias-free linear layer rather than an embedding."""
    owner = contents.modules.get(key.rpartition(".")[0])
    if _TABLE_NAME.search(f"{key} {owner.class_name if owner else ''}"):
        return False
    row_count, width = contents.tensors[key].shape
    other_shapes = {name: tensor.shape for name, tensor in contents.tensors.items() if name != key}
    layer_output_widths = {shape[0] for name, shape in other_shapes.items() if shape and name.endswith(".weight")}
    has_head = any(
        name.endswith(".bias") and shape == (row_count,) for name, shape in other_shapes.items()
    )  # one logit per token
    return row_count == width or (width in {output_width, *layer_output_widths} and not has_head)


def _reject_adapter(contents: CheckpointContents, key: str) -> None:
    """Raise if the module of the table `key` has extra tensors, such as a LoRA adapter, whose scale is not stored."""
    owner, _, tensor_name = key.removesuffix(".base_layer.weight").rpartition(".")
    if key.endswith(".base_layer.weight"):
        owner = join_key(owner, tensor_name)
    elif tensor_name != "weight" or not owner:
        return
    expected_keys = (key, join_key(owner, "bias"))
    if extra_keys := [other for other in contents.tensors if is_ancestor(owner, other) and other not in expected_keys]:
        raise Error(f"its module also contains {extra_keys[0]}, which may change its rows. {ADAPTER_HINT}")


def _read_table(contents: CheckpointContents, key: str, source: object) -> Array:
    try:
        _reject_adapter(contents, key)
        table = contents.tensors[key].read()
    except Error as error:
        raise Error(f"{source}, {key}: {error}") from None
    table = table.astype(np.result_type(table, np.float32), copy=False)
    owner = contents.modules.get(key.rpartition(".")[0])
    if owner and owner.max_norm:  # nn.Embedding renormalises a row on lookup
        max_norm, norm_type = owner.max_norm
        with np.errstate(all="ignore"):
            norms = np.linalg.norm(table, norm_type, axis=1, keepdims=True)
            table = np.where(norms > max_norm, table * (max_norm / (norms + 1e-7)), table)
    return table
