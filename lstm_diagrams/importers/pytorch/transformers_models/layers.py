"""Find a model's recurrent transformers layers, and read one head of one of them."""

from typing import Any, NamedTuple

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.equations.cell_file import read_built_in_cell
from lstm_diagrams.importers.framework_types import is_instance
from lstm_diagrams.importers.module_selection import find_module_index
from lstm_diagrams.importers.pytorch.contents import join_key
from lstm_diagrams.importers.pytorch.reachable_modules import find_reachable_objects
from lstm_diagrams.importers.pytorch.transformers_models.architecture import Architecture, convert_tensor, select_head
from lstm_diagrams.importers.pytorch.transformers_models.mamba import MAMBA, MAMBA2
from lstm_diagrams.importers.pytorch.transformers_models.recurrent_gemma import RECURRENT_GEMMA
from lstm_diagrams.importers.pytorch.transformers_models.rwkv import RWKV
from lstm_diagrams.importers.pytorch.transformers_models.xlstm import XLSTM
from lstm_diagrams.runtime.caveats import Caveat
from lstm_diagrams.runtime.layers import Array, Layer
from lstm_diagrams.runtime.model import Model
from lstm_diagrams.runtime.validation import resolve_index

ARCHITECTURES = (MAMBA, MAMBA2, RWKV, RECURRENT_GEMMA, XLSTM)


class RecurrentLayer(NamedTuple):
    name: str
    module: Any
    architecture: Architecture


class SelectedHead(NamedTuple):
    """One head of one layer. Residual blocks lie between the layers, so a model holds only one."""

    layer: RecurrentLayer
    layer_index: int
    layer_count: int
    head: int

    def read_output(self, tensor: Any) -> Array:
        """Return this head's columns of `tensor`, which has the shape of the layer's output."""
        head_count = self.layer.architecture.count_heads(self.layer.module)
        return convert_tensor(select_head(tensor, self.head, head_count, -1))

    def read_model(self, source: str) -> Model:
        name, module, architecture = self.layer
        direction = architecture.read_direction(module, self.head)
        top = architecture.count_heads(module) - 1
        return Model(
            (Layer((direction,), name=name),),
            f"{source}: {name}" if name else source,
            caveats=(Caveat("caveat_head", {"index": self.head, "top": top}),) if top else (),
            labels=read_built_in_cell(architecture.cell_name).labels,
            source_layer=(self.layer_index, self.layer_count),
        )


def list_layers(net: Any, args: tuple[Any, ...] = ()) -> list[RecurrentLayer]:
    """List the recurrent layers that the callable `net` can reach, in the order of their definition."""
    layers = {
        id(module): RecurrentLayer(join_key(root_name, name) if name else root_name, module, architecture)
        for root_name, root in find_reachable_objects(net, args)
        if is_instance(root, "torch.nn", "Module")
        for name, module in root.named_modules()
        for architecture in ARCHITECTURES
        if is_instance(module, _get_module_path(architecture), architecture.class_name)
    }
    return list(layers.values())


def _get_module_path(architecture: Architecture) -> str:
    return f"transformers.models.{architecture.model_type}.modeling_{architecture.model_type}"


def is_requested(layers: list[RecurrentLayer], rnn: str | None) -> bool:
    """Return whether one of `layers` is to be traced, and not another recurrent module that `rnn` names."""
    return any((rnn or "").casefold() in layer.name.casefold() for layer in layers)


def select_layer_head(
    layers: list[RecurrentLayer], rnn: str | None, layer: int | None, head: int | None, source: str
) -> SelectedHead:
    """Select by `rnn` or `layer`, by default the last layer, and by `head`, by default the first."""
    index = resolve_index(layer, len(layers), "layer")
    if rnn is not None:
        choices = [(name, architecture.class_name, ()) for name, _, architecture in layers]
        named_index = find_module_index(choices, rnn, source)
        if layer is not None and named_index != index:
            raise Error(
                f"{source}: {format_option('rnn', rnn)} is layer {named_index}, not "
                f"{format_option('layer', layer)}. Omit one of them.",
                "layer",
            )
        index = named_index
    selected = layers[index]
    head_index = resolve_index(head or 0, selected.architecture.count_heads(selected.module), "head")
    return SelectedHead(selected, index, len(layers), head_index)
