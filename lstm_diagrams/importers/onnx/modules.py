"""Find the recurrent modules of an ONNX file."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.option_specs import ModelOptions
from lstm_diagrams.importers.module_selection import ModuleCandidate, select_embedding
from lstm_diagrams.importers.onnx.call_sites import CallSite, UnreadableModule
from lstm_diagrams.importers.onnx.constant_folding import ConstantEvaluator, NotConstantError
from lstm_diagrams.importers.onnx.decomposed_cells import find_decomposed_cells
from lstm_diagrams.importers.onnx.embeddings import find_embedding_tables
from lstm_diagrams.importers.onnx.graph import OnnxGraph, ValueRef
from lstm_diagrams.importers.onnx.initial_states import check_state_passing, read_initial_state, read_stored_length
from lstm_diagrams.importers.onnx.neighbours import list_downstream_names, list_upstream_names
from lstm_diagrams.importers.onnx.protobuf_reader import read_model
from lstm_diagrams.importers.onnx.recurrent_nodes import find_recurrent_nodes
from lstm_diagrams.importers.onnx.stacks import OnnxLayer, OnnxStack, find_stacks
from lstm_diagrams.importers.onnx.traversal import find_origins, find_sources
from lstm_diagrams.importers.onnx.whole_model import attach_whole_model
from lstm_diagrams.runtime.caveats import Caveat
from lstm_diagrams.runtime.layers import Array, Layer
from lstm_diagrams.runtime.model import Embedding, Model


class OnnxFile(NamedTuple):
    """A graph and the recurrent weights in it."""

    evaluator: ConstantEvaluator
    sites: Sequence[CallSite]
    stacks: Sequence[OnnxStack]
    unreadable: Sequence[UnreadableModule]


def open_file(path: Path) -> OnnxFile:
    """Parse the file at `path`, and find its stacks of recurrent nodes and decomposed cells."""
    try:
        evaluator = ConstantEvaluator(OnnxGraph(read_model(path), path))
        candidates = [*find_recurrent_nodes(evaluator), *find_decomposed_cells(evaluator)]
        sites = [candidate for candidate in candidates if isinstance(candidate, CallSite)]
        stacks = find_stacks(evaluator, sites)
    except Error as error:
        raise Error(f"{path}: {error}") from None
    if not candidates:
        loop = next((node for node in evaluator.graph.nodes if node.op in ("Loop", "Scan")), None)
        cause = "An exporter may have unrolled it without names"
        if loop:
            cause = f"Its {loop.op} '{loop.name}' may compute one from primitive operators, as Keras's export does"
        raise Error(
            f"{path}: found no LSTM, GRU or RNN node, and no cell with weights named as PyTorch names them. {cause}. "
            'Provide the original model instead: model.save("model.keras") in Keras, '
            'or torch.save(model.state_dict(), "model.pt") in PyTorch.'
        )
    return OnnxFile(
        evaluator, sites, stacks, [candidate for candidate in candidates if isinstance(candidate, UnreadableModule)]
    )


def find_modules(path: Path, options: ModelOptions) -> list[ModuleCandidate]:
    """Return the recurrent modules in the file at `path`, without reading their weights."""
    return list_found_modules(open_file(path), options)


def list_found_modules(file: OnnxFile, options: ModelOptions) -> list[ModuleCandidate]:
    """Return one module for each of `file.stacks`, in order, and then the unreadable ones."""
    stacks, path = file.stacks, file.evaluator.graph.path
    names = [[site.name for stack_layer in stack.layers for site in stack_layer.start_sites] for stack in stacks]
    name_counts = Counter(name for stack_names in names for name in set(stack_names))
    module_names = [
        next((name for name in stack_names if name_counts[name] == 1), stack_names[0]) for stack_names in names
    ]
    modules = []
    for stack, name in zip(stacks, module_names, strict=True):
        aliases = tuple(
            sorted(
                {site.name for stack_layer in stack.layers for site in stack_layer.all_sites}.difference(module_names)
            )
        )
        modules.append(
            ModuleCandidate(name, _summarize_stack(stack), partial(_read_stack, file, stack, name, options), aliases)
        )
    for candidate in file.unreadable:
        modules.append(ModuleCandidate(candidate.name, "not readable", partial(reject_unreadable, path, candidate)))
    # Node names need not be unique.
    duplicate_counts = Counter(module.name for module in modules)
    return [
        module._replace(name=f"{module.name}#{index}", aliases=(module.name, *module.aliases))
        if duplicate_counts[module.name] > 1
        else module
        for index, module in enumerate(modules)
    ]


def reject_unreadable(path: Path, candidate: UnreadableModule) -> NoReturn:
    """Raise an Error with the reason why `candidate` cannot be imported."""
    raise Error(f"{path}, {candidate.name}: {candidate.cause}")


def _summarize_stack(stack: OnnxStack) -> str:
    layers = ", then ".join(stack_layer.start_sites[0].format_summary() for stack_layer in stack.layers)
    return layers + (f"; reads values computed from '{stack.upstream_site.name}'" if stack.upstream_site else "")


def create_empty_model(file: OnnxFile, stack: OnnxStack, name: str) -> Model:
    """Validate `stack`, and return a model with notes and caveats but no layers, which need the initial states."""
    graph = file.evaluator.graph
    for stack_layer in stack.layers:
        try:
            check_state_passing(graph, stack_layer.all_sites)
        except Error as error:
            raise Error(f"{graph.path}, {stack_layer.start_sites[0].name}: {error}") from None
    rounding_notes = _describe_rounding(
        file.evaluator, [site for stack_layer in stack.layers for site in stack_layer.start_sites]
    )
    downstream = list_downstream_names(
        graph, [site for stack_layer in stack.layers for site in stack_layer.all_sites], file.sites
    )
    caveats = (Caveat("caveat_downstream", {"names": downstream}),) if downstream else ()
    return Model((), name, is_approximate=bool(rounding_notes), notes=tuple(rounding_notes), caveats=caveats)


def _read_stack(file: OnnxFile, stack: OnnxStack, name: str, options: ModelOptions) -> Model:
    evaluator, graph = file.evaluator, file.evaluator.graph
    layers, lengths, unknown_initial = [], [], dict[str, str]()
    computed_values = set[ValueRef]()  # initial states and lengths that the graph derives from the sequence
    # If nodes with equal weights have different initial states, the one that `options.rnn` names is used.
    selected_indices = [
        index
        for stack_layer in stack.layers
        for index, site in enumerate(stack_layer.start_sites)
        if site.name == options.rnn
    ]
    stack_layers = [
        stack_layer._replace(
            start_sites=[site for index, site in enumerate(stack_layer.start_sites) if index in selected_indices]
            or stack_layer.start_sites
        )
        for stack_layer in stack.layers
    ]
    sites = [site for stack_layer in stack_layers for site in stack_layer.start_sites]
    sequence_sources = {origin for origin in find_sources(graph, sites[0].x) if graph[origin].op == "Input"}
    for stack_layer in stack_layers:
        site = stack_layer.start_sites[0]
        try:
            states, errors = _read_initial_states(evaluator, stack_layer, options)
            layers.append(Layer(site.create_directions(states), stack_layer.merge, site.name))
            lengths += [
                length
                for start in stack_layer.start_sites
                if (length := read_stored_length(evaluator, start)) is not None
            ]
        except Error as error:
            raise Error(f"{graph.path}, {site.name}: {error}") from None
        unknown_initial |= {state: f"{graph.path}, {site.name}: {message}" for state, message in errors.items()}
        computed_values |= {value for state in errors if (value := site.states.get(state))}
        # A TopK only sorts the lengths of a packed batch.
        if site.lengths and any(
            graph[origin].op not in ("Input", "TopK") for origin in find_origins(graph, site.lengths)
        ):
            computed_values.add(site.lengths)
    computed_values = {value for value in computed_values if sequence_sources.intersection(find_sources(graph, value))}
    model = create_empty_model(file, stack, name).replace(
        layers=tuple(layers),
        embedding=_select_embedding(evaluator, stack_layers[0].start_sites, options),
        validate_input=partial(_check_length, min(lengths)) if lengths else None,
        unknown_initial=unknown_initial,
    )
    state_values = [value for site in sites for value in site.states.values() if value]
    if any(graph[origin].op == "Input" for value in state_values for origin in find_origins(graph, value)):
        note = f"The graph receives its states at run time. They are zero unless {format_option('initial')} sets them."
        model = model.replace(notes=(note, *model.notes))
    return attach_whole_model(
        model, evaluator, stack, file.sites, list_upstream_names(evaluator, sites[0], computed_values)
    )


def _read_initial_states(
    evaluator: ConstantEvaluator, stack_layer: OnnxLayer, options: ModelOptions
) -> tuple[dict[str, Array], dict[str, str]]:
    """Return the stored states that `options.initial` does not override, and a message for each undetermined one."""
    overridden = {str(name).replace(" ", "").removesuffix("[t-1]") for name in options.initial}
    states, errors = {}, {}
    for name in (name for name in "hc" if name not in overridden):
        hint = f"Give its value with {format_option('initial', {name: 'VALUES'})}"
        try:
            first, *others = (read_initial_state(evaluator, site, name) for site in stack_layer.start_sites)
        except NotConstantError as error:
            errors[name] = f"the initial {name} {error}. {hint}, or run the whole graph with ld.capture."
            continue
        for site, other in zip(stack_layer.start_sites[1:], others, strict=True):
            if not np.array_equal(0 if first is None else first, 0 if other is None else other):
                errors[name] = (
                    f"'{site.name}' has the same weights, but another initial {name}. "
                    f"{hint}, or one node's full name with {format_option('rnn')}."
                )
        if first is not None:
            states[name] = first
    return states, errors


def _describe_rounding(evaluator: ConstantEvaluator, sites: Sequence[CallSite]) -> list[str]:
    """Return a note if a runtime computes `sites` with quantized or 16-bit values."""
    graph = evaluator.graph
    weights = [value for site in sites for value in site.weights if value]
    dequantized = {(node_index, 0) for node_index, node in enumerate(graph.nodes) if node.op == "DequantizeLinear"}
    if any(site.is_quantized for site in sites) or any(
        dequantized.intersection(find_sources(graph, weight, dequantized)) for weight in weights
    ):
        return ["The weights are quantized. A runtime also rounds the signals, so its values differ a little."]
    if any(evaluator[value].itemsize < 4 for value in weights):
        return ["A runtime may compute this model in 16 bits; these values are computed in 32."]
    return []


def _select_embedding(
    evaluator: ConstantEvaluator, sites: Sequence[CallSite], options: ModelOptions
) -> Embedding | None:
    source = str(evaluator.graph.path)
    try:
        tables = find_embedding_tables(evaluator, sites, source)
    except Error as error:
        raise Error(f"{source}: {error}") from None
    return select_embedding(tables, sites[0].input_size, options, source)


def _check_length(length: int, x: Array, tokens: object, model: Model) -> None:
    if len(x) > length:
        raise Error(
            f"{model.name}: the file stores a sequence_lens of {length:,}, "
            f"but the input has {len(x):,} steps. Provide at most {length:,}."
        )
