"""Find the embedding tables whose rows reach a recurrent node unchanged."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.importers.module_selection import EmbeddingTables
from lstm_diagrams.importers.onnx.call_sites import CallSite
from lstm_diagrams.importers.onnx.constant_folding import (
    ConstantEvaluator,
    NotConstantError,
    ProbeEvaluator,
    list_slices,
)
from lstm_diagrams.importers.onnx.graph import OnnxGraph, ValueRef
from lstm_diagrams.importers.onnx.operators import PICKING, RESHAPING, get_moved_inputs
from lstm_diagrams.runtime.layers import Array


def find_embedding_tables(evaluator: ConstantEvaluator, sites: Sequence[CallSite], source: str) -> EmbeddingTables:
    """Return the shape and a reader of each table that feeds one of `sites`."""
    graph, tables = evaluator.graph, {}
    for site in sites:
        for origin in graph.traverse_backward(site.x, partial(get_unchanged_inputs, evaluator, site.is_step)):
            # With a quantized table, the Gather precedes the DequantizeLinear.
            lookup = graph[origin].get_input(0) if graph[origin].op == "DequantizeLinear" else origin
            if lookup and (table := get_lookup_table(graph, lookup)):
                try:
                    shape = evaluator.get_shape(table)
                except NotConstantError:
                    continue
                tables[_get_table_name(graph, table)] = (
                    shape,
                    partial(_read_table, evaluator, table, lookup, origin, source),
                )
    return tables


def _get_table_name(graph: OnnxGraph, table: ValueRef) -> str:
    return graph[_skip_casts(graph, table)].name


def _skip_casts(graph: OnnxGraph, value: ValueRef) -> ValueRef:
    while graph[value].op in ("Identity", "Cast", "DequantizeLinear", "QuantizeLinear"):
        if not (source := graph[value].get_input(0)):
            break
        value = source
    return value


def get_lookup_table(graph: OnnxGraph, lookup: ValueRef) -> ValueRef | None:
    """Return the stored matrix if `lookup` is a Gather of its rows, or else None."""
    node = graph[lookup]
    if node.op != "Gather" or node.attributes.get("axis", 0) not in (0, -2) or not (table := node.get_input(0)):
        return None
    constant = graph[_skip_casts(graph, table)]
    return (
        table if constant.op == "Constant" and len(getattr(constant.attributes.get("value"), "dims", ())) == 2 else None
    )


def get_unchanged_inputs(
    evaluator: ConstantEvaluator, is_step: bool, value: ValueRef
) -> Sequence[ValueRef | None] | None:
    """Return the data inputs of the node of `value` if it preserves features and step order, or else None."""
    graph = evaluator.graph
    node = graph[value]
    if node.op == "Transpose":
        permutation = node.attributes.get("perm")
        is_unchanged = isinstance(permutation, list) and permutation[-1:] == [len(permutation) - 1]
    elif node.op in PICKING:
        # A decomposed cell selects its step. Before a recurrent node, only sorting the batch preserves values.
        is_sorting = node.op == "Gather" and _is_sort_order(graph, node.get_input(1))
        is_unchanged = not get_lookup_table(graph, value) and (
            is_sorting or (is_step and _is_first_step(evaluator, value))
        )
    elif node.op in ("Reshape", "Flatten") and (source := node.get_input(0)):
        # With fixed sizes, only axes of size 1 may be added or removed; otherwise elements are regrouped.
        input_sizes, output_sizes = (
            [size for size in evaluator.shapes.get(endpoint) or ("",) if size != 1] for endpoint in (source, value)
        )
        is_unchanged = input_sizes == output_sizes or any(
            isinstance(size, str) for size in (*input_sizes, *output_sizes)
        )
    elif node.op == "Scanned":
        return None if any(node.attributes.get("scan_input_directions", ())) else node.inputs
    elif node.op == "Cast":  # to a floating-point type, or between int32 and int64
        target, declared_type = node.attributes.get("to"), graph.declared_types.get(node.get_input(0) or value)
        is_index = declared_type is not None and {target, declared_type.tensor_type.elem_type} <= {6, 7}
        is_unchanged = target in (1, 10, 11, 16) or is_index
    else:
        is_unchanged = node.op in RESHAPING or node.op == "IfOutput"
    return get_moved_inputs(node) if is_unchanged else None


def _is_first_step(evaluator: ConstantEvaluator, value: ValueRef) -> bool:
    """Return whether a Gather, Slice or Split selects the start of a non-feature axis, or a loop's step."""
    graph, node = evaluator.graph, evaluator.graph[value]
    arguments = [evaluator.get(argument) for argument in node.inputs[1:]]
    try:
        if node.op == "Slice":
            selections = [
                (axis, start == 0 and step == 1) for axis, start, _, step in list_slices(node, [None, *arguments])
            ]
        elif node.op == "Split":
            selections = [(node.attributes.get("axis", 0), value[1] == 0)]
        else:
            is_counter = (index := node.get_input(1)) is not None and graph[index].op == "BodyInput"
            is_zero = arguments[0] is not None and arguments[0].size == 1 and not arguments[0].any()
            selections = [(node.attributes.get("axis", 0), is_counter or is_zero)]
    except TypeError, ValueError, LookupError:  # bounds that are not constant
        return False
    shape = evaluator.shapes.get(source) if (source := node.get_input(0)) else None
    feature_axes = (-1, len(shape) - 1 if shape else 2)
    return all(is_start and axis not in feature_axes for axis, is_start in selections)


def _is_sort_order(graph: OnnxGraph, indices: ValueRef | None) -> bool:
    return indices is not None and graph[_skip_casts(graph, indices)].op == "TopK"


def _read_table(
    evaluator: ConstantEvaluator, table: ValueRef, lookup: ValueRef, origin: ValueRef, source: str
) -> Array:
    try:
        rows = ProbeEvaluator(evaluator, {lookup: evaluator[table]})[origin]
    except NotConstantError as error:
        hint = f"Give the layer's own input with {format_option('input')}."
        raise Error(f"{source}: the embedding {error}. {hint}") from None
    except Error as error:
        raise Error(f"{source}: {error}") from None
    return rows.astype(np.float64 if rows.dtype == np.float64 else np.float32, copy=False)
