"""Read the architecture around a model's recurrent layers from the source of that model."""

import os
from pathlib import Path
from typing import Any

from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.architecture.layer_graph import LayerGraph, describe_architecture, has_state_transfer
from lstm_diagrams.importers.format_detection import detect_format
from lstm_diagrams.importers.framework_types import is_instance, is_keras
from lstm_diagrams.runtime.architecture import ModelArchitecture, OuterLayer
from lstm_diagrams.runtime.model import Model
from lstm_diagrams.runtime.trace import Trace


def read_architecture(model: Model) -> ModelArchitecture:
    """Describe the layers around `model`. A file with only weights, and no config or forward, yields no layers."""
    if model.architecture:
        return model.architecture
    if model.output_layer:
        return ModelArchitecture(
            (), "sequence", (OuterLayer("dense", "Linear", "softmax", len(model.output_layer.bias)),)
        )
    return _describe_stack(_build_graph(model.source), model)


def attach_architecture(
    trace: Trace, net: Any, args: tuple[Any, ...], kwargs: dict[str, Any], may_be_handwritten: bool
) -> Model:
    """Return the model of `trace` with its file path, or else with the architecture of `net(*args, **kwargs)`."""
    if isinstance(net, Path):
        return trace.model.replace(source=net)
    graph = _build_graph(net, (args, kwargs))
    if graph is None and may_be_handwritten:
        from lstm_diagrams.importers.architecture.handwritten_cells import describe_handwritten_architecture
        from lstm_diagrams.importers.architecture.pytorch_graph import record_pytorch_values

        if recording := record_pytorch_values(net, args, kwargs):
            return trace.model.replace(architecture=describe_handwritten_architecture(*recording, trace))
    return trace.model.replace(architecture=_describe_stack(graph, trace.model))


def read_encoder_decoder(encoder: Model, decoder: Model) -> tuple[ModelArchitecture, ModelArchitecture] | None:
    """Describe both stacks if `decoder` starts from the final states of `encoder`, layer by layer."""
    layers = (*encoder.layers, *decoder.layers)
    is_forward = not any(direction.is_backward for layer in layers for direction in layer.directions)
    if not (is_forward and len(encoder.layers) == len(decoder.layers)):
        return None
    names = {(first.name, second.name) for first, second in zip(encoder.layers, decoder.layers, strict=True)}
    if not (graph := _build_graph(encoder.source)) or not all(has_state_transfer(graph, *pair) for pair in names):
        return None
    return ModelArchitecture(_describe_stack(graph, encoder).before), _describe_stack(graph, decoder)


def _describe_stack(graph: LayerGraph | None, model: Model) -> ModelArchitecture:
    if graph is None:
        return ModelArchitecture()
    try:
        return describe_architecture(graph, model.layers[0].name, model.layers[-1].name)
    except Error:  # a probe exceeds the evaluation budget
        return ModelArchitecture()


def _build_graph(subject: Any, call: tuple[tuple[Any, ...], dict[str, Any]] | None = None) -> LayerGraph | None:
    if isinstance(subject, str | os.PathLike):
        return _read_file_graph(Path(subject).expanduser())
    if is_keras(subject):
        from lstm_diagrams.importers.architecture.keras_graph import build_keras_graph
        from lstm_diagrams.importers.keras.live_config import describe_live_layer

        return build_keras_graph(describe_live_layer(subject, subject.name))
    if is_instance(subject, "torch.nn", "Module"):
        from lstm_diagrams.importers.architecture.pytorch_graph import build_pytorch_graph

        return build_pytorch_graph(subject, call)
    return None


def _read_file_graph(path: Path) -> LayerGraph | None:
    file_format = detect_format(path) if path.exists() else None
    if file_format == "onnx":
        from lstm_diagrams.importers.architecture.onnx_graph import build_onnx_graph

        return build_onnx_graph(path)
    if file_format == "keras":
        from lstm_diagrams.importers.architecture.keras_graph import build_keras_graph
        from lstm_diagrams.importers.keras.container import open_saved_model

        if config := open_saved_model(path).config:
            return build_keras_graph(config)
    return None
