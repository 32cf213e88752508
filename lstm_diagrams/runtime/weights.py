"""Bind weights to a cell: those of its file, those that the user provides, or seeded random ones."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.file_io import check_keys
from lstm_diagrams.common.option_skipping import skip_or_reject
from lstm_diagrams.common.option_specs import ModelOptions
from lstm_diagrams.equations.activations import replace_activations
from lstm_diagrams.equations.cell_file import CellFile
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.node import ParameterKind
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.ir.roles import find_roles
from lstm_diagrams.ir.shape_inference import Shape, find_units_signal, format_shape, infer_sizes
from lstm_diagrams.runtime.initial_states import set_initial_states
from lstm_diagrams.runtime.layers import Array, Layer, LayerDirection
from lstm_diagrams.runtime.model import Model
from lstm_diagrams.runtime.validation import convert_to_array, convert_to_input, find_first_index, flatten_images

type WeightTable = tuple[Mapping[str, Any], str]  # unvalidated arrays by name, and their location for messages


def build_model_from_cell(cell_file: CellFile, options: ModelOptions, provided: WeightTable | None = None) -> Model:
    """Return a one-layer model of `cell_file`. `provided` holds the weights loaded from `options.weights`."""
    for signal, shape in cell_file.cell.declarations.shapes.items():
        if max(shape) > limits.WIDTH:
            raise Error(f"{cell_file.path}, [sizes]: {signal} exceeds the limit of {limits.WIDTH:,}. Reduce its size.")
    cell = replace_activations(cell_file.cell, options.activation, options.gate_activation)
    if provided or cell_file.weights:
        table, location = provided or (cell_file.weights, f"{cell_file.path}, [weights]")
        model = _create_model_from_weights(cell, cell_file, options, table, location)
    else:
        model = _create_random_model(cell, cell_file, options)
    model = model.replace(labels=cell_file.labels, example_input=_validate_example_input(cell_file, model, options))
    return set_initial_states(
        set_initial_states(model, cell_file.initial, f"{cell_file.path}, [initial]"), options.initial
    )


def _validate_example_input(cell_file: CellFile, model: Model, options: ModelOptions) -> Array | None:
    """Validate the file's `input`. Return None if `options` gave the model another input width."""
    if cell_file.input is None:
        return None
    is_resized = options.weights is not None or options.input_size is not None or options.hidden_size is not None
    try:
        example = flatten_images(cell_file.input, model.step_shape)
        x = convert_to_input(example, None if is_resized else model.input_size, np.float64)
    except Error as error:
        raise Error(f"{cell_file.path}: {error}") from None
    return x if model.input_size in (None, x.shape[1]) else None


def _create_model_from_weights(
    cell: Cell, cell_file: CellFile, options: ModelOptions, table: Mapping[str, Any], location: str
) -> Model:
    for name in ("seed", "forget_bias"):
        if getattr(options, name) is not None:
            skip_or_reject(
                f"{format_option(name)} is for random weights, but these are given ({location}). Omit it.", name
            )
    check_keys(table, cell.parameters, location)
    if missing := [name for name in cell.parameters if name not in table]:
        raise Error(f"{location}: {cell.name} also needs {', '.join(missing)}. Provide all of its weights, or none.")
    weights = {name: _validate_weight(table[name], name, cell.ranks[name], location) for name in cell.parameters}
    shapes = {name: array.shape for name, array in weights.items()}
    sizes = infer_sizes(cell, shapes, cell_file.sizes, options.hidden_size, location)
    direction = LayerDirection(cell, weights, stated_sizes=sizes.shapes)
    for name, size in (("input_size", direction.input_size), ("hidden_size", sizes.signals[find_units_signal(cell)])):
        if (requested := getattr(options, name)) not in (None, size):
            skip_or_reject(
                f"{format_option(name, requested)}: the weights ({location}) make it {size}. Omit it.",
                name,
            )
    return Model((Layer((direction,)),), cell.name)


def _validate_weight(value: Any, name: str, rank: int, location: str) -> Array:
    array = np.array(convert_to_array(value, f"{location}, {name}"))
    if array.ndim == 0:
        array = array.reshape((1,) * rank)
    if not np.isfinite(array).all():
        index = find_first_index(~np.isfinite(array))
        raise Error(f"{location}: {name}{list(index)} is {array[index]}. Every weight must be a finite number.")
    return array


def _create_random_model(cell: Cell, cell_file: CellFile, options: ModelOptions) -> Model:
    x_shape = cell.declarations.shapes.get("x")
    if x_shape and options.input_size not in (None, math.prod(x_shape) + _count_other_features(cell)):
        skip_or_reject(
            f"{format_option('input_size', options.input_size)}: {cell_file.path} sets "
            f"x = {format_shape(x_shape)} in [sizes]. "
            "Change it there.",
            "input_size",
        )
        options = options._replace(input_size=None)
    create_direction = partial(_create_random_direction, cell, cell_file, options)
    is_input_free = (
        not options.input_size
        and infer_sizes(cell, {}, cell_file.sizes, options.hidden_size, cell_file.path).is_input_free
    )
    width = options.input_size
    if is_input_free and cell_file.input is not None:
        example = convert_to_array(cell_file.input, f"{cell_file.path}, input")
        width = example.shape[-1] if example.ndim > 1 else 1
    seed = (options.seed or 0) if cell.parameters else None
    return Model(
        (Layer((create_direction(width),)),),
        cell.name,
        seed,
        resample_weights=create_direction if is_input_free else None,
    )


def _count_other_features(cell: Cell) -> int:
    """Return the number of a table's columns that the inputs other than x take."""
    return sum(math.prod(cell.declarations.shapes.get(name, ())) for name in cell.inputs if name != "x")


def _create_random_direction(
    cell: Cell, cell_file: CellFile, options: ModelOptions, width: int | None
) -> LayerDirection:
    stated_widths = dict(cell_file.sizes)
    if width and "x" not in cell.declarations.shapes:
        stated_widths["x"] = width - _count_other_features(cell)
        if stated_widths["x"] < 1:
            raise Error(
                f"{cell_file.path}: the inputs {', '.join(cell.inputs)} need at least "
                f"{_count_other_features(cell) + 1} columns, but there are {width}."
            )
    sizes = infer_sizes(cell, {}, stated_widths, options.hidden_size, cell_file.path)
    units = sizes.signals[find_units_signal(cell)]
    if not sizes.has_free_units and options.hidden_size not in (None, units):
        skip_or_reject(
            f"{format_option('hidden_size', options.hidden_size)}: the equations and sizes of {cell_file.path} "
            f"fix {units} units. Omit the option.",
            "hidden_size",
        )
    count, max_width = sum(map(math.prod, sizes.parameters.values())), max(sizes.signals.values())
    if (entry_count := max(map(math.prod, sizes.shapes.values()))) > max(max_width, limits.SIGNAL_ENTRIES):
        raise Error(
            f"{cell_file.path}: these sizes require a signal of {entry_count:,} numbers; the limit is "
            f"{limits.SIGNAL_ENTRIES:,}. Choose a smaller {format_option('hidden_size')} or [sizes]."
        )
    if count > limits.RANDOM_PARAMETERS or max_width > limits.WIDTH:
        raise Error(
            f"{cell_file.path}: these sizes require {count:,} random weights and a vector of width {max_width:,}; the "
            f"limits are {limits.RANDOM_PARAMETERS:,} and {limits.WIDTH:,}. Choose a smaller "
            f"{format_option('hidden_size')} or input width."
        )
    weights = {
        name: sample_weight(name, cell.parameter_kinds[name], shape, options.seed or 0)
        for name, shape in sizes.parameters.items()
    }
    if options.forget_bias is not None:
        if not (biases := find_forget_biases(cell)):
            skip_or_reject(
                f"{format_option('forget_bias')}: {cell.name} has no gate with a bias that keeps a memory. Omit it.",
                "forget_bias",
            )
        for name, sign in biases.items():
            weights[name][:] = sign * options.forget_bias
    return LayerDirection(cell, weights, stated_sizes=sizes.shapes)


def sample_weight(name: str, kind: ParameterKind, shape: Shape, seed: int) -> Array:
    """Sample from a stream seeded by `name` and `seed`, scaled so that a matrix product preserves variance."""
    bound = math.sqrt(3 / math.prod(shape[1:])) if kind == "matrix" else 0.5 if kind == "bias" else 1.0
    weight = np.random.default_rng([*name.encode(), 0, seed]).uniform(-bound, bound, shape)
    return weight.round(2) if bound > 0.25 else weight  # a small cell's weights can be printed in full


def find_forget_biases(cell: Cell) -> dict[str, int]:
    """Map each forget gate bias of `cell` to +1 if increasing it retains more memory, or to -1 if it retains less."""
    roles = find_roles(cell)
    biases: dict[str, int] = {}
    trends: dict[str, dict[str, int]] = {}  # the sign of each signal's derivative by each bias
    for signal, node in cell.nodes.items():
        if node.op == Op.LAYER:
            trends[signal] = {t.weight: t.sign for t in node.terms if t.weight and not t.sources}
            continue
        signs = node.signs or ((1, -1) if node.op == Op.DIVIDE else (1,) * len(node.operands))
        trends[signal] = {}
        for sign, operand in zip(signs, node.operands, strict=True):
            # Only the leading operand counts: f / (f + i) and exp(k - m) are normalised forms of f and k.
            if isinstance(operand, str) and not trends[signal]:
                trends[signal] = {name: sign * trend for name, trend in trends[operand].items()}
    path_nodes = {signal for path in roles.memories.values() for signal in path}
    for use in roles.gate_uses:
        if use.product in path_nodes:
            biases.update(list(trends[use.factor].items())[:1])
    return biases
