"""Group a Keras model's recurrent layers into stacks, and list them as selectable modules."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise

from lstm_diagrams.common.errors import Error, format_option, suggest_name
from lstm_diagrams.common.option_specs import ModelOptions
from lstm_diagrams.importers.keras.layer_builder import attach_weights, summarize_layer
from lstm_diagrams.importers.keras.layer_specs import (
    KerasCell,
    KerasStack,
    KerasWeight,
    has_matching_widths,
)
from lstm_diagrams.importers.keras.stack_reader import read_stack_model
from lstm_diagrams.importers.keras.topology import KerasTopology
from lstm_diagrams.importers.keras.weights_only import WEIGHTS_ONLY_NOTES
from lstm_diagrams.importers.keras.whole_model import ModelHost
from lstm_diagrams.importers.module_selection import ModuleCandidate


def collect_configured_stacks(
    topology: KerasTopology, get_arrays: Callable[[KerasCell], tuple[KerasWeight, ...]]
) -> list[KerasStack]:
    """Return a stack for each maximal chain of calls. A layer that feeds two others is in two stacks."""
    stacks: list[KerasStack] = []
    continued_indices = set()
    for layer, origin, _, outer_name in topology.calls:
        layer = attach_weights(layer, get_arrays)
        has_direct_source = origin.is_model_input or origin.has_unknown_source or origin.table
        stack = KerasStack(
            (layer,),
            origin.has_unknown_source,
            (origin.table,) if origin.table else (),
            not has_direct_source,
            origin.mask_value,
        )
        stack = stack._replace(
            upstream=origin.upstream[:-1] if origin.table else origin.upstream,  # the last is the embedding itself
            has_computed_input=stack.has_computed_input or bool(origin.upstream and not origin.table),
            input_names=topology.input_dependencies.get(outer_name, frozenset()),
            has_stateful_upstream=any(earlier.layers[-1].is_stateful for earlier in stacks),
        )
        if origin.call_index is not None:
            upstream_stack = stacks[origin.call_index]
            feeder = upstream_stack.layers[-1]._replace(merge=origin.merge)
            if has_matching_widths(feeder, layer):
                stack = upstream_stack._replace(layers=(*upstream_stack.layers[:-1], feeder, layer))
                continued_indices.add(origin.call_index)
        stacks.append(stack)
    # The same layers used on two inputs are one module.
    stacks_by_names: dict[tuple[str, ...], KerasStack] = {}
    for stack in (stack for index, stack in enumerate(stacks) if index not in continued_indices):
        key = tuple(layer.name for layer in stack.layers)
        duplicate = stacks_by_names.get(key, stack)
        stacks_by_names[key] = duplicate._replace(
            tables=tuple(dict.fromkeys(duplicate.tables + stack.tables)),
            upstream=tuple(dict.fromkeys(duplicate.upstream + stack.upstream)),
        )
    return list(stacks_by_names.values())


def list_module_candidates(
    stacks: Sequence[KerasStack], tables: Mapping[str, KerasCell], options: ModelOptions, host: ModelHost
) -> list[ModuleCandidate]:
    """List `stacks` as modules. Each is named after its first unshared layer; its other names are aliases."""
    unconnected_stacks = [stack for stack in stacks if stack.has_unknown_source]
    stack_names = {name for stack in stacks for name in _list_stack_names(stack)}
    if unconnected_stacks and options.rnn and "+" in options.rnn and options.rnn not in stack_names:
        stacks = [_build_requested_stack(unconnected_stacks, options.rnn, host.source)]
    stack_counts = Counter(name for stack in stacks for name in {layer.name for layer in stack.layers})
    candidates = []
    for stack in stacks:
        names = [layer.name for layer in stack.layers]
        name = next((name for name in names if stack_counts[name] == 1), "+".join(names))
        if len(stacks) > 1 and not stack.has_config:
            name = stack.joined_name  # without a config, one layer's name ends the stack at that layer
        description = ", ".join(map(summarize_layer, stack.layers))
        followers = (
            other
            for other in unconnected_stacks
            if other is not stack and has_matching_widths(stack.layers[-1], other.layers[0])
        )
        if follower := next(followers, None) if stack.has_unknown_source else None:
            option = format_option("rnn", f"{stack.joined_name}+{follower.joined_name}")
            description += f"; if it feeds '{follower.layers[0].name}' directly, give {option}"
        read = partial(read_stack_model, stack, name, tables, options, host)
        candidates.append(ModuleCandidate(name, description, read, _list_stack_names(stack)))
    return candidates


def _list_stack_names(stack: KerasStack) -> tuple[str, ...]:
    return (stack.joined_name, *(name for layer in stack.layers for name in (layer.name, *layer.aliases)))


def _build_requested_stack(stacks: Sequence[KerasStack], rnn: str, source: object) -> KerasStack:
    """Stack the layers that `rnn` lists as "first+second", where no config records their connections."""
    location = f"{source}: {format_option('rnn', rnn)}"
    layers = [layer for stack in stacks for layer in stack.layers]
    layers_by_name = {name: layer for layer in layers for name in layer.aliases} | {
        layer.name: layer for layer in layers
    }
    for name in (names := [name.strip() for name in rnn.split("+")]):
        if name not in layers_by_name:
            raise Error(
                f"{location}: '{name}' is not a layer with unrecorded connections. "
                f"{suggest_name(name, layers_by_name)}",
                "rnn",
            )
    for first, second in pairwise(selected_layers := tuple(layers_by_name[name] for name in names)):
        if not (has_matching_widths(first, second) or first.rejection_reason or second.rejection_reason):
            raise Error(
                f"{location}: '{first.name}' ({summarize_layer(first)}) cannot feed '{second.name}' "
                f"({summarize_layer(second)}). List the layers from first to last.",
                "rnn",
            )
    first_stack = next(
        (stack for stack in stacks if stack.layers[0] is selected_layers[0]), KerasStack((), has_computed_input=True)
    )
    notes: tuple[str, ...] = (f"The layers are stacked as {format_option('rnn', rnn)} requests.",)
    if any(layer.directions[0][0].config is None for layer in selected_layers):
        notes += WEIGHTS_ONLY_NOTES
    return first_stack._replace(
        layers=(*selected_layers[:-1], selected_layers[-1]._replace(aliases=(rnn,))), notes=notes
    )
