"""Read one stack of Keras layers into a `Model`."""

from collections.abc import Mapping, Sequence
from functools import partial

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.option_specs import ModelOptions
from lstm_diagrams.importers.keras.conv_lstm import is_channels_last
from lstm_diagrams.importers.keras.layer_builder import build_layers, is_half_precision
from lstm_diagrams.importers.keras.layer_specs import KerasCell, KerasStack, get_input_width
from lstm_diagrams.importers.keras.masking import reject_masked_steps
from lstm_diagrams.importers.keras.weights_only import NO_CONFIG_REASON, apply_selection, list_caveats
from lstm_diagrams.importers.keras.whole_model import ModelHost, describe_whole_model
from lstm_diagrams.importers.module_selection import has_text_input, select_embedding
from lstm_diagrams.runtime.layers import Layer
from lstm_diagrams.runtime.model import Embedding, Model
from lstm_diagrams.runtime.whole_model import WholeModel


def read_stack_model(
    stack: KerasStack, name: str, tables: Mapping[str, KerasCell], options: ModelOptions, host: ModelHost
) -> Model:
    """Read the weights of `stack` into a `Model`, with its embedding, caveats and enclosing Keras model."""
    if not stack.has_config:
        stack = apply_selection(stack, options, host.source)
        host = host._replace(input_specs={}, unrunnable_reason=host.unrunnable_reason or NO_CONFIG_REASON)
    layers = build_layers(stack.layers, options, host.version, host.source)
    embedding = _select_embedding(stack, tables, options, host)
    notes = [*stack.notes, *(note for layer in stack.layers for note in layer.notes)]
    notes += [
        f"'{layer.name}' outputs its sequence reversed, so the later layers run in the opposite direction."
        for layer in stack.layers[:-1]
        if layer.go_backwards
    ]
    if embedding and stack.has_unknown_source:
        notes.append(f"The embedding '{embedding.name}' is assumed to feed '{stack.layers[0].name}' directly.")
    is_approximate = any(map(is_half_precision, stack.layers))
    if is_approximate:
        notes.append("Keras runs this model in 16 bits; these values are computed in 32.")
    masks_token_0 = bool(embedding and (tables[embedding.name].config or {}).get("mask_zero"))
    model = Model(
        layers,
        name,
        is_approximate=is_approximate,
        notes=tuple(dict.fromkeys(notes)),
        is_channels_last=is_channels_last(stack.layers[0].directions[0][0]),
    )
    whole_model = describe_whole_model(host, stack, model)
    is_runnable = whole_model.run is not None
    if whole_model.input_kind == "strings" and embedding and options.vocab is not None:
        # The vocabulary replaces the model's lookup layer, which only TensorFlow can run.
        whole_model = WholeModel("token_ids", (None,), (), None, "the vocabulary replaces its lookup layer")
    return model.replace(
        embedding=embedding,
        validate_input=partial(reject_masked_steps, masks_token_0, stack.mask_value, is_runnable),
        whole_model=whole_model if stack.has_config or stack.upstream else None,
        caveats=() if stack.has_config else list_caveats(stack, layers, options),
        unknown_initial=_list_unknown_states(stack, layers, host.source, is_runnable),
    )


def _list_unknown_states(
    stack: KerasStack, layers: Sequence[Layer], source: object, is_runnable: bool
) -> dict[str, str]:
    """Map each state whose initial value is computed by other layers to the error message for a run without it."""
    if not stack.layers[0].has_computed_state:
        return {}
    states = [
        state for state in "hc" if any(state in layer_direction.cell.states for layer_direction in layers[0].directions)
    ]
    example = format_option("initial", dict.fromkeys(states, 0))
    alternative = f"with {format_option('input_at', 'model')}" if is_runnable else "on all its inputs with ld.capture"
    message = (
        f"{source}: other layers compute the initial state of '{stack.layers[0].name}'. "
        f"Run the whole model {alternative}, or give each state, as in {example}."
    )
    return dict.fromkeys(states, message)


def _select_embedding(
    stack: KerasStack, tables: Mapping[str, KerasCell], options: ModelOptions, host: ModelHost
) -> Embedding | None:
    """Return the embedding that feeds `stack` directly. Without a config, `options.embedding` may name any."""
    first, is_requested = stack.layers[0], options.embedding is not None
    plain_tables = {name: cell.arrays[0] for name, cell in tables.items() if _is_plain_table(cell)}
    usable_names = (
        plain_tables
        if stack.has_unknown_source and (is_requested or not stack.has_computed_input)
        else [name for name in stack.tables if name in plain_tables]
    )
    needs_framework = not usable_names and (stack.has_computed_input or stack.tables) and has_text_input(options)
    if needs_framework and (host.unrunnable_reason or is_requested or options.input_at == "layer"):
        at_layer, embedding_option = format_option("input_at", "layer"), format_option("embedding")
        hint = f"Give the layer's own input, with {format_option('input')} and {at_layer}."
        if not host.unrunnable_reason:
            hint = f"Give {format_option('input_at', 'model')} and omit {embedding_option}, so that Keras runs them."
        elif stack.has_unknown_source and not is_requested:
            hint += f" If an embedding feeds it directly, name that with {embedding_option} and give {at_layer}."
        raise Error(f"{host.source}: text cannot reach '{first.name}' without its upstream layers. {hint}", "text")
    candidate_tables = {name: (plain_tables[name].shape, plain_tables[name].read) for name in usable_names}
    return select_embedding(candidate_tables, get_input_width(first) or 0, options, host.source)


def _is_plain_table(table: KerasCell) -> bool:
    """Return whether the first array of `table` is the complete embedding, unlike an untied ReversibleEmbedding."""
    shapes = [array.shape for array in table.arrays]
    return len(shapes) == 1 or (len(shapes) == 2 and len(shapes[0]) == 2 and shapes[1] == shapes[0][::-1])
