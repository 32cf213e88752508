"""Convert a framework's packed weight matrices to the equations and weights of a standard cell."""

from collections.abc import Container, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.equations.activations import Activation
from lstm_diagrams.ir.builder import CellBuilder
from lstm_diagrams.ir.convolution import Convolution
from lstm_diagrams.ir.declarations import Shape
from lstm_diagrams.ir.expression import (
    Expression,
    make_call,
    make_convolution,
    make_matmul,
    make_number,
    make_previous,
    make_product,
    make_reference,
    make_sum,
)
from lstm_diagrams.runtime.layers import Array, LayerDirection

type CellKind = Literal["lstm", "gru", "rnn"]

SIGMOID = Activation("sigmoid")
TANH = Activation("tanh")
_GATES = frozenset("fiorz")
_X, _PREVIOUS_H, _PREVIOUS_C = make_reference("x"), make_previous("h"), make_previous("c")


class ImageGeometry(NamedTuple):
    """The input of a convolutional cell. Its recurrent convolutions keep the size."""

    shape: Shape  # of one image, channels first
    input_convolution: Convolution


def build_standard_direction(
    kind: CellKind,
    order: str,
    W: Any,
    U: Any,
    bias: Any = None,
    recurrent_bias: Any = None,
    *,
    gate: Activation = SIGMOID,
    candidate: Activation = TANH,
    output: Activation = TANH,
    reset_after: bool = True,
    peepholes: Mapping[str, Array] | None = None,
    projection: Any = None,
    coupled: bool = False,
    clip: float | None = None,
    initial: Mapping[str, Array] = {},
    backward: bool = False,
    image: ImageGeometry | None = None,
    omitted: Container[str] = (),
) -> LayerDirection:
    """Build one layer direction. `order` names the row blocks of W (G*H × I), U and the biases.

    `peepholes` has the keys f, i and o. With `image`, W and U are kernels, whose spatial axes come last.
    `omitted` names the biases that the cell lacks, such as b_hr, whose row blocks are padding.
    An Error from here names no file: the caller prefixes the location.
    """
    packed = {"W": W, "U": U, "b": bias, "b_h": recurrent_bias}
    unpacked = {f"p_{letter[-1]}": array for letter, array in (peepholes or {}).items()} | {"W_p": projection}
    arrays = _convert_arrays({name: array for name, array in (packed | unpacked).items() if array is not None})
    matrices = {name: arrays[name].reshape(*arrays[name].shape[:2], -1)[..., 0] for name in "WU"} if image else {}
    state_widths = _check_shapes(arrays | matrices, len(order))
    weights = {name: array for name, array in arrays.items() if name in unpacked}
    for name in (name for name in packed if name in arrays):
        for letter, block in zip(order, np.split(arrays[name], len(order)), strict=True):
            weights[name if kind == "rnn" else f"{name}{'' if '_' in name else '_'}{letter}"] = block
    weights = {name: array for name, array in weights.items() if name not in omitted}
    equations = _StandardEquations(
        f"Conv{kind.upper()}" if image else kind.upper(), weights, gate, candidate, clip, image
    )
    if kind == "lstm":
        equations.define_lstm(output, coupled)
    elif kind == "gru":
        equations.define_gru(reset_after)
    else:
        equations.define_rnn()
    cell = equations.builder.build("h", _GATES.intersection(order))
    states = _convert_arrays(initial)
    for name, state in states.items():
        if state.shape != (state_widths[name],):
            raise Error(f"the initial {name} has shape {state.shape}, but the weights require ({state_widths[name]},).")
    return LayerDirection(cell, {name: weights[name] for name in cell.parameters}, states, backward)


class _StandardEquations:
    """Defines the equations of a framework's cell. A term whose parameter is not in `weight_names` is omitted."""

    def __init__(
        self,
        name: str,
        weight_names: Container[str],
        gate: Activation,
        candidate: Activation,
        clip: float | None,
        image: ImageGeometry | None,
    ) -> None:
        self.builder, self._image = CellBuilder(name), image
        self.builder.declare_input("x", image.shape if image else None)
        self._weight_names, self._gate, self._candidate, self._clip = weight_names, gate, candidate, clip

    def define_lstm(self, output: Activation, is_coupled: bool) -> None:
        f, i, g, o, c = map(make_reference, "figoc")
        if is_coupled:
            self._define_standard_layer("i")
            self.builder.define_signal("f", _make_complement(i))
        else:
            self._define_standard_layer("f")
            self._define_standard_layer("i")
        self._define_standard_layer("g")
        has_output_peephole = "p_o" in self._weight_names  # it reads the new c, so o is written after c
        if not has_output_peephole:
            self._define_standard_layer("o")
        self.builder.define_signal("c", make_sum(make_product(f, _PREVIOUS_C), make_product(i, g)))
        if has_output_peephole:
            self._define_standard_layer("o", memory=c)
        gated_memory = make_product(o, output.apply(c))
        self.builder.define_signal("h", make_sum(*self._make_terms({"W_p": gated_memory}) or [gated_memory]))

    def define_gru(self, is_reset_after: bool) -> None:
        r, z, n = map(make_reference, "rzn")
        self._define_standard_layer("r")
        self._define_standard_layer("z")
        if is_reset_after:
            recurrent_term = make_product(r, make_sum(*self._make_terms({"U_n": _PREVIOUS_H}, biases=["b_hn"])))
            self._define_layer("n", [*self._make_terms({"W_n": _X}, biases=["b_n"]), recurrent_term])
        else:
            self._define_standard_layer("n", hidden=make_product(r, _PREVIOUS_H))
        self.builder.define_signal("h", make_sum(make_product(_make_complement(z), n), make_product(z, _PREVIOUS_H)))

    def define_rnn(self) -> None:
        self._define_layer("h", self._make_terms({"W": _X, "U": _PREVIOUS_H}, biases=["b", "b_h"]))

    def _define_standard_layer(
        self, name: str, hidden: Expression = _PREVIOUS_H, memory: Expression = _PREVIOUS_C
    ) -> None:
        matrices = {f"W_{name}": _X, f"U_{name}": hidden}
        self._define_layer(name, self._make_terms(matrices, {f"p_{name}": memory}, [f"b_{name}", f"b_h{name}"]))

    def _define_layer(self, name: str, terms: Sequence[Expression]) -> None:
        total = make_sum(*terms)
        if self._clip is not None:
            total = make_call("clip", total, settings=(-self._clip, self._clip))
        self.builder.define_signal(name, (self._gate if name in _GATES else self._candidate).apply(total))

    def _apply_matrix(self, matrix: Expression, source: Expression) -> Expression:
        if self._image is None:
            return make_matmul(matrix, source)
        return make_convolution(matrix, source, self._image.input_convolution if source == _X else None)

    def _make_terms(
        self, matrices: Mapping[str, Expression], factors: Mapping[str, Expression] = {}, biases: Sequence[str] = ()
    ) -> list[Expression]:
        declare, present = self.builder.declare_parameter, self._weight_names
        return [
            *(
                self._apply_matrix(declare(name, "matrix"), source)
                for name, source in matrices.items()
                if name in present
            ),
            *(make_product(declare(name, "factor"), source) for name, source in factors.items() if name in present),
            *(declare(name, "bias") for name in biases if name in present),
        ]


def _make_complement(gate: Expression) -> Expression:
    return make_sum(make_number(1), gate, signs=(1, -1))


def _describe_parameter(name: str) -> str:
    descriptions = {
        "W": "input matrix",
        "U": "recurrent matrix",
        "b": "bias",
        "b_h": "recurrent bias",
        "W_p": "projection",
    }
    return descriptions.get(name) or (f"peephole {name}" if name.startswith("p_") else f"initial {name}")


def _convert_arrays(values: Mapping[str, Any]) -> dict[str, Array]:
    """Convert `values` to float32, or to float64 if any has that dtype, and reject NaN and infinity."""
    arrays = {name: np.asarray(array) for name, array in values.items()}
    dtype = np.float64 if any(array.dtype == np.float64 for array in arrays.values()) else np.float32
    for name, array in arrays.items():
        if array.dtype.kind not in "fV" or not np.can_cast(array.dtype, dtype):
            raise Error(
                f"the {_describe_parameter(name)} has dtype {array.dtype}. Save the model with floating-point weights."
            )
        if not np.isfinite(array).all():
            raise Error(
                f"the {_describe_parameter(name)} contains NaN or infinity, as after failed training. "
                "Use an earlier checkpoint."
            )
    return {name: np.ascontiguousarray(array, dtype) for name, array in arrays.items()}


def _check_shapes(arrays: Mapping[str, Array], block_count: int) -> dict[str, int]:
    """Check that all shapes fit the input matrix, and return the widths of the states."""
    shape = arrays["W"].shape
    if len(shape) != 2 or 0 in shape or shape[0] % block_count:
        raise Error(
            f"the input matrix has shape {shape}; expected {block_count} equal row blocks. Save the model again."
        )
    rows, units = shape[0], shape[0] // block_count
    output_size = max(len(arrays["W_p"]), 1) if "W_p" in arrays else units
    expected_shapes = {"W": shape, "U": (rows, output_size), "b": (rows,), "b_h": (rows,), "W_p": (output_size, units)}
    for name, array in arrays.items():
        if array.shape != (expected_shape := expected_shapes.get(name, (units,))):
            raise Error(
                f"the {_describe_parameter(name)} has shape {array.shape}, "
                f"but a cell of {units} units requires {expected_shape}. "
                f"For a custom cell, write a cell file and provide {format_option('weights')}."
            )
    return {"h": output_size, "c": units}
