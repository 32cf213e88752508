"""Vector-Jacobian products along the edges of a dataflow, from the derivatives in the table of operations."""

from collections.abc import Callable, Container, Iterable
from typing import Any, NamedTuple

import numpy as np

from lstm_diagrams.runtime.dataflow import Primitive
from lstm_diagrams.runtime.extended_float import ExtendedFloat
from lstm_diagrams.runtime.interpreter import ValueCache

type VjpFunction = Callable[[Any, int | slice], Any]  # (a result's gradient, its rows in the block) -> an operand's


class Edge(NamedTuple):
    result: str
    source: str
    vjp: VjpFunction | None  # None for the identity


def backpropagate_edges(edges: Iterable[Edge], gradients: dict[str, ExtendedFloat], rows: int | slice) -> None:
    """Accumulate into `gradients` along each of `edges` in turn. A missing gradient is zero."""
    for result, source, vjp in edges:
        if gradient := gradients.get(result):
            if vjp:
                mantissa, exponent = vjp(gradient.mantissa, rows), gradient.exponent
                if not isinstance(exponent, int):  # the operand may have another rank than the result
                    exponent = exponent.reshape(-1, *(1,) * (mantissa.ndim - 1))
                gradient = ExtendedFloat(mantissa, exponent)
            gradients[source] = gradients[source].add(gradient) if source in gradients else gradient


def list_edges(values: ValueCache, sources: Container[str]) -> list[Edge]:
    """List the edges within a step that end in `sources`, in reverse topological order."""
    flow = values.graph.flow
    edges = [
        Edge(primitive.signal, operand, _create_vjp(primitive, index, values))
        for primitive in reversed(list(flow.primitives.values()))
        for index, operand in enumerate(primitive.operands)
        if isinstance(operand, str) and operand in sources
    ]
    # These come last, so they propagate no further: the log has already passed its gradient to the sigmoid's operand.
    for log, sigmoid in flow.bypassed.items():
        if sigmoid in sources:
            edges.append(Edge(log, sigmoid, create_scaling_vjp(1 / values[sigmoid])))
    return edges


def create_scaling_vjp(factors: Any) -> VjpFunction:
    """Return the VJP of a product with `factors`, whose first axis is the step. Zero times infinity is zero."""
    if np.isfinite(factors).all():
        return lambda upstream, rows: upstream * factors[rows]
    return lambda upstream, rows: np.where((upstream == 0) | (factors[rows] == 0), 0, upstream * factors[rows])


def _create_vjp(primitive: Primitive, operand_index: int, values: ValueCache) -> VjpFunction | None:
    derivative, settings = primitive.operation.derivatives[operand_index], primitive.settings
    assert derivative, "only a weight has no derivative, and a weight is no source"
    names = (*primitive.operands, primitive.signal)
    flow = values.graph.flow
    is_sum = primitive.operation.syntax == "signed_sum"  # its derivatives are constant
    arguments: list[Any] = [0.0 if is_sum or name in flow.partial_sums else values.get_operand(name) for name in names]
    if primitive.operation.mixes_units:
        pairs = [
            (value, name in flow.varying and name not in flow.partial_sums)
            for name, value in zip(names, arguments, strict=True)
        ]
        return lambda upstream, rows: derivative(
            np, upstream, *[value[rows] if is_varying else value for value, is_varying in pairs], *settings
        )
    # The Jacobian of an elementwise operation is diagonal, so it is computed once for the whole block.
    factors = derivative(np, 1.0, *arguments, *settings)
    if np.ndim(factors) > len(values.graph.shapes[primitive.signal]):
        return create_scaling_vjp(factors)
    return None if np.all(factors == 1) else lambda upstream, rows: upstream * factors
