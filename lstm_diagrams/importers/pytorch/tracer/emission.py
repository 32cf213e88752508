"""Build the `Cell` of a simplified step, with its weights and initial states."""

import math
from collections.abc import Mapping

import numpy as np

from lstm_diagrams.importers.pytorch.tracer.signals import Signal
from lstm_diagrams.ir.builder import CellBuilder
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.convolution import Convolution
from lstm_diagrams.ir.expression import (
    Expression,
    make_call,
    make_convolution,
    make_matmul,
    make_number,
    make_power,
    make_previous,
    make_product,
    make_quotient,
    make_reference,
    make_sum,
    make_transpose,
)
from lstm_diagrams.ir.node import ParameterKind
from lstm_diagrams.runtime.layers import Array


class CellEmitter:
    """Defines one equation for each signal of `names`, in that order. Parameters are named after their equation."""

    def __init__(self, cell_name: str, names: Mapping[Signal, str], has_images: bool) -> None:
        self.weights: dict[str, Array] = {}
        self._builder, self._names, self._has_images = CellBuilder(cell_name), names, has_images
        self._parameters: dict[object, Expression] = {}
        self._subscript = ""  # of the parameters of the current equation
        self._scale_width: int | None = None  # the value of the constant d
        self._equation_shape: tuple[int, ...] = ()

    def build_cell(self, output: Signal) -> Cell:
        inputs = [signal for signal in self._names if signal.kind == "input"]
        for signal in inputs:
            is_shape_needed = len(inputs) > 1 or len(signal.shape) > 1
            self._builder.declare_input(self._names[signal], signal.shape if is_shape_needed else None)
        for signal, name in self._names.items():
            if signal.kind != "input":
                self._subscript = name if len(self._names) > len(inputs) + 1 else ""
                self._equation_shape = signal.shape
                self._builder.define_signal(name, self.emit_operation(signal))
                if signal.shape == (1,) != output.shape or (len(signal.shape) == 2 and not self._has_images):
                    self._builder.declare_shape(name, signal.shape)
        return self._builder.build(self._names[output])

    def _declare_parameter(self, letter: str, kind: ParameterKind, signal: Signal) -> Expression:
        if (key := signal.array_key or signal) not in self._parameters:
            stem = f"{letter}_{self._subscript.replace('_', '')}".rstrip("_")
            candidates = (f"{stem}{'' if '_' in stem else '_'}{index}" for index in range(2, len(self.weights) + 99))
            name = next(name for name in (stem, *candidates) if name not in (*self.weights, *self._names.values()))
            self.weights[name] = np.ascontiguousarray(signal.array)
            self._parameters[key] = self._builder.declare_parameter(name, kind)
            if signal.array.shape == (1,) != self._equation_shape:
                self._builder.declare_shape(name, (1,))
            elif signal.settings and signal.array.shape[2:] != (3, 3):
                self._builder.declare_shape(name, signal.array.shape[2:])
        return self._parameters[key]

    def emit_operand(self, signal: Signal, is_addend: bool = False) -> Expression:
        if signal.kind != "parameter":
            return make_reference(self._names[signal]) if signal in self._names else self.emit_operation(signal)
        if signal.array.ndim == 2 and not self._has_images:
            return self._declare_parameter("A", "matrix", signal)
        if is_addend and signal.array.ndim == 1:
            return self._declare_parameter("b", "bias", signal)
        return self._declare_parameter("p", "factor", signal)

    def emit_operation(self, signal: Signal) -> Expression:
        if signal.state:
            return make_previous(self._names[signal.state], signal.lag)
        if signal.kind == "number":
            return self._emit_number(signal.settings[0])
        if signal.kind == "linear":
            return self._emit_linear(signal)
        operands = [self.emit_operand(operand, is_addend=signal.kind == "sum") for operand in signal.operands]
        match signal.kind:
            case "sum":
                return make_sum(*operands, signs=signal.signs)
            case "product":
                return make_product(*operands)
            case "quotient":
                return make_quotient(*operands)
            case "power":
                return make_power(*operands)
            case "transpose":
                return make_transpose(*operands)
            case "matmul":
                return make_matmul(*operands)
        return make_call(signal.function, *operands, settings=signal.settings)

    def _emit_number(self, value: float) -> Expression:
        """Write the square root of a signal's width as sqrt(d), as in attention's scaling."""
        for width in {signal.shape[0] for signal in self._names if signal.shape and math.sqrt(signal.shape[0]) % 1}:
            for exponent in (0.5, -0.5):
                if math.isclose(value, width**exponent, rel_tol=1e-15) and self._scale_width in (None, width):
                    self._scale_width = width
                    root = make_call("sqrt", self._builder.declare_constant("d", width))
                    return root if exponent > 0 else make_quotient(make_number(1), root)
        return make_number(value)

    def _emit_linear(self, signal: Signal) -> Expression:
        """Emit a matrix product, named W for an input or named signal, U for a plain or gated h[t-1], and else V."""
        source = signal.operands[0]
        states = [self._names[state] for state in _list_gated_states(source) if state.kind != "input"]
        letter = "U" if "h" in states or (states and "h" not in self._names.values()) else "V" if states else "W"
        matrix = self._declare_parameter(letter, "matrix", signal)
        if not signal.settings:
            return make_matmul(matrix, self.emit_operand(source))
        dilations = tuple(map(int, signal.settings))
        return make_convolution(matrix, self.emit_operand(source), Convolution((1,) * len(dilations), dilations, True))


def _list_gated_states(signal: Signal) -> list[Signal]:
    if signal.kind == "product":
        return [state for factor in signal.operands for state in _list_gated_states(factor)]
    return [signal.state] if signal.state else []
