"""Find Flax's LSTM and GRU cells in a parameter tree by the names of their dense layers."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.option_specs import ModelOptions
from lstm_diagrams.equations.activations import parse_activation
from lstm_diagrams.importers.flax.parameters import read_parameters
from lstm_diagrams.importers.module_selection import ModuleCandidate, select_module
from lstm_diagrams.importers.pytorch.contents import LazyTensor
from lstm_diagrams.importers.standard_cells import CellKind, build_standard_direction
from lstm_diagrams.runtime.caveats import Caveat
from lstm_diagrams.runtime.layers import Layer, LayerDirection
from lstm_diagrams.runtime.model import Model

_GATE_ORDERS: dict[CellKind, str] = {"lstm": "ifgo", "gru": "rzn"}
# A layer is named by its source (i or h) and its gate. nnx spells "if" as "if_", and fuses some cells' gates.
_PARAMETER_KEY = re.compile(r"(?:(.*)\.)?([ih][ifgorzn]|dense_[ih])_?\.(kernel|bias)")
_BIDIRECTIONAL_KEY = re.compile(r"(?:(.*)\.)?forward_rnn(\.cell)")


class _CellParameters(NamedTuple):
    kind: CellKind
    tensors: Mapping[str, LazyTensor]  # by keys such as "hf.kernel"
    is_backward: bool = False

    def read_packed(self, source: str, parameter: str) -> NDArray[Any] | None:
        """Return the gates' kernels or biases for `source`, as row blocks. Return None if no gate has one."""
        if fused := self.tensors.get(f"dense_{source}.{parameter}"):
            return fused.read().T
        tensors = [self.tensors.get(f"{source}{gate}.{parameter}") for gate in _GATE_ORDERS[self.kind]]
        if (template := next(filter(None, tensors), None)) is None:
            return None
        if len(shapes := {tensor.shape for tensor in tensors if tensor}) > 1 or () in shapes:
            raise Error(f"expected one {parameter} shape for all gates, got {sorted(shapes)}. Save the model again.")
        return np.concatenate(
            [tensor.read().T if tensor else np.zeros(template.shape, np.float32) for tensor in tensors]
        )

    def read_direction(self, options: ModelOptions) -> LayerDirection:
        activation = parse_activation(options.activation or "tanh", format_option("activation"))
        input_bias, recurrent_bias = self.read_packed("i", "bias"), self.read_packed("h", "bias")
        if input_bias is None:  # the LSTM's only bias belongs to its recurrent layers
            input_bias, recurrent_bias = recurrent_bias, None
        return build_standard_direction(
            self.kind,
            _GATE_ORDERS[self.kind],
            self.read_packed("i", "kernel"),
            self.read_packed("h", "kernel"),
            input_bias,
            recurrent_bias,
            gate=parse_activation(options.gate_activation or "sigmoid", format_option("gate_activation")),
            candidate=activation,
            output=activation,
            backward=self.is_backward,
            omitted={f"b_h{gate}" for gate in "rz" if f"h{gate}.bias" not in self.tensors},
        )


def find_modules(path: Path, options: ModelOptions) -> list[ModuleCandidate]:
    """List the recurrent modules of a .msgpack file."""
    return find_cells(read_parameters(path), str(path), options)


def find_cells(parameters: Mapping[str, LazyTensor], source: str, options: ModelOptions) -> list[ModuleCandidate]:
    """List the cells in `parameters`. The two cells of a `Bidirectional` are one module."""
    modules = _group_modules(parameters)

    def read_model(*names: str) -> Model:
        return _read_stack({name: modules[name] for name in names}, source, options)

    candidates = [
        ModuleCandidate(name, _format_kind(cells), partial(read_model, name)) for name, cells in modules.items()
    ]
    if candidates and options.rnn and "+" in options.rnn:
        names = [select_module(candidates, part.strip(), source).name for part in options.rnn.split("+")]
        candidates.append(ModuleCandidate(options.rnn, "a stack", partial(read_model, *names)))
    return candidates


def _group_modules(parameters: Mapping[str, LazyTensor]) -> dict[str, list[_CellParameters]]:
    tensors_by_cell: dict[str, dict[str, LazyTensor]] = defaultdict(dict)
    for key, tensor in parameters.items():
        if match := _PARAMETER_KEY.fullmatch(key):
            tensors_by_cell[match[1] or "(top)"][f"{match[2]}.{match[3]}"] = tensor
    modules = {
        name: [_CellParameters(kind, tensors)]
        for name, tensors in tensors_by_cell.items()
        if (kind := _detect_kind(tensors))
    }
    for match in filter(None, map(_BIDIRECTIONAL_KEY.fullmatch, list(modules))):
        if backward := modules.pop("backward_rnn".join(match[0].rsplit("forward_rnn", 1)), None):
            modules[match[1] or "(top)"] = [*modules.pop(match[0]), backward[0]._replace(is_backward=True)]
    return modules


def _detect_kind(tensors: Mapping[str, LazyTensor]) -> CellKind | None:
    layer_names = {key.removesuffix(".kernel") for key in tensors if key.endswith(".kernel")}
    for kind, order in _GATE_ORDERS.items():
        if layer_names == {source + gate for source in "ih" for gate in order}:
            return kind
        if layer_names == {"dense_i", "dense_h"}:
            shape = tensors["dense_h.kernel"].shape
            if len(shape) == 2 and shape[1] == len(order) * shape[0]:
                return kind
    return None


def _format_kind(cells: Sequence[_CellParameters]) -> str:
    return f"Flax {cells[0].kind.upper()}Cell"


def _read_stack(modules: Mapping[str, Sequence[_CellParameters]], source: str, options: ModelOptions) -> Model:
    layers = []
    for name, cells in modules.items():
        try:
            layers.append(Layer(tuple(cell.read_direction(options) for cell in cells), name=name))
        except Error as error:
            raise Error(f"{source}, {name}: {error}", error.option) from None
    for lower, upper in pairwise(layers):
        output_width = sum(direction.sizes["h"] for direction in lower.directions)
        if output_width != (input_size := upper.directions[0].input_size):
            raise Error(
                f"{source}: '{lower.name}' has {output_width} outputs, but '{upper.name}' takes {input_size} inputs. "
                f"List the modules of {format_option('rnn')} in stack order.",
                "rnn",
            )
    name = "+".join(name.removeprefix("params.") for name in modules)
    slots = {
        "name": Path(source).name if name in ("(top)", "params", "cell") else name,
        "kind": ", ".join(dict.fromkeys(map(_format_kind, modules.values()))),
    }
    caveats = [Caveat("caveat_weights_only", slots)]
    if any(len(cells) == 1 for cells in modules.values()):  # the parameters do not record `reverse`
        caveats.append(Caveat("caveat_assumed_forward"))
    return Model(tuple(layers), name, caveats=tuple(caveats))
