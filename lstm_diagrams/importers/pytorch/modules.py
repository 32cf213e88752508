"""Find the recurrent modules of a PyTorch or safetensors file by the suffixes of their tensor keys."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.file_io import TEMPLATE_DIRECTORY
from lstm_diagrams.common.option_specs import ModelOptions
from lstm_diagrams.importers.module_selection import ModuleCandidate, has_text_input, select_embedding, select_module
from lstm_diagrams.importers.pytorch.contents import (
    QUANTIZED_MESSAGE,
    CheckpointContents,
    LazyTensor,
    is_ancestor,
    join_key,
)
from lstm_diagrams.importers.pytorch.embeddings import ADAPTER_HINT, is_possibly_linear, list_embedding_tables
from lstm_diagrams.importers.pytorch.file_formats import read_contents
from lstm_diagrams.importers.pytorch.initial_states import find_initial_states
from lstm_diagrams.importers.pytorch.module_validation import reject_custom_module, resolve_activation
from lstm_diagrams.importers.pytorch.recurrent import RecurrentWeights, parse_recurrent_weights
from lstm_diagrams.importers.pytorch.reparametrization import mark_chained_parametrizations, resolve_weights
from lstm_diagrams.importers.pytorch.upstream_layers import UpstreamLayers, find_upstream
from lstm_diagrams.runtime.caveats import Caveat
from lstm_diagrams.runtime.initial_states import set_initial_states
from lstm_diagrams.runtime.model import Embedding, Model
from lstm_diagrams.runtime.prediction import OutputLayer
from lstm_diagrams.runtime.whole_model import WholeModel

type DescribeForward = Callable[[Sequence[str]], WholeModel]  # given the names of a live model's modules

_MATRIX_NAME = r"weight_(?:ih|hh)(?:_l\d+(?:_reverse)?)?"
_QUANTIZED_NAME = r"_all_weight_values\b|_packed_weight_"
# Matches the key of a tensor that only a recurrent module has, from the end of the module's name.
_RECURRENT_KEY = re.compile(
    rf"(?:^|\.)(?:{_MATRIX_NAME}(?:_orig|_raw|_v)*$|parametrizations\.{_MATRIX_NAME}\.|{_QUANTIZED_NAME})"
)


def find_modules(path: Path, options: ModelOptions) -> list[ModuleCandidate]:
    """Return a `ModuleCandidate` for each recurrent module in the file at `path`."""
    return find_recurrent_modules(read_contents(path), str(path), options)


def find_recurrent_modules(
    contents: CheckpointContents, source: str, options: ModelOptions, describe_forward: DescribeForward | None = None
) -> list[ModuleCandidate]:
    """List the recurrent modules in `contents`. Modules that share all their tensors are aliases of one module."""
    contents = mark_chained_parametrizations(contents)
    tensors_by_module = _group_tensors_by_module(contents.tensors)
    if not tensors_by_module and any(key.endswith("recurrent_kernel") for key in contents.tensors):
        raise Error(
            f"{source}: this is the state dict of a Keras model, which records neither its layers nor their "
            "activations. Save the model with model.save('model.keras'), and provide that file."
        )
    modules: dict[str, RecurrentWeights] = {}

    def read_model(*names: str) -> Model:
        return _read_stack(contents, tensors_by_module, modules, names, source, options, describe_forward)

    candidates_by_identity: dict[object, ModuleCandidate] = {}
    for name, module_tensors in tensors_by_module.items():
        identity = frozenset((key, tensor.identity or name) for key, tensor in module_tensors.items())
        if identity in candidates_by_identity:
            candidates_by_identity[identity] = candidates_by_identity[identity]._replace(
                aliases=(*candidates_by_identity[identity].aliases, name)
            )
            continue
        with suppress(Error):  # raised again if this module is selected
            modules[name] = parse_recurrent_weights(module_tensors)
        summary = modules[name].format_summary() if name in modules else "not readable"
        candidates_by_identity[identity] = ModuleCandidate(
            name or "(top)", summary, partial(read_model, name), _list_aliases(name, contents.aliases)
        )
    candidates = list(candidates_by_identity.values())
    if options.rnn and "+" in options.rnn and options.rnn not in tensors_by_module:
        names = [select_module(candidates, part.strip(), source).name for part in options.rnn.split("+")]
        candidates.append(
            ModuleCandidate(
                options.rnn, "a stack", partial(read_model, *(name.removeprefix("(top)") for name in names))
            )
        )
    return candidates


def _list_aliases(name: str, aliases: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(
        alias + name[len(original_name) :]
        for alias, original_name in aliases.items()
        if original_name and is_ancestor(original_name, name)
    )


def _group_tensors_by_module(tensors: Mapping[str, LazyTensor]) -> dict[str, dict[str, LazyTensor]]:
    """Map each recurrent module's name to its tensors, keyed relative to that name."""
    tensors_by_module: dict[str, dict[str, LazyTensor]] = {
        key[: match.start()]: {} for key in tensors if (match := _RECURRENT_KEY.search(key))
    }
    for key, tensor in tensors.items():
        owner = key
        while (owner := owner.rpartition(".")[0]) and owner not in tensors_by_module:
            pass
        if owner in tensors_by_module:
            tensors_by_module[owner][key[len(owner) :].removeprefix(".")] = tensor
    for name, module_tensors in list(tensors_by_module.items()):
        # fastai's WeightDropout keeps the raw weights one level above the module.
        if (inner_name := join_key(name, "module")) in tensors_by_module and all(
            key.endswith("_raw") for key in module_tensors
        ):
            tensors_by_module[inner_name].update(tensors_by_module.pop(name))
    return tensors_by_module


def _read_stack(
    contents: CheckpointContents,
    tensors_by_module: Mapping[str, Mapping[str, LazyTensor]],
    modules: Mapping[str, RecurrentWeights],
    names: Sequence[str],
    source: str,
    options: ModelOptions,
    describe_forward: DescribeForward | None,
) -> Model:
    """Read the modules `names` as one stack. `modules` has every module whose tensors were recognised."""
    recurrent_keys = {
        join_key(name, key)
        for name, module_tensors in tensors_by_module.items()
        for key in module_tensors
        if re.search("(weight|bias)_[ih]", key)
    }
    contents = contents._replace(tensors=resolve_weights(contents.tensors, recurrent_keys))
    parts = [
        _read_module(contents, tensors_by_module[name], name, len(modules) == 1, source, options) for name in names
    ]
    for lower, upper in pairwise(names):
        if modules[lower].output_width != modules[upper].input_size:
            raise Error(
                f"{source}: '{lower}' has {modules[lower].output_width} outputs, but '{upper}' takes "
                f"{modules[upper].input_size} inputs. List the modules of {format_option('rnn')} in stack order.",
                "rnn",
            )
    model = parts[0].replace(
        name="+".join(part.name for part in parts),
        layers=tuple(layer for part in parts for layer in part.layers),
        unknown_initial={state: message for part in parts for state, message in part.unknown_initial.items()},
        stored_tensors={key: read for part in parts for key, read in part.stored_tensors.items()},
    )
    name, module, module_info = names[0], modules[names[0]], contents.modules.get(names[0])
    model = _add_embedding(model, contents, name, module, source, options, describe_forward is not None)
    other_modules = {key: other for key, other in modules.items() if key not in names[1:]}
    excluded_keys = {*model.stored_tensors, model.embedding.name if model.embedding else ""}
    upstream = find_upstream(contents, name, other_modules, excluded_keys)
    if describe_forward and name:
        layer_names = upstream.layer_names if upstream.is_certain else ("forward",)
        model = model.replace(whole_model=describe_forward(names)._replace(upstream=layer_names))
    else:
        model = model.replace(whole_model=_describe_whole_model(upstream, names, source, options))
        is_wiring_known = module_info is not None and (not name or module_info.wiring is not None)
        if not is_wiring_known and not Path(source).is_relative_to(TEMPLATE_DIRECTORY):
            kinds = ", ".join(dict.fromkeys(f"nn.{modules[name].kind.upper()}" for name in names))
            slots = {"name": model.name if name else Path(source).name, "kind": kinds}
            model = model.replace(caveats=(Caveat("caveat_weights_only", slots),))
    if Path(source).is_relative_to(TEMPLATE_DIRECTORY):  # in any other file, only forward knows what follows the cells
        model = model.replace(output_layer=_read_output_layer(contents))
    return _apply_metadata(model, contents.metadata)


def _read_output_layer(contents: CheckpointContents) -> OutputLayer | None:
    """Return the softmax layer that a built-in example names in its metadata."""
    if (name := contents.metadata.get("output_layer")) is None:
        return None
    return OutputLayer(name, contents.tensors[f"{name}.weight"].read(), contents.tensors[f"{name}.bias"].read())


def _read_module(
    contents: CheckpointContents,
    module_tensors: Mapping[str, LazyTensor],
    name: str,
    is_only_module: bool,
    source: str,
    options: ModelOptions,
) -> Model:
    """Read one module's layers and initial states."""
    module_info = contents.modules.get(name)
    location = f"{source}, {name}" if name else source
    try:
        if any(re.match(_QUANTIZED_NAME, key) for key in module_tensors):
            raise Error(QUANTIZED_MESSAGE)
        if name.rpartition(".")[2] == "base_layer":
            raise Error(f"an adapter changes its weights. {ADAPTER_HINT.replace('ld.load', 'ld.capture')}")
        module = parse_recurrent_weights(module_tensors)
        reject_custom_module(module, module_tensors, module_info, name)
        layers = module.read_layers(name, resolve_activation(module, module_info, options))
        states = find_initial_states(contents, name, module, is_only_module)
    except Error as error:
        raise Error(f"{location}: {error}") from None
    model = Model(
        layers,
        name or module.kind.upper(),
        notes=() if module_info else (f"A state dict names no class: its keys are those of nn.{module.kind.upper()}.",),
        is_time_major=module_info is not None and module_info.batch_first is False,
        unknown_initial={state: f"{location}: {message}" for state, message in states.unknown.items()},
        stored_tensors={key: contents.tensors[key].read for key in states.candidate_keys},
    )
    return set_initial_states(model, states.values, location)


def _add_embedding(
    model: Model,
    contents: CheckpointContents,
    name: str,
    module: RecurrentWeights,
    source: str,
    options: ModelOptions,
    is_runnable: bool,
) -> Model:
    """Return `model` with its embedding table, if any. Text input requires one unless `is_runnable` is true."""
    tables = list_embedding_tables(contents, options.embedding is not None, source)
    wiring = contents.modules[name].wiring if name in contents.modules else None
    if wiring and options.embedding is None:
        all_tables = list_embedding_tables(contents, True, source)
        tables = {key: table for key, table in all_tables.items() if key == wiring.table_key}
    embedding: Embedding | None = None
    try:
        candidate = select_embedding(tables, module.input_size, options, source)
        is_inferred = options.embedding is None and not wiring
        if candidate and is_inferred and is_possibly_linear(contents, candidate.name, module.output_width):
            raise Error(
                f"{source}: '{candidate.name}' may be an embedding or a linear layer without bias. If it embeds the "
                f"text, set {format_option('embedding', candidate.name)}. "
                f"Otherwise provide the layer's own {format_option('input')}.",
                "embedding",
            )
        embedding = candidate
    except Error:
        if options.embedding is not None or (
            has_text_input(options) and (not is_runnable or options.input_at == "layer")
        ):
            raise
    table_keys = [key for key, (shape, _) in tables.items() if shape[1] == module.input_size]
    if table_keys and not embedding and not is_runnable:
        note = f"For text, name its table with {format_option('embedding')}: {', '.join(table_keys[:20])}."
        return model.replace(notes=(*model.notes, note))
    return model.replace(embedding=embedding)


def _describe_whole_model(
    upstream: UpstreamLayers, names: Sequence[str], source: str, options: ModelOptions
) -> WholeModel | None:
    """Return a non-runnable `WholeModel` for the `upstream` layers, or None. Raise if text input requires them."""
    if not upstream.layer_names or (options.embedding is not None and not upstream.is_certain):
        return None
    stack_option = format_option("rnn", "+".join((*upstream.recurrent_names[:1], *names)))
    if has_text_input(options) and options.input_at != "layer":
        cause = f"text cannot reach '{names[0]}' through {', '.join(upstream.layer_names[:8])}, which is not run."
        hints = [f"If '{feeder}' feeds it, set {stack_option}." for feeder in upstream.recurrent_names[:1]]
        layer_option = format_option("input_at", "layer")
        hints.append(f"Pass the live model to ld.load, or provide the layer's input with {layer_option}.")
        if not upstream.is_certain:
            hints.append(f"If an embedding feeds it directly, name that with {format_option('embedding')}.")
        raise Error(" ".join([f"{source}:", cause, *hints]), "text")
    reason = "only the live model can run a PyTorch forward"
    if upstream.recurrent_names:
        reason += f" ({stack_option} stacks the two modules)"
    if upstream.input_width is None:
        return WholeModel("unknown", None, upstream.layer_names, None, reason)
    return WholeModel("features", (None, upstream.input_width), upstream.layer_names, None, reason)


def _apply_metadata(model: Model, metadata: Mapping[str, Any]) -> Model:
    """Return `model` with the vocabulary, example text and description from safetensors `metadata`, if present."""
    text_entries = {key: text for key, text in metadata.items() if isinstance(text, str)}
    try:
        tokens = json.loads(text_entries.get("vocabulary", ""))
    except ValueError, RecursionError:
        return model
    if not isinstance(tokens, list) or not all(isinstance(token, str) for token in tokens):
        return model
    return model.replace(
        vocabulary={token: index for index, token in enumerate(tokens)},
        example_text=text_entries.get("example_text"),
        notes=(text_entries["about"],) if "about" in text_entries else model.notes,
    )
