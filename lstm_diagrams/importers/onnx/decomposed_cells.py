"""Recognise LSTMCell, GRUCell and RNNCell where PyTorch's exporter decomposed them into primitive operators.

Weight names are not sufficient: the subgraph must match the cell's pattern and compute its pre-activations.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lstm_diagrams.common.errors import Error
from lstm_diagrams.equations.activations import Activation
from lstm_diagrams.importers.onnx.call_sites import CallSite, UnreadableModule
from lstm_diagrams.importers.onnx.constant_folding import ConstantEvaluator, NotConstantError, ProbeEvaluator
from lstm_diagrams.importers.onnx.graph import OnnxGraph, ValueRef
from lstm_diagrams.importers.onnx.tensors import OnnxArray
from lstm_diagrams.importers.pytorch.recurrent import CUSTOM_CELL_HINT
from lstm_diagrams.importers.standard_cells import CellKind, build_standard_direction
from lstm_diagrams.runtime.layers import Array, LayerDirection

_WEIGHT_NAME = re.compile(r"(?:(.*)\.)?((?:weight|bias)_[ih]h)")
_PROBED_STEP_COUNT = 3  # steps of each cell that are checked numerically; later ones only structurally

# A pattern is a name that binds any value, or an operator with its inputs' patterns. "=" binds a subexpression.
_NEW_C = ("=", "new c", ("Add", ("Mul", ("Sigmoid", "f"), "c"), ("Mul", ("Sigmoid", "i"), ("Tanh", "g"))))
_GRU_CANDIDATE, _UPDATE_GATE = ("Tanh", ("Add", "n", ("Mul", "recurrent n", ("Sigmoid", "r")))), ("Sigmoid", "z")
_PATTERNS: list[tuple[CellKind, str, Any]] = [
    ("lstm", "tanh", ("Mul", ("Sigmoid", "o"), ("Tanh", _NEW_C))),
    ("gru", "tanh", ("Add", ("Mul", ("Sub", "h", _GRU_CANDIDATE), _UPDATE_GATE), _GRU_CANDIDATE)),
    ("gru", "tanh", ("Add", ("Mul", ("Sub", "one", _UPDATE_GATE), _GRU_CANDIDATE), ("Mul", _UPDATE_GATE, "h"))),
    ("rnn", "tanh", ("Tanh", "s")),
    ("rnn", "relu", ("Relu", "s")),
]
_GATE_ORDERS = {"lstm": "ifgo", "gru": "rzn", "rnn": "s"}


class _CellStep(NamedTuple):
    kind: CellKind
    activation: str
    bindings: Mapping[str, ValueRef]  # by name in the pattern
    x: ValueRef
    h: ValueRef | None  # None if the exporter folded the product with a constant initial state
    result: ValueRef


def find_decomposed_cells(evaluator: ConstantEvaluator) -> Iterator[CallSite | UnreadableModule]:
    """Yield a CallSite for each step of each cell whose weights have PyTorch's names."""
    graph = evaluator.graph
    weight_names: dict[ValueRef, tuple[str, str]] = {}
    for node_index, node in enumerate(graph.nodes):
        if node.op in ("Constant", "Identity") and (match := _WEIGHT_NAME.fullmatch(node.name)):
            weight_names[node_index, 0] = (match[1] or "(top)", match[2])
    if not weight_names:
        return
    products = _map_products_to_weights(graph, weight_names)
    steps: dict[ValueRef, list[_CellStep]] = {}
    for node_index in range(len(graph.nodes)):
        for weight, step in _find_cell_step(evaluator, (node_index, 0), products, weight_names):
            steps.setdefault(weight, []).append(step)
    for weight, product_count in Counter(products.values()).items():
        name, parameter_name = weight_names[weight]
        if parameter_name == "weight_ih":
            # Branches may have different weights with equal names; those with the nearest indices belong together.
            nearest = sorted(
                (value for value in weight_names if weight_names[value][0] == name),
                key=lambda value: abs(value[0] - weight[0]),
            )
            cell_weights = {weight_names[value][1]: value for value in reversed(nearest)}
            try:
                yield from _create_call_sites(evaluator, name, cell_weights, steps.get(weight, []), product_count)
            except Error as error:
                yield UnreadableModule(name, str(error))


def _map_products_to_weights(
    graph: OnnxGraph, weight_names: Mapping[ValueRef, tuple[str, str]]
) -> dict[ValueRef, ValueRef]:
    """Map each Gemm or MatMul output whose matrix is in `weight_names` to that matrix."""

    def get_inputs(value: ValueRef) -> Any:
        is_pass_through = value not in weight_names and graph[value].op in ("Identity", "Transpose", "Cast")
        return graph[value].inputs[:1] if is_pass_through else None

    products: dict[ValueRef, ValueRef] = {}
    for node_index, node in enumerate(graph.nodes):
        if node.op in ("Gemm", "MatMul") and node.get_input(0) and (matrix := node.get_input(1)):
            products.update(
                ((node_index, 0), leaf) for leaf in graph.traverse_backward(matrix, get_inputs) if leaf in weight_names
            )
    return products


def _match_pattern(
    graph: OnnxGraph, pattern: Any, value: ValueRef | None, bindings: dict[str, ValueRef]
) -> Iterator[dict[str, ValueRef]]:
    if value is None:
        return
    node = graph[value]
    if isinstance(pattern, str):
        if bindings.get(pattern, value) == value:
            yield bindings | {pattern: value}
    elif pattern[0] == "=":
        yield from _match_pattern(graph, pattern[2], value, bindings | {pattern[1]: value})
    elif node.op == pattern[0] and len(node.inputs) == len(pattern) - 1:
        for first, *rest in (node.inputs, node.inputs[::-1])[: 2 if node.op in ("Add", "Mul") else 1]:
            for partial_bindings in _match_pattern(graph, pattern[1], first, bindings):
                yield from _match_pattern(graph, pattern[2], rest[0], partial_bindings) if rest else [partial_bindings]


def _find_cell_step(
    evaluator: ConstantEvaluator,
    result: ValueRef,
    products: Mapping[ValueRef, ValueRef],
    weight_names: Mapping[ValueRef, tuple[str, str]],
) -> Iterator[tuple[ValueRef, _CellStep]]:
    """Yield the cell step whose new h is `result`, if any, with its input weight."""
    graph = evaluator.graph

    def get_inputs(value: ValueRef) -> Any:
        node = graph[value]
        return node.inputs if node.op == "Add" else node.inputs[:1] if node.op in ("Split", "Slice") else None

    for kind, activation, pattern in _PATTERNS:
        for bindings in _match_pattern(graph, pattern, result, {}):
            leaves = [
                leaf
                for leaf in graph.traverse_backward(bindings[_GATE_ORDERS[kind][0]], get_inputs)
                if leaf in products
            ]
            products_by_weight = {weight_names[products[leaf]][1]: leaf for leaf in leaves}
            if (
                (ih := products_by_weight.get("weight_ih"))
                and len(products_by_weight) == len(leaves)
                and (x := graph[ih].inputs[0])
            ):
                h = (
                    graph[products_by_weight["weight_hh"]].inputs[0]
                    if "weight_hh" in products_by_weight
                    else bindings.get("h")
                )
                if bindings.get("h", h) == h or _is_same_constant(evaluator, bindings["h"], h):
                    yield products[ih], _CellStep(kind, activation, bindings, x, h, result)
                    return


def _is_same_constant(evaluator: ConstantEvaluator, first: ValueRef, second: ValueRef | None) -> bool:
    """Return whether two values are equal constants. An exporter may duplicate the initial state."""
    a, b = evaluator.get(first), evaluator.get(second)
    return a is not None and b is not None and np.array_equal(a, b)


def _create_call_sites(
    evaluator: ConstantEvaluator,
    name: str,
    cell_weights: Mapping[str, ValueRef],
    steps: list[_CellStep],
    product_count: int,
) -> list[CallSite]:
    if "weight_hh" not in cell_weights:
        raise Error("constant folding removed weight_hh. Export with the state as an input, or for two steps.")
    mismatch_error = Error(f"the weights have PyTorch's names, but the graph computes another cell. {CUSTOM_CELL_HINT}")
    shape, recurrent_shape = (
        evaluator.get_shape(cell_weights["weight_ih"]),
        evaluator.get_shape(cell_weights["weight_hh"]),
    )
    if (
        len(shape) != 2
        or len(recurrent_shape) != 2
        or shape[0] != recurrent_shape[0]
        or min(*shape, *recurrent_shape) < 1
    ):
        raise mismatch_error
    steps = [step for step in steps if len(_GATE_ORDERS[step.kind]) * recurrent_shape[1] == shape[0]]
    if len(steps) != product_count or len({(step.kind, step.activation) for step in steps}) != 1:
        raise mismatch_error
    if not any(step.h for step in steps):
        raise mismatch_error
    weights = tuple(
        cell_weights.get(parameter_name) for parameter_name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    )
    sites = []
    for index, step in enumerate(steps):
        states: dict[str, ValueRef | None] = {"h": step.h} if step.h else {}
        if (index < _PROBED_STEP_COUNT or not step.h) and not _has_expected_preactivations(evaluator, step, weights):
            if step.h:
                raise mismatch_error
            states["h"] = None
        results = {"h": step.result}
        if step.kind == "lstm":
            states["c"], results["c"] = step.bindings["c"], step.bindings["new c"]
        create_directions = partial(_create_directions, evaluator, step, weights)
        config = (step.kind, step.activation)
        sites.append(
            CallSite(
                name,
                step.kind,
                step.x,
                states,
                results,
                weights,
                config,
                shape[1],
                recurrent_shape[1],
                create_directions,
            )
        )
    return sites


def _has_expected_preactivations(
    evaluator: ConstantEvaluator, step: _CellStep, weights: tuple[ValueRef | None, ...]
) -> bool:
    """Return whether the pre-activations of `step` match PyTorch's formula on random probe values."""
    try:
        W, U, *biases = (np.asarray(evaluator[value] if value else 0, np.float64) for value in weights)
        rng = np.random.default_rng(0)
        x, h = rng.normal(size=(1, W.shape[1])), rng.normal(size=(1, U.shape[1]))
        probe_values: dict[ValueRef, OnnxArray] = {step.x: x}
        if step.h is None:
            h = 0 * h
        elif step.kind == "gru" and (stored := evaluator.get(step.h)) is not None:
            h = stored  # its product may have been folded
        else:
            probe_values[step.h] = h
        order, probe = _GATE_ORDERS[step.kind], ProbeEvaluator(evaluator, probe_values)
        with np.errstate(all="ignore"):
            input_terms, recurrent_terms = (
                np.split(total, len(order), -1) for total in (x @ W.T + biases[0], h @ U.T + biases[1])
            )
            expected = {letter: a + b for letter, a, b in zip(order, input_terms, recurrent_terms, strict=True)}
            if step.kind == "gru":
                expected |= {"n": input_terms[2], "recurrent n": recurrent_terms[2], "one": np.ones(1)}
            # A subexpression that the exporter folded was rounded to the weights' precision.
            tolerance = 1e-2 if evaluator[weights[0]].itemsize < 4 else 1e-5
            return all(
                np.allclose(probe[value], expected[name], tolerance, tolerance, equal_nan=True)
                for name, value in step.bindings.items()
                if name in expected
            )
    except Error:
        raise
    except NotConstantError, ValueError:
        return False


def _create_directions(
    evaluator: ConstantEvaluator, step: _CellStep, weights: tuple[ValueRef | None, ...], states: Mapping[str, Array]
) -> tuple[LayerDirection, ...]:
    W, U, *biases = map(evaluator.get, weights)
    initial = {name: state[0] for name, state in states.items()}
    candidate = Activation(step.activation)
    return (
        build_standard_direction(
            step.kind, _GATE_ORDERS[step.kind], W, U, *biases, candidate=candidate, initial=initial
        ),
    )
