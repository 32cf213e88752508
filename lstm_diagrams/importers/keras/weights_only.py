"""Infer stacks from the order and shapes of weights that have no config."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, islice, pairwise, takewhile

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.option_specs import ModelOptions
from lstm_diagrams.importers.keras.layer_builder import validate_layer
from lstm_diagrams.importers.keras.layer_specs import (
    KerasCell,
    KerasStack,
    RecurrentLayerSpec,
    get_input_width,
    get_output_width,
    has_matching_widths,
)
from lstm_diagrams.importers.keras.weight_layout import LayerWeights
from lstm_diagrams.importers.upstream_layers import (
    LayerWidths,
    find_reachable_widths,
    find_upstream_candidates,
    format_uncertain_layer,
)
from lstm_diagrams.runtime.caveats import Caveat
from lstm_diagrams.runtime.layers import Layer

WEIGHTS_ONLY_NOTES = (
    "These weights have no config, so each layer is assumed to run forward with no mask, "
    "and a bidirectional one to concatenate its directions.",
)
NO_CONFIG_REASON = "the file holds its weights without a config"
_UNKNOWN_ORDER_MESSAGE = (
    "the file does not record the order of its cells. Save the whole model, with model.save('model.keras')."
)

# Weightless layers that preserve values, or that cannot lie between two layers whose sizes match.
_PASS_THROUGH_NAME = re.compile(
    "input|drop|noise|reshape|flatten|identity|mask|concat|global_|regulariz|lookup|vectoriz|seed|metric|loss|tracker"
)
# Layers whose sizes say nothing about their position, and that usually come before a recurrent layer.
_PREPROCESSING_NAME = re.compile("rescaling|lambda|permute|unit_normalization|pooling1d|cropping1d|padding1d")


def _group_cells_by_layer(file_weights: Sequence[LayerWeights]) -> dict[str, RecurrentLayerSpec]:
    """Group the cells of `file_weights` into recurrent layers, by path."""
    cells = defaultdict(list)
    for weights in file_weights:
        if weights.role == "cell":
            cells[weights.layer].append(weights)
    layers = {}
    for path, cell_weights in cells.items():
        directions = [
            _order_stacked_cells([weights for weights in cell_weights if weights.direction_index == index])
            for index in (0, 1)
        ]
        rejection_reasons = [weights.rejection_reason for weights in cell_weights] + [
            _UNKNOWN_ORDER_MESSAGE for _, is_order_known in directions if not is_order_known
        ]
        name, *aliases = cell_weights[0].names
        layer = RecurrentLayerSpec(
            name, tuple(direction for direction, _ in directions if direction), aliases=tuple(aliases)
        )
        layers[path] = validate_layer(layer._replace(rejection_reason=next(filter(None, rejection_reasons), "")))
    return layers


def _order_stacked_cells(cell_weights: Sequence[LayerWeights]) -> tuple[tuple[KerasCell, ...], bool]:
    """Return the cells of one direction in order, and whether the file determines that order."""
    cells = tuple(KerasCell(None, arrays=weights.arrays) for weights in cell_weights)
    if len(cell_weights) < 2 or not cell_weights[0].member:
        return cells, True
    layers_by_member = {
        weights.member: validate_layer(RecurrentLayerSpec("", ((cell,),)))
        for weights, cell in zip(cell_weights, cells, strict=True)
    }
    orders = _find_consistent_orders(_group_layers_by_class(layers_by_member))
    return (tuple(layer.directions[0][0] for layer in orders[0]), True) if len(orders) == 1 else (cells, False)


def infer_stacks(file_weights: Sequence[LayerWeights], is_ordered: bool) -> list[KerasStack]:
    """Stack adjacent layers whose sizes match. Layers whose connections are ambiguous stay separate."""
    layers = _group_cells_by_layer(file_weights)
    chains = (
        _chain_ordered_layers(file_weights, layers) if is_ordered else _chain_unordered_layers(file_weights, layers)
    )
    chains = [part for chain in chains for part in _split_ambiguous_links(chain, file_weights, layers)]
    has_masking = any(
        "masking" in weights.names[-1] for weights in file_weights
    )  # mask_value is not saved; its default is 0
    stacks = []
    for chain in chains:
        upstream = tuple(
            map(format_uncertain_layer, _list_upstream_candidates(file_weights, layers, chain, is_ordered))
        )
        stack = KerasStack(
            tuple(chain), mask_value=0 if has_masking else None, notes=_list_assumptions(chain), upstream=upstream
        )
        stacks.append(stack._replace(has_computed_input=bool(upstream)))
    return stacks


def _split_ambiguous_links(
    chain: Sequence[RecurrentLayerSpec], file_weights: Sequence[LayerWeights], layers: dict[str, RecurrentLayerSpec]
) -> list[list[RecurrentLayerSpec]]:
    """Split `chain` before each layer that could also read an earlier layer's input, or another input of the model."""
    sequential_names = {layers[weights.layer].name for weights in file_weights if weights.is_in_sequential}
    input_count = sum(
        bool(re.fullmatch(r"input(_layer)?(_\d+)?", weights.names[-1]))
        for weights in file_weights
        if not weights.arrays
    )
    table_widths = [weights.arrays[0].shape[-1] for weights in file_weights if weights.role == "embedding"]
    parts = [[chain[0]]]
    for index, layer in enumerate(chain[1:], 1):
        other_widths = {*map(get_input_width, chain[:index]), *table_widths}
        is_sequential = {layer.name, chain[index - 1].name} <= sequential_names
        if not is_sequential and (input_count > 1 or get_input_width(layer) in other_widths):
            parts.append([])
        parts[-1].append(layer)
    return parts


def apply_selection(stack: KerasStack, options: ModelOptions, source: object) -> KerasStack:
    """End `stack` at the layer that `options.rnn` names, and set `go_backwards` from `options.direction`."""
    matches = [index for index, layer in enumerate(stack.layers) if options.rnn in (layer.name, *layer.aliases)]
    if matches and options.layer is None and matches[0] < len(stack.layers) - 1:
        layers = stack.layers[: matches[0] + 1]
        stack = stack._replace(layers=layers, notes=_list_assumptions(layers))
    if options.direction != "backward" or any(len(layer.directions) == 2 for layer in stack.layers):
        return stack
    first = stack.layers[0]
    if len(stack.layers) > 1:
        raise Error(
            f"{source}: {format_option('direction', 'backward')}: the file does not record which of its "
            f"{len(stack.layers)} stacked layers have go_backwards. Select the first with "
            f"{format_option('rnn', first.name)}, or save the whole model with model.save('model.keras').",
            "direction",
        )
    notes = (f"These weights have no config: '{first.name}' runs backward, as requested, with no mask.",)
    return stack._replace(layers=(first._replace(go_backwards=True),), notes=notes)


def list_caveats(stack: KerasStack, layers: Sequence[Layer], options: ModelOptions) -> tuple[Caveat, ...]:
    """Return the caveats for a figure of weights without a config."""
    kinds = tuple(dict.fromkeys(weights.cell.name for layer in layers for weights in layer.directions))
    caveat = Caveat("caveat_weights_only", {"name": stack.joined_name, "kind": kinds})
    is_forward_assumed = options.direction is None and any(len(layer.directions) == 1 for layer in stack.layers)
    return (caveat, Caveat("caveat_assumed_forward")) if is_forward_assumed else (caveat,)


def _list_assumptions(layers: Sequence[RecurrentLayerSpec]) -> tuple[str, ...]:
    stacked = f"{', '.join(layer.name for layer in layers)} are assumed to be a stack, since their sizes match."
    return (*WEIGHTS_ONLY_NOTES, stacked) if len(layers) > 1 else WEIGHTS_ONLY_NOTES


def _is_pass_through(other: LayerWeights) -> bool:
    return other.role == "embedding" or (
        not other.arrays and bool(_PASS_THROUGH_NAME.search(" ".join(other.names).lower()))
    )


def _get_outer_name(weights: LayerWeights) -> str:
    """Return the name of the outermost layer that owns `weights`, in the legacy .h5 layout."""
    return weights.layer.partition("/")[0]


def _list_upstream_candidates(
    file_weights: Sequence[LayerWeights],
    layers: dict[str, RecurrentLayerSpec],
    chain: Sequence[RecurrentLayerSpec],
    is_ordered: bool,
) -> list[str]:
    """List the layers that may transform values between the model's input or embedding and `chain`."""
    names: list[str] = []
    if is_ordered:
        outer_name = chain[0].name.partition("/")[0]
        preceding = list(takewhile(lambda weights: _get_outer_name(weights) != outer_name, file_weights))
        after_embedding = list(takewhile(lambda weights: weights.role != "embedding", reversed(preceding)))
        has_embedding = len(after_embedding) < len(preceding)
        names = [
            weights.names[0]
            for weights in reversed(after_embedding)
            if not _is_pass_through(weights) and (has_embedding or weights.role != "cell")
        ]
        file_weights = [weights for weights in file_weights if _get_outer_name(weights) == outer_name]
    other_layers = _list_transforming_layers(file_weights, layers)
    names += [weights.names[0] for weights in other_layers if _PREPROCESSING_NAME.search(weights.names[-1])]
    names += find_upstream_candidates(
        _get_layer_widths(other_layers), get_input_width(chain[0]), get_output_width(chain[-1])
    )
    return list(dict.fromkeys(names))


def _chain_ordered_layers(
    file_weights: Sequence[LayerWeights], layers: dict[str, RecurrentLayerSpec]
) -> list[list[RecurrentLayerSpec]]:
    """Chain `layers` in the saved order of their outermost layers. Nested models save frozen weights last."""
    chains: list[list[RecurrentLayerSpec]] = []
    previous_layer, between = None, list[LayerWeights]()
    for _, outer_weights in groupby(file_weights, _get_outer_name):
        group = list(outer_weights)
        group_layers = {weights.layer: layers[weights.layer] for weights in group if weights.role == "cell"}
        if not group_layers:
            previous_layer = previous_layer if all(map(_is_pass_through, group)) else None
            continue
        inner_chains, other_layers = (
            _chain_unordered_layers(group, group_layers),
            _list_transforming_layers(group, group_layers),
        )
        is_next = previous_layer and len(inner_chains) == 1 and has_matching_widths(previous_layer, inner_chains[0][0])
        if (
            previous_layer
            and is_next
            and not _has_possible_intermediate([*between, *other_layers], get_output_width(previous_layer))
        ):
            chains[-1] += inner_chains[0]
        else:
            chains += inner_chains
        previous_layer, between = inner_chains[0][-1] if len(inner_chains) == 1 else None, other_layers
    return chains


def _group_layers_by_class(layers: dict[str, RecurrentLayerSpec]) -> list[list[RecurrentLayerSpec]]:
    """Group `layers` by class, each group sorted by its numeric suffix: lstm, lstm_1, lstm_2."""
    classes = defaultdict(list)
    for path in layers:
        stem = path.rstrip("0123456789")
        classes[stem.rstrip("_")].append((int(path[len(stem) :] or -1), path))
    return [[layers[path] for _, path in sorted(queue)] for queue in classes.values()]


def _chain_unordered_layers(
    file_weights: Sequence[LayerWeights], layers: dict[str, RecurrentLayerSpec]
) -> list[list[RecurrentLayerSpec]]:
    """Return chains of `layers` of several classes, joined only if exactly one order makes all sizes match."""
    queues = _group_layers_by_class(layers)
    orders = queues if len(queues) < 2 else _find_consistent_orders(queues)
    if len(orders) != 1:
        return [[layer] for queue in queues for layer in queue]
    other_layers = _list_transforming_layers(file_weights, layers)
    chains = [orders[0][:1]]
    for first, second in pairwise(orders[0]):
        if not has_matching_widths(first, second) or _has_possible_intermediate(other_layers, get_output_width(first)):
            chains.append([])
        chains[-1].append(second)
    return chains


def _list_transforming_layers(
    file_weights: Sequence[LayerWeights], layers: dict[str, RecurrentLayerSpec]
) -> list[LayerWeights]:
    """List the non-recurrent layers that transform values."""
    owners = {
        weights.layer.rsplit("/", depth)[0]
        for weights in file_weights
        for depth in range(1, weights.layer.count("/") + 1)
    }
    recurrent_prefixes = tuple(f"{path}/" for path in layers)
    return [
        weights
        for weights in file_weights
        if weights.role == "other" and weights.layer not in layers and not weights.layer.startswith(recurrent_prefixes)
        if (weights.arrays or weights.layer not in owners) and not _is_pass_through(weights)
    ]


def _find_consistent_orders(queues: list[list[RecurrentLayerSpec]]) -> list[list[RecurrentLayerSpec]]:
    """Return up to two interleavings of `queues` in which all sizes match, or none at the search limit."""

    def generate_partial_orders() -> Iterator[list[RecurrentLayerSpec]]:
        pending: list[tuple[list[RecurrentLayerSpec], list[list[RecurrentLayerSpec]]]] = [([], queues)]
        while pending:
            order, remaining = pending.pop()
            yield order
            pending += [
                ([*order, queue[0]], [*remaining[:index], queue[1:], *remaining[index + 1 :]])
                for index, queue in enumerate(remaining)
                if queue and (not order or has_matching_widths(order[-1], queue[0]))
            ]

    complete_orders, layer_count = [], sum(map(len, queues))
    for attempt_count, order in enumerate(islice(generate_partial_orders(), limits.KERAS_ORDERS), 1):
        if len(order) == layer_count:
            complete_orders.append(order)
        if len(complete_orders) > 1 or attempt_count == limits.KERAS_ORDERS:
            return complete_orders if len(complete_orders) > 1 else []
    return complete_orders


def _has_possible_intermediate(other_layers: Sequence[LayerWeights], width: int | None) -> bool:
    """Return whether a chain of `other_layers` could map `width` features to `width` features."""
    has_unknown_shape = any(not (other.arrays and other.arrays[0].shape) for other in other_layers)
    return has_unknown_shape or width in find_reachable_widths(_get_layer_widths(other_layers).values(), width)


def _get_layer_widths(other_layers: Sequence[LayerWeights]) -> dict[str, LayerWidths]:
    shapes = {
        weights.layer.removeprefix("layers/"): weights.arrays[0].shape for weights in other_layers if weights.arrays
    }
    return {name: LayerWidths(shape[-2:][0], shape[-1], len(shape) == 2) for name, shape in shapes.items() if shape}
