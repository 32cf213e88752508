"""Open the subject of a network figure: a model with its own layers, or a cell that is stacked and given a task."""

import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error, attribute_errors, format_option
from lstm_diagrams.common.option_skipping import list_skipped_options
from lstm_diagrams.common.option_specs import CommandOptions
from lstm_diagrams.diagram.network.steps import select_steps
from lstm_diagrams.diagram.network.structure import DirectionRow, Network, NetworkLayer
from lstm_diagrams.diagram.network.tasks import apply_task, chain_decoder
from lstm_diagrams.equations.cell_file import CellFile
from lstm_diagrams.importers.subjects import SIZE_OPTIONS, Subject, find_cell_file, open_subject
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.runtime.architecture import ModelArchitecture, OuterLayer

if TYPE_CHECKING:
    from lstm_diagrams.runtime.layers import MergeMode
    from lstm_diagrams.runtime.model import Model
    from lstm_diagrams.runtime.trace import Trace


def open_networks(source: Any, options: CommandOptions) -> list[Network]:
    """Return the network of `source`, or its encoder and its decoder."""
    if networks := _open_encoder_decoder(source, options):
        return networks
    network, options = _open_stack(source, options)
    if (model := network.subject.model) and not find_cell_file(source):
        from lstm_diagrams.importers.architecture.reader import read_architecture

        network = _attach_architecture(network, read_architecture(model))
        if network.after and network.subject.trace and options.data.input is not None and not options.model.input_at:
            _compute_prediction(network.subject.trace)
    return apply_task(network, options) if options.view.task else [select_steps(network, options)]


def _open_encoder_decoder(source: Any, options: CommandOptions) -> list[Network]:
    """Return the encoder and decoder networks of `source`, or [] if it is not an encoder-decoder model."""
    if find_cell_file(source) or options.list_explicit(("rnn", "input", "text", "folded")):
        return []
    from lstm_diagrams.importers.architecture.reader import read_encoder_decoder
    from lstm_diagrams.importers.loader import list_modules

    with attribute_errors("subject"):
        names = [module.name for module in list_modules(source, options.model)]
    if len(names) != 2 or options.view.task not in (None, "encoder-decoder"):
        return []
    try:
        stacks = [_open_stack(source, options.replace(rnn=name))[0] for name in names]
    except Error:  # opening the subject as one stack reports the cause, or asks for `rnn`
        return []
    for encoder, decoder in (stacks, stacks[::-1]):
        assert encoder.subject.model
        assert decoder.subject.model
        if architectures := read_encoder_decoder(encoder.subject.model, decoder.subject.model):
            encoder, decoder = map(_attach_architecture, (encoder, decoder), architectures)
            subject = encoder.subject._replace(name=encoder.subject.name.rpartition(": ")[0])
            return chain_decoder(encoder._replace(subject=subject), decoder, options)
    return []


def _compute_prediction(trace: Trace) -> None:
    """Set `trace.prediction` by running the model in its framework, if the model has no upstream layers."""
    from lstm_diagrams.runtime.framework_run import run_whole_model
    from lstm_diagrams.runtime.whole_model import ModelInput

    whole_model = trace.model.whole_model
    if trace.prediction is None and whole_model and whole_model.input_kind == "features" and not whole_model.upstream:
        with suppress(Error):  # the framework is not installed, or the model takes another number of steps
            trace.prediction = run_whole_model(trace.model, ModelInput(trace.layer_input)).prediction


def _attach_architecture(network: Network, architecture: ModelArchitecture) -> Network:
    before, readout, after, step_count = architecture
    return network._replace(
        before=before or network.before, readout=readout, after=after, declared_step_count=step_count or 0
    )


def _open_stack(source: Any, options: CommandOptions) -> tuple[Network, CommandOptions]:
    """Return the network of `source` and its options.

    A model keeps its layers; a cell is stacked according to `depth` and `bidirectional`.
    """
    file = find_cell_file(source)
    is_unweighted = file is not None and not file.weights and options.model.weights is None
    is_stacked = is_unweighted and (options.view.bidirectional or (options.view.depth or 1) > 1)
    tokens = (
        _split_tokens(options.data.text)
        if file and options.data.text is not None and options.model.vocab is None
        else None
    )
    subject_options = options.replace(step=None, text=None) if tokens else options
    if is_stacked:
        subject_options = subject_options.remove(["initial"])
    subject = open_subject(source, subject_options, uses=(*SIZE_OPTIONS, "embedding"))
    options = options.remove(list_skipped_options())
    subject = subject._replace(input_options=options.data, model_options=options.model, selection=options.selection)
    if tokens and subject.trace and len(tokens) != subject.trace.steps:
        if options.data.input is not None:
            raise Error(
                f"{format_option('text')} has {len(tokens):,} tokens, but {format_option('input')} has"
                f" {subject.trace.steps:,} steps. Provide one token for each step, separated by spaces.",
                "text",
            )
        subject = subject._replace(trace=None)  # the cell's example input does not belong to this text
    if file and is_stacked and subject.model:
        model = _build_stacked_model(subject.model, file, options)
        trace = subject.trace and model.run(subject.trace.layer_input, tokens=subject.trace.tokens)
        subject = subject._replace(model=model, trace=trace, layer=len(model.layers) - 1)
    if not is_unweighted and subject.model:
        _validate_stack_options(subject.model, options)
    shows_embedding = subject.trace is None or (options.data.input is None and subject.trace.tokens is not None)
    before = (OuterLayer("embedding"),) if subject.model and subject.model.embedding and shows_embedding else ()
    tokens = tokens or (subject.trace.tokens if subject.trace else None)
    step_count = subject.trace.steps if subject.trace else len(tokens or ())
    network = Network(subject, _list_layers(subject, options), tokens, step_count, before=before)
    if is_unweighted and options.view.bidirectional:
        network = _share_output_layer(network)
    return network, options


def _share_output_layer(network: Network) -> Network:
    """Return `network` with one output layer shared by both directions of its last layer.

    Output layers that are fed back stay separate.
    """
    *layers, last = network.layers
    cell = network.subject.cell
    if (head := _find_head(cell, is_sole_top_row=True)) is None or head in cell.states:
        return network
    rows = tuple(row._replace(head=None, is_head_omitted=head == cell.output) for row in last.rows)
    return network._replace(
        layers=(*layers, last._replace(rows=rows)), readout="sequence", after=(OuterLayer("dense"),)
    )


def _split_tokens(text: str) -> tuple[str, ...]:
    """Split `text` into words, or into characters if it has no spaces."""
    if not (words := unicodedata.normalize("NFC", text).split()):
        raise Error(f"{format_option('text')}: the text is empty. Provide at least one token.", "text")
    return tuple(words if len(words) > 1 else words[0])


def _list_directions(options: CommandOptions) -> tuple[bool, ...]:
    return (False, True) if options.view.bidirectional else (False,)


def _build_stacked_model(model: Model, file: CellFile, options: CommandOptions) -> Model:
    """Return a stacked model with random weights. The seed is incremented for each layer direction after the first."""
    from lstm_diagrams.runtime.initial_states import set_initial_states
    from lstm_diagrams.runtime.layers import Layer
    from lstm_diagrams.runtime.weights import build_model_from_cell

    layers, seed, parameter_count = [], options.model.seed or 0, 0
    width = model.layers[0].directions[0].input_size
    for _ in range(options.view.depth or 1):
        directions = []
        for is_backward in _list_directions(options):
            sized_file = file._replace(sizes={**file.sizes, "x": width}, input=None)
            direction = (
                build_model_from_cell(sized_file, options.model._replace(seed=seed, input_size=None, initial={}))
                .layers[0]
                .directions[0]
            )
            directions.append(direction._replace(is_backward=is_backward))
            seed, parameter_count = (
                seed + 1,
                parameter_count + sum(weight.size for weight in direction.weights.values()),
            )
            if parameter_count > limits.RANDOM_PARAMETERS:
                raise Error(
                    f"{file.path}: this stack exceeds the limit of {limits.RANDOM_PARAMETERS:,} random weights. "
                    f"Choose a smaller {format_option('hidden_size')} or {format_option('depth')}.",
                    "depth",
                )
        layers.append(Layer(tuple(directions)))
        width = sum(direction.sizes[direction.cell.output] for direction in directions)
    return set_initial_states(model.replace(layers=tuple(layers), resample_weights=None), options.model.initial)


def _validate_stack_options(model: Model, options: CommandOptions) -> None:
    """Raise Error if `depth` or `bidirectional` contradicts `model`, or if its depth exceeds `limits.DEPTH`."""
    depth, hint = len(model.layers), "Omit the option, or draw a cell without weights, such as lstm."
    if options.view.depth not in (None, depth):
        cause = f"{model.name} has {depth} {'layer' if depth == 1 else 'layers'}"
        raise Error(f"{format_option('depth', options.view.depth)}: {cause}. {hint}", "depth")
    unidirectional = [index for index, layer in enumerate(model.layers) if len(layer.directions) < 2]
    if options.view.bidirectional and unidirectional:
        cause = f"layer {unidirectional[0]} of {model.name} runs in one direction only"
        raise Error(f"{format_option('bidirectional', True)}: {cause}. {hint}", "bidirectional")
    if depth > limits.DEPTH:
        raise Error(
            f"{model.name} has {depth} layers, more than the limit of {limits.DEPTH} in a drawn network. "
            f"List them with explain, or show one with draw and {format_option('layer')}."
        )


def _list_layers(subject: Subject, options: CommandOptions) -> tuple[NetworkLayer, ...]:
    layers: list[tuple[list[tuple[Cell, bool, Mapping[str, int] | None]], MergeMode]]
    if subject.model:
        layers = [
            ([(direction.cell, direction.is_backward, direction.sizes) for direction in layer.directions], layer.merge)
            for layer in subject.model.layers
        ]
    else:
        layers = [([(subject.cell, is_backward, None) for is_backward in _list_directions(options)], "concat")] * (
            options.view.depth or 1
        )
    network_layers = []
    for index, (directions, merge) in enumerate(layers):
        is_sole_top_row = index == len(layers) - 1 and len(directions) == 1 and not options.view.task
        rows = (
            DirectionRow(cell, index, is_backward, sizes, _find_head(cell, is_sole_top_row))
            for cell, is_backward, sizes in directions
        )
        network_layers.append(NetworkLayer(tuple(rows), merge))
    return tuple(network_layers)


def _find_head(cell: Cell, is_sole_top_row: bool) -> str | None:
    """Return the output layer of `cell`, or None.

    A layer that consumes `cell.output` qualifies only if `is_sole_top_row`.
    """
    for result in cell.results:
        node = cell.nodes[result]
        if node.op != Op.LAYER or len(node.inputs) != 1 or node.inputs[0] not in cell.equations:
            continue
        if result == cell.output or (is_sole_top_row and node.inputs[0] == cell.output):
            return result
    return None
